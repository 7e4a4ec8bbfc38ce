//! Joins convolutions of one source with one window, as the branches of an Inception block begin
//! with, into one that has all their outputs. The source is then read once.

use std::collections::HashMap;

use super::convolution;
use super::editor::Editor;
use super::siblings::{COLUMN_MULTIPLE, MAX_RESULT, MAX_SIBLINGS, MAX_WEIGHTS, last_users};
use crate::graph::node::GraphOp;
use crate::id::{GraphNodeId, IdVec};
use crate::ops::{Binary, Pointwise, Unary};
use crate::size::Size;

/// A convolution, with the post-ops that the joined one can have too.
struct Branch {
    conv: GraphNodeId,
    weights: GraphNodeId,
    outputs: usize,
    bias: Option<GraphNodeId>,
    activation: Option<Unary>,
    result: GraphNodeId,
}

pub(super) fn join(graph: &mut Editor) {
    let last_user = last_users(graph);
    let (mut families, mut positions) = (Vec::<Vec<Branch>>::new(), HashMap::new());
    for id in graph.ids() {
        let Some(branch) = Branch::of(graph, id, &last_user) else {
            continue;
        };
        let (node, window) = (&graph[id], graph[branch.weights].shape[1..].to_vec());
        let settings = convolution::of(node).cloned();
        let key = (node.operands[0], settings, window, branch.activation);
        let position = *positions.entry(key).or_insert(families.len());
        if position == families.len() {
            families.push(Vec::new());
        }
        families[position].push(branch);
    }
    for branches in families.iter().flat_map(|all| all.chunks(MAX_SIBLINGS)) {
        let weights: Vec<_> = branches.iter().map(|branch| branch.weights).collect();
        if branches.len() > 1 && graph.take_room(&weights) {
            replace(graph, branches, &weights);
        }
    }
}

impl Branch {
    fn of(
        graph: &Editor,
        conv: GraphNodeId,
        last_user: &IdVec<GraphNodeId, Option<GraphNodeId>>,
    ) -> Option<Self> {
        let node = &graph[conv];
        convolution::of(node).filter(|settings| settings.groups == 1)?;
        let (weights, outputs) = (node.operands[1], &node.shape[1]);
        let only_user = |id| last_user[id].filter(|_| graph.has_one_use(id));
        let biased = only_user(conv).and_then(|sum| {
            let bias = (graph.as_binary(Binary::Add, sum)?.into_iter()).find(|&id| id != conv)?;
            let own = &graph[bias].shape;
            let is_bias = graph.is_constant(bias)
                && own.iter().nth_back(node.shape.len() - 2) == Some(outputs)
                && Size::product(&**own) == *outputs
                && graph[sum].shape == node.shape;
            is_bias.then_some((bias, sum))
        });
        let linear = biased.map_or(conv, |(_, sum)| sum);
        let activated = only_user(linear).and_then(|user| match graph[user].op {
            GraphOp::Pointwise(Pointwise::Unary(op)) => op.post_op().map(|_| (op, user)),
            _ => None,
        });
        let result = activated.map_or(linear, |(_, user)| user);
        // Further arithmetic could no longer be a post-op, and an output would be copied.
        let is_at_most = |id: GraphNodeId, most| {
            (Size::product(&*graph[id].shape).as_fixed()).is_none_or(|len| len <= most)
        };
        let gains = !matches!(graph[only_user(result)?].op, GraphOp::Pointwise(_))
            && graph.is_constant(weights)
            && graph.has_one_use(weights)
            && graph.can_rearrange(weights)
            && !graph.is_constant(node.operands[0])
            && outputs.is_multiple_of(COLUMN_MULTIPLE)
            && is_at_most(weights, MAX_WEIGHTS)
            && is_at_most(conv, MAX_RESULT);
        gains.then_some(Self {
            conv,
            weights,
            outputs: outputs.as_fixed().filter(|&outputs| outputs > 0)? as usize,
            bias: biased.map(|(bias, _)| bias),
            activation: activated.map(|(op, _)| op),
            result,
        })
    }
}

fn replace(graph: &mut Editor, branches: &[Branch], weights: &[GraphNodeId]) {
    let mut node = graph[branches[0].conv].clone();
    let (dtype, mut shape) = (node.dtype, node.shape.to_vec());
    node.operands[1] = graph.concat(weights, 0);
    shape[1] = graph[node.operands[1]].shape[0].clone();
    node.shape = shape[..].into();
    let mut joined = graph.add(node);
    if branches.iter().any(|branch| branch.bias.is_some()) {
        let bias = |branch: &Branch| match branch.bias {
            Some(bias) => graph.reshape(bias, &[branch.outputs.into()]),
            None => graph.stored_zeros(dtype, branch.outputs),
        };
        let biases: Vec<_> = branches.iter().map(bias).collect();
        let bias = graph.concat(&biases, 0);
        shape[2..].fill(Size::ONE);
        let bias = graph.reshape(bias, &shape[1..]);
        joined = graph.binary(Binary::Add, joined, bias);
    }
    if let Some(op) = branches[0].activation {
        joined = graph.pointwise(Pointwise::Unary(op), &[joined]);
    }
    let mut start = 0;
    for branch in branches {
        let slice = GraphOp::Slice {
            axis: 1,
            start: start.into(),
            step: 1,
        };
        let part = graph.push(slice, &[joined], dtype, graph[branch.result].shape.clone());
        graph.replace(branch.result, part);
        start += branch.outputs;
    }
}
