//! Epilogue fusion: gives the pointwise operations after a library call to that call, as post-ops
//! or as the type that it stores. The routine's signature says what it can absorb.

use super::facts::NodeFacts;
use crate::id::{IdVec, NodeId};
use crate::lower::node::{Call, Lowered, Node, Nodes, Op};
use crate::ops::Pointwise;
use crate::routine::PostOp;

/// The most post-op operands that may be other calls' results, kept only for this one. In a sum of
/// many products, each call then takes the sum so far, and no call waits for six products.
const MAX_AWAITED: usize = 2;

/// Replaces each such operation with a copy of the call that includes it. The old call is left
/// without users, so it is never launched. A product that `is_generated` takes no post-op, since its
/// kernel can do any arithmetic.
pub(super) fn absorb(
    lowered: &mut Lowered,
    facts: &IdVec<NodeId, NodeFacts>,
    is_generated: impl Fn(NodeId) -> bool,
) {
    let uses = count_uses(lowered);
    let nodes = &mut lowered.nodes;
    // A post-op reads its other operand from memory. That saves a launch only if the operand is
    // there anyway, or is a small constant that can be put there once.
    let mut in_memory = nodes.map(|_| false);
    let mut takes_only_casts: IdVec<NodeId, bool> = nodes.ids().map(is_generated).collect();
    for id in nodes.ids().filter(|&id| uses[id] > 0) {
        let sides = 0..nodes[id].operands.len().min(2);
        let is_cast = nodes[id].op == Op::Pointwise(Pointwise::Cast);
        takes_only_casts[id] |= is_cast && takes_only_casts[nodes[id].operands[0]];
        if let Some(call) = sides
            .filter(|&side| is_cast || !takes_only_casts[nodes[id].operands[side]])
            // A call on constants runs once, at compile time. If it absorbed an operation that
            // depends on an input, the whole call would have to run every time. That is
            // the price of a cast, though, which promises an unrounded result.
            .filter(|&side| {
                is_cast || facts[id].constant || !facts[nodes[id].operands[side]].precomputed
            })
            // The call would move to this node's place, which may be past an update of its operands.
            .filter(|&side| {
                let mut operands = nodes[nodes[id].operands[side]].operands.iter();
                operands.all(|&operand| {
                    facts[operand]
                        .overwritten_by
                        .is_none_or(|update| id < update)
                })
            })
            .filter_map(|side| call_including(nodes, id, side, &uses, &in_memory))
            .map(|call| (awaited(nodes, &call, &uses), call))
            .filter(|&(awaited, _)| awaited <= MAX_AWAITED)
            .min_by_key(|&(awaited, _)| awaited)
            .map(|(_, call)| call)
        {
            nodes[id] = call;
        }
        let node = &nodes[id];
        in_memory[id] = match node.op {
            Op::Input(_) | Op::Constant(_) | Op::Call(_) | Op::ExtraResult(_) | Op::Update(_) => {
                true
            }
            Op::View(_) => in_memory[node.operands[0]],
            Op::Fill(_) => false,
            Op::Size(_)
            | Op::Arange
            | Op::Pointwise(_)
            | Op::Concat { .. }
            | Op::Gather { .. }
            | Op::Reduce { .. } => uses[id] > 1 || facts[id].precomputed || facts[id].compact,
        };
    }
}

/// How often each node is an output, or an operand of a node that is itself used.
fn count_uses(lowered: &Lowered) -> IdVec<NodeId, usize> {
    let mut uses = lowered.nodes.map(|_| 0usize);
    lowered.results().for_each(|result| uses[result] += 1);
    for (id, node) in lowered.nodes.entries().rev() {
        if uses[id] > 0 {
            node.operands.iter().for_each(|&operand| uses[operand] += 1);
        }
    }
    uses
}

/// How many of a call's post-op operands are, or are views of, call results with no other user.
fn awaited(nodes: &Nodes, call: &Node, uses: &IdVec<NodeId, usize>) -> usize {
    let Op::Call(Call { roles, .. }) = &call.op else {
        return 0;
    };
    let is_awaited = |&&(mut id): &&NodeId| {
        while uses[id] == 1 && matches!(nodes[id].op, Op::View(_)) {
            id = nodes[id].operands[0];
        }
        uses[id] == 1 && matches!(nodes[id].op, Op::Call(_))
    };
    call.operands[roles.len()..]
        .iter()
        .filter(is_awaited)
        .count()
}

/// A call that computes node `id` too, if its operand on `side` is a call that can absorb it.
fn call_including(
    nodes: &Nodes,
    id: NodeId,
    side: usize,
    uses: &IdVec<NodeId, usize>,
    in_memory: &IdVec<NodeId, bool>,
) -> Option<Node> {
    let (node, producer) = (&nodes[id], nodes[id].operands[side]);
    let (Op::Pointwise(op), Op::Call(call)) = (&node.op, &nodes[producer].op) else {
        return None;
    };
    // Another user would still need the result as it is.
    if uses[producer] != 1 {
        return None;
    }
    let (mut call, mut operands) = (call.clone(), nodes[producer].operands.clone());
    let absorbs = call.routine.signature().absorbs;
    match *op {
        Pointwise::Unary(op) => call.post_ops.push(PostOp::Unary(op, op.post_op()?)),
        Pointwise::Binary(op) => {
            let other = node.operands[1 - side];
            if let Op::Fill(number) = nodes[other].op {
                call.post_ops.push(PostOp::with_number(op, number)?);
            } else if in_memory[other] {
                operands.push(other);
                call.post_ops.push(PostOp::Binary(op, op.post_op()?));
            } else {
                return None;
            }
        }
        // A second cast stays: absorbing both in `y.cast(F16).cast(F32)` would skip the rounding.
        Pointwise::Cast if !call.has_cast && absorbs.casts_to.contains(&node.dtype) => {
            call.has_cast = true;
        }
        Pointwise::Cast | Pointwise::Compare(_) | Pointwise::Select => return None,
    }
    // A library works in `f32` and saturates, where a graph's integers are exact and wrap.
    let fits = node.dtype.is_float() && call.post_ops.len() <= absorbs.max_post_ops;
    fits.then(|| Node {
        op: Op::Call(call),
        operands,
        ..node.clone()
    })
}
