//! The sums of a product kernel on a GPU, [spread](Teams) over teams.
//!
//! Each work-item leaves its share of every sum in local memory. All then help to add those up, and
//! one for each unit and row runs the epilogue. No barrier lies inside a part's branch.

use xpu_onednn::hardware::Processor;

use super::stages::{InputRow, PartWriter, Stages};
use super::weights::{Factors, Unpacked, fold, loaded_types};
use crate::emit::builder::IrBuilder;
use crate::emit::ir::{ArrayId, Inst, InstId, IrOp, Scalar};
use crate::fuse::products::launch::Weights;
use crate::plan::products::Teams;

/// The most work-items that add up the shares of one sum.
const MAX_HELPERS: usize = 16;

struct Writer<'a> {
    stages: &'a Stages<'a>,
    spread: &'a Teams,
    /// This work-item's position in the group, its team, and its position in that.
    local: InstId,
    team: InstId,
    member: InstId,
    /// The slices of the depth, and how many of them each member takes.
    slices: usize,
    steps: usize,
    /// As `[team, column, row, member]`.
    shares: ArrayId,
    /// The distance between two sums there. It is odd, so that they lie in different banks.
    pitch: usize,
}

pub(super) fn write(b: &mut IrBuilder, stages: &Stages<'_>, spread: &Teams, local: InstId) {
    let (rows, slices) = (stages.products.rows, stages.products.depth / spread.slice);
    let (sums, pitch) = (spread.teams * spread.columns * rows, spread.team | 1);
    let (team, member) = match spread.teams {
        1 => (stages.zero, local),
        _ => (
            b.op_int(IrOp::Div, local, spread.team),
            b.op_int(IrOp::Rem, local, spread.team),
        ),
    };
    let writer = Writer {
        stages,
        spread,
        local,
        team,
        member,
        slices,
        steps: slices.div_ceil(spread.team),
        shares: b.function.arrays.push((Scalar::F32.into(), sums * pitch)),
        pitch,
    };
    let busy = spread.teams * spread.team;
    let limit = b.int_like(busy as i64, local);
    let has_team = (busy < spread.group_size).then(|| b.compare(IrOp::Lt, local, limit));
    let works_on = |part: &PartWriter<'_>| [&part.is_own[..], has_team.as_slice()].concat();

    // The first weights are on their way while the input's statistics are found.
    let next = writer.declare_prefetched(b);
    for (part, next) in stages.parts.iter().zip(&next).filter(|_| spread.prefetches) {
        b.when(&works_on(part), |b| {
            writer.prefetch(b, part, next, stages.zero, stages.zero)
        });
    }
    let input_row = |row: usize| {
        let row = b.int_like(row as i64, local);
        stages.input_row(b, row, local)
    };
    let input: Vec<InputRow> = (0..rows).map(input_row).collect();
    for (part, next) in stages.parts.iter().zip(&next) {
        b.when(&works_on(part), |b| writer.multiply(b, part, &input, next));
    }
    b.effect(Inst::Barrier);
    let (partial, helpers) = writer.add_shares(b, sums);
    b.effect(Inst::Barrier);
    for part in &stages.parts {
        b.when(&part.is_own, |b| writer.finish(b, part, partial, helpers));
    }
}

impl Writer<'_> {
    /// The weights of each column of a tile.
    fn tile<'p>(&self, part: &PartWriter<'p>) -> impl Iterator<Item = &'p Weights> + use<'p> {
        let part = part.part;
        let columns = part
            .units
            .columns
            .iter()
            .cycle()
            .take(self.spread.tile_columns(part));
        columns.map(|column| &part.weights[column.weights])
    }

    /// For each part, a variable for every load of a tile. Parts share them, to save registers.
    fn declare_prefetched(&self, b: &mut IrBuilder) -> Vec<Vec<InstId>> {
        let (mut declared, mut all) = (Vec::new(), Vec::new());
        for part in &self.stages.parts {
            let (lanes, vectors) = self.spread.vectors(part.part);
            let loads = self
                .tile(part)
                .flat_map(|weights| std::iter::repeat_n(weights, vectors));
            let (mut spare, mut own): (Vec<InstId>, _) = (declared.clone(), Vec::new());
            for ty in loads
                .flat_map(|weights| loaded_types(weights, lanes))
                .filter(|_| self.spread.prefetches)
            {
                own.push(
                    match spare.iter().position(|&variable| b.ty(variable) == ty) {
                        Some(position) => spare.remove(position),
                        None => {
                            let zero = b.value(Inst::Const(0), ty);
                            declared.push(b.variable(zero));
                            declared[declared.len() - 1]
                        }
                    },
                );
            }
            all.push(own);
        }
        all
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
    fn vectors(&self, b: &mut IrBuilder, part: &PartWriter<'_>, slice: InstId) -> Vec<InstId> {
        let (_, vectors) = self.spread.vectors(part.part);
        (0..vectors)
            .map(|vector| b.op_int(IrOp::Add, slice, vector * self.slices))
            .collect()
    }

    /// Loads the tile that starts at this column of the team's.
    fn load(
        &self,
        b: &mut IrBuilder,
        part: &PartWriter<'_>,
        step: InstId,
        column: InstId,
    ) -> Vec<InstId> {
        let (per_unit, (lanes, _)) = (
            part.part.units.columns.len(),
            self.spread.vectors(part.part),
        );
        let (slice, _) = self.slice(b, step);
        let column = b.scale_and_add(self.team, self.spread.columns, column);
        let first_unit = b.op_int(IrOp::Div, column, per_unit);
        let mut loaded = Vec::new();
        for unit in 0..self.spread.tile_columns(part.part) / per_unit {
            let unit = b.op_int(IrOp::Add, first_unit, unit);
            for reader in part.columns(b, unit) {
                for vector in self.vectors(b, part, slice) {
                    let word = b.op_int(IrOp::Mul, vector, lanes);
                    loaded.extend(reader.load(b, word, lanes));
                }
            }
        }
        loaded
    }

    fn prefetch(
        &self,
        b: &mut IrBuilder,
        part: &PartWriter<'_>,
        next: &[InstId],
        step: InstId,
        column: InstId,
    ) {
        for (&variable, value) in next.iter().zip(self.load(b, part, step, column)) {
            b.set(variable, value);
        }
    }

    /// Takes a prefetched tile, and starts to load the one after it.
    fn advance(
        &self,
        b: &mut IrBuilder,
        part: &PartWriter<'_>,
        next: &[InstId],
        step: InstId,
        column: InstId,
    ) -> Vec<InstId> {
        let current = next.iter().map(|&variable| b.get(variable)).collect();
        let (columns, tile) = (self.spread.columns, self.spread.tile_columns(part.part));
        if self.steps * columns > tile {
            let done = b.scale_and_add(step, columns, column);
            let (done, all) = (
                b.op_int(IrOp::Add, done, tile),
                b.int_like((self.steps * columns) as i64, done),
            );
            let has_more = b.compare(IrOp::Lt, done, all);
            b.when(&[has_more], |b| {
                let [step, column] = [IrOp::Div, IrOp::Rem].map(|op| b.op_int(op, done, columns));
                self.prefetch(b, part, next, step, column);
            });
        }
        current
    }

    /// The elements of a row that meet the words of the vector at this position.
    fn factors(
        &self,
        b: &mut IrBuilder,
        part: &PartWriter<'_>,
        row: &InputRow,
        vector: InstId,
    ) -> Factors {
        let (per_word, (lanes, _)) = (part.part.per_word(), self.spread.vectors(part.part));
        let width = self.stages.input_lanes();
        let pieces = lanes * per_word / width;
        let mut elements = Vec::new();
        for piece in 0..pieces {
            let piece = b.int_like(piece as i64, vector);
            let position = b.scale_and_add(vector, pieces, piece);
            let values = self.stages.input(b, row, position);
            elements.extend((0..width).map(|lane| b.extract(values, lane)));
        }
        let at = |position: usize| {
            b.compose(
                &elements[position..]
                    .iter()
                    .copied()
                    .step_by(per_word)
                    .collect::<Vec<_>>(),
            )
        };
        let values = (0..per_word).map(at).collect();
        Factors::new(b, values)
    }

    /// Leaves this work-item's share of each of its team's sums in local memory.
    fn multiply(
        &self,
        b: &mut IrBuilder,
        part: &PartWriter<'_>,
        input: &[InputRow],
        next: &[InstId],
    ) {
        let (columns, rows) = (self.spread.columns, input.len());
        // The place of a share, given its sum's position among the team's.
        let place = |b: &mut IrBuilder, sum: InstId| {
            let sum = b.scale_and_add(self.team, columns * rows, sum);
            b.scale_and_add(sum, self.pitch, self.member)
        };
        if self.steps > 1 {
            b.repeat(self.local, columns * rows, 1, |b, sum| {
                let (place, zero) = (place(b, sum), b.float(0.0));
                b.store_local(self.shares, place, zero);
            });
        }
        b.repeat(self.local, self.steps, 1, |b, step| {
            let (slice, exists) = self.slice(b, step);
            let mut factors: Vec<Vec<Factors>> = Vec::new();
            for vector in self.vectors(b, part, slice) {
                factors.push(
                    input
                        .iter()
                        .map(|row| self.factors(b, part, row, vector))
                        .collect(),
                );
            }
            b.repeat(
                self.local,
                columns,
                self.spread.tile_columns(part.part),
                |b, column| {
                    let loaded = match self.spread.prefetches {
                        true => self.advance(b, part, next, step, column),
                        false => self.load(b, part, step, column),
                    };
                    let first = b.op_int(IrOp::Mul, column, rows);
                    for (offset, mut share) in self
                        .shares_of_tile(b, part, &loaded, &factors)
                        .into_iter()
                        .enumerate()
                    {
                        let sum = b.op_int(IrOp::Add, first, offset);
                        let place = place(b, sum);
                        if let Some(exists) = exists {
                            let zero = b.float(0.0);
                            share = b.select(exists, share, zero);
                        }
                        if self.steps > 1 {
                            let so_far = b.load_local(self.shares, place, 1);
                            share = b.op(IrOp::Add, so_far, share);
                        }
                        b.store_local(self.shares, place, share);
                    }
                },
            );
        });
    }

    /// One slice of a tile's sums, as `[column, row]`. `factors` are `[vector, row]`.
    fn shares_of_tile(
        &self,
        b: &mut IrBuilder,
        part: &PartWriter<'_>,
        mut loaded: &[InstId],
        factors: &[Vec<Factors>],
    ) -> Vec<InstId> {
        let mut shares = Vec::new();
        for weights in self.tile(part) {
            let mut totals = vec![None; self.stages.products.rows];
            for rows in factors {
                let own;
                (own, loaded) = loaded.split_at(weights.matrices().count());
                let unpacked = Unpacked::new(b, weights, own, Processor::Gpu);
                for (total, row) in totals.iter_mut().zip(rows) {
                    *total = Some(unpacked.add_to(b, *total, row));
                }
            }
            shares.extend(totals.into_iter().flatten().map(|total| fold(b, total, 1)));
        }
        shares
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

    /// Reduces each sum's shares to a few. Gives an array of those, and how many each sum has.
    fn add_shares(&self, b: &mut IrBuilder, sums: usize) -> (ArrayId, usize) {
        let team = self.spread.team;
        let helpers = (self.spread.group_size / sums).clamp(1, MAX_HELPERS.min(team));
        let partial = b.function.arrays.push((Scalar::F32.into(), sums * helpers));
        self.share_out(b, sums * helpers, |b, job| {
            let [helper, sum] = [IrOp::Div, IrOp::Rem].map(|op| b.op_int(op, job, sums));
            let zero = b.float(0.0);
            let total = b.variable(zero);
            // Each helper takes a run of shares. The count is fixed, so that the loop can be unrolled.
            let each = team.div_ceil(helpers);
            b.repeat(job, each, 1, |b, position| {
                let member = b.scale_and_add(helper, each, position);
                let end = b.int_like(team as i64, member);
                let exists = (each * helpers > team).then(|| b.compare(IrOp::Lt, member, end));
                b.when(exists.as_slice(), |b| {
                    let place = b.scale_and_add(sum, self.pitch, member);
                    let (so_far, share) = (b.get(total), b.load_local(self.shares, place, 1));
                    let sum = b.op(IrOp::Add, so_far, share);
                    b.set(total, sum);
                });
            });
            let total = b.get(total);
            b.store_local(partial, job, total);
        });
        (partial, helpers)
    }

    /// `partial` is `[helper, team, column, row]`.
    fn finish(&self, b: &mut IrBuilder, part: &PartWriter<'_>, partial: ArrayId, helpers: usize) {
        let (rows, per_unit) = (self.stages.products.rows, part.part.units.columns.len());
        let sums = part.units_per_group * per_unit * rows;
        self.share_out(b, part.units_per_group * rows, |b, job| {
            let [row, unit] =
                [IrOp::Div, IrOp::Rem].map(|op| b.op_int(op, job, part.units_per_group));
            let first = b.scale_and_add(unit, per_unit * rows, row);
            let exists = part.has_unit(b, unit);
            b.when(exists.as_slice(), |b| {
                let mut totals = Vec::new();
                for column in 0..per_unit {
                    let load = |helper: usize| {
                        let place = b.op_int(IrOp::Add, first, helper * sums + column * rows);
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
        });
    }
}
