//! The sums of a product kernel on a GPU, [spread](Teams) over teams.
//!
//! Each work-item leaves its share of every sum in local memory, and [`Shares`] adds those up. No
//! barrier lies inside a part's branch, since some compilers get that wrong.

use super::scalar::{ScalarFactors, add_products};
use super::shares::Shares;
use super::stages::{InputRow, PartWriter, Stages};
use crate::emit::builder::IrBuilder;
use crate::emit::elements::in_memory;
use crate::emit::ir::{Inst, InstId, IrOp, Scalar, Type};
use crate::fuse::product_launch::Weights;
use crate::plan::products::Teams;

struct Writer<'a> {
    stages: &'a Stages<'a>,
    spread: &'a Teams,
    shares: Shares<'a>,
    /// This work-item's team, and its position in that.
    team: InstId,
    member: InstId,
    /// The slices of the depth, and how many of them each member takes.
    slices: usize,
    steps: usize,
}

/// Parts whose tiles hold the same kinds of weights. They load from different buffers, but share the
/// arithmetic: a kernel this short spends much of its time fetching its own code.
struct Class<'a> {
    parts: Vec<&'a PartWriter<'a>>,
    /// The weights of each column of a tile, in the first part.
    tile: Vec<&'a Weights>,
    /// The conditions under which this work-item works on one of the parts.
    is_own: Vec<InstId>,
    /// For each tile that is loaded ahead, a variable for every load.
    ring: Vec<Vec<InstId>>,
}

pub(super) fn write(b: &mut IrBuilder, stages: &Stages<'_>, spread: &Teams, local: InstId) {
    let (rows, slices) = (stages.products.rows, stages.products.depth / spread.slice);
    let team = match spread.teams {
        1 => stages.zero,
        _ => b.op_int(IrOp::Div, local, spread.team),
    };
    // Work-items that are left over preload input too, so they need a position that exists.
    let member = if spread.team == spread.group_size {
        local
    } else {
        b.op_int(IrOp::Rem, local, spread.team)
    };
    let shares = Shares::new(b, spread, rows, local);
    let writer = Writer {
        stages,
        spread,
        shares,
        team,
        member,
        slices,
        steps: slices.div_ceil(spread.team),
    };
    let classes = writer.classes(b, local);
    if spread.preloads_input && writer.steps == 1 {
        // The input is needed first, and would otherwise queue behind every core's weights.
        (classes.iter()).for_each(|class| writer.preload_input(b, class));
    }
    // The first weights are on their way while the input's statistics are found.
    for class in &classes {
        b.when(&class.is_own, |b| {
            for (position, variables) in class.ring.iter().enumerate() {
                let column = b.int_like((position * class.tile.len()) as i64, local);
                writer.refill(b, class, variables, stages.zero, column);
            }
        });
    }
    let input_row = |row: usize| {
        let row = b.int_like(row as i64, local);
        stages.input_row(b, row, local)
    };
    let input: Vec<InputRow> = (0..rows).map(input_row).collect();
    for class in &classes {
        b.when(&class.is_own, |b| writer.multiply(b, class, &input));
    }
    writer.shares.finish(b, &stages.parts);
}

impl<'a> Writer<'a> {
    fn classes(&self, b: &mut IrBuilder, local: InstId) -> Vec<Class<'a>> {
        let mut classes: Vec<Class<'a>> = Vec::new();
        for writer in &self.stages.parts {
            let part = writer.part;
            let columns = part
                .units
                .columns
                .iter()
                .cycle()
                .take(self.spread.tile_columns(part));
            let tile: Vec<&Weights> = columns
                .map(|column| &part.weights[column.weights])
                .collect();
            let is_alike = |class: &&mut Class<'_>| {
                class.tile.len() == tile.len()
                    && class
                        .tile
                        .iter()
                        .zip(&tile)
                        .all(|(a, b)| a.is_encoded_like(b))
            };
            match classes.iter_mut().find(is_alike) {
                Some(class) => class.parts.push(writer),
                None => classes.push(Class {
                    parts: vec![writer],
                    tile,
                    is_own: Vec::new(),
                    ring: Vec::new(),
                }),
            }
        }
        let busy = self.spread.teams * self.spread.team;
        let limit = b.int_like(busy as i64, local);
        let has_team = (busy < self.spread.group_size).then(|| b.compare(IrOp::Lt, local, limit));
        let (count, mut declared) = (classes.len(), Vec::new());
        for class in &mut classes {
            let parts = class
                .parts
                .iter()
                .flat_map(|part| part.is_own.clone())
                .filter(|_| count > 1);
            class.is_own.extend(
                parts
                    .reduce(|any, own| b.op(IrOp::Or, any, own))
                    .into_iter()
                    .chain(has_team),
            );
            class.ring = self.declare_ring(b, class, &mut declared);
        }
        classes
    }

    /// Takes variables that other classes have `declared` where it can, to save registers.
    fn declare_ring(
        &self,
        b: &mut IrBuilder,
        class: &Class<'_>,
        declared: &mut Vec<InstId>,
    ) -> Vec<Vec<InstId>> {
        let (lanes, vectors) = self.spread.vectors(class.parts[0].part);
        let mut types = Vec::new();
        for weights in class
            .tile
            .iter()
            .flat_map(|weights| std::iter::repeat_n(weights, vectors))
        {
            types.push(Type {
                scalar: Scalar::U32,
                lanes,
            });
            // A variable of 16 bits would be packed with another, which waits for the load.
            let widened = |dtype| match in_memory(dtype) {
                Scalar::U16 => Scalar::U32,
                scalar => scalar,
            };
            types.extend(
                weights
                    .group_matrices()
                    .map(|matrix| Type::from(widened(matrix.dtype))),
            );
        }
        let mut spare = declared.clone();
        let mut variable = |&ty: &Type| match spare.iter().position(|&own| b.ty(own) == ty) {
            Some(position) => spare.remove(position),
            None => {
                let zero = b.value(Inst::Const(0), ty);
                declared.push(b.variable(zero));
                declared[declared.len() - 1]
            }
        };
        let tiles = self.spread.tiles_ahead(class.parts[0].part);
        (0..tiles)
            .map(|_| types.iter().map(&mut variable).collect())
            .collect()
    }

    /// This work-item's slice in a step, and whether it has one. If not it is given the first, which
    /// needs no branch, and its result is dropped.
    fn slice(&self, b: &mut IrBuilder, step: InstId) -> (InstId, Option<InstId>) {
        let slice = b.scale_and_add(step, self.spread.team, self.member);
        if self.slices.is_multiple_of(self.spread.team) {
            return (slice, None);
        }
        let slices = b.int_like(self.slices as i64, slice);
        let exists = b.compare(IrOp::Lt, slice, slices);
        (b.select(exists, slice, self.stages.zero), Some(exists))
    }

    /// The position in a column of each vector of a slice. Neighbours load neighbouring vectors.
    fn vectors(&self, b: &mut IrBuilder, class: &Class<'_>, step: InstId) -> Vec<InstId> {
        let ((_, vectors), (slice, _)) = (
            self.spread.vectors(class.parts[0].part),
            self.slice(b, step),
        );
        (0..vectors)
            .map(|vector| b.op_int(IrOp::Add, slice, vector * self.slices))
            .collect()
    }

    /// Starts to load the tile at this column of the team's.
    fn refill(
        &self,
        b: &mut IrBuilder,
        class: &Class<'_>,
        variables: &[InstId],
        step: InstId,
        column: InstId,
    ) {
        let column = b.scale_and_add(self.team, self.spread.columns, column);
        let vectors = self.vectors(b, class, step);
        for part in &class.parts {
            let (per_unit, (lanes, _)) = (
                part.part.units.columns.len(),
                self.spread.vectors(part.part),
            );
            b.when(
                if class.parts.len() > 1 {
                    &part.is_own
                } else {
                    &[]
                },
                |b| {
                    let (first_unit, mut loaded) =
                        (b.op_int(IrOp::Div, column, per_unit), Vec::new());
                    for reader in part.columns(b, first_unit, class.tile.len() / per_unit) {
                        for &vector in &vectors {
                            let word = b.op_int(IrOp::Mul, vector, lanes);
                            loaded.extend(reader.load(b, word, lanes));
                        }
                    }
                    for (&variable, value) in variables.iter().zip(loaded) {
                        let value = b.resize(value, b.ty(variable).scalar);
                        b.set(variable, value);
                    }
                },
            );
        }
    }

    /// The positions in a row of the input's vectors that meet the weights of this one.
    fn positions(&self, b: &mut IrBuilder, class: &Class<'_>, vector: InstId) -> Vec<InstId> {
        let part = class.parts[0].part;
        let pieces = self.spread.vectors(part).0 * part.per_word() / self.stages.input_lanes();
        let position = |piece: usize| {
            let piece = b.int_like(piece as i64, vector);
            b.scale_and_add(vector, pieces, piece)
        };
        (0..pieces).map(position).collect()
    }

    /// Starts to load the first slice of every row.
    fn preload_input(&self, b: &mut IrBuilder, class: &Class<'_>) {
        for vector in self.vectors(b, class, self.stages.zero) {
            for position in self.positions(b, class, vector) {
                for row in 0..self.stages.products.rows {
                    let row = b.int_like(row as i64, position);
                    self.stages.preload_input(b, row, position);
                }
            }
        }
    }

    /// The elements of a row that meet the weights of the vector at this position.
    fn factors(
        &self,
        b: &mut IrBuilder,
        class: &Class<'_>,
        row: &InputRow,
        vector: InstId,
    ) -> ScalarFactors {
        let mut elements = Vec::new();
        for position in self.positions(b, class, vector) {
            let values = self.stages.input(b, row, position);
            elements.extend((0..self.stages.input_lanes()).map(|lane| b.extract(values, lane)));
        }
        ScalarFactors::new(b, elements, class.tile[0], self.spread.has_subnormals)
    }

    /// Leaves this work-item's share of each of its team's sums in local memory.
    fn multiply(&self, b: &mut IrBuilder, class: &Class<'_>, input: &[InputRow]) {
        let (columns, tile, zero) = (self.spread.columns, class.tile.len(), self.stages.zero);
        if self.steps > 1 {
            b.repeat(zero, columns * input.len(), 1, |b, sum| {
                let nothing = b.float(0.0);
                self.shares
                    .set(b, [self.team, sum, self.member], nothing, false);
            });
        }
        b.repeat(zero, self.steps, 1, |b, step| {
            let mut factors: Vec<Vec<ScalarFactors>> = Vec::new();
            for vector in self.vectors(b, class, step) {
                factors.push(
                    input
                        .iter()
                        .map(|row| self.factors(b, class, row, vector))
                        .collect(),
                );
            }
            let round = tile * class.ring.len();
            b.repeat(zero, columns, round, |b, first| {
                for (position, variables) in class.ring.iter().enumerate() {
                    let column = b.op_int(IrOp::Add, first, position * tile);
                    let end = b.int_like(columns as i64, first);
                    // The last round may end before this tile.
                    let may_be_spare = (1..=position * tile).contains(&(columns % round));
                    let exists = may_be_spare.then(|| b.compare(IrOp::Lt, column, end));
                    b.when(exists.as_slice(), |b| {
                        let loaded: Vec<InstId> =
                            variables.iter().map(|&variable| b.get(variable)).collect();
                        self.load_ahead(b, class, position, [step, column]);
                        self.add_tile(b, class, &loaded, &factors, [step, column]);
                    });
                }
            });
        });
    }

    /// Refills this position of the ring for the next round, which may be the next step's first.
    fn load_ahead(
        &self,
        b: &mut IrBuilder,
        class: &Class<'_>,
        position: usize,
        [mut step, column]: [InstId; 2],
    ) {
        let (columns, round) = (self.spread.columns, class.tile.len() * class.ring.len());
        if columns <= round && self.steps == 1 {
            return;
        }
        let (mut later, end) = (
            b.op_int(IrOp::Add, column, round),
            b.int_like(columns as i64, column),
        );
        let mut has_more = b.compare(IrOp::Lt, later, end);
        if self.steps > 1 {
            let [again, steps] =
                [position * class.tile.len(), self.steps].map(|own| b.int_like(own as i64, step));
            let after = b.op_int(IrOp::Add, step, 1);
            (step, later) = (
                b.select(has_more, step, after),
                b.select(has_more, later, again),
            );
            has_more = b.compare(IrOp::Lt, step, steps);
        }
        b.when(&[has_more], |b| {
            self.refill(b, class, &class.ring[position], step, later)
        });
    }

    /// Adds one slice of a tile's sums to this work-item's shares. `factors` are `[vector, row]`.
    fn add_tile(
        &self,
        b: &mut IrBuilder,
        class: &Class<'_>,
        mut loaded: &[InstId],
        factors: &[Vec<ScalarFactors>],
        [step, column]: [InstId; 2],
    ) {
        let ((_, exists), rows) = (self.slice(b, step), self.stages.products.rows);
        let first = b.op_int(IrOp::Mul, column, rows);
        for (position, weights) in class.tile.iter().enumerate() {
            let mut totals = vec![None; rows];
            for of_rows in factors {
                let own;
                (own, loaded) = loaded.split_at(weights.matrices().count());
                for (total, row) in totals.iter_mut().zip(of_rows) {
                    *total = Some(add_products(b, weights, own, row, *total));
                }
            }
            for (row, mut share) in totals.into_iter().flatten().enumerate() {
                if let Some(exists) = exists {
                    let nothing = b.float(0.0);
                    share = b.select(exists, share, nothing);
                }
                let sum = b.op_int(IrOp::Add, first, position * rows + row);
                self.shares
                    .set(b, [self.team, sum, self.member], share, self.steps > 1);
            }
        }
    }
}
