//! Appends the operations that rules write most, working out their shapes.

use super::editor::Editor;
use super::layout::reordered;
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

    pub(super) fn permute(&mut self, x: GraphNodeId, order: Vec<usize>) -> GraphNodeId {
        let shape = reordered(&self[x].shape, &order);
        self.push(GraphOp::Permute(order), &[x], self[x].dtype, shape)
    }

    /// The same floats as a tensor of their own, which is row-major if it reaches memory. A call
    /// would read a view in place. This changes no element, and joins the kernel that makes `x`.
    pub(super) fn stored(&mut self, x: GraphNodeId) -> GraphNodeId {
        self.binary(Binary::Min, x, x)
    }

    /// `x` as a view of a [stored](Self::stored) tensor that has its axes in this order.
    pub(super) fn stored_in_order(&mut self, x: GraphNodeId, order: Vec<usize>) -> GraphNodeId {
        let mut back = vec![0; order.len()];
        (order.iter().enumerate()).for_each(|(position, &axis)| back[axis] = position);
        let view = self.permute(x, order);
        let stored = self.stored(view);
        self.permute(stored, back)
    }

    pub(super) fn concat(&mut self, parts: &[GraphNodeId], axis: usize) -> GraphNodeId {
        let mut shape = self[parts[0]].shape.to_vec();
        shape[axis] = Size::sum(parts.iter().map(|&id| &self[id].shape[axis]));
        let dtype = self[parts[0]].dtype;
        self.push(GraphOp::Concat { axis }, parts, dtype, shape)
    }

    /// Adds zeros at the end of an axis of fixed size. A constant stays one that can be folded.
    pub(super) fn pad_to_multiple(
        &mut self,
        x: GraphNodeId,
        axis: usize,
        multiple: usize,
    ) -> GraphNodeId {
        let (dtype, mut border) = (self[x].dtype, self[x].shape.to_vec());
        let size = border[axis].as_fixed().unwrap_or(0) as usize;
        if size.is_multiple_of(multiple) {
            return x;
        }
        border[axis] = (size.next_multiple_of(multiple) - size).into();
        let zeros = match Size::product(&border).as_fixed() {
            Some(len) if self.is_constant(x) => {
                let zeros = self.stored_zeros(dtype, len as usize);
                self.reshape(zeros, &border)
            }
            _ => {
                let zero = self.scalar(0.0, dtype);
                self.expand(zero, &border)
            }
        };
        self.concat(&[x, zeros], axis)
    }

    /// The same view as `view`, of `x` in place of its own operand.
    pub(super) fn same_view(&mut self, view: GraphNodeId, x: GraphNodeId) -> GraphNodeId {
        let GraphNode { op, shape, .. } = self[view].clone();
        self.push(op, &[x], self[x].dtype, shape)
    }
}
