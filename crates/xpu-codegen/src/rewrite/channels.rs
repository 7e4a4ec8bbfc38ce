//! Folds the constant scales and shifts of each channel that follow a convolution, as a batch norm
//! has, into its weights and one bias.

use super::editor::Editor;
use crate::dtype::DataType;
use crate::graph::node::{GraphNode, GraphOp};
use crate::id::GraphNodeId;
use crate::ops::{Binary, Pointwise};
use crate::routine::{BiasAxis, Routine};
use crate::size::Size;

const MAX_STEPS: usize = 12;

pub(super) fn fold(graph: &mut Editor, root: GraphNodeId) -> Option<GraphNodeId> {
    let (mut conv, mut steps) = (root, Vec::new());
    while let Some((before, step)) = as_step(graph, conv).filter(|_| steps.len() < MAX_STEPS) {
        steps.push(step);
        conv = before;
    }
    let node = graph[conv].clone();
    let GraphOp::Call(call) = &node.op else {
        return None;
    };
    let has_channels = matches!(
        call.routine.signature().absorbs.bias,
        Some(BiasAxis::Channels)
    );
    // A bias alone, or with a number after it, is as fast as it can be.
    let is_post_op = |&(op, constant): &(Binary, GraphNodeId)| {
        op == Binary::Add || (op == Binary::Mul && graph.number(constant).is_some())
    };
    // In 16 bits, a combined scale or shift could overflow, or lose the digits that cancel.
    if !has_channels || node.dtype != DataType::F32 || steps.iter().all(is_post_op) {
        return None;
    }

    let (mut scale, mut shift) = (None, None);
    for (op, constant) in steps.into_iter().rev() {
        let mut apply = |so_far: Option<GraphNodeId>, identity| {
            let so_far = so_far.unwrap_or_else(|| graph.scalar(identity, DataType::F32));
            graph.binary(op, so_far, constant)
        };
        if matches!(op, Binary::Add | Binary::Sub) {
            shift = Some(apply(shift, -0.0));
        } else {
            scale = Some(apply(scale, 1.0));
            shift = shift.map(|shift| apply(Some(shift), 0.0));
        }
    }

    let changes_weights = matches!(call.routine, Routine::Conv(_))
        && scale.is_some()
        && graph.is_spare_weight(node.operands[1])
        && graph.take_room(&[node.operands[1]]);
    if let Some(scale) = scale.take_if(|_| changes_weights) {
        conv = with_scaled_weights(graph, node, scale);
    }
    for (op, constant) in [(Binary::Mul, scale), (Binary::Add, shift)] {
        if let Some(constant) = constant {
            conv = graph.binary(op, conv, constant);
        }
    }
    Some(conv)
}

/// The node as arithmetic on a tensor that nothing else uses, with one constant for each channel.
fn as_step(graph: &Editor, id: GraphNodeId) -> Option<(GraphNodeId, (Binary, GraphNodeId))> {
    let node = &graph[id];
    let GraphOp::Pointwise(Pointwise::Binary(op)) = node.op else {
        return None;
    };
    let sides = match op {
        Binary::Add | Binary::Mul => 0..2,
        Binary::Sub | Binary::Div => 0..1,
        _ => return None,
    };
    sides.into_iter().find_map(|side| {
        let (x, constant) = (node.operands[side], node.operands[1 - side]);
        let mut axes = (0..node.shape.len())
            .rev()
            .zip(graph[constant].shape.iter().rev());
        let is_step = graph.is_constant(constant)
            && !graph.is_constant(x)
            && axes.all(|(axis, size)| axis == 1 || size.is(1))
            && graph[x].shape == node.shape
            && graph.has_one_use(x);
        is_step.then_some((x, (op, constant)))
    })
}

fn with_scaled_weights(graph: &mut Editor, mut conv: GraphNode, scale: GraphNodeId) -> GraphNodeId {
    let mut shape = vec![Size::ONE; conv.shape.len()];
    shape[0] = Size::product(&*graph[scale].shape);
    let scale = graph.reshape(scale, &shape);
    conv.operands[1] = graph.binary(Binary::Mul, conv.operands[1], scale);
    graph.add(conv)
}
