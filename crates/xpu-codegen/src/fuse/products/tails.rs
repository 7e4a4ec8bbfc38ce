//! Finds where the arithmetic that follows a small product ends.
//!
//! Left to itself, fusion would compute `h + product` inside the norm that comes next. Stored by a
//! kernel of its own, the sum can become the product's epilogue, and the norm the next one's input.

use std::collections::HashSet;

use crate::id::{IdVec, NodeId};
use crate::lower::node::{Lowered, Node, Nodes, Op};
use crate::size::Size;

/// The nodes that should get kernels of their own.
pub(super) fn find(lowered: &Lowered, is_product: impl Fn(NodeId) -> bool) -> HashSet<NodeId> {
    let nodes = &lowered.nodes;
    // The reductions and calls on the longest path to each node. A node of a later stage than a
    // product waits for something else, so it cannot be that product's epilogue.
    let mut stages: IdVec<NodeId, usize> = IdVec::new();
    let mut follows: IdVec<NodeId, bool> = IdVec::new();
    for (id, node) in nodes.entries() {
        let stage = node
            .operands
            .iter()
            .map(|&operand| stages[operand])
            .max()
            .unwrap_or(0);
        let leads = |operand: NodeId| follows[operand] && stages[operand] == stage;
        follows.push(is_product(id) || continues(nodes, node, leads));
        stages.push(stage + usize::from(matches!(node.op, Op::Call(_) | Op::Reduce { .. })));
    }

    // Whether something other than an epilogue needs each node.
    let mut is_used = nodes.map(|_| false);
    lowered.results().for_each(|id| is_used[id] = true);
    let mut is_exposed = is_used.clone();
    for (id, node) in nodes.entries().rev() {
        if !is_used[id] {
            continue;
        }
        // A kernel's root should be arithmetic, not a view that only rearranges it.
        let hands_down = is_exposed[id] && follows[id] && rearranges(nodes, node);
        is_exposed[id] &= !hands_down;
        for &operand in &node.operands {
            is_used[operand] = true;
            is_exposed[operand] |= hands_down || !follows[id] || stages[operand] != stages[id];
        }
    }

    // An epilogue ends at the first node that is exposed.
    let (mut tails, mut is_open) = (HashSet::new(), nodes.map(|_| false));
    for (id, node) in nodes.entries().filter(|&(id, _)| follows[id]) {
        let is_call = matches!(node.op, Op::Call(_));
        let is_reached = is_call || node.operands.iter().any(|&operand| is_open[operand]);
        is_open[id] = is_reached && !is_exposed[id] && node.base().is_none();
        if is_reached && is_exposed[id] && !is_call {
            tails.insert(id);
        }
    }
    tails
}

/// Whether the node has about one element for each of those that its `leads` operands have.
fn continues(nodes: &Nodes, node: &Node, leads: impl Fn(NodeId) -> bool) -> bool {
    let mut operands = node.operands.iter().copied();
    match node.op {
        Op::Pointwise(_) => operands.any(leads),
        Op::Concat { .. } => operands.all(leads),
        Op::Update(_) => leads(node.operands[1]),
        Op::View(_) => {
            leads(node.operands[0]) && node.elements().is_at_most(&first_elements(nodes, node))
        }
        Op::Input(_)
        | Op::Constant(_)
        | Op::Fill(_)
        | Op::Size(_)
        | Op::Arange
        | Op::Gather { .. }
        | Op::Reduce { .. }
        | Op::Call(_)
        | Op::ExtraResult(_) => false,
    }
}

fn rearranges(nodes: &Nodes, node: &Node) -> bool {
    matches!(node.op, Op::View(_)) && node.elements() == first_elements(nodes, node)
}

fn first_elements(nodes: &Nodes, node: &Node) -> Size {
    nodes[node.operands[0]].elements()
}
