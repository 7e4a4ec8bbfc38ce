//! The sums of a product kernel on a CPU, where each work-group is [one work-item](Alone).
//!
//! It writes the input to local memory in the order that words want it. Then it finds the sums of a
//! *block* of units, and runs their epilogue as one vector.
//!
//! Units go one at a time, so that each matrix is read straight through. Several at once would share
//! their loads of the input, but a CPU's prefetcher then loses track, which costs far more.

use super::stages::{PartWriter, Stages};
use super::weights::{ColumnReader, Factors, Unpacked, fold};
use crate::emit::builder::IrBuilder;
use crate::emit::ir::{ArrayId, InstId, IrOp, Scalar};
use crate::plan::products::Alone;

struct Writer<'a> {
    stages: &'a Stages<'a>,
    spread: &'a Alone,
    /// As `[row, position in a word, word]`.
    input: ArrayId,
    /// If there are zero points, the sum of the input's elements for each word, as `[row, word]`.
    word_sums: Option<ArrayId>,
    /// The sums of a block, as `[row, column of a unit, unit]`.
    sums: ArrayId,
}

pub(super) fn write(b: &mut IrBuilder, stages: &Stages<'_>, spread: &Alone) {
    let products = stages.products;
    let mut declare = |length: usize| {
        b.function
            .arrays
            .push((Scalar::F32.into(), products.rows * length))
    };
    let shifted = products
        .weights()
        .filter(|weights| weights.group_matrices().count() > 1);
    let blocks =
        (products.parts.iter()).map(|part| part.epilogue.kernel.lanes * part.units.columns.len());
    let writer = Writer {
        stages,
        spread,
        input: declare(products.depth),
        word_sums: shifted
            .map(|weights| products.depth / weights.per_word())
            .max()
            .map(&mut declare),
        sums: declare(blocks.fold(1, usize::max)),
    };
    let mut widths: Vec<usize> = products.parts.iter().map(|part| part.per_word()).collect();
    widths.sort_unstable();
    widths.dedup();
    for &per_word in &widths {
        let parts = stages
            .parts
            .iter()
            .filter(|part| widths.len() > 1 && part.part.per_word() == per_word);
        let is_wanted = parts
            .flat_map(|part| part.is_own.clone())
            .reduce(|a, other| b.op(IrOp::Or, a, other));
        b.when(is_wanted.as_slice(), |b| writer.arrange_input(b, per_word));
    }
    for part in &stages.parts {
        b.when(&part.is_own, |b| writer.multiply(b, part));
    }
}

impl Writer<'_> {
    fn arrange_input(&self, b: &mut IrBuilder, per_word: usize) {
        let (products, zero) = (self.stages.products, self.stages.zero);
        let (depth, lanes) = (products.depth, self.stages.input_lanes());
        b.repeat(zero, products.rows, 1, |b, row| {
            let input = self.stages.input_row(b, row, zero);
            b.repeat(zero, depth / lanes, 1, |b, position| {
                let values = self.stages.input(b, &input, position);
                let first = b.op_int(IrOp::Mul, position, lanes);
                if per_word == 1 {
                    let place = b.scale_and_add(row, depth, first);
                    return b.store_local(self.input, place, values);
                }
                for lane in 0..lanes {
                    let element = b.op_int(IrOp::Add, first, lane);
                    let [word, within] =
                        [IrOp::Div, IrOp::Rem].map(|op| b.op_int(op, element, per_word));
                    let place = b.scale_and_add(within, depth / per_word, word);
                    let (place, value) =
                        (b.scale_and_add(row, depth, place), b.extract(values, lane));
                    b.store_local(self.input, place, value);
                }
            });
        });
    }

    /// The elements of a row that meet `lanes` words from this one on.
    fn values(
        &self,
        b: &mut IrBuilder,
        per_word: usize,
        row: InstId,
        word: InstId,
        lanes: usize,
    ) -> Vec<InstId> {
        let depth = self.stages.products.depth;
        let first = b.scale_and_add(row, depth, word);
        let at = |position: usize| {
            let place = b.op_int(IrOp::Add, first, position * depth / per_word);
            b.load_local(self.input, place, lanes)
        };
        (0..per_word).map(at).collect()
    }

    fn multiply(&self, b: &mut IrBuilder, part: &PartWriter<'_>) {
        let (rows, zero) = (self.stages.products.rows, self.stages.zero);
        let (per_word, per_unit) = (part.part.per_word(), part.part.units.columns.len());
        let block = part.part.epilogue.kernel.lanes;
        let has_zero_points = part
            .part
            .weights
            .iter()
            .any(|weights| weights.group_matrices().count() > 1);
        let word_sums = self.word_sums.filter(|_| has_zero_points);
        if let Some(word_sums) = word_sums {
            let words = self.stages.products.depth / per_word;
            let lanes = 1 << words.trailing_zeros().min(self.spread.lanes.ilog2());
            b.repeat(zero, rows, 1, |b, row| {
                b.repeat(zero, words, lanes, |b, word| {
                    let values = self.values(b, per_word, row, word, lanes);
                    let (sum, place) = (
                        Factors::new(b, values).sum,
                        b.scale_and_add(row, words, word),
                    );
                    b.store_local(word_sums, place, sum);
                });
            });
        }
        b.repeat(zero, part.units_per_group, block, |b, first| {
            let exists = part.has_unit(b, first);
            b.when(exists.as_slice(), |b| {
                b.repeat(zero, block, 1, |b, unit| {
                    self.sum_unit(b, part, word_sums, first, unit)
                });
                b.repeat(zero, rows, 1, |b, row| {
                    let start = b.op_int(IrOp::Mul, row, per_unit * block);
                    let load = |column: usize| {
                        let place = b.op_int(IrOp::Add, start, column * block);
                        b.load_local(self.sums, place, block)
                    };
                    let sums: Vec<InstId> = (0..per_unit).map(load).collect();
                    part.finish(b, row, first, &sums);
                });
            });
        });
    }

    /// Finds the sums of one `unit` of the block that starts at `first`.
    fn sum_unit(
        &self,
        b: &mut IrBuilder,
        part: &PartWriter<'_>,
        word_sums: Option<ArrayId>,
        first: InstId,
        unit: InstId,
    ) {
        let (rows, per_unit) = (self.stages.products.rows, part.part.units.columns.len());
        let words = self.stages.products.depth / part.part.per_word();
        let start = b.op(IrOp::Add, first, unit);
        let readers = part.columns(b, start, 1);
        let (mut lanes, zero) = (self.spread.lanes, b.float(0.0));
        let zero = b.splat(zero, lanes);
        let variables: Vec<InstId> = (0..readers.len() * rows)
            .map(|_| b.variable(zero))
            .collect();
        let mut done = words - words % lanes;
        b.repeat(unit, done, lanes, |b, word| {
            let mut totals: Vec<InstId> =
                variables.iter().map(|&variable| b.get(variable)).collect();
            self.add_vector(b, &readers, word_sums, word, &mut totals);
            variables
                .iter()
                .zip(totals)
                .for_each(|(&variable, total)| b.set(variable, total));
        });
        // The lanes are added up by halves, and each width takes a last vector if one is left for it.
        let mut totals: Vec<InstId> = variables.iter().map(|&variable| b.get(variable)).collect();
        while lanes > 1 {
            lanes /= 2;
            totals
                .iter_mut()
                .for_each(|total| *total = fold(b, *total, lanes));
            if done + lanes <= words {
                let word = b.int_like(done as i64, unit);
                self.add_vector(b, &readers, word_sums, word, &mut totals);
                done += lanes;
            }
        }
        let block = part.part.epilogue.kernel.lanes;
        for (position, total) in totals.into_iter().enumerate() {
            let (column, row) = (position / rows, position % rows);
            let place = b.op_int(IrOp::Add, unit, (row * per_unit + column) * block);
            b.store_local(self.sums, place, total);
        }
    }

    /// Adds one vector of words to `totals`, which are `[column, row]`.
    fn add_vector(
        &self,
        b: &mut IrBuilder,
        readers: &[ColumnReader<'_>],
        word_sums: Option<ArrayId>,
        word: InstId,
        totals: &mut [InstId],
    ) {
        let (rows, lanes) = (self.stages.products.rows, b.ty(totals[0]).lanes);
        let per_word = readers[0].weights.per_word();
        let unpack = |reader: &ColumnReader<'_>| {
            let loaded = reader.load(b, word, lanes);
            Unpacked::new(b, reader.weights, &loaded)
        };
        let columns: Vec<Unpacked> = readers.iter().map(unpack).collect();
        for position in 0..rows {
            let row = b.int_like(position as i64, word);
            let values = self.values(b, per_word, row, word, lanes);
            let place = b.scale_and_add(row, self.stages.products.depth / per_word, word);
            // Only zero points use the sum.
            let sum =
                word_sums.map_or(values[0], |word_sums| b.load_local(word_sums, place, lanes));
            let factors = Factors { values, sum };
            for (column, totals) in columns.iter().zip(totals.chunks_mut(rows)) {
                totals[position] = column.add_to(b, Some(totals[position]), &factors);
            }
        }
    }
}
