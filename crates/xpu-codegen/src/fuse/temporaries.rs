//! The tensors that a run's launches pass to one another, and about how large they are.

use std::collections::{HashMap, HashSet};

use super::group::Group;
use crate::estimate::Estimator;
use crate::id::NodeId;
use crate::lower::node::Lowered;

pub(super) struct Temporaries(HashMap<NodeId, u64>);

impl Temporaries {
    pub(super) fn of(groups: &[Group], lowered: &Lowered, estimator: &Estimator) -> Self {
        let written = (groups.iter().filter(|group| !group.setup)).flat_map(|group| &group.writes);
        let sized = written.map(|&id| (id, estimator.of(&lowered.nodes[id].bytes())));
        let mut all: HashMap<NodeId, u64> = sized.collect();
        for output in &lowered.outputs {
            all.remove(output);
        }
        // An update takes no memory of its own.
        all.retain(|&id, _| lowered.nodes[id].base().is_none());
        Self(all)
    }

    /// 0 for an input, an output or a constant, which no choice of the compiler frees.
    pub(super) fn bytes(&self, id: NodeId) -> u64 {
        self.0.get(&id).copied().unwrap_or(0)
    }

    pub(super) fn total<'a>(&self, ids: impl IntoIterator<Item = &'a NodeId>) -> u64 {
        ids.into_iter().map(|&id| self.bytes(id)).sum()
    }

    /// The most bytes that are alive at once if the launches run in this order.
    pub(super) fn peak<'a>(&self, groups: impl DoubleEndedIterator<Item = &'a Group>) -> u64 {
        // Going backwards, a tensor appears at its last use, and is gone before it is written.
        let (mut seen, mut bytes, mut peak) = (HashSet::new(), 0, 0);
        for group in groups.rev() {
            let used = group.reads.iter().chain(&group.writes);
            bytes += self.total(used.filter(|&&id| seen.insert(id)));
            peak = bytes.max(peak);
            bytes -= self.total(&group.writes);
        }
        peak
    }
}
