//! Lowers scatters, slice writes and the updates of states.

mod repeated;

use std::collections::HashSet;

use super::builder::NodeBuilder;
use super::node::Op;
use crate::graph::node::Region;
use crate::id::{InputId, NodeId};

impl NodeBuilder {
    /// The operands are the base, the values and a scatter's indices, each in its whole shape.
    pub(super) fn update(&mut self, region: &Region, operands: &[NodeId]) -> NodeId {
        let (base, values) = (operands[0], operands[1]);
        if self.nodes[base].is_empty() || self.nodes[values].is_empty() {
            return base;
        }
        let mut own = vec![self.before_reshape(base), values];
        if let Region::Scatter { axis } = region {
            own.push(self.last_of_equals(operands[2], &self.shape(base)[*axis]));
        }
        let first = self.first_version(own[0]);
        let update = self.push(
            Op::Update(region.clone()),
            &own,
            self.dtype(base),
            self.shape(base),
        );
        self.first_versions.insert(update, first);
        update
    }

    /// The node that a chain of updates starts from, or `id` if it is no update.
    fn first_version(&self, id: NodeId) -> NodeId {
        self.first_versions.get(&id).copied().unwrap_or(id)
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
        let mut last = self.before_reshape(value);
        if self.nodes[self.first_version(last)].op != Op::Input(state) {
            let old = self.push(Op::Input(state), &[], self.dtype(value), self.shape(value));
            last = self.update(&Region::Whole, &[old, value]);
        }
        let versions = std::iter::successors(Some(last), |&id| self.nodes[id].base());
        on_states.extend(versions.filter(|&id| self.nodes[id].base().is_some()));
        self.nodes[last].base().and(Some(last))
    }
}
