//! Writes a scheduled kernel's loops in the IR: which work-item takes which row, and how it walks it.
//!
//! A row takes one pass for each reduction that needs the one before, and a last pass that stores:
//! softmax makes three, for the maximum, the sum and the quotients. If the row is resident, that is,
//! kept in registers, the passes are unrolled and load it once. Otherwise each is a loop.

use xpu_onednn::hardware::{Processor, Quirks};

use super::access::{Accessor, Addressing, Point};
use super::builder::IrBuilder;
use super::elements::in_memory;
use super::ir::{BufferParam, Function, Inst, InstId, IrOp, Scalar};
use super::team::{Team, Total};
use crate::dtype::DataType;
use crate::fuse::body::{Expr, Store};
use crate::id::{BufferId, IdVec, ValueId};
use crate::ops::Reduction;
use crate::plan::schedule::ScheduledKernel;

pub(super) fn function(
    kernel: &ScheduledKernel,
    name: String,
    addressing: Addressing,
    quirks: Quirks,
) -> Function {
    let (body, access) = (&kernel.body, Accessor::new(kernel, addressing));
    let mut b = IrBuilder::new(quirks, kernel.team > 1);

    let buffer = |(id, &dtype): (BufferId, &DataType)| BufferParam {
        element: in_memory(dtype),
        written: body.stores.iter().any(|store| store.buffer == id),
    };
    b.function = Function {
        name,
        group_size: kernel.group_size(),
        vector_hint: match (kernel.processor, kernel.lanes) {
            (Processor::Cpu, lanes @ 2..) => Some(lanes),
            _ => b.hint_against_vectorising(kernel.group_size()),
        },
        buffers: body.buffers.entries().map(buffer).collect(),
        symbols: access.symbol_count(),
        ..Function::default()
    };
    let [group, local] = [Inst::GroupId, Inst::LocalId].map(|inst| {
        let id = b.value(inst, Scalar::U64);
        b.resize(id, access.index_type)
    });
    let zero = b.int_like(0, local);
    // Which of the group's items this work-item helps with, and its position in that item's team.
    let (slot, member) = match (kernel.team, kernel.items_per_group) {
        (1, _) => (local, zero),
        (_, 1) => (zero, local),
        (_, items) if kernel.items_adjacent => (
            b.op_int(IrOp::Rem, local, items),
            b.op_int(IrOp::Div, local, items),
        ),
        (team, _) => (
            b.op_int(IrOp::Div, local, team),
            b.op_int(IrOp::Rem, local, team),
        ),
    };
    let first = b.op_int(IrOp::Mul, group, kernel.items_per_group);
    let (mut item, items) = (
        b.op(IrOp::Add, first, slot),
        access.size(&mut b, &kernel.items()),
    );
    let exists = (!kernel.items().is_multiple_of(kernel.items_per_group))
        .then(|| b.compare(IrOp::Lt, item, items));
    let mut store_if = Vec::new();
    // The last group may have more teams than there are rows left. Every work-item must reach the
    // barriers, so a spare team cannot return: it computes row 0 again, and stores nothing.
    let guard = match exists {
        Some(exists) if kernel.team > 1 => {
            item = b.select(exists, item, zero);
            store_if.push(exists);
            None
        }
        exists => exists.map(|exists| b.begin_if(exists)),
    };
    let mut row = Point {
        vars: body.extents.map(|_| zero),
        values: body.values.map(|_| zero),
    };
    access.locate(&mut b, &mut row, &body.outer, item);
    if body.inner.is_empty() {
        access.at(&mut b, row, |b, access, mut point| {
            body.values
                .ids()
                .for_each(|id| access.compute(b, &mut point, id));
            body.stores
                .iter()
                .for_each(|store| access.store(b, &point, store));
        });
    } else {
        let (varies, team) = (
            body.varies_in_row(),
            Team {
                kernel,
                local,
                member,
            },
        );
        let (computed, resident) = (varies.map(|_| false), Vec::new());
        RowWriter {
            kernel,
            access,
            b: &mut b,
            team,
            store_if,
            varies,
            computed,
            row,
            resident,
        }
        .write();
    }
    guard.into_iter().for_each(|guard| b.end(guard));
    b.function
}

/// One vector of a row.
struct RowVector {
    point: Point,
    /// Whether it lies inside the row. `None` if it always does.
    inside: Option<InstId>,
}

/// Writes the passes over one row of a kernel that has reductions.
struct RowWriter<'a> {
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

impl RowWriter<'_> {
    fn write(&mut self) {
        let body = &self.kernel.body;
        // A value's level is the number of passes that must come before it.
        let mut levels: IdVec<ValueId, usize> = IdVec::new();
        for value in &body.values {
            let below = value
                .expr
                .operands()
                .iter()
                .map(|&operand| levels[operand])
                .max();
            levels.push(below.unwrap_or(0) + usize::from(matches!(value.expr, Expr::Reduce(..))));
        }
        self.place_resident();
        for level in 0..=levels.iter().copied().max().unwrap_or(0) {
            let at_level = || levels.ids().filter(|&id| levels[id] == level);
            let reduction = |id: ValueId| match body.values[id].expr {
                Expr::Reduce(op, operand) => Some((id, op, operand)),
                _ => None,
            };
            self.reduce(&at_level().filter_map(reduction).collect::<Vec<_>>());
            for id in at_level().filter(|&id| !self.varies[id]) {
                self.access.compute(self.b, &mut self.row, id);
            }
        }
        self.store();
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

    /// Computes `wanted` at each of this work-item's vectors of the row, and calls `visit` there.
    fn pass(
        &mut self,
        wanted: impl Iterator<Item = ValueId>,
        mut visit: impl FnMut(&mut IrBuilder, &Accessor<'_>, &RowVector),
    ) {
        let (kernel, b) = (self.kernel, &mut *self.b);
        let mut needed = self.varies.map(|_| false);
        wanted.for_each(|id| needed[id] = true);
        for id in needed.ids().rev() {
            needed[id] &= self.varies[id] && !self.computed[id];
            if needed[id] {
                kernel.body.values[id]
                    .expr
                    .operands()
                    .into_iter()
                    .for_each(|operand| needed[operand] = true);
            }
        }
        let needed: Vec<ValueId> = needed.ids().filter(|&id| needed[id]).collect();
        if kernel.resident.is_none() {
            let end = self.access.size(b, &kernel.steps(&kernel.body.inner));
            let step = b.begin_loop(self.team.member, end, kernel.team);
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
        self.pass(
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

    /// The last pass. A result with one element for the row is stored by the team's first member.
    fn store(&mut self) {
        let body = &self.kernel.body;
        let (each, once): (Vec<&Store>, Vec<&Store>) = body
            .stores
            .iter()
            .partition(|store| body.uses_inner(&store.index));
        let mut conditions = std::mem::take(&mut self.store_if);
        if !each.is_empty() {
            self.pass(each.iter().map(|store| store.value), |b, access, place| {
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
