//! Finds SiLU, written as `x * sigmoid(x)`. That reads `x` twice, and so cannot be a post-op.

use super::editor::Editor;
use crate::id::GraphNodeId;
use crate::ops::{Binary, Pointwise, Unary};

pub(super) fn fuse(graph: &mut Editor, root: GraphNodeId) -> Option<GraphNodeId> {
    let [a, b] = graph.as_binary(Binary::Mul, root)?;
    let (x, _) = [(a, b), (b, a)].into_iter().find(|&(x, gate)| {
        graph.as_unary(Unary::Sigmoid, gate) == Some(x) && graph.has_one_use(gate)
    })?;
    Some(graph.pointwise(Pointwise::Unary(Unary::Silu), &[x]))
}
