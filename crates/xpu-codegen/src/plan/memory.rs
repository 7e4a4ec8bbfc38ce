//! Gives each stored tensor a buffer. Tensors that are not alive together share scratch buffers.

use std::collections::{BTreeMap, HashMap};

use super::steps::Place;
use crate::fuse::group::Group;
use crate::id::{FoldedId, IdVec, NodeId, ScratchId};
use crate::lower::node::{Lowered, Op};
use crate::size::Size;

#[derive(Debug, Default)]
pub(super) struct Placement {
    pub places: HashMap<NodeId, Place>,
    pub folded: IdVec<FoldedId, Size>,
    pub scratch: IdVec<ScratchId, Vec<Size>>,
    /// Idle scratch buffers, by the size of the tensor that each held last.
    idle: BTreeMap<Size, Vec<ScratchId>>,
}

impl Placement {
    pub(super) fn assign(lowered: &Lowered, groups: &[Group]) -> Self {
        let mut memory = Self::default();
        memory.places.extend(
            lowered
                .outputs
                .entries()
                .map(|(output, &id)| (id, Place::Output(output))),
        );
        let mut last_use = HashMap::new();
        for (turn, group) in groups.iter().enumerate() {
            last_use.extend(
                group
                    .reads
                    .iter()
                    .chain(&group.writes)
                    .map(|&id| (id, turn)),
            );
        }
        for (turn, group) in groups.iter().enumerate() {
            let used = || group.reads.iter().chain(&group.writes);
            for &id in used() {
                if memory.places.contains_key(&id) {
                    continue;
                }
                let node = &lowered.nodes[id];
                let place = match node.op {
                    Op::Input(input) => Place::Input(input),
                    Op::Constant(constant) => Place::Constant(constant),
                    Op::Fill(_)
                    | Op::Size(_)
                    | Op::Arange
                    | Op::Pointwise(_)
                    | Op::View(_)
                    | Op::Concat { .. }
                    | Op::Gather { .. }
                    | Op::Reduce { .. }
                    | Op::Call(_)
                    | Op::ExtraResult(_) => match group.setup {
                        true => Place::Folded(memory.folded.push(node.bytes())),
                        false => Place::Scratch(memory.take(node.bytes())),
                    },
                };
                memory.places.insert(id, place);
            }
            // Buffers are freed after the step has taken its own, so it never writes one that it reads.
            for id in used() {
                if let Place::Scratch(buffer) = memory.places[id]
                    && last_use.get(id) == Some(&turn)
                {
                    last_use.remove(id);
                    memory
                        .idle
                        .entry(lowered.nodes[*id].bytes())
                        .or_default()
                        .push(buffer);
                }
            }
        }
        memory
    }

    /// Takes the smallest idle buffer that is large enough. Failing that it grows the largest, or
    /// makes one. Symbolic sizes cannot always be compared, so a buffer keeps a list of sizes.
    fn take(&mut self, bytes: Size) -> ScratchId {
        let mut larger = self.idle.range(&bytes..).map(|(size, _)| size);
        let size = larger
            .next()
            .or(self.idle.keys().next_back())
            .cloned()
            .unwrap_or_default();
        let mut buffers = self.idle.remove(&size).unwrap_or_default();
        let buffer = buffers
            .pop()
            .unwrap_or_else(|| self.scratch.push(Vec::new()));
        if !buffers.is_empty() {
            self.idle.insert(size, buffers);
        }
        let sizes = &mut self.scratch[buffer];
        if !sizes.iter().any(|size| bytes.is_at_most(size)) {
            sizes.retain(|size| !size.is_at_most(&bytes));
            sizes.push(bytes);
        }
        buffer
    }
}
