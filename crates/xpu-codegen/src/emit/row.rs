//! Writes the passes over one row of a kernel that has reductions.
//!
//! A row takes one pass for each reduction that needs the one before, and a last pass that stores:
//! softmax makes three, for the maximum, the sum and the quotients. If the row is resident, that is,
//! kept in registers, the passes are unrolled and load it once. Otherwise each is a loop.
//!
//! A row that may start anywhere has an [anchor](ScheduledKernel::anchor). Its vectors are those that
//! are aligned in memory, and the few elements before and after them come one at a time.

use std::ops::Range;

use super::access::{Accessor, Point};
use super::builder::IrBuilder;
use super::ir::{InstId, IrOp};
use super::team::Team;
use super::total::{self, BLOCK, Total};
use crate::fuse::body::{Expr, Store};
use crate::id::{IdVec, ValueId};
use crate::ops::Reduction;
use crate::plan::kernel::ScheduledKernel;

/// One vector of a row.
struct RowVector {
    point: Point,
    /// Whether it lies inside the row. `None` if it always does.
    inside: Option<InstId>,
}

/// Where the aligned vectors of a row with an anchor are.
#[derive(Clone, Copy)]
struct AlignedPart {
    /// The elements before the first.
    head: InstId,
    vectors: InstId,
}

type Visit<'v> = dyn FnMut(&mut IrBuilder, &Accessor<'_>, &RowVector) + 'v;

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
    aligned_part: Option<AlignedPart>,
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
            aligned_part: None,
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
        self.aligned_part = self.find_aligned_part();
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
            let (short, others): (Vec<_>, Vec<_>) =
                (others.into_iter()).partition(|&(id, ..)| self.short_length(id).is_some());
            self.reduce_starts(&short);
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

    fn find_aligned_part(&mut self) -> Option<AlignedPart> {
        let (kernel, b) = (self.kernel, &mut *self.b);
        let start = self
            .access
            .index(b, &self.row, kernel.anchor_index()?, false);
        let length = self.access.size(b, &kernel.body.count(&kernel.body.inner));
        let zero = b.int_like(0, start);
        let negated = b.op(IrOp::Sub, zero, start);
        let to_boundary = b.op_int(IrOp::And, negated, kernel.lanes - 1);
        // Seeing a minimum here, LLVM makes `rest` a saturating subtraction, which Oclgrind lacks.
        let limit = b.ordered_integer(length);
        let head = b.smaller(to_boundary, limit);
        let rest = b.op(IrOp::Sub, length, head);
        let vectors = b.op_int(IrOp::Div, rest, kernel.lanes);
        Some(AlignedPart { head, vectors })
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

    /// The most paths that lead from one of `needed` through the others. A value that is used twice
    /// doubles them.
    fn paths(&self, needed: &[ValueId]) -> u64 {
        let mut paths = self.varies.map(|_| 0u64);
        for &id in needed {
            let operands = self.kernel.body.values[id].expr.operands().into_iter();
            paths[id] = operands.fold(1, |sum, operand| sum.saturating_add(paths[operand]));
        }
        paths.iter().copied().max().unwrap_or(0)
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
        let end = self.aligned_part.map(|part| part.vectors);
        self.team.member..end.unwrap_or_else(|| self.access.size(self.b, &length))
    }

    /// The point at a step along the row.
    fn point_at(&mut self, step: InstId) -> Point {
        let (inner, mut point) = (&self.kernel.body.inner, self.row.clone());
        self.access.locate(self.b, &mut point, inner, step);
        if let Some((part, var)) = self.aligned_part.zip(self.kernel.vector) {
            point.vars[var] = self.b.op(IrOp::Add, point.vars[var], part.head);
        }
        point
    }

    /// Computes `needed` at each place. Loads come first, so that they are all in flight together.
    fn compute_all(&mut self, needed: &[ValueId], places: &mut [RowVector]) {
        let is_load = |id: &ValueId| {
            let expr = &self.kernel.body.values[*id].expr;
            matches!(expr, Expr::Load { .. }) && expr.operands().is_empty()
        };
        let (loads, others): (Vec<ValueId>, Vec<ValueId>) =
            needed.iter().copied().partition(is_load);
        for ids in [loads, others] {
            for place in &mut *places {
                ids.iter()
                    .for_each(|&id| self.access.compute(self.b, &mut place.point, id));
            }
        }
    }

    /// Visits as many whole [batches](ScheduledKernel::batch) as `steps` has, and gives the next step.
    fn pass_in_batches(
        &mut self,
        steps: &Range<InstId>,
        needed: &[ValueId],
        visit: &mut Visit<'_>,
    ) -> InstId {
        let (batch, team) = (self.kernel.batch, self.kernel.team);
        let next = self.b.variable(steps.start);
        // The loop counts the last step of each batch, so that it ends where that is out of range.
        let reach = (batch - 1) * team;
        let first_last = self.b.op_int(IrOp::Add, steps.start, reach);
        let last = self.b.begin_loop(first_last, steps.end, batch * team);
        let first = self.b.op_int(IrOp::Sub, last, reach);
        let place = |position: usize| {
            let step = self.b.op_int(IrOp::Add, first, position * team);
            RowVector {
                point: self.point_at(step),
                inside: None,
            }
        };
        let mut places: Vec<RowVector> = (0..batch).map(place).collect();
        self.compute_all(needed, &mut places);
        places
            .iter()
            .for_each(|place| visit(self.b, &self.access, place));
        let after = self.b.op_int(IrOp::Add, first, batch * team);
        self.b.set(next, after);
        self.b.end(last);
        self.b.get(next)
    }

    /// Visits `count` single elements, which the members take in turn. `position` gives the place
    /// of each along the row's only variable.
    fn pass_over_elements(
        &mut self,
        count: InstId,
        position: impl Fn(&mut IrBuilder, InstId) -> InstId,
        wanted: impl Iterator<Item = ValueId>,
        visit: &mut Visit<'_>,
    ) {
        let (needed, access) = (self.needed(wanted, |_| false), self.access.scalar());
        let count = self.b.end_of_loop(count, self.paths(&needed));
        let (kernel, b) = (self.kernel, &mut *self.b);
        let (element, mut point) = (
            b.begin_loop(self.team.member, count, kernel.team),
            self.row.clone(),
        );
        point.vars[kernel.body.inner[0]] = position(b, element);
        needed
            .iter()
            .for_each(|&id| access.compute(b, &mut point, id));
        visit(
            b,
            &access,
            &RowVector {
                point,
                inside: None,
            },
        );
        b.end(element);
    }

    /// Visits the elements before and after the aligned vectors, if the row has an anchor.
    fn pass_over_ends(&mut self, wanted: impl Iterator<Item = ValueId>, visit: &mut Visit<'_>) {
        let (body, Some(part)) = (&self.kernel.body, self.aligned_part) else {
            return;
        };
        let length = self.access.size(self.b, &body.count(&body.inner));
        let middle = self.b.op_int(IrOp::Mul, part.vectors, self.kernel.lanes);
        let count = self.b.op(IrOp::Sub, length, middle);
        let position = |b: &mut IrBuilder, element| {
            let (is_in_head, in_tail) = (
                b.compare(IrOp::Lt, element, part.head),
                b.op(IrOp::Add, element, middle),
            );
            b.select(is_in_head, element, in_tail)
        };
        self.pass_over_elements(count, position, wanted, visit);
    }

    /// Computes `wanted` at each of this work-item's vectors among `steps`, and calls `visit`
    /// there. A resident row is always visited whole.
    fn pass(
        &mut self,
        mut steps: Range<InstId>,
        wanted: impl Iterator<Item = ValueId>,
        visit: &mut Visit<'_>,
    ) {
        let needed = self.needed(wanted, |id| self.computed[id]);
        if self.kernel.resident.is_none() {
            steps.end = self.b.end_of_loop(steps.end, self.paths(&needed));
            if self.kernel.batch > 1 {
                steps.start = self.pass_in_batches(&steps, &needed, visit);
            }
            let step = self.b.begin_loop(steps.start, steps.end, self.kernel.team);
            let point = self.point_at(step);
            self.access.at(self.b, point, |b, access, mut point| {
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
            return self.b.end(step);
        }
        for id in self.varies.ids().filter(|&id| !self.varies[id]) {
            self.resident
                .iter_mut()
                .for_each(|place| place.point.values[id] = self.row.values[id]);
        }
        let mut places = std::mem::take(&mut self.resident);
        self.compute_all(&needed, &mut places);
        needed.iter().for_each(|&id| self.computed[id] = true);
        places
            .iter()
            .for_each(|place| visit(self.b, &self.access, place));
        self.resident = places;
    }

    /// How many elements a reduction must visit, if they are the start of the row, and few enough to
    /// add up without blocks.
    fn short_length(&self, id: ValueId) -> Option<usize> {
        let length = self.kernel.body.short_length(id)?;
        (!self.kernel.items_adjacent && length <= BLOCK * self.kernel.team).then_some(length)
    }

    /// Computes reductions that have a [`short_length`](Self::short_length).
    fn reduce_starts(&mut self, reductions: &[(ValueId, Reduction, ValueId)]) {
        let Some(length) = reductions
            .iter()
            .filter_map(|&(id, ..)| self.short_length(id))
            .max()
        else {
            return;
        };
        let totals = self.totals(reductions, 1);
        let operands = || reductions.iter().map(|&(.., operand)| operand);
        let count = self.b.int_like(length as i64, self.team.member);
        self.pass_over_elements(
            count,
            |_, element| element,
            operands(),
            &mut |b, _, place| {
                for (total, operand) in totals.iter().zip(operands()) {
                    total.add(b, place.point.values[operand]);
                }
            },
        );
        self.join(reductions, &totals);
    }

    fn totals(&mut self, reductions: &[(ValueId, Reduction, ValueId)], lanes: usize) -> Vec<Total> {
        let values = &self.kernel.body.values;
        let total =
            |&(id, op, _): &(ValueId, _, _)| Total::new(self.b, op, values[id].dtype, lanes);
        reductions.iter().map(total).collect()
    }

    /// Computes reductions that do not depend on each other, in one pass.
    fn reduce(&mut self, reductions: &[(ValueId, Reduction, ValueId)]) {
        if reductions.is_empty() {
            return;
        }
        let lanes = self.kernel.lanes;
        let mut totals = self.totals(reductions, lanes);
        let operands = || reductions.iter().map(|&(.., operand)| operand);
        let add =
            |totals: &[Total], b: &mut IrBuilder, access: &Accessor<'_>, place: &RowVector| {
                for (total, operand) in totals.iter().zip(operands()) {
                    let value = place.point.values[operand];
                    let mut value = (place.inside)
                        .map_or(value, |inside| b.select(inside, value, total.identity));
                    // A partial vector comes one element at a time. That goes in lane 0 of the total;
                    // copied to every lane, a sum would count it several times.
                    if access.lanes < lanes {
                        let mut all = vec![total.identity; lanes];
                        all[0] = value;
                        value = b.compose(&all);
                    }
                    total.add(b, value);
                }
            };
        self.pass_over_ends(operands(), &mut |b, access, place| {
            add(&totals, b, access, place)
        });
        let mut steps = self.own_steps();
        let block = self.begin_blocks(&mut totals, &mut steps);
        self.pass(steps, operands(), &mut |b, access, place| {
            add(&totals, b, access, place)
        });
        if let Some(block) = block {
            totals.iter().for_each(|total| total.end_block(self.b));
            self.b.end(block);
            // A member that has no vector has ended no block, but may have an element of the ends.
            if self.aligned_part.is_some() {
                totals.iter().for_each(|total| total.end_block(self.b));
            }
        }
        self.join(reductions, &totals);
    }

    /// Combines each total over its lanes and over the team, and gives the row the results.
    fn join(&mut self, reductions: &[(ValueId, Reduction, ValueId)], totals: &[Total]) {
        let kernel = self.kernel;
        let mut results: Vec<InstId> = totals
            .iter()
            .map(|total| total.result(self.b, !kernel.items_adjacent))
            .collect();
        if kernel.team > 1 {
            results = self.team.join(self.b, totals, &results);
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
        let is_short = kernel
            .steps(&kernel.body.inner)
            .as_fixed()
            .is_some_and(|end| end <= span as i64);
        let any_rounds = totals.iter().any(|own| total::rounds(own.op, own.dtype));
        if is_short || kernel.resident.is_some() || !any_rounds {
            return None;
        }
        totals.iter_mut().for_each(|total| total.add_in_blocks(b));
        let start = b.begin_loop(steps.start, steps.end, span);
        let full_end = b.op_int(IrOp::Add, start, span);
        *steps = start..b.smaller(full_end, steps.end);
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
            let values = || each.iter().flat_map(|store| store.operands());
            let mut visit = |b: &mut IrBuilder, access: &Accessor<'_>, place: &RowVector| {
                let conditions: Vec<InstId> =
                    conditions.iter().copied().chain(place.inside).collect();
                b.when(&conditions, |b| {
                    each.iter()
                        .for_each(|store| access.store(b, &place.point, store))
                });
            };
            let steps = self.own_steps();
            self.pass(steps, values(), &mut visit);
            self.pass_over_ends(values(), &mut visit);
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
