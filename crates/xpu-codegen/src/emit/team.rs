//! How a team joins its members' reductions: by shuffles within a sub-group where the device has
//! them, and otherwise through local memory.

use super::builder::IrBuilder;
use super::ir::{ArrayId, Inst, InstId, IrOp, Scalar};
use super::total::Total;
use crate::plan::kernel::ScheduledKernel;

/// In a team up to this size, every member adds up all the partial results itself. A larger team
/// first has about the square root of its members each add up a share.
const ONE_STEP_TEAM: usize = 16;

/// The work-items that share a row, as one of them sees it.
pub(super) struct Team<'a> {
    pub kernel: &'a ScheduledKernel,
    /// This work-item's position in its group.
    pub local: InstId,
    /// Its position in the team.
    pub member: InstId,
}

impl Team<'_> {
    /// Combines the `partial` result of each total over the team, for all its members.
    pub(super) fn join(
        &self,
        b: &mut IrBuilder,
        totals: &[Total],
        partial: &[InstId],
    ) -> Vec<InstId> {
        match self
            .kernel
            .shuffles
            .filter(|_| b.function.shuffles.is_some())
        {
            Some((_, width)) => self.join_by_shuffles(b, totals, partial, width),
            None => self.join_in_local_memory(b, totals, partial),
        }
    }

    /// Each run of `width` members joins its own results. If there are several runs, they publish
    /// those, and each joins them all in the same way.
    fn join_by_shuffles(
        &self,
        b: &mut IrBuilder,
        totals: &[Total],
        partial: &[InstId],
        width: usize,
    ) -> Vec<InstId> {
        let kernel = self.kernel;
        let own = self.butterflies(b, totals, partial, kernel.team.min(width));
        let runs = kernel.team / width;
        if runs <= 1 {
            return own;
        }
        let declare = |&value: &InstId| {
            b.function
                .arrays
                .push((b.ty(value), kernel.group_size() / width))
        };
        let arrays: Vec<ArrayId> = own.iter().map(declare).collect();
        let (run, lane) = (
            b.op_int(IrOp::Div, self.local, width),
            b.op_int(IrOp::Rem, self.local, width),
        );
        let zero = b.int_like(0, lane);
        let is_first = b.compare(IrOp::Eq, lane, zero);
        b.when(&[is_first], |b| {
            (arrays.iter().zip(&own)).for_each(|(&array, &value)| b.store_local(array, run, value));
        });
        b.effect(Inst::Barrier);
        let readers = runs.min(width);
        let slot = b.op_int(IrOp::Div, self.local, kernel.team);
        let place = b.op_int(IrOp::Rem, self.local, readers);
        let start = b.scale_and_add(slot, runs, place);
        let shares = match runs / readers {
            1 => arrays
                .iter()
                .map(|&array| b.load_local(array, start, 1))
                .collect(),
            count => collect(b, totals, &arrays, start, count, readers),
        };
        self.butterflies(b, totals, &shares, readers)
    }

    /// Gives each of `count` neighbouring work-items the reductions of all their `values`.
    fn butterflies(
        &self,
        b: &mut IrBuilder,
        totals: &[Total],
        values: &[InstId],
        count: usize,
    ) -> Vec<InstId> {
        let mut values = values.to_vec();
        for distance in (0..count.ilog2()).map(|log| 1 << log) {
            for (total, value) in totals.iter().zip(&mut values) {
                let mut pair = [*value, swap(b, *value, distance)];
                if !total.commutes(b) {
                    // Both partners take the lower one's value first, so that they agree.
                    let bit = b.op_int(IrOp::And, self.local, distance);
                    let zero = b.int_like(0, bit);
                    let is_lower = b.compare(IrOp::Eq, bit, zero);
                    pair = [0, 1].map(|first| b.select(is_lower, pair[first], pair[1 - first]));
                }
                *value = total.combine(b, pair[0], pair[1]);
            }
        }
        values
    }

    fn join_in_local_memory(
        &self,
        b: &mut IrBuilder,
        totals: &[Total],
        partial: &[InstId],
    ) -> Vec<InstId> {
        let kernel = self.kernel;
        let declare = |&value: &InstId| b.function.arrays.push((b.ty(value), kernel.group_size()));
        let arrays: Vec<ArrayId> = partial.iter().map(declare).collect();
        let publish = |b: &mut IrBuilder, values: &[InstId]| {
            for (&array, &value) in arrays.iter().zip(values) {
                let index = self.local;
                b.effect(Inst::StoreLocal {
                    array,
                    index,
                    value,
                });
            }
        };
        publish(b, partial);
        b.effect(Inst::Barrier);
        // How far apart a team's members are among the group's work-items.
        let spacing = if kernel.items_adjacent {
            kernel.items_per_group
        } else {
            1
        };
        let mut leaders = kernel.team;
        if kernel.team > ONE_STEP_TEAM {
            leaders = 1 << (kernel.team.ilog2() / 2);
            let count = b.int_like(leaders as i64, self.member);
            let leads = b.compare(IrOp::Lt, self.member, count);
            b.when(&[leads], |b| {
                let (count, stride) = (kernel.team / leaders, leaders * spacing);
                let sums = collect(b, totals, &arrays, self.local, count, stride);
                publish(b, &sums);
            });
            b.effect(Inst::Barrier);
        }
        let own = b.op_int(IrOp::Mul, self.member, spacing);
        let first_member = b.op(IrOp::Sub, self.local, own);
        collect(b, totals, &arrays, first_member, leaders, spacing)
    }
}

/// The scalar `value` of the work-item whose position differs in the bit `distance`.
fn swap(b: &mut IrBuilder, value: InstId, distance: usize) -> InstId {
    match b.ty(value).scalar {
        Scalar::U32 => b.op_int(IrOp::SwapLanes, value, distance),
        Scalar::F32 => {
            let bits = b.apply(IrOp::Bitcast, &[value], Scalar::U32);
            let other = swap(b, bits, distance);
            b.apply(IrOp::Bitcast, &[other], Scalar::F32)
        }
        Scalar::U64 => {
            let [low, high] = [value, b.op_int(IrOp::ShiftRight, value, 32)].map(|half| {
                let half = b.resize(half, Scalar::U32);
                let other = swap(b, half, distance);
                b.resize(other, Scalar::U64)
            });
            b.scale_and_add(high, 1 << 32, low)
        }
        narrow @ (Scalar::Bool | Scalar::U8 | Scalar::U16) => {
            let word = b.resize(value, Scalar::U32);
            let other = swap(b, word, distance);
            b.resize(other, narrow)
        }
    }
}

/// Combines `count` elements, `stride` apart, of each total's array.
fn collect(
    b: &mut IrBuilder,
    totals: &[Total],
    arrays: &[ArrayId],
    start: InstId,
    count: usize,
    stride: usize,
) -> Vec<InstId> {
    let mut sums = Vec::new();
    for (&array, total) in arrays.iter().zip(totals) {
        let ty = b.function.arrays[array].0;
        sums.push((array, ty, Total::new(b, total.op, total.dtype, ty.lanes)));
    }
    let [zero, end] = [0, count * stride].map(|value| b.int_like(value as i64, start));
    let offset = b.begin_loop(zero, end, stride);
    let index = b.op(IrOp::Add, start, offset);
    for &(array, ty, ref sum) in &sums {
        let value = b.push(Inst::LoadLocal { array, index }, ty);
        sum.add(b, value);
    }
    b.end(offset);
    sums.iter().map(|(.., sum)| sum.result(b, false)).collect()
}
