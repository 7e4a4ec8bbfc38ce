//! Writes argmin and argmax as two reductions: the extreme, and then the first position that holds
//! it. A NaN counts as the extreme.

use super::builder::NodeBuilder;
use super::node::{AxisMap, Op, ViewMap};
use crate::dtype::DataType;
use crate::id::NodeId;
use crate::ops::{Binary, Compare, Pointwise, Reduction};
use crate::size::Size;

/// A few rows this long, such as a vocabulary's logits, would leave most of a device idle. They are
/// searched in pieces, and a second launch compares the winners.
const LONG_ROW: i64 = 1 << 15;
/// On a GPU a row is long if it has so many elements for each work-item that can share it.
const LONG_SHARE: i64 = 128;
const FEW_ROWS: i64 = 16;
const PIECE: i64 = 1 << 10;

impl NodeBuilder {
    pub(super) fn arg(&mut self, op: Reduction, x: NodeId, axis: usize) -> NodeId {
        let x = self.cast(x, self.accumulator(x));
        let shape = self.shape(x);
        let rows = Size::product(&shape[..axis]).as_fixed();
        let is_last = shape[axis + 1..].iter().all(|size| size.is(1));
        let long = (self.gpu_group).map_or(LONG_ROW, |group| LONG_ROW.max(LONG_SHARE * group));
        match (rows, shape[axis].as_fixed()) {
            (Some(rows @ 1..=FEW_ROWS), Some(length)) if is_last && length >= long => {
                self.arg_in_pieces(op, x, rows, length)
            }
            _ => {
                let best = self.reduce(op, x, &[axis], false);
                let positions = self.positions(&shape[axis]);
                let positions =
                    self.view(ViewMap::Affine(vec![AxisMap::axis(axis)]), positions, shape);
                let hits = self.positions_of(best, x, positions);
                self.reduce(Reduction::Min, hits, &[axis], false)
            }
        }
    }

    fn arg_in_pieces(&mut self, op: Reduction, x: NodeId, rows: i64, length: i64) -> NodeId {
        let (dtype, pieces) = (self.dtype(x), (length + PIECE - 1) / PIECE);
        let [rows, own, padded, pieces, piece] =
            [rows, length, pieces * PIECE, pieces, PIECE].map(Size::fixed);
        // The padding can tie with an element, but never comes before it.
        let padding = self.fill(op.identity(dtype), dtype, [rows.clone(), &padded - &own]);
        let x = self.reshape(x, &[rows.clone(), own]);
        let x = self.concat(&[x, padding], 1);
        let mut x = self.reshape(x, &[rows, pieces.clone(), piece.clone()]);
        let positions = self.positions(&padded);
        let mut positions = self.reshape(positions, &[pieces, piece]);
        for axis in [2, 1] {
            let best = self.reduce_once(op, x, &[axis]);
            let hits = self.positions_of(best, x, positions);
            (x, positions) = (best, self.reduce_once(Reduction::Min, hits, &[axis]));
        }
        positions
    }

    /// `0..count`, in the narrowest type that a kernel is quick with.
    pub(super) fn positions(&mut self, count: &Size) -> NodeId {
        let positions = self.push(Op::Arange, &[], DataType::I64, [count.clone()]);
        match count.is_at_most(&Size::fixed(i32::MAX.into())) {
            true => self.cast(positions, DataType::I32),
            false => positions,
        }
    }

    /// `positions` where `x` is `best`, and elsewhere a number above them all.
    pub(super) fn positions_of(&mut self, best: NodeId, x: NodeId, positions: NodeId) -> NodeId {
        let (shape, dtype) = (self.shape(x), self.dtype(positions));
        let mut hit = self.compare(Compare::Eq, x, best, &shape);
        if self.dtype(x).is_float() {
            let nan = self.compare(Compare::Ne, x, x, &shape);
            hit = self.binary(Binary::Or, hit, nan);
        }
        let none = self.fill(Reduction::Min.identity(dtype), dtype, []);
        self.pointwise(Pointwise::Select, &[hit, positions, none], dtype, &shape)
    }
}
