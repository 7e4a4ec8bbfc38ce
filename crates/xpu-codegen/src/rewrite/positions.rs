//! Finds `positions >= 0`, which always holds.
//!
//! Exporters give a padding mask its axis of queries so. Without the comparison that axis is a
//! broadcast, and attention reads one row of the mask in place of a matrix.

use super::editor::Editor;
use crate::dtype::{DataType, Literal};
use crate::graph::node::GraphOp;
use crate::id::GraphNodeId;
use crate::ops::{Binary, Compare, Pointwise};

/// The most operations between the positions and the comparison.
const MAX_STEPS: usize = 8;

pub(super) fn fold(graph: &mut Editor, root: GraphNodeId) -> Option<GraphNodeId> {
    let node = graph[root].clone();
    let (GraphOp::Pointwise(Pointwise::Compare(Compare::Le)), &[bound, positions]) =
        (node.op, &node.operands[..])
    else {
        return None;
    };
    let chain = std::iter::successors(Some(positions), |&id| with_same_values(graph, id));
    let start = chain.take(MAX_STEPS).last()?;
    if !matches!(graph[start].op, GraphOp::Arange) || graph.number(bound)? > 0.0 {
        return None;
    }
    let holds = GraphOp::Fill(Literal::Int(1));
    let holds = graph.push(holds, &[], DataType::Bool, []);
    Some(graph.expand(holds, &node.shape))
}

/// The operand that has all of the node's values.
fn with_same_values(graph: &Editor, id: GraphNodeId) -> Option<GraphNodeId> {
    let node = &graph[id];
    let identity = match node.op {
        GraphOp::Reshape | GraphOp::Expand => return Some(node.operands[0]),
        GraphOp::Pointwise(Pointwise::Binary(Binary::Add)) => 0.0,
        GraphOp::Pointwise(Pointwise::Binary(Binary::Mul)) => 1.0,
        _ => return None,
    };
    (graph.number(node.operands[1])? == identity).then_some(node.operands[0])
}
