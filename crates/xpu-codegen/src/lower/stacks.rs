//! Turns a reduction over a stack of tensors into operations between those tensors.
//!
//! All parts of a concatenation are alive together. Written as a chain of additions, the sum of 32
//! stacked products needs only three tensors at a time.

use super::builder::NodeBuilder;
use crate::dtype::DataType;
use crate::graph::node::{GraphNode, GraphOp, Recording};
use crate::id::{GraphNodeId, IdVec, NodeId};
use crate::ops::{Binary, Pointwise, Reduction};

/// The most terms of one chain. Five levels of such chains keep to the error bound of `sum`.
const MAX_CHAIN: usize = 32;

/// A reduction, along its own axis, of a concatenation whose parts have size 1 there.
pub(super) struct Stack<'a> {
    reduction: &'a GraphNode,
    op: Reduction,
    concat: &'a GraphNode,
    axis: usize,
}

impl<'a> Stack<'a> {
    /// `None` too if the concatenation has another user, which needs it whole anyway.
    pub(super) fn reduced_by(
        reduction: &'a GraphNode,
        recording: &'a Recording,
        uses: &IdVec<GraphNodeId, usize>,
    ) -> Option<Self> {
        let (op, axes) = match &reduction.op {
            GraphOp::Reduce { op, axes } => (*op, axes),
            GraphOp::Mean { axes } => (Reduction::Sum, axes),
            _ => return None,
        };
        let (id, nodes) = (reduction.operands[0], &recording.nodes);
        let GraphOp::Concat { axis } = nodes[id].op else {
            return None;
        };
        let is_layer = |&part: &GraphNodeId| nodes[part].shape[axis].is(1);
        let is_stack = uses[id] == 1 && *axes == [axis] && nodes[id].operands.iter().all(is_layer);
        is_stack.then_some(Self {
            reduction,
            op,
            concat: &nodes[id],
            axis,
        })
    }

    /// The core of the reduction, given the `cores` of earlier nodes.
    pub(super) fn lower(&self, b: &mut NodeBuilder, cores: &IdVec<GraphNodeId, NodeId>) -> NodeId {
        let dtype = b.accumulator(cores[self.concat.operands[0]]);
        let parts = self.concat.operands.iter();
        let mut level: Vec<NodeId> = parts.map(|&part| b.cast(cores[part], dtype)).collect();
        let mut combine = |so_far, next| {
            let mut shape = self.concat.shape.to_vec();
            b.keep_used_axes(&mut shape, &[so_far, next]);
            let op = Pointwise::Binary(self.op.combiner());
            b.pointwise(op, &[so_far, next], dtype, &shape.into())
        };
        while level.len() > 1 {
            let chain = |terms: &[NodeId]| terms.iter().copied().reduce(&mut combine);
            level = level.chunks(MAX_CHAIN).filter_map(chain).collect();
        }
        let mut result = level[0];
        if matches!(self.reduction.op, GraphOp::Mean { .. }) {
            let count = b.size(&self.concat.shape[self.axis], DataType::F32);
            result = b.binary(Binary::Div, result, count);
        }
        let mut shape = b.shape(result).to_vec();
        if self.reduction.shape.len() < shape.len() {
            shape.remove(self.axis);
        }
        let result = b.cast(result, self.reduction.dtype);
        b.reshape(result, &shape)
    }
}
