//! The third stage: decides which tensors reach memory, and groups the operations into launches.
//!
//! One pass visits the nodes from the outputs back. By then every kernel that uses a node has said
//! which of its elements it wants, as index arithmetic. The node is computed inside those kernels
//! if it can be. Otherwise it is stored: by the first of them, or by a new kernel of its own.

pub(crate) mod body;
mod draft;
mod epilogue;
mod facts;
mod finish;
mod layout;

use std::collections::BTreeMap;

use body::{Group, GroupWork};
use draft::{Demand, Draft};
use facts::NodeFacts;

use crate::id::{IdVec, NodeId};
use crate::lower::node::{Call, Lowered, Nodes, Op};

/// The most elements of one costly tensor that a kernel computes for each of its own.
const MAX_POSITIONS: usize = 4;

/// The optional rewrites.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rewrites {
    /// Compute what depends on constants alone once, in setup steps.
    pub fold_constants: bool,
    /// Give pointwise operations to the library call before them.
    pub post_ops: bool,
}

/// When a launch runs: setup first, and then in the order of the nodes that they were made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    every_run: bool,
    root: NodeId,
}

/// The launches, in the order that they run.
pub(crate) fn fuse(lowered: &mut Lowered, rewrites: Rewrites) -> Vec<Group> {
    let facts = facts::gather(lowered, rewrites.fold_constants);
    if rewrites.post_ops {
        epilogue::absorb(lowered, &facts);
    }
    let nodes = &lowered.nodes;
    let mut fuser = Fuser {
        nodes,
        facts,
        demands: nodes.map(|_| BTreeMap::new()),
        needed_by: nodes.map(|_| None),
        drafts: BTreeMap::new(),
        groups: BTreeMap::new(),
    };
    for &output in &lowered.outputs {
        fuser.needed_by[output] = Some(Turn {
            every_run: true,
            root: nodes.next_id(),
        });
    }
    nodes.ids().rev().for_each(|id| fuser.place(id));
    let Fuser {
        drafts, mut groups, ..
    } = fuser;
    groups.extend(
        drafts
            .into_iter()
            .map(|(turn, draft)| (turn, finish::finish(draft, nodes, !turn.every_run))),
    );
    groups.into_values().collect()
}

struct Fuser<'a> {
    nodes: &'a Nodes,
    facts: IdVec<NodeId, NodeFacts>,
    /// For each node, what each kernel wants of it.
    demands: IdVec<NodeId, BTreeMap<Turn, Vec<Demand>>>,
    /// For each node that a call or the caller reads, the first turn that needs it in memory.
    needed_by: IdVec<NodeId, Option<Turn>>,
    drafts: BTreeMap<Turn, Draft>,
    groups: BTreeMap<Turn, Group>,
}

impl Fuser<'_> {
    fn place(&mut self, id: NodeId) {
        let (node, mut demands) = (&self.nodes[id], std::mem::take(&mut self.demands[id]));
        if demands.is_empty() && (self.needed_by[id].is_none() || node.is_empty()) {
            return;
        }
        let own = Turn {
            every_run: !self.facts[id].constant,
            root: id,
        };
        match &node.op {
            Op::Input(_) | Op::Constant(_) => {}
            Op::Call(call) => self.call(own, call),
            _ if self.needed_by[id].is_none() && self.inlines(id, &demands) => {
                return demands
                    .iter()
                    .for_each(|(&turn, demands)| self.compute(turn, id, demands));
            }
            _ => {
                let first = demands
                    .first_entry()
                    .filter(|first| self.stores(*first.key(), own, first.get()));
                let (turn, demand) = first.map(|first| first.remove_entry()).unwrap_or_else(|| {
                    let (draft, demand) = Draft::over(node);
                    self.drafts.insert(own, draft);
                    (own, vec![demand])
                });
                self.drafts
                    .entry(turn)
                    .or_default()
                    .store(id, node, &demand[0]);
                self.compute(turn, id, &demand);
            }
        }
        for (turn, demands) in demands {
            let draft = self.drafts.entry(turn).or_default();
            demands
                .iter()
                .for_each(|demand| draft.load(id, node, demand));
        }
    }

    /// Whether every kernel that wants the node should compute it itself.
    fn inlines(&self, id: NodeId, demands: &BTreeMap<Turn, Vec<Demand>>) -> bool {
        let (node, facts) = (&self.nodes[id], self.facts[id]);
        let once = demands.len() == 1
            && demands
                .values()
                .all(|demands| demands.len() <= MAX_POSITIONS);
        let may_repeat = match node.op {
            Op::View(_) => true,
            Op::Reduce { .. } => false,
            _ => facts.is_cheap(),
        };
        (once || may_repeat)
            && !(facts.folds && demands.keys().any(|turn| turn.every_run))
            && demands
                .iter()
                .all(|(turn, demands)| self.drafts[turn].can_compute(self.nodes, node, demands))
    }

    /// Whether the kernel at `turn` can store the node that would otherwise take the turn `own`.
    fn stores(&self, turn: Turn, own: Turn, demands: &[Demand]) -> bool {
        let (node, draft) = (&self.nodes[own.root], &self.drafts[&turn]);
        turn.every_run == own.every_run
            && self.needed_by[own.root].is_none_or(|needed| turn < needed)
            && matches!(demands, [only] if draft.can_store(node, &only.position))
            && draft.can_compute(self.nodes, node, demands)
    }

    fn compute(&mut self, turn: Turn, id: NodeId, demands: &[Demand]) {
        let draft = self.drafts.entry(turn).or_default();
        demands
            .iter()
            .for_each(|demand| draft.compute(self.nodes, id, demand));
        for (operand, demand) in draft.fresh.drain(..) {
            self.demands[operand].entry(turn).or_default().push(demand);
        }
    }

    fn call(&mut self, turn: Turn, call: &Call) {
        let node = &self.nodes[turn.root];
        let operands = node
            .operands
            .iter()
            .map(|&operand| layout::strided(self.nodes, operand));
        let (reads, mut layouts): (Vec<_>, Vec<_>) = operands.unzip();
        for &read in &reads {
            self.needed_by[read] = Some(self.needed_by[read].map_or(turn, |other| other.min(turn)));
        }
        let mut result = layout::row_major(&node.shape);
        if call.swapped {
            result.dims.swap(1, 2);
            result.strides.swap(1, 2);
        }
        layouts.push(result);
        let work = GroupWork::Call(call.clone(), layouts);
        self.groups.insert(
            turn,
            Group {
                work,
                reads,
                writes: vec![turn.root],
                setup: !turn.every_run,
            },
        );
    }
}
