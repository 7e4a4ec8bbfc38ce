//! Moves an activation before the reshape that parts it from a matmul, so that it can be a post-op.
//!
//! Exporters write a linear layer as a product of matrices, and then restore the batch axes.

use super::editor::Editor;
use crate::graph::node::GraphOp;
use crate::id::GraphNodeId;
use crate::ops::{Binary, Pointwise};

pub(super) fn move_before_reshape(graph: &mut Editor, root: GraphNodeId) -> Option<GraphNodeId> {
    let GraphOp::Pointwise(op @ Pointwise::Unary(function)) = graph[root].op else {
        return None;
    };
    let reshaped = graph[root].operands[0];
    let layer = graph.before_reshape(reshaped);
    let takes_post_ops = |id: GraphNodeId| {
        matches!(&graph[id].op, GraphOp::Call(call) if call.routine.signature().absorbs.max_post_ops > 0)
            && graph.has_one_use(id)
    };
    let terms = graph.as_binary(Binary::Add, layer).unwrap_or([layer; 2]);
    let gains = function.post_op().is_some()
        && layer != reshaped
        && terms.into_iter().any(takes_post_ops)
        && graph.has_one_use(reshaped)
        && graph.has_one_use(layer)
        && !graph.has_few_rows(&graph[layer].shape);
    gains.then(|| graph.pointwise(op, &[layer]))
}
