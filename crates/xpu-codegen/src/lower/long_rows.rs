//! Writes softmax and norms of long rows in pieces, so that many work-groups share each row.
//!
//! One launch finds the statistics of each piece, from one load of it. In a second, each piece
//! combines those of its whole row and writes its results. Every piece repeats that combination,
//! which is cheaper than a launch between the two.

use super::builder::NodeBuilder;
use super::composite::Moments;
use super::node::{AxisMap, SHORT_SHARE, ViewMap};
use crate::dtype::DataType;
use crate::id::NodeId;
use crate::ops::{Binary, Reduction, Unary};
use crate::size::Size;

/// One work-group gets through a shorter row in less time than a second launch takes.
const LONG_ROW: i64 = 1 << 16;
/// The lengths of a piece, which a work-group keeps in registers.
const PIECES: std::ops::RangeInclusive<i64> = 3072..=16384;
/// A piece is a multiple of this, so that it is read as vectors.
const VECTOR: i64 = 8;
/// With more rows than this, a length that no piece divides is not worth padding.
const FEW_ROWS: i64 = 16;
const PADDED_PIECE: i64 = 2048;

/// A divisor of `length` with which few work-items idle: the one nearest below a power of two, or
/// of nearly equal ones the shortest.
fn piece_of(length: i64) -> Option<i64> {
    let divides = |&piece: &i64| length % piece == 0 && length / piece <= piece / SHORT_SHARE;
    let eighths_idle = |&piece: &i64| {
        let room = (piece as u64).next_power_of_two() as i64;
        8 * (room - piece) / room
    };
    PIECES
        .step_by(VECTOR as usize)
        .filter(divides)
        .min_by_key(eighths_idle)
}

impl NodeBuilder {
    /// The length of the last axis, if one work-group would take too long over it.
    fn long_row(&self, x: NodeId) -> Option<i64> {
        let length = self.shape(x).last()?.as_fixed()?;
        let is_long = self.gpu_group.is_some() && length >= LONG_ROW;
        (is_long && !self.nodes[x].is_empty()).then_some(length)
    }

    /// `x` as `[.., pieces, piece]`.
    fn in_pieces(&mut self, x: NodeId, piece: i64) -> NodeId {
        let shape = self.shape(x);
        let (rows, length) = shape.split_at(shape.len() - 1);
        let split = [length[0].div_rem(piece).0, Size::fixed(piece)];
        self.reshape(x, &[rows, &split].concat())
    }

    fn last_axis(&self, x: NodeId) -> usize {
        self.nodes[x].shape.len() - 1
    }

    /// A statistic of each piece, `[.., pieces, 1]`, as each piece sees its row's: `[.., pieces, pieces]`.
    fn of_all_pieces(&mut self, statistic: NodeId) -> NodeId {
        let (mut shape, last) = (self.shape(statistic).to_vec(), self.last_axis(statistic));
        let mut maps: Vec<AxisMap> = (0..last - 1).map(AxisMap::axis).collect();
        maps.extend([AxisMap::axis(last), AxisMap::default()]);
        shape[last] = shape[last - 1].clone();
        self.view(ViewMap::Affine(maps), statistic, shape)
    }

    /// The first piece's statistic, for each piece.
    fn of_first_piece(&mut self, statistic: NodeId) -> NodeId {
        let mut maps: Vec<AxisMap> = (0..self.last_axis(statistic) - 1)
            .map(AxisMap::axis)
            .collect();
        maps.extend([AxisMap::default(), AxisMap::default()]);
        self.view(ViewMap::Affine(maps), statistic, self.shape(statistic))
    }

    /// Reduces the last axis of what [`of_all_pieces`](Self::of_all_pieces) gives. Padded to the
    /// length of a piece, that fits the kernel of the piece, which skips the padding.
    fn reduce_pieces(&mut self, op: Reduction, all: NodeId, piece: i64) -> NodeId {
        let (mut rest, last) = (self.shape(all).to_vec(), self.last_axis(all));
        rest[last] = &Size::fixed(piece) - &rest[last];
        let padding = self.fill(op.identity(DataType::F32), DataType::F32, rest);
        let padded = self.concat(&[all, padding], last);
        self.reduce_once(op, padded, &[last])
    }

    /// The largest element of each piece, and the sum of its exponentials relative to that.
    fn exponentials_of_pieces(&mut self, x: NodeId) -> (NodeId, NodeId) {
        let last = self.last_axis(x);
        let max = self.reduce_once(Reduction::Max, x, &[last]);
        // A piece that is all minus infinity must give a sum of 0, and not NaN.
        let least = self.scalar(f32::MIN);
        let max = self.binary(Binary::Max, max, least);
        let shifted = self.binary(Binary::Sub, x, max);
        let exp = self.unary(Unary::Exp, shifted);
        (max, self.reduce_once(Reduction::Sum, exp, &[last]))
    }

    /// Each piece's sum relative to the whole row's `max`.
    fn rescaled(&mut self, maxima: NodeId, sums: NodeId, max: NodeId) -> NodeId {
        let below = self.binary(Binary::Sub, maxima, max);
        let factor = self.unary(Unary::Exp, below);
        self.binary(Binary::Mul, sums, factor)
    }

    /// The softmax of `f32` along the last axis, if that is long.
    pub(super) fn softmax_in_pieces(&mut self, x: NodeId, log: bool) -> Option<NodeId> {
        let length = self.long_row(x)?;
        let Some(piece) = piece_of(length) else {
            return self.softmax_in_padded_pieces(x, length, log);
        };
        let pieces = self.in_pieces(x, piece);
        let (maxima, sums) = self.exponentials_of_pieces(pieces);
        let [maxima, sums] = [maxima, sums].map(|own| self.of_all_pieces(own));
        let max = self.reduce_pieces(Reduction::Max, maxima, piece);
        let terms = self.rescaled(maxima, sums, max);
        let sum = self.reduce_pieces(Reduction::Sum, terms, piece);
        let shifted = self.binary(Binary::Sub, pieces, max);
        let y = self.shares(shifted, sum, log);
        Some(self.reshape(y, &self.shape(x)))
    }

    /// Uneven pieces cannot write the result, so the combination is a launch of its own.
    fn softmax_in_padded_pieces(&mut self, x: NodeId, length: i64, log: bool) -> Option<NodeId> {
        let (mut shape, piece) = (self.shape(x).to_vec(), PADDED_PIECE);
        let last = shape.len() - 1;
        Size::product(&shape[..last])
            .as_fixed()
            .filter(|&rows| rows <= FEW_ROWS)?;
        shape[last] = Size::fixed((-length).rem_euclid(piece));
        let padding = self.fill(
            Reduction::Max.identity(DataType::F32),
            DataType::F32,
            &shape[..],
        );
        let padded = self.concat(&[x, padding], last);
        let pieces = self.in_pieces(padded, piece);
        let (maxima, sums) = self.exponentials_of_pieces(pieces);
        let max = self.reduce_once(Reduction::Max, maxima, &[last]);
        let terms = self.rescaled(maxima, sums, max);
        let sum = self.reduce_once(Reduction::Sum, terms, &[last]);
        shape[last] = Size::ONE;
        let [max, sum] = [max, sum].map(|own| self.reshape(own, &shape));
        let shifted = self.binary(Binary::Sub, x, max);
        Some(self.shares(shifted, sum, log))
    }

    /// `x` of `f32` normalised along the last axis, if that is long and pieces divide it.
    pub(super) fn normalise_in_pieces(
        &mut self,
        x: NodeId,
        centered: bool,
        epsilon: f32,
    ) -> Option<NodeId> {
        let piece = piece_of(self.long_row(x)?)?;
        let pieces = self.in_pieces(x, piece);
        let y = if centered {
            let own = self.moments(pieces);
            let whole = self.join_moments(own, piece);
            let deviations = self.deviations(pieces, whole);
            self.over_root(deviations, whole.variance, epsilon)
        } else {
            let own = self.row_mean_square(pieces);
            let all = self.of_all_pieces(own);
            let mean_square = self.mean_of_pieces(all, piece);
            self.over_root(pieces, mean_square, epsilon)
        };
        Some(self.reshape(y, &self.shape(x)))
    }

    fn mean_of_pieces(&mut self, all: NodeId, piece: i64) -> NodeId {
        let sum = self.reduce_pieces(Reduction::Sum, all, piece);
        self.mean_from_sum(sum, &self.shape(all)[self.last_axis(all)])
    }

    /// The moments of a row from those of its pieces. The pieces' means are averaged in the steps
    /// of [`moments`](Self::moments), and their variance is added to the mean of the pieces' own.
    fn join_moments(&mut self, own: Moments, piece: i64) -> Moments {
        let first = self.of_first_piece(own.rounded_mean);
        let [means, errors, variances] =
            [own.rounded_mean, own.error, own.variance].map(|own| self.of_all_pieces(own));
        let means_from = |b: &mut Self, origin| {
            let difference = b.binary(Binary::Sub, means, origin);
            b.binary(Binary::Add, difference, errors)
        };
        let from_first = means_from(self, first);
        let offset = self.mean_of_pieces(from_first, piece);
        let rounded_mean = self.binary(Binary::Add, first, offset);
        let from_rounded = means_from(self, rounded_mean);
        let error = self.mean_of_pieces(from_rounded, piece);
        let between = self.binary(Binary::Mul, from_rounded, from_rounded);
        let squares = self.binary(Binary::Add, variances, between);
        let mean_square = self.mean_of_pieces(squares, piece);
        self.moments_from(rounded_mean, error, mean_square)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_divides_its_row_and_nearly_fills_a_work_group() {
        let pieces = [128_256, 151_936, 262_144, 1 << 25, 1 << 26, 100_277].map(piece_of);
        assert_eq!(
            pieces,
            [Some(4008), Some(9496), Some(4096), Some(16384), None, None]
        );
    }
}
