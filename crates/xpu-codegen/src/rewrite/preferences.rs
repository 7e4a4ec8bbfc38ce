//! Finds which tensors' users want them channels-last, and which want the declared order.

use super::axis_orders::{from_last, to_last};
use super::convolution;
use super::editor::Editor;
use crate::graph::node::{GraphNode, GraphOp};
use crate::id::{GraphNodeId, IdVec};

/// The layout that suits a tensor's users. Of several, the one that is declared later here wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Preference {
    #[default]
    Any,
    /// It leads to a result, or to a user that needs the declared order. Another order would cost
    /// one transposing kernel.
    Declared,
    /// It leads to a convolution, or the graph moves its channels last.
    Last,
    /// A user runs along its declared rows, as a group norm does, and would be slow across them.
    DeclaredRows,
}

impl Preference {
    pub(super) fn allows_last(self) -> bool {
        matches!(self, Self::Any | Self::Last)
    }
}

/// How an operation relates to the position of the channels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It reads channels-last, and writes any layout.
    Convolution,
    /// It is fast in either layout, if its source and its result have the same.
    Depthwise,
    /// It does the same work in either layout.
    Follows,
    /// It reads either layout, and gives far fewer elements.
    Reduces,
    /// A permutation that moves the channels last, or back.
    ToLast,
    FromLast,
    Other,
}

pub(super) fn role(graph: &Editor, node: &GraphNode) -> Role {
    let Some(&first) = node.operands.first() else {
        return Role::Other;
    };
    let (rank, from) = (node.shape.len(), &graph[first].shape);
    if let Some(conv) = convolution::of(node) {
        return match convolution::is_depthwise(conv, &graph[node.operands[1]].shape) {
            true => Role::Depthwise,
            false => Role::Convolution,
        };
    }
    match &node.op {
        GraphOp::Reduce { .. } | GraphOp::Mean { .. } => Role::Reduces,
        _ if rank < 3 => Role::Other,
        // With three axes the two permutations are one. Its users say which is meant.
        GraphOp::Permute(order) if *order == from_last(rank) => Role::FromLast,
        GraphOp::Permute(order) if *order == to_last(rank) => Role::ToLast,
        GraphOp::Reshape if from.len() >= 3 && from[..2] == node.shape[..2] => Role::Follows,
        GraphOp::Gather { .. } if graph[node.operands[1]].shape.len() == 1 => Role::Follows,
        GraphOp::Pool { .. } if node.dtype.is_float() => Role::Follows,
        GraphOp::Softmax { axis: 1, .. }
        | GraphOp::Pointwise(_)
        | GraphOp::Expand
        | GraphOp::Slice { .. }
        | GraphOp::Concat { .. } => Role::Follows,
        _ => Role::Other,
    }
}

pub(super) fn find(graph: &Editor) -> IdVec<GraphNodeId, Preference> {
    let mut all = graph.recording().nodes.map(|_| Preference::Any);
    for result in graph.results() {
        all[result] = Preference::Declared;
    }
    for id in graph.ids().rev() {
        let (node, own) = (&graph[id], all[id]);
        let rank = node.shape.len();
        let passed_on = match role(graph, node) {
            Role::Convolution | Role::ToLast => Preference::Last,
            Role::FromLast if rank == 3 && own != Preference::Last => Preference::Last,
            Role::FromLast => Preference::Declared,
            Role::Reduces => Preference::Any,
            Role::Depthwise | Role::Follows if own == Preference::DeclaredRows => {
                Preference::Declared
            }
            Role::Depthwise | Role::Follows => own,
            Role::Other => Preference::DeclaredRows,
        };
        for &operand in &node.operands {
            // An operand that lacks axes is broadcast, and its axis 1 is not the channels.
            if graph[operand].shape.len() >= rank || matches!(node.op, GraphOp::Reshape) {
                all[operand] = all[operand].max(passed_on);
            }
        }
    }
    all
}
