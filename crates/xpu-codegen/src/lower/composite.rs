//! Writes softmax, norms, gathers and the like as primitive operations, which fusion then combines.

use super::builder::NodeBuilder;
use super::node::{AxisMap, Op, ViewMap};
use crate::dtype::{DataType, Literal};
use crate::id::NodeId;
use crate::ops::{Binary, Compare, Pointwise, Reduction, Unary};
use crate::size::{Size, Sizes};

/// Into how many pieces to split a reduction that has too few results to occupy a device. One
/// launch reduces each piece, and a second combines them.
///
/// There are `results` results, each of `length` elements. `along_rows` says that those elements
/// are neighbours in memory. A whole work-group then shares each result, so fewer are enough.
fn pieces(results: &Size, length: &Size, along_rows: bool, to_scalar: bool) -> Option<i64> {
    match (results.as_fixed()?, length.as_fixed()) {
        (_, None) => to_scalar.then_some(256),
        (..=128, Some(length @ 0x8_0000..)) => Some((length >> 12).min(1024)),
        (..=16384, Some(4096..)) if !along_rows => Some(64),
        _ => None,
    }
}

/// The mean and the variance of each row.
#[derive(Clone, Copy)]
pub(super) struct Moments {
    pub rounded_mean: NodeId,
    /// What the true mean is above the rounded one.
    pub error: NodeId,
    pub variance: NodeId,
}

impl NodeBuilder {
    /// The type that `x` is reduced in: `f32` for floats, and `u8` for booleans.
    pub(super) fn accumulator(&self, x: NodeId) -> DataType {
        if self.dtype(x).is_float() {
            DataType::F32
        } else {
            self.dtype(x).stored_as()
        }
    }

    /// Reduces in the [accumulator](Self::accumulator)'s type. The axes stay, with size 1.
    /// `to_scalar` says that the user asked for a result without axes.
    pub(super) fn reduce(
        &mut self,
        op: Reduction,
        x: NodeId,
        axes: &[usize],
        to_scalar: bool,
    ) -> NodeId {
        let dtype = self.accumulator(x);
        let (x, from) = (self.cast(x, dtype), self.shape(x));
        let kept: Vec<usize> = (0..from.len())
            .filter(|axis| !axes.contains(axis))
            .collect();
        let [results, length] =
            [&kept[..], axes].map(|axes| Size::product(axes.iter().map(|&axis| &from[axis])));
        let along_rows = from
            .iter()
            .rposition(|size| !size.is(1))
            .is_none_or(|last| axes.contains(&last));
        let split = pieces(&results, &length, along_rows, to_scalar).map(|pieces| {
            // Pieces are a multiple of 16 long, so that they can be read as vectors.
            let rounded = &length + &Size::fixed(16 * pieces - 1);
            (
                Size::fixed(pieces),
                &self.symbols.quotient(&rounded, 16 * pieces) * &16.into(),
            )
        });
        let Some((pieces, piece)) = split.filter(|_| !self.nodes[x].is_empty()) else {
            return self.reduce_once(op, x, axes);
        };
        let x = self.permute(x, &[axes, &kept].concat());
        let x = self.reshape(x, &[length.clone(), results.clone()]);
        let padding = self.fill(
            op.identity(dtype),
            dtype,
            [&(&pieces * &piece) - &length, results.clone()],
        );
        let x = self.concat(&[x, padding], 0);
        let x = self.reshape(x, &[pieces, piece, results]);
        let partial = self.reduce_once(op, x, &[1]);
        let total = self.reduce_once(op, partial, &[0]);
        let mut shape = from.to_vec();
        axes.iter().for_each(|&axis| shape[axis] = Size::ONE);
        self.reshape(total, &shape)
    }

    pub(super) fn mean(&mut self, x: NodeId, axes: &[usize], to_scalar: bool) -> NodeId {
        let shape = self.shape(x);
        let count = self.size(
            &Size::product(axes.iter().map(|&axis| &shape[axis])),
            DataType::F32,
        );
        let sum = self.reduce(Reduction::Sum, x, axes, to_scalar);
        self.binary(Binary::Div, sum, count)
    }

    pub(super) fn compare(&mut self, op: Compare, a: NodeId, b: NodeId, shape: &Sizes) -> NodeId {
        self.pointwise(Pointwise::Compare(op), &[a, b], DataType::Bool, shape)
    }

    pub(super) fn softmax(&mut self, x: NodeId, axis: usize, log: bool) -> NodeId {
        let x = self.cast(x, DataType::F32);
        if axis + 1 == self.shape(x).len()
            && let Some(y) = self.softmax_in_pieces(x, log)
        {
            return y;
        }
        let max = self.reduce(Reduction::Max, x, &[axis], false);
        let shifted = self.binary(Binary::Sub, x, max);
        let exp = self.unary(Unary::Exp, shifted);
        let sum = self.reduce(Reduction::Sum, exp, &[axis], false);
        self.shares(shifted, sum, log)
    }

    /// `exp(shifted) / sum`, or its logarithm.
    pub(super) fn shares(&mut self, shifted: NodeId, sum: NodeId, log: bool) -> NodeId {
        if log {
            let log = self.unary(Unary::Log, sum);
            self.binary(Binary::Sub, shifted, log)
        } else {
            // One exact division for the row is much cheaper than one for each element.
            let one = self.fill(Literal::Int(1), DataType::F32, self.shape(sum));
            let inverse = self.binary(Binary::Div, one, sum);
            let exp = self.unary(Unary::Exp, shifted);
            self.binary(Binary::Mul, exp, inverse)
        }
    }

    /// The operands are the data, a scale and perhaps a shift.
    pub(super) fn norm(&mut self, operands: &[NodeId], centered: bool, epsilon: f32) -> NodeId {
        let x = self.cast(operands[0], DataType::F32);
        let in_pieces = self.normalise_in_pieces(x, centered, epsilon);
        let mut x = in_pieces.unwrap_or_else(|| self.normalise(x, centered, epsilon));
        for (&operand, op) in operands[1..].iter().zip([Binary::Mul, Binary::Add]) {
            // Cast after broadcasting, or a half-precision weight would be read twice as wide.
            let operand = self.expand(operand, &self.shape(x));
            let operand = self.cast(operand, DataType::F32);
            x = self.binary(op, x, operand);
        }
        x
    }

    fn normalise(&mut self, x: NodeId, centered: bool, epsilon: f32) -> NodeId {
        let (x, variance) = if centered {
            let moments = self.moments(x);
            (self.deviations(x, moments), moments.variance)
        } else {
            (x, self.row_mean_square(x))
        };
        self.over_root(x, variance, epsilon)
    }

    /// `x / sqrt(variance + epsilon)`.
    pub(super) fn over_root(&mut self, x: NodeId, variance: NodeId, epsilon: f32) -> NodeId {
        let epsilon = self.scalar(epsilon);
        let variance = self.binary(Binary::Add, variance, epsilon);
        let inverse = self.unary(Unary::Rsqrt, variance);
        self.binary(Binary::Mul, x, inverse)
    }

    /// Each element's distance from the mean of its row.
    pub(super) fn deviations(&mut self, x: NodeId, moments: Moments) -> NodeId {
        let from_rounded = self.binary(Binary::Sub, x, moments.rounded_mean);
        self.binary(Binary::Sub, from_rounded, moments.error)
    }

    /// Of each row along the last axis.
    ///
    /// Rounding the mean of 10000 +- 0.01 loses as much as the elements differ, and a norm magnifies
    /// that. So the mean is found in steps, each of which adds up only what the last one left.
    pub(super) fn moments(&mut self, x: NodeId) -> Moments {
        // Counting from an element makes a constant row all zeros, however long or large it is.
        let first = self.reduce_once(Reduction::First, x, &[self.shape(x).len() - 1]);
        let from_first = self.binary(Binary::Sub, x, first);
        let offset = self.row_mean(from_first);
        let rounded_mean = self.binary(Binary::Add, first, offset);
        // From the true mean these would sum to 0, so their mean is the error of the rounded one.
        let from_rounded = self.binary(Binary::Sub, x, rounded_mean);
        let error = self.row_mean(from_rounded);
        let mean_square = self.row_mean_square(from_rounded);
        self.moments_from(rounded_mean, error, mean_square)
    }

    /// `mean_square` is that of the distances from the rounded mean.
    pub(super) fn moments_from(
        &mut self,
        rounded_mean: NodeId,
        error: NodeId,
        mean_square: NodeId,
    ) -> Moments {
        // No element is nearer to the mean than its rounding is, so this difference hardly cancels.
        let error_square = self.binary(Binary::Mul, error, error);
        let variance = self.binary(Binary::Sub, mean_square, error_square);
        Moments {
            rounded_mean,
            error,
            variance,
        }
    }

    pub(super) fn row_mean_square(&mut self, x: NodeId) -> NodeId {
        let square = self.binary(Binary::Mul, x, x);
        self.row_mean(square)
    }

    /// The mean along the last axis.
    fn row_mean(&mut self, x: NodeId) -> NodeId {
        let shape = self.shape(x);
        let last = shape.len() - 1;
        let sum = self.reduce(Reduction::Sum, x, &[last], false);
        self.mean_from_sum(sum, &shape[last])
    }

    /// `sum / count`, with a multiplication in place of the slower division.
    pub(super) fn mean_from_sum(&mut self, sum: NodeId, count: &Size) -> NodeId {
        let (one, count) = (self.scalar(1.0), self.size(count, DataType::F32));
        let share = self.binary(Binary::Div, one, count);
        self.binary(Binary::Mul, sum, share)
    }

    pub(super) fn gather(
        &mut self,
        table: NodeId,
        indices: NodeId,
        axis: usize,
        shape: &Sizes,
    ) -> NodeId {
        let (dtype, indices) = (self.dtype(table), self.cast(indices, DataType::I64));
        let found = self.push(Op::Gather { axis }, &[table, indices], dtype, shape.clone());
        let own = self.shape(indices);
        let [start, end] =
            [&Size::ZERO, &self.shape(table)[axis]].map(|size| self.size(size, DataType::I64));
        let above = self.compare(Compare::Le, start, indices, &own);
        let below = self.compare(Compare::Lt, indices, end, &own);
        let valid = self.binary(Binary::And, above, below);
        let maps = (axis..axis + own.len()).map(AxisMap::axis).collect();
        let valid = self.view(ViewMap::Affine(maps), valid, shape.clone());
        let zero = self.fill(Literal::Int(0), dtype, []);
        self.pointwise(Pointwise::Select, &[valid, found, zero], dtype, shape)
    }
}
