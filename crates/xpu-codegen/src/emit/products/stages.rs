//! What a product kernel does before and after its sums, whichever way those are spread.

use super::weights::ColumnReader;
use crate::emit::access::{Accessor, Addressing, Point};
use crate::emit::builder::IrBuilder;
use crate::emit::ir::{Inst, InstId, IrOp, Scalar};
use crate::emit::row::RowWriter;
use crate::emit::team::Team;
use crate::fuse::body::{Body, Expr};
use crate::fuse::product_launch::{Part, Products};
use crate::index::Var;
use crate::plan::kernel::ScheduledKernel;
use crate::plan::products::ScheduledProducts;

pub(super) struct Stages<'a> {
    pub products: &'a Products<ScheduledKernel>,
    pub parts: Vec<PartWriter<'a>>,
    /// 0, in the type of indices.
    pub zero: InstId,
    input: Accessor<'a>,
}

/// One part, as a work-group sees it.
pub(super) struct PartWriter<'a> {
    pub part: &'a Part<ScheduledKernel>,
    /// The conditions under which the work-group belongs to this part.
    pub is_own: Vec<InstId>,
    pub units_per_group: usize,
    first_unit: InstId,
    access: Accessor<'a>,
    addressing: Addressing,
}

/// A row of the input, with its statistics if it has any.
pub(super) struct InputRow {
    row: InstId,
    point: Point,
}

fn origin(body: &Body, zero: InstId) -> Point {
    Point {
        vars: body.extents.map(|_| zero),
        values: body.values.map(|_| zero),
    }
}

impl<'a> Stages<'a> {
    pub(super) fn new(
        b: &mut IrBuilder,
        kernel: &'a ScheduledProducts,
        addressing: Addressing,
    ) -> Self {
        let products = &kernel.products;
        let input = Accessor::of_stage(&products.input, kernel.symbols(), addressing);
        let group = b.value(Inst::GroupId, Scalar::U64);
        let mut group = b.resize(group, input.index_type);
        let zero = b.int_like(0, group);
        let mut parts = Vec::new();
        for part in &products.parts {
            // In the groups of earlier parts `group` has wrapped round, and so looks huge.
            let groups = b.int_like(kernel.groups_of(part) as i64, group);
            let is_own = (products.parts.len() > 1).then(|| b.compare(IrOp::Lt, group, groups));
            let units_per_group = kernel.units_per_group(part);
            parts.push(PartWriter {
                part,
                is_own: is_own.into_iter().collect(),
                units_per_group,
                first_unit: b.op_int(IrOp::Mul, group, units_per_group),
                access: Accessor::of_stage(&part.epilogue, kernel.symbols(), addressing),
                addressing,
            });
            group = b.op(IrOp::Sub, group, groups);
        }
        Self {
            products,
            parts,
            zero,
            input,
        }
    }

    /// The elements that [`input`](Self::input) gives at once.
    pub(super) fn input_lanes(&self) -> usize {
        self.input.lanes
    }

    /// Runs the input's reductions, in which the whole work-group takes part.
    pub(super) fn input_row(&self, b: &mut IrBuilder, row: InstId, local: InstId) -> InputRow {
        let kernel = &self.products.input.kernel;
        let mut point = origin(&kernel.body, self.zero);
        if !kernel.body.inner.is_empty() {
            self.input.locate(b, &mut point, &kernel.body.outer, row);
            let team = Team {
                kernel,
                local,
                member: local,
            };
            point =
                RowWriter::new(b, self.input.clone(), team, point, Vec::new()).into_statistics();
        }
        InputRow { row, point }
    }

    /// The vector at this position in a row of the input, counted in vectors.
    pub(super) fn input(&self, b: &mut IrBuilder, row: &InputRow, position: InstId) -> InstId {
        let (body, mut point) = (&self.products.input.kernel.body, row.point.clone());
        self.locate_input(b, &mut point, row.row, position);
        for (id, &varies) in body.varies_in_row().entries() {
            if varies || body.inner.is_empty() {
                self.input.compute(b, &mut point, id);
            }
        }
        b.splat(point.values[body.stores[0].value], self.input.lanes)
    }

    /// Emits the loads of that vector that depend on no other value. [`input`](Self::input) then
    /// reuses them, since the builder merges equal instructions.
    pub(super) fn preload_input(&self, b: &mut IrBuilder, row: InstId, position: InstId) {
        let body = &self.products.input.kernel.body;
        let mut point = origin(body, self.zero);
        if !body.inner.is_empty() {
            self.input.locate(b, &mut point, &body.outer, row);
        }
        self.locate_input(b, &mut point, row, position);
        for (id, value) in body.values.entries() {
            if matches!(value.expr, Expr::Load { .. }) && value.expr.operands().is_empty() {
                self.input.compute(b, &mut point, id);
            }
        }
    }

    /// Moves `point`, which is in `row` already if the input has statistics, to a vector.
    fn locate_input(&self, b: &mut IrBuilder, point: &mut Point, row: InstId, position: InstId) {
        let body = &self.products.input.kernel.body;
        if body.inner.is_empty() {
            let step = b.scale_and_add(row, self.products.depth / self.input.lanes, position);
            self.input.locate(b, point, &body.outer, step);
        } else {
            self.input.locate(b, point, &body.inner, position);
        }
    }
}

impl<'a> PartWriter<'a> {
    /// Whether the last work-group has fewer units than the others.
    fn is_ragged(&self) -> bool {
        !self.part.units.count().is_multiple_of(self.units_per_group)
    }

    /// The condition under which the work-group has a unit at this position.
    pub(super) fn has_unit(&self, b: &mut IrBuilder, position: InstId) -> Option<InstId> {
        let unit = b.op(IrOp::Add, self.first_unit, position);
        let count = b.int_like(self.part.units.count() as i64, unit);
        self.is_ragged().then(|| b.compare(IrOp::Lt, unit, count))
    }

    /// The epilogue's variables at a unit of row 0, or at the first if the group has no such unit.
    fn locate(&self, b: &mut IrBuilder, position: InstId) -> Point {
        let (body, units) = (&self.part.epilogue.kernel.body, &self.part.units);
        let (mut unit, zero) = (
            b.op(IrOp::Add, self.first_unit, position),
            b.int_like(0, position),
        );
        if let Some(exists) = self.has_unit(b, position) {
            unit = b.select(exists, unit, zero);
        }
        let mut point = origin(body, zero);
        for (var, digit) in digits(b, unit, &body.outer, |var| units.extent(var)) {
            point.vars[var] = digit;
        }
        point
    }

    /// The columns of `count` units from this position in the work-group, which `count` divides.
    pub(super) fn columns(
        &self,
        b: &mut IrBuilder,
        position: InstId,
        count: usize,
    ) -> Vec<ColumnReader<'a>> {
        let (part, mut readers) = (self.part, Vec::new());
        // If they differ only in the fastest variable, their addresses differ by constants.
        let is_run = |var: &&Var| part.units.extent(**var).is_multiple_of(count);
        let fastest = part
            .epilogue
            .kernel
            .body
            .outer
            .iter()
            .rfind(|&&var| part.units.extent(var) > 1);
        let first = self.locate(b, position);
        for offset in 0..count {
            let mut point = first.clone();
            match fastest.filter(is_run) {
                Some(&var) => point.vars[var] = b.op_int(IrOp::Add, point.vars[var], offset),
                None => {
                    let position = b.op_int(IrOp::Add, position, offset);
                    point = self.locate(b, position);
                }
            }
            readers.extend(part.units.columns.iter().map(|column| ColumnReader {
                weights: &part.weights[column.weights],
                column: self.access.scalar().index(b, &point, &column.index, false),
                addressing: self.addressing,
                processor: part.epilogue.kernel.processor,
            }));
        }
        readers
    }

    /// Runs the epilogue for one row of a vector of units, given the sums of their columns.
    pub(super) fn finish(&self, b: &mut IrBuilder, row: InstId, position: InstId, sums: &[InstId]) {
        let Part {
            weights,
            epilogue,
            units,
        } = self.part;
        let (body, mut point) = (&epilogue.kernel.body, self.locate(b, position));
        let rows =
            |var: Var| body.extents[var].as_fixed().unwrap_or(0) as usize / units.row_extent(var);
        for (var, digit) in digits(b, row, &body.outer, rows) {
            point.vars[var] = b.scale_and_add(digit, units.row_extent(var), point.vars[var]);
        }
        let sums = sums.iter().zip(&units.columns);
        let results: Vec<InstId> = sums
            .map(|(&sum, column)| b.narrow(sum, weights[column.weights].result))
            .collect();
        let mut points = vec![point.clone()];
        if let Some(var) = units.halved {
            point.vars[var] = b.op_int(IrOp::Add, point.vars[var], units.extent(var));
            points.push(point);
        }
        for (half, point) in points.iter_mut().enumerate() {
            for id in body.values.ids() {
                match units.loads.iter().find(|(load, _)| *load == id) {
                    // A value without a column is discarded, so any will do.
                    Some((_, columns)) => point.values[id] = results[columns[half].unwrap_or(0)],
                    None => self.access.compute(b, point, id),
                }
            }
        }
        for point in &points {
            body.stores
                .iter()
                .for_each(|store| self.access.store(b, point, store));
        }
    }
}

/// The value of each variable in iteration `number` of their nested loops. One whose extent is 1 is
/// left out.
fn digits(
    b: &mut IrBuilder,
    mut number: InstId,
    vars: &[Var],
    extent: impl Fn(Var) -> usize,
) -> Vec<(Var, InstId)> {
    let mut vars: Vec<Var> = vars
        .iter()
        .copied()
        .filter(|&var| extent(var) > 1)
        .collect();
    let mut digits = Vec::new();
    while let Some(var) = vars.pop() {
        let digit = if vars.is_empty() {
            number
        } else {
            b.op_int(IrOp::Rem, number, extent(var))
        };
        digits.push((var, digit));
        number = b.op_int(IrOp::Div, number, extent(var));
    }
    digits
}
