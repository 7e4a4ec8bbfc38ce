//! Folds the pointwise operations after a matmul or a convolution into its post-ops.

use super::facts::NodeFacts;
use crate::id::{IdVec, NodeId};
use crate::lower::node::{Lowered, Node, Nodes, Op, PostOp};
use crate::ops::{Binary, Pointwise, Routine};

const MAX_POST_OPS: usize = 6;

/// Replaces each such operation with a copy of the call that includes it. The old call dies.
pub(super) fn absorb(lowered: &mut Lowered, facts: &IdVec<NodeId, NodeFacts>) {
    let nodes = &mut lowered.nodes;
    let mut uses = nodes.map(|_| 0usize);
    lowered.outputs.iter().for_each(|&output| uses[output] += 1);
    for (id, node) in nodes.entries().rev() {
        if uses[id] > 0 {
            node.operands.iter().for_each(|&operand| uses[operand] += 1);
        }
    }
    // Whether a node is, or views, one that will be in memory anyway or is cheap to keep there.
    let mut stored = nodes.map(|_| false);
    for id in nodes.ids().filter(|&id| uses[id] > 0) {
        let sides = 0..nodes[id].operands.len().min(2);
        if let Some(call) = sides
            .into_iter()
            // A call that is computed once must not be dragged into every run.
            .filter(|&side| facts[id].constant || !facts[nodes[id].operands[side]].folds)
            .find_map(|side| extended(nodes, id, side, &uses, &stored))
        {
            nodes[id] = call;
        }
        let node = &nodes[id];
        stored[id] = match node.op {
            Op::Input(_) | Op::Constant(_) | Op::Call(_) => true,
            Op::View(_) => stored[node.operands[0]],
            Op::Fill(_) => false,
            _ => uses[id] > 1 || facts[id].folds || facts[id].compact,
        };
    }
}

/// The call that computes node `id`, if its operand on `side` is a call that can take it on.
fn extended(
    nodes: &Nodes,
    id: NodeId,
    side: usize,
    uses: &IdVec<NodeId, usize>,
    stored: &IdVec<NodeId, bool>,
) -> Option<Node> {
    let (node, producer) = (&nodes[id], nodes[id].operands[side]);
    let (Op::Pointwise(op), Op::Call(call)) = (&node.op, &nodes[producer].op) else {
        return None;
    };
    let takes_post_ops = !matches!(call.routine, Routine::Attention { .. });
    if !takes_post_ops || uses[producer] != 1 || call.post_ops.len() == MAX_POST_OPS {
        return None;
    }
    let mut operands = nodes[producer].operands.clone();
    let post_op = match *op {
        Pointwise::Unary(op) if op.post_op().is_some() => PostOp::Unary(op),
        Pointwise::Binary(op) if op.post_op().is_some() => {
            let other = node.operands[1 - side];
            match nodes[other].op {
                Op::Fill(factor) if op == Binary::Mul => PostOp::Scale(factor),
                _ if stored[other] => {
                    operands.push(other);
                    PostOp::Binary(op)
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    let mut call = call.clone();
    call.post_ops.push(post_op);
    Some(Node {
        op: Op::Call(call),
        operands,
        ..node.clone()
    })
}
