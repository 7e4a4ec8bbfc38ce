//! Writes the passes over one row of a kernel that has reductions.
//!
//! A row takes one pass for each reduction that needs the one before, and a last pass that stores:
//! softmax makes three, for the maximum, the sum and the quotients. If the row is resident, that is,
//! kept in registers, the passes are unrolled and load it once. Otherwise each is a loop.

use std::ops::Range;

use super::access::{Accessor, Point};
use super::builder::IrBuilder;
use super::ir::{InstId, IrOp};
use super::team::Team;
use super::total::{self, BLOCK, Total};
use crate::fuse::body::{Expr, Store};
use crate::id::{IdVec, ValueId};
use crate::ops::Reduction;
use crate::plan::schedule::ScheduledKernel;

/// One vector of a row.
struct RowVector {
    point: Point,
    /// Whether it lies inside the row. `None` if it always does.
    inside: Option<InstId>,
}

pub(super) struct RowWriter<'a> {
    kernel: &'a ScheduledKernel,
    access: Accessor<'a>,
    b: &'a mut IrBuilder,
    team: Team<'a>,
    /// The conditions under which this work-item may store anything.
    store_if: Vec<InstId>,
    /// Whether each value differs along the row.
    varies: IdVec<ValueId, bool>,
    /// Whether an earlier pass over a resident row has left each value in registers.
    computed: IdVec<ValueId, bool>,
    /// The outer variables, and the values that are the same along the whole row.
    row: Point,
    /// This work-item's vectors, if the row is resident.
    resident: Vec<RowVector>,
}

impl<'a> RowWriter<'a> {
    pub(super) fn new(
        b: &'a mut IrBuilder,
        access: Accessor<'a>,
        team: Team<'a>,
        row: Point,
        store_if: Vec<InstId>,
    ) -> Self {
        let varies = team.kernel.body.varies_in_row();
        Self {
            kernel: team.kernel,
            access,
            b,
            team,
            store_if,
            computed: varies.map(|_| false),
            varies,
            row,
            resident: Vec::new(),
        }
    }

    pub(super) fn write(&mut self) {
        self.find_statistics();
        self.store();
    }

    /// Stores nothing, and gives the values that are the same along the whole row.
    pub(super) fn into_statistics(mut self) -> Point {
        self.find_statistics();
        self.row
    }

    fn find_statistics(&mut self) {
        let body = &self.kernel.body;
        let levels = body.levels();
        self.place_resident();
        for level in 0..=levels.iter().copied().max().unwrap_or(0) {
            let at_level = || levels.ids().filter(|&id| levels[id] == level);
            let reduction = |id: ValueId| match body.values[id].expr {
                Expr::Reduce(op, operand) => Some((id, op, operand)),
                _ => None,
            };
            let (firsts, others): (Vec<_>, Vec<_>) = at_level()
                .filter_map(reduction)
                .partition(|&(_, op, _)| op == Reduction::First);
            for (id, _, operand) in firsts {
                self.row.values[id] = self.first_element(operand);
            }
            self.reduce(&others);
            for id in at_level().filter(|&id| !self.varies[id]) {
                self.access.compute(self.b, &mut self.row, id);
            }
        }
    }

    /// Deals the row's vectors out to the team in turn, so that neighbours load neighbours.
    fn place_resident(&mut self) {
        let (kernel, b) = (self.kernel, &mut *self.b);
        let length = kernel.steps(&kernel.body.inner);
        for vector in 0..kernel.resident.unwrap_or(0) {
            let mut step = b.op_int(IrOp::Add, self.team.member, vector * kernel.team);
            let mut inside = None;
            // A vector past the row's end loads the first one instead, which needs no branch, and
            // is then ignored.
            if length.as_fixed() < Some(((vector + 1) * kernel.team) as i64) {
                let (length, zero) = (self.access.size(b, &length), b.int_like(0, step));
                let is_inside = *inside.insert(b.compare(IrOp::Lt, step, length));
                step = b.select(is_inside, step, zero);
            }
            let mut point = self.row.clone();
            self.access.locate(b, &mut point, &kernel.body.inner, step);
            self.resident.push(RowVector { point, inside });
        }
    }

    /// The values along the row that `wanted` is computed from, in order, except those that are
    /// already `at_hand`.
    fn needed(
        &self,
        wanted: impl IntoIterator<Item = ValueId>,
        at_hand: impl Fn(ValueId) -> bool,
    ) -> Vec<ValueId> {
        let mut needed = self.varies.map(|_| false);
        wanted.into_iter().for_each(|id| needed[id] = true);
        for id in needed.ids().rev() {
            needed[id] &= self.varies[id] && !at_hand(id);
            if needed[id] {
                let operands = self.kernel.body.values[id].expr.operands();
                operands.into_iter().for_each(|id| needed[id] = true);
            }
        }
        needed.ids().filter(|&id| needed[id]).collect()
    }

    /// `operand` at the start of the row. Each member computes it, which is cheaper than a barrier.
    fn first_element(&mut self, operand: ValueId) -> InstId {
        let needed = self.needed([operand], |_| false);
        let (kernel, b) = (self.kernel, &mut *self.b);
        // If the lanes are different rows, each has a first element.
        let access = if kernel.items_adjacent {
            self.access.clone()
        } else {
            self.access.scalar()
        };
        let dtype = kernel.body.values[operand].dtype;
        let nothing = b.literal(Reduction::First.identity(dtype), dtype);
        let nothing = b.splat(nothing, access.lanes);
        let first = b.variable(nothing);
        let length = access.size(b, &kernel.steps(&kernel.body.inner));
        let zero = b.int_like(0, length);
        let has_elements = b
            .bits(length)
            .is_none()
            .then(|| b.compare(IrOp::Lt, zero, length));
        b.when(has_elements.as_slice(), |b| {
            // Its inner variables are 0.
            let mut point = self.row.clone();
            for &id in &needed {
                access.compute(b, &mut point, id);
            }
            let value = b.splat(point.values[operand], access.lanes);
            b.set(first, value);
        });
        b.get(first)
    }

    /// The steps along the row that this work-item takes: every `team`th of these.
    fn own_steps(&mut self) -> Range<InstId> {
        let length = self.kernel.steps(&self.kernel.body.inner);
        self.team.member..self.access.size(self.b, &length)
    }

    /// Computes `wanted` at each of this work-item's vectors among `steps`, and calls `visit`
    /// there. A resident row is always visited whole.
    fn pass(
        &mut self,
        steps: Range<InstId>,
        wanted: impl Iterator<Item = ValueId>,
        mut visit: impl FnMut(&mut IrBuilder, &Accessor<'_>, &RowVector),
    ) {
        let needed = self.needed(wanted, |id| self.computed[id]);
        let (kernel, b) = (self.kernel, &mut *self.b);
        if kernel.resident.is_none() {
            let step = b.begin_loop(steps.start, steps.end, kernel.team);
            let mut point = self.row.clone();
            self.access.locate(b, &mut point, &kernel.body.inner, step);
            self.access.at(b, point, |b, access, mut point| {
                needed
                    .iter()
                    .for_each(|&id| access.compute(b, &mut point, id));
                visit(
                    b,
                    access,
                    &RowVector {
                        point,
                        inside: None,
                    },
                );
            });
            return b.end(step);
        }
        for id in self.varies.ids().filter(|&id| !self.varies[id]) {
            self.resident
                .iter_mut()
                .for_each(|place| place.point.values[id] = self.row.values[id]);
        }
        // Loads come first, so that they are all in flight together.
        let is_load = |id: &ValueId| {
            let expr = &kernel.body.values[*id].expr;
            matches!(expr, Expr::Load { .. }) && expr.operands().is_empty()
        };
        let (loads, others): (Vec<ValueId>, Vec<ValueId>) =
            needed.iter().copied().partition(is_load);
        for ids in [loads, others] {
            for place in &mut self.resident {
                ids.iter()
                    .for_each(|&id| self.access.compute(b, &mut place.point, id));
            }
        }
        needed.iter().for_each(|&id| self.computed[id] = true);
        self.resident
            .iter()
            .for_each(|place| visit(b, &self.access, place));
    }

    /// Computes reductions that do not depend on each other, in one pass.
    fn reduce(&mut self, reductions: &[(ValueId, Reduction, ValueId)]) {
        if reductions.is_empty() {
            return;
        }
        let (kernel, mut totals) = (self.kernel, Vec::new());
        for &(id, op, _) in reductions {
            totals.push(Total::new(
                self.b,
                op,
                kernel.body.values[id].dtype,
                kernel.lanes,
            ));
        }
        let mut steps = self.own_steps();
        let block = self.begin_blocks(&mut totals, &mut steps);
        self.pass(
            steps,
            reductions.iter().map(|&(.., operand)| operand),
            |b, access, place| {
                for (total, &(.., operand)) in totals.iter().zip(reductions) {
                    let value = place.point.values[operand];
                    let value = place
                        .inside
                        .map_or(value, |inside| b.select(inside, value, total.identity));
                    // A partial last vector comes one element at a time. That goes in lane 0 of the
                    // total; copied to every lane, a sum would count it several times.
                    let mut lanes = vec![total.identity; kernel.lanes];
                    lanes[0] = value;
                    let value = if access.lanes < kernel.lanes {
                        b.compose(&lanes)
                    } else {
                        value
                    };
                    total.add(b, value);
                }
            },
        );
        if let Some(block) = block {
            totals.iter().for_each(|total| total.end_block(self.b));
            self.b.end(block);
        }
        let mut results: Vec<InstId> = totals
            .iter()
            .map(|total| total.result(self.b, !kernel.items_adjacent))
            .collect();
        if kernel.team > 1 {
            results = self.team.join(self.b, &totals, &results);
        }
        reductions
            .iter()
            .zip(results)
            .for_each(|(&(id, ..), result)| self.row.values[id] = result);
    }

    /// If a sum could be too long to be accurate, opens a loop over blocks of `steps`, and narrows
    /// those to one block.
    fn begin_blocks(&mut self, totals: &mut [Total], steps: &mut Range<InstId>) -> Option<InstId> {
        let (kernel, b) = (self.kernel, &mut *self.b);
        let span = BLOCK * kernel.team;
        let is_short = b.bits(steps.end).is_some_and(|end| end <= span as u64);
        let any_rounds = totals.iter().any(|own| total::rounds(own.op, own.dtype));
        if is_short || kernel.resident.is_some() || !any_rounds {
            return None;
        }
        totals.iter_mut().for_each(|total| total.add_in_blocks(b));
        let start = b.begin_loop(steps.start, steps.end, span);
        let full_end = b.op_int(IrOp::Add, start, span);
        let is_full = b.compare(IrOp::Lt, full_end, steps.end);
        *steps = start..b.select(is_full, full_end, steps.end);
        Some(start)
    }

    /// The last pass. A result with one element for the row is stored by the team's first member.
    fn store(&mut self) {
        let body = &self.kernel.body;
        let (each, once): (Vec<&Store>, Vec<&Store>) = body
            .stores
            .iter()
            .partition(|store| body.uses_inner(&store.index));
        let mut conditions = std::mem::take(&mut self.store_if);
        if !each.is_empty() {
            let (steps, values) = (
                self.own_steps(),
                each.iter().flat_map(|store| store.operands()),
            );
            self.pass(steps, values, |b, access, place| {
                let conditions: Vec<InstId> =
                    conditions.iter().copied().chain(place.inside).collect();
                b.when(&conditions, |b| {
                    each.iter()
                        .for_each(|store| access.store(b, &place.point, store))
                });
            });
        }
        if !once.is_empty() {
            let zero = self.b.int_like(0, self.team.member);
            conditions.extend(
                (self.kernel.team > 1).then(|| self.b.compare(IrOp::Eq, self.team.member, zero)),
            );
            self.b.when(&conditions, |b| {
                once.iter()
                    .for_each(|store| self.access.store(b, &self.row, store))
            });
        }
    }
}
