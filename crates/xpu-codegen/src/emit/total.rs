//! One work-item's running reductions.
//!
//! Adding floats one after another loses more with each: once an `f32` sum is 2^24, adding 1 does
//! nothing. So a long sum is added up in short blocks, and the blocks' sums with Kahan's
//! compensation, whose error does not grow with their number. Compensating every term would be as
//! accurate, and four times the work.

use super::builder::IrBuilder;
use super::ir::{InstId, IrOp, Math, Scalar};
use crate::dtype::DataType;
use crate::ops::Reduction;

/// The most terms that are added without compensation. The accuracy that `Tensor::sum` documents
/// counts on it.
pub(super) const BLOCK: usize = 32;

/// A reduction's accumulator.
pub(super) struct Total {
    pub op: Reduction,
    pub dtype: DataType,
    pub identity: InstId,
    variable: InstId,
    /// For a sum in blocks, the blocks that have ended. `variable` then holds only the current one.
    ended: Option<Compensated>,
}

/// The variables of Kahan's summation.
#[derive(Clone, Copy)]
struct Compensated {
    sum: InstId,
    /// How much too large rounding made `sum`, which the next addition takes back.
    excess: InstId,
}

/// Whether it is a sum whose result depends on the order of the terms.
pub(super) fn rounds(op: Reduction, dtype: DataType) -> bool {
    op == Reduction::Sum && dtype.is_float()
}

impl Total {
    pub(super) fn new(b: &mut IrBuilder, op: Reduction, dtype: DataType, lanes: usize) -> Self {
        let identity = b.literal(op.identity(dtype), dtype);
        let first = b.splat(identity, lanes);
        Self {
            op,
            dtype,
            identity,
            variable: b.variable(first),
            ended: None,
        }
    }

    /// Prepares for [`end_block`](Self::end_block), which must then follow the last term.
    pub(super) fn add_in_blocks(&mut self, b: &mut IrBuilder) {
        if rounds(self.op, self.dtype) {
            let zero = b.splat(self.identity, b.ty(self.variable).lanes);
            let [sum, excess] = [zero; 2].map(|zero| b.variable(zero));
            self.ended = Some(Compensated { sum, excess });
        }
    }

    pub(super) fn add(&self, b: &mut IrBuilder, value: InstId) {
        let value = match self.op {
            Reduction::Sum => b.term_of_sum(value, self.dtype),
            _ => value,
        };
        let so_far = b.get(self.variable);
        let sum = self.combine(b, so_far, value);
        b.set(self.variable, sum);
    }

    /// The reduction of two partial results.
    pub(super) fn combine(&self, b: &mut IrBuilder, x: InstId, y: InstId) -> InstId {
        match self.in_ptx(b) {
            Some(op) => b.apply_to_each_lane(op, &[x, y]),
            None => b.binary(self.op.combiner(), x, y, self.dtype),
        }
    }

    /// Whether [`combine`](Self::combine) gives the same bits whichever operand comes first. A
    /// comparison takes 0 and -0 for equal, and so picks one by its place.
    pub(super) fn commutes(&self, b: &IrBuilder) -> bool {
        let compares_floats =
            self.dtype.is_float() && matches!(self.op, Reduction::Min | Reduction::Max);
        !compares_floats || self.in_ptx(b).is_some()
    }

    fn in_ptx(&self, b: &IrBuilder) -> Option<IrOp> {
        let op = match self.op {
            Reduction::Min => IrOp::MinOrNan,
            Reduction::Max => IrOp::MaxOrNan,
            Reduction::Sum | Reduction::Product | Reduction::First => return None,
        };
        (b.has_ptx_floats && self.dtype.is_float()).then_some(op)
    }

    /// Moves the current block's sum to the compensated one.
    pub(super) fn end_block(&self, b: &mut IrBuilder) {
        let Some(ended) = self.ended else { return };
        let [block, before, excess] = [self.variable, ended.sum, ended.excess].map(|id| b.get(id));
        let term = b.op(IrOp::Sub, block, excess);
        let after = b.op(IrOp::Add, before, term);
        let added = b.op(IrOp::Sub, after, before);
        let excess = b.op(IrOp::Sub, added, term);
        // An infinite sum has an excess of NaN, which would make the next sum NaN too.
        let magnitude = b.apply(IrOp::Math(Math::fabs), &[excess], Scalar::F32);
        let infinity = b.float(f32::INFINITY);
        let is_finite = b.compare(IrOp::Lt, magnitude, infinity);
        let zero = b.splat(self.identity, b.ty(block).lanes);
        let excess = b.select(is_finite, excess, zero);
        b.set(ended.sum, after);
        b.set(ended.excess, excess);
        b.set(self.variable, zero);
    }

    /// The accumulator; with `join_lanes`, reduced to a scalar. Without, each lane is its own row.
    pub(super) fn result(&self, b: &mut IrBuilder, join_lanes: bool) -> InstId {
        let vector = b.get(self.ended.map_or(self.variable, |ended| ended.sum));
        if !join_lanes {
            return vector;
        }
        let mut lanes: Vec<InstId> = (0..b.ty(vector).lanes)
            .map(|lane| b.extract(vector, lane))
            .collect();
        while lanes.len() > 1 {
            lanes = lanes
                .chunks(2)
                .map(|pair| self.combine(b, pair[0], pair[1]))
                .collect();
        }
        lanes[0]
    }
}
