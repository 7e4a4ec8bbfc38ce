//! How a team joins its members' reductions through local memory.

use super::builder::IrBuilder;
use super::ir::{ArrayId, Inst, InstId, IrOp};
use super::total::Total;
use crate::plan::schedule::ScheduledKernel;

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
