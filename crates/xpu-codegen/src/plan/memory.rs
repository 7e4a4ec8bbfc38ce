//! Gives each stored tensor a place, and finds how long each one in scratch memory lives.

use std::collections::HashMap;

use super::packing::Lifetime;
use super::steps::{Place, ScratchTensor};
use crate::fuse::group::Group;
use crate::id::{FoldedId, IdVec, NodeId, ScratchId};
use crate::lower::node::{Lowered, Node, Op};
use crate::size::Size;

#[derive(Debug, Default)]
pub(super) struct Placement {
    pub places: HashMap<NodeId, Place>,
    pub folded: IdVec<FoldedId, Size>,
    pub scratch: IdVec<ScratchId, ScratchTensor>,
}

impl Placement {
    pub(super) fn assign(lowered: &Lowered, groups: &[Group]) -> Self {
        let mut memory = Self::default();
        for (output, &id) in lowered.outputs.entries() {
            // An update is in its base's buffer, so the base must be in the output's.
            let versions = std::iter::successors(Some(id), |&id| lowered.nodes[id].base());
            (memory.places).extend(versions.map(|id| (id, Place::Output(output))));
        }
        let setup = groups.iter().filter(|group| group.setup);
        let steps = groups.iter().filter(|group| !group.setup);
        for (step, group) in setup.enumerate().chain(steps.enumerate()) {
            for &id in (group.reads.iter())
                .chain(&group.overwrites)
                .chain(&group.writes)
            {
                match memory.places.get(&id) {
                    Some(&Place::Scratch(tensor)) => memory.scratch[tensor].life.last = step,
                    Some(
                        Place::Input(_) | Place::Output(_) | Place::Constant(_) | Place::Folded(_),
                    ) => {}
                    None => {
                        let place = memory.new_place(&lowered.nodes[id], group, step);
                        memory.places.insert(id, place);
                    }
                }
            }
        }
        memory
    }

    /// The place of a node that `group` is the first to use, and that is no output.
    fn new_place(&mut self, node: &Node, group: &Group, step: usize) -> Place {
        match node.op {
            Op::Input(input) => Place::Input(input),
            Op::Constant(constant) => Place::Constant(constant),
            Op::Update(_) => self.places[&node.operands[0]],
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
                true => Place::Folded(self.folded.push(node.bytes())),
                false => Place::Scratch(self.scratch.push(ScratchTensor {
                    bytes: node.bytes(),
                    life: Lifetime {
                        first: step,
                        last: step,
                    },
                })),
            },
        }
    }
}
