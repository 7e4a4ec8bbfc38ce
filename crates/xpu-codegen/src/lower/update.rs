//! Lowers scatters, slice writes and the updates of states.

use std::collections::HashSet;

use super::builder::NodeBuilder;
use super::node::{Op, ViewMap};
use crate::dtype::{DataType, Literal};
use crate::graph::node::Region;
use crate::id::{InputId, NodeId};
use crate::ops::{Compare, Pointwise, Reduction};
use crate::size::{Size, Sizes};

impl NodeBuilder {
    /// The operands are the base, the values and a scatter's indices, each in its whole shape.
    pub(super) fn update(&mut self, region: &Region, operands: &[NodeId]) -> NodeId {
        let (base, values) = (operands[0], operands[1]);
        if self.nodes[base].is_empty() || self.nodes[values].is_empty() {
            return base;
        }
        let mut own = vec![self.before_reshape(base), values];
        own.extend(operands.get(2).map(|&indices| self.last_of_equals(indices)));
        self.push(
            Op::Update(region.clone()),
            &own,
            self.dtype(base),
            self.shape(base),
        )
    }

    /// The update that leaves `value` in the state's buffer, or `None` if it is there already. Adds
    /// to `on_states` every update that writes that buffer.
    pub(super) fn update_state(
        &mut self,
        state: InputId,
        value: NodeId,
        on_states: &mut HashSet<NodeId>,
    ) -> Option<NodeId> {
        if self.nodes[value].is_empty() {
            return None;
        }
        let (mut chain, mut first) = (Vec::new(), self.before_reshape(value));
        while let Some(base) = self.nodes[first].base() {
            chain.push(std::mem::replace(&mut first, base));
        }
        if self.nodes[first].op != Op::Input(state) {
            let old = self.push(Op::Input(state), &[], self.dtype(value), self.shape(value));
            chain = vec![self.update(&Region::Whole, &[old, value])];
        }
        on_states.extend(&chain);
        chain.first().copied()
    }

    /// The indices as `I64`, with -1 in place of each that appears again later. Work-items write in
    /// any order, so an element must have one writer.
    fn last_of_equals(&mut self, indices: NodeId) -> NodeId {
        let indices = self.cast(indices, DataType::I64);
        let count = self.nodes[indices].elements();
        if count.is(1) {
            return indices;
        }
        let row = Sizes::from([count.clone()]);
        let flat = self.reshape(indices, &row);
        let is_last = self.is_last_by_pairs(flat, &count);
        let none = self.fill(Literal::Int(-1), DataType::I64, []);
        let kept = self.pointwise(
            Pointwise::Select,
            &[is_last, flat, none],
            DataType::I64,
            &row,
        );
        self.reshape(kept, &self.shape(indices))
    }

    fn equal(&mut self, a: NodeId, b: NodeId, shape: &Sizes) -> NodeId {
        self.pointwise(
            Pointwise::Compare(Compare::Eq),
            &[a, b],
            DataType::Bool,
            shape,
        )
    }

    /// Compares every index with every other, in one launch.
    fn is_last_by_pairs(&mut self, indices: NodeId, count: &Size) -> NodeId {
        let (row, pairs) = (
            self.shape(indices),
            Sizes::from([count.clone(), count.clone()]),
        );
        let column = self.view(ViewMap::Reshape, indices, [count.clone(), Size::ONE]);
        let same = self.equal(column, indices, &pairs);
        let positions = self.push(Op::Arange, &[], DataType::I64, row.clone());
        let none = self.fill(Literal::Int(-1), DataType::I64, []);
        let hits = self.pointwise(
            Pointwise::Select,
            &[same, positions, none],
            DataType::I64,
            &pairs,
        );
        let last = self.reduce_once(Reduction::Max, hits, &[1]);
        let last = self.reshape(last, &row);
        self.equal(last, positions, &row)
    }
}
