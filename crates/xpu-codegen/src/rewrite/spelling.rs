//! Appends the operations that rules write most, working out their shapes.

use super::editor::Editor;
use crate::dtype::{DataType, Literal};
use crate::graph::node::{GraphNode, GraphOp};
use crate::id::GraphNodeId;
use crate::ops::{Binary, Pointwise};
use crate::size::{Size, Sizes};

impl Editor {
    pub(super) fn scalar(&mut self, value: f32, dtype: DataType) -> GraphNodeId {
        let op = GraphOp::Fill(Literal::float(value).cast(dtype));
        self.push(op, &[], dtype, [])
    }

    /// The operands must broadcast together. The result has the type of the last.
    pub(super) fn pointwise(&mut self, op: Pointwise, operands: &[GraphNodeId]) -> GraphNodeId {
        let shapes = || operands.iter().map(|&id| &self[id].shape);
        let rank = shapes().map(|shape| shape.len()).max().unwrap_or(0);
        let size = |from_end| {
            let mut sizes = shapes().filter_map(|shape| shape.iter().nth_back(from_end));
            (sizes.find(|size| !size.is(1)).cloned()).unwrap_or(Size::ONE)
        };
        let shape: Sizes = (0..rank).rev().map(size).collect();
        let dtype = self[operands[operands.len() - 1]].dtype;
        self.push(GraphOp::Pointwise(op), operands, dtype, shape)
    }

    pub(super) fn binary(&mut self, op: Binary, a: GraphNodeId, b: GraphNodeId) -> GraphNodeId {
        self.pointwise(Pointwise::Binary(op), &[a, b])
    }

    pub(super) fn cast(&mut self, x: GraphNodeId, dtype: DataType) -> GraphNodeId {
        let op = GraphOp::Pointwise(Pointwise::Cast);
        self.push(op, &[x], dtype, self[x].shape.clone())
    }

    pub(super) fn reshape(&mut self, x: GraphNodeId, shape: &[Size]) -> GraphNodeId {
        self.push(GraphOp::Reshape, &[x], self[x].dtype, shape)
    }

    pub(super) fn expand(&mut self, x: GraphNodeId, shape: &[Size]) -> GraphNodeId {
        self.push(GraphOp::Expand, &[x], self[x].dtype, shape)
    }

    /// Swaps the last two axes.
    pub(super) fn transpose(&mut self, x: GraphNodeId) -> GraphNodeId {
        let mut shape = self[x].shape.to_vec();
        let rank = shape.len();
        let mut order: Vec<usize> = (0..rank).collect();
        order.swap(rank - 2, rank - 1);
        shape.swap(rank - 2, rank - 1);
        self.push(GraphOp::Permute(order), &[x], self[x].dtype, shape)
    }

    /// The same view as `view`, of `x` in place of its own operand.
    pub(super) fn same_view(&mut self, view: GraphNodeId, x: GraphNodeId) -> GraphNodeId {
        let GraphNode { op, shape, .. } = self[view].clone();
        self.push(op, &[x], self[x].dtype, shape)
    }
}
