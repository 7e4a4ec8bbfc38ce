//! Adds up the shares that a GPU's work-items have of each sum, and runs the epilogues on the results.

use super::stages::PartWriter;
use crate::emit::builder::IrBuilder;
use crate::emit::ir::{ArrayId, Inst, InstId, IrOp, Scalar};
use crate::plan::products::Teams;

/// The most work-items that add up the shares of one sum.
const MAX_HELPERS: usize = 16;

pub(super) struct Shares<'a> {
    spread: &'a Teams,
    rows: usize,
    /// This work-item's position in its group.
    local: InstId,
    /// As `[team, column, row, member]`, with [`Teams::pitch`] between two sums.
    array: ArrayId,
}

impl<'a> Shares<'a> {
    pub(super) fn new(b: &mut IrBuilder, spread: &'a Teams, rows: usize, local: InstId) -> Self {
        let length = spread.teams * spread.columns * rows * spread.pitch();
        let array = b.function.arrays.push((Scalar::F32.into(), length));
        Self {
            spread,
            rows,
            local,
            array,
        }
    }

    /// The sums of the whole group.
    fn sums(&self) -> usize {
        self.spread.teams * self.spread.columns * self.rows
    }

    /// Sets a member's share of one of its team's sums, or `adds` to it.
    pub(super) fn set(
        &self,
        b: &mut IrBuilder,
        [team, sum, member]: [InstId; 3],
        mut share: InstId,
        adds: bool,
    ) {
        let sum = b.scale_and_add(team, self.spread.columns * self.rows, sum);
        let place = b.scale_and_add(sum, self.spread.pitch(), member);
        if adds {
            let so_far = b.load_local(self.array, place, 1);
            share = b.op(IrOp::Add, so_far, share);
        }
        b.store_local(self.array, place, share);
    }

    /// Every work-item must come here, after it has set its shares.
    pub(super) fn finish(&self, b: &mut IrBuilder, parts: &[PartWriter<'_>]) {
        let helpers =
            (self.spread.group_size / self.sums()).clamp(1, MAX_HELPERS.min(self.spread.team));
        let partial = b
            .function
            .arrays
            .push((Scalar::F32.into(), helpers * self.sums()));
        b.effect(Inst::Barrier);
        self.share_out(b, helpers * self.sums(), |b, job| {
            let total = self.add_run(b, job, helpers);
            b.store_local(partial, job, total);
        });
        b.effect(Inst::Barrier);
        for part in parts {
            b.when(&part.is_own, |b| {
                self.share_out(b, part.units_per_group * self.rows, |b, job| {
                    self.finish_unit(b, part, job, partial, helpers)
                });
            });
        }
    }

    /// Emits `body` for each of `count` jobs, which the group's work-items take in turn.
    fn share_out(
        &self,
        b: &mut IrBuilder,
        count: usize,
        body: impl FnOnce(&mut IrBuilder, InstId),
    ) {
        let end = b.int_like(count as i64, self.local);
        if count > self.spread.group_size {
            let job = b.begin_loop(self.local, end, self.spread.group_size);
            body(b, job);
            return b.end(job);
        }
        let has_job = b.compare(IrOp::Lt, self.local, end);
        b.when(&[has_job], |b| body(b, self.local));
    }

    /// One helper's run of the shares of one sum. Its length is fixed, so that it can be unrolled.
    fn add_run(&self, b: &mut IrBuilder, job: InstId, helpers: usize) -> InstId {
        let (team, each) = (self.spread.team, self.spread.team.div_ceil(helpers));
        let [helper, sum] = [IrOp::Div, IrOp::Rem].map(|op| b.op_int(op, job, self.sums()));
        let zero = b.float(0.0);
        let total = b.variable(zero);
        b.repeat(job, each, 1, |b, position| {
            let member = b.scale_and_add(helper, each, position);
            let end = b.int_like(team as i64, member);
            let exists = (each * helpers > team).then(|| b.compare(IrOp::Lt, member, end));
            b.when(exists.as_slice(), |b| {
                let place = b.scale_and_add(sum, self.spread.pitch(), member);
                let (so_far, share) = (b.get(total), b.load_local(self.array, place, 1));
                let sum = b.op(IrOp::Add, so_far, share);
                b.set(total, sum);
            });
        });
        b.get(total)
    }

    /// One row of one unit. `partial` is `[helper, team, column, row]`.
    fn finish_unit(
        &self,
        b: &mut IrBuilder,
        part: &PartWriter<'_>,
        job: InstId,
        partial: ArrayId,
        helpers: usize,
    ) {
        let per_unit = part.part.units.columns.len();
        let [row, unit] = [IrOp::Div, IrOp::Rem].map(|op| b.op_int(op, job, part.units_per_group));
        let first = b.scale_and_add(unit, per_unit * self.rows, row);
        let exists = part.has_unit(b, unit);
        b.when(exists.as_slice(), |b| {
            let mut totals = Vec::new();
            for column in 0..per_unit {
                let load = |helper: usize| {
                    let place =
                        b.op_int(IrOp::Add, first, helper * self.sums() + column * self.rows);
                    b.load_local(partial, place, 1)
                };
                let terms: Vec<InstId> = (0..helpers).map(load).collect();
                totals.extend(
                    terms
                        .into_iter()
                        .reduce(|sum, term| b.op(IrOp::Add, sum, term)),
                );
            }
            part.finish(b, row, unit, &totals);
        });
    }
}
