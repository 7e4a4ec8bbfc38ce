//! Finds a softmax or a log-softmax that is spelt out in 16 bits. Rounded at every step, the sum
//! `1 + 0.0001` would be 1, and a confident log-probability 0. The fused forms round once.

use super::editor::Editor;
use crate::dtype::DataType;
use crate::graph::node::GraphOp;
use crate::id::GraphNodeId;
use crate::ops::{Binary, Reduction, Unary};

pub(super) fn fuse(graph: &mut Editor, root: GraphNodeId) -> Option<GraphNodeId> {
    let (dtype, shape) = (graph[root].dtype, graph[root].shape.clone());
    if dtype == DataType::F32 {
        return None;
    }
    let (first, sum, log) = match graph.as_binary(Binary::Sub, root) {
        Some([shifted, logarithm]) => (shifted, graph.as_unary(Unary::Log, logarithm)?, true),
        None => {
            let [powers, sum] = graph.as_binary(Binary::Div, root)?;
            (powers, sum, false)
        }
    };
    let (powers, axis) = as_row_total(graph, Reduction::Sum, sum)?;
    let shifted = graph.as_unary(Unary::Exp, powers)?;
    let [x, largest] = graph.as_binary(Binary::Sub, shifted)?;
    let fits = first == if log { shifted } else { powers }
        && as_row_total(graph, Reduction::Max, largest) == Some((x, axis));
    fits.then(|| graph.push(GraphOp::Softmax { axis, log }, &[x], dtype, shape))
}

/// The operand and the axis, if the node is this reduction of one axis, which it keeps.
pub(super) fn as_row_total(
    graph: &Editor,
    wanted: Reduction,
    id: GraphNodeId,
) -> Option<(GraphNodeId, usize)> {
    let GraphOp::Reduce { op, axes } = &graph[id].op else {
        return None;
    };
    let x = graph[id].operands[0];
    let fits = *op == wanted && axes.len() == 1 && graph[x].shape.len() == graph[id].shape.len();
    fits.then(|| (x, axes[0]))
}
