//! Generates kernels for matrix products of a few rows, and merges the launches around them.
//!
//! Such a product only streams its weights, so a launch more or less is much of its time. Fusion
//! first treats it as any library call. Then the kernel that uses its result becomes its
//! [epilogue](parts), products of one input are [bundled](bundles), and the kernel that makes that
//! input joins them too.

mod assemble;
mod bundles;
mod parts;
pub(crate) mod small;
mod tails;
mod units;

use std::collections::{HashMap, HashSet};

use small::{ProductLimits, SmallProduct};

use super::facts::NodeFacts;
use super::group::Group;
use crate::id::{IdVec, NodeId};
use crate::lower::node::Lowered;

/// The products of a graph that get generated kernels.
#[derive(Default)]
pub(super) struct SmallProducts(HashMap<NodeId, SmallProduct>);

impl SmallProducts {
    pub(super) fn find(
        lowered: &Lowered,
        facts: &IdVec<NodeId, NodeFacts>,
        limits: Option<&ProductLimits>,
    ) -> Self {
        let small = |id| Some((id, SmallProduct::of(&lowered.nodes, id, facts, limits?)?));
        Self(lowered.nodes.ids().filter_map(small).collect())
    }

    pub(super) fn contains(&self, id: NodeId) -> bool {
        self.0.contains_key(&id)
    }

    /// Where the arithmetic after each product ends. Each such node needs a kernel of its own, which
    /// can then be the epilogue.
    pub(super) fn tails(&self, lowered: &Lowered) -> HashSet<NodeId> {
        match self.0.is_empty() {
            true => HashSet::new(),
            false => tails::find(lowered, |id| self.contains(id)),
        }
    }

    /// Replaces their calls among `groups`, which are in an order that they can run in.
    pub(super) fn merge(
        &self,
        groups: Vec<Group>,
        lowered: &Lowered,
        facts: &IdVec<NodeId, NodeFacts>,
    ) -> Vec<Group> {
        if self.0.is_empty() {
            return groups;
        }
        let results: HashSet<NodeId> = lowered.results().collect();
        let steps = parts::attach_epilogues(groups, self, &results);
        assemble::groups(bundles::join(steps), &lowered.nodes, facts, &results)
    }
}
