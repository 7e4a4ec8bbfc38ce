//! Adds the copies that let every update overwrite its base.
//!
//! Afterwards each base has one update. It is a state, an earlier update or a copy, and never an
//! output. All its other users come before its update, and fusion computes them in time.

use std::collections::{HashMap, HashSet};

use super::node::{Lowered, Nodes, Op};
use crate::id::{IdVec, NodeId};

/// `on_states` are the updates that write a state's buffer.
pub(super) fn add_copies(mut lowered: Lowered, on_states: &HashSet<NodeId>) -> Lowered {
    if lowered.nodes.iter().all(|node| node.base().is_none()) {
        return lowered;
    }
    let old = &lowered.nodes;
    let is_used = used_nodes(&lowered);
    let overwriters = choose_overwriters(&lowered, &is_used, on_states);
    let mut nodes = Nodes::new();
    let mut renamed = old.map(|_| NodeId::default());
    // What the users of a base read once it has been overwritten.
    let mut snapshots = HashMap::new();
    let copy = |nodes: &mut Nodes, id: NodeId| nodes.push(nodes[id].copy(id));
    for (id, node) in old.entries().filter(|&(id, _)| is_used[id]) {
        let base = node.base();
        let is_in_place = base.is_some_and(|base| overwriters.get(&base) == Some(&id));
        if let Some(base) = base.filter(|_| is_in_place) {
            // Nothing computes it unless a later node reads it.
            snapshots.insert(base, copy(&mut nodes, renamed[base]));
        }
        let mut node = node.clone();
        for operand in &mut node.operands {
            *operand = snapshots.get(operand).copied().unwrap_or(renamed[*operand]);
        }
        if let Some(base) = base {
            node.operands[0] = match is_in_place {
                true => renamed[base],
                false => copy(&mut nodes, node.operands[0]),
            };
        }
        renamed[id] = nodes.push(node);
    }
    for result in lowered.outputs.iter_mut().chain(&mut lowered.states) {
        *result = renamed[*result];
    }
    Lowered { nodes, ..lowered }
}

fn used_nodes(lowered: &Lowered) -> IdVec<NodeId, bool> {
    let mut is_used = lowered.nodes.map(|_| false);
    lowered.results().for_each(|id| is_used[id] = true);
    for (id, node) in lowered.nodes.entries().rev() {
        if is_used[id] {
            node.operands
                .iter()
                .for_each(|&operand| is_used[operand] = true);
        }
    }
    // A call writes all its results, used or not.
    for (id, node) in lowered.nodes.entries() {
        is_used[id] |= matches!(node.op, Op::ExtraResult(_)) && is_used[node.operands[0]];
    }
    is_used
}

/// For each base that needs no copy, the update that gets its buffer.
fn choose_overwriters(
    lowered: &Lowered,
    is_used: &IdVec<NodeId, bool>,
    on_states: &HashSet<NodeId>,
) -> HashMap<NodeId, NodeId> {
    let outputs: HashSet<NodeId> = lowered.outputs.iter().copied().collect();
    let mut overwriters = HashMap::new();
    for (id, node) in lowered.nodes.entries().filter(|&(id, _)| is_used[id]) {
        let Some(base) = node.base() else { continue };
        let is_spare = lowered.nodes[base].base().is_some()
            && !on_states.contains(&base)
            && !outputs.contains(&base);
        // Of several updates of one base, the last overwrites it, and the others copy it before.
        if on_states.contains(&id) || is_spare {
            overwriters.insert(base, id);
        }
    }
    overwriters
}
