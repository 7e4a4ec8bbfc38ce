//! Keeps a chain of convolutions channels-last, with all that lies between them.
//!
//! The library multiplies `[batch, spatial.., channels]`, and copies a source in any other layout on
//! every run. So this copies the graph, and computes some nodes with their axes in that order. A user
//! that wants the declared order gets a view.

use super::axis_orders::{from_last, to_last};
use super::convolution;
use super::copying::Copying;
use super::editor::Editor;
use super::preferences::{self, Preference, Role, role};
use crate::graph::node::{GraphNode, GraphOp};
use crate::id::{GraphNodeId, IdVec};
use crate::routine::Routine;
use crate::size::Size;

pub(super) fn choose(graph: &mut Editor) {
    if !graph.ids().any(|id| convolution::of(&graph[id]).is_some()) {
        return;
    }
    let preferences = preferences::find(graph);
    let mut copy = Relayout {
        versions: preferences.map(|_| Versions::default()),
        graph,
    };
    for (id, &preference) in preferences.entries() {
        copy.add(id, preference);
    }
    copy.replace_original();
}

/// The copies of one node of the original graph. It is computed as one, and the other is a view.
#[derive(Clone, Copy, Default)]
struct Versions {
    declared: Option<GraphNodeId>,
    last: Option<GraphNodeId>,
    is_computed_last: bool,
    /// It is an input, a constant or arithmetic on those, which a kernel can read in any order.
    is_unbound: bool,
    /// It is a call in the declared order or a post-op of one, and may take another.
    takes_post_ops: bool,
}

struct Relayout<'a> {
    graph: &'a mut Editor,
    versions: IdVec<GraphNodeId, Versions>,
}

impl Copying for Relayout<'_> {
    fn graph(&mut self) -> &mut Editor {
        self.graph
    }

    fn declared(&mut self, id: GraphNodeId) -> GraphNodeId {
        let (rank, own) = (self.rank(id), &mut self.versions[id]);
        let last = own.last.unwrap_or(id);
        *(own.declared).get_or_insert_with(|| self.graph.permute(last, from_last(rank)))
    }
}

impl Relayout<'_> {
    /// Appends the copy of a node.
    fn add(&mut self, id: GraphNodeId, preference: Preference) {
        let node = self.graph[id].clone();
        let role = role(self.graph, &node);
        let operands = || node.operands.iter().map(|&own| self.versions[own]);
        let is_pointwise = matches!(node.op, GraphOp::Pointwise(_));
        let is_unbound = self.graph.is_constant(id)
            || matches!(node.op, GraphOp::Input(_))
            || is_pointwise && operands().all(|own| own.is_unbound);
        let is_post_op = is_pointwise
            && (node.operands.iter())
                .any(|&own| self.versions[own].takes_post_ops && self.graph.has_one_use(own));
        let follows = operands().any(|own| own.is_computed_last);
        let (is_wanted, is_allowed) = (preference == Preference::Last, preference.allows_last());
        let is_last = !self.graph.is_constant(id)
            && match role {
                Role::Convolution => is_allowed,
                Role::Depthwise => self.versions[node.operands[0]].is_computed_last,
                Role::Follows => !is_post_op && (follows && is_allowed || is_unbound && is_wanted),
                Role::Reduces => follows && node.shape.len() == self.rank(node.operands[0]),
                Role::FromLast => is_wanted,
                Role::ToLast | Role::Other => false,
            };
        let takes_post_ops = !is_last && (is_post_op || matches!(node.op, GraphOp::Call(_)));

        let copy = match role {
            Role::Convolution | Role::Depthwise => self.convolution(node, is_last),
            Role::FromLast if is_last => self.declared(node.operands[0]),
            _ if is_last => self.in_last_order(node),
            _ => self.in_declared_order(node),
        };
        self.versions[id] = Versions {
            declared: (!is_last).then_some(copy),
            last: is_last.then_some(copy),
            is_computed_last: is_last,
            is_unbound,
            takes_post_ops,
        };
    }

    fn in_declared_order(&mut self, mut node: GraphNode) -> GraphNodeId {
        for operand in &mut node.operands {
            *operand = self.declared(*operand);
        }
        self.graph.add(node)
    }

    /// For a node that [follows](Role::Follows) its operands, or reduces and keeps its axes.
    fn in_last_order(&mut self, mut node: GraphNode) -> GraphNodeId {
        let rank = node.shape.len();
        let moved = |axis: &mut usize| *axis = from_last(rank)[*axis];
        // A gather's indices have axes of their own.
        let mut data = node.operands.len();
        match &mut node.op {
            GraphOp::Pool { .. } => {
                // A kernel's loops follow what it stores, whatever order its windows are viewed in.
                let pool = self.in_declared_order(node);
                let view = self.graph.permute(pool, to_last(rank));
                return self.graph.stored(view);
            }
            GraphOp::Gather { axis } => {
                moved(axis);
                data = 1;
            }
            GraphOp::Slice { axis, .. }
            | GraphOp::Concat { axis }
            | GraphOp::Softmax { axis, .. } => moved(axis),
            GraphOp::Reduce { axes, .. } | GraphOp::Mean { axes } => {
                axes.iter_mut().for_each(moved);
                axes.sort_unstable();
            }
            _ => {}
        }
        let broadcasts = matches!(node.op, GraphOp::Pointwise(_) | GraphOp::Expand);
        for (position, operand) in node.operands.iter_mut().enumerate() {
            *operand = match position < data {
                true if broadcasts => self.broadcast_last(*operand, rank),
                true => self.last(*operand),
                false => self.declared(*operand),
            };
        }
        node.shape = reordered(&node.shape, &to_last(rank)).into();
        self.graph.add(node)
    }

    fn convolution(&mut self, mut node: GraphNode, is_last: bool) -> GraphNodeId {
        let source_is_last = self.versions[node.operands[0]].is_computed_last;
        for operand in &mut node.operands {
            *operand = self.declared(*operand);
        }
        convolution::prepare_factors(self.graph, &mut node, source_is_last);
        if let GraphOp::Call(call) = &mut node.op
            && let Routine::Conv(conv) = &mut call.routine
            && is_last
        {
            conv.stores_channels_last = true;
            node.shape = reordered(&node.shape, &to_last(node.shape.len())).into();
        }
        self.graph.add(node)
    }

    fn rank(&self, id: GraphNodeId) -> usize {
        self.graph[id].shape.len()
    }

    fn last(&mut self, id: GraphNodeId) -> GraphNodeId {
        let (rank, own) = (self.rank(id), &mut self.versions[id]);
        let declared = own.declared.unwrap_or(id);
        *(own.last).get_or_insert_with(|| self.graph.permute(declared, to_last(rank)))
    }

    /// The same for an operand that may lack leading axes of a result of this rank.
    fn broadcast_last(&mut self, id: GraphNodeId, rank: usize) -> GraphNodeId {
        let own = self.graph[id].shape.clone();
        if own.len() == rank {
            return self.last(id);
        }
        let declared = self.declared(id);
        if own.iter().all(|size| size.is(1)) {
            return declared;
        }
        let shape = [&vec![Size::ONE; rank - own.len()], &own[..]].concat();
        let whole = self.graph.reshape(declared, &shape);
        self.graph.permute(whole, to_last(rank))
    }
}

pub(super) fn reordered(shape: &[Size], order: &[usize]) -> Vec<Size> {
    order.iter().map(|&axis| shape[axis].clone()).collect()
}
