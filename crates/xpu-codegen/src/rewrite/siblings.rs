//! Joins linear layers of one input, such as queries, keys and values, into one wider product.

use super::editor::Editor;
use super::scores::as_matmul;
use crate::graph::node::{GraphNode, GraphOp};
use crate::id::{GraphNodeId, IdVec};
use crate::ops::Binary;
use crate::size::Size;

/// More would keep too many results alive together.
pub(super) const MAX_SIBLINGS: usize = 4;
/// Larger weights fill a device by themselves, and joined they might pass its largest allocation.
pub(super) const MAX_WEIGHTS: i64 = 1 << 24;
/// The same for a result whose size is known.
pub(super) const MAX_RESULT: i64 = 1 << 26;
/// Each part must start on a whole vector, or the calls that read it would copy it first.
pub(super) const COLUMN_MULTIPLE: usize = 8;

struct Layer {
    product: GraphNodeId,
    input: GraphNodeId,
    weights: GraphNodeId,
    columns: usize,
    bias: Option<GraphNodeId>,
    result: GraphNodeId,
}

pub(super) fn join(graph: &mut Editor) {
    let last_user = last_users(graph);
    // Only calls that follow one another are joined, so no result is made long before its use.
    let calls = graph
        .ids()
        .filter(|&id| matches!(graph[id].op, GraphOp::Call(_)));
    let layers: Vec<_> = calls.map(|id| Layer::of(graph, id, &last_user)).collect();
    let source = |layer: &Layer| (graph.before_reshape(layer.input), &graph[layer.input].shape);
    let are_siblings =
        |a: &Option<Layer>, b: &Option<Layer>| a.as_ref().map(source) == b.as_ref().map(source);
    let runs: Vec<_> = layers.chunk_by(are_siblings).collect();
    for siblings in runs.into_iter().flat_map(|run| run.chunks(MAX_SIBLINGS)) {
        let siblings: Vec<&Layer> = siblings.iter().flatten().collect();
        let weights: Vec<_> = siblings.iter().map(|layer| layer.weights).collect();
        if siblings.len() > 1 && graph.take_room(&weights) {
            replace(graph, &siblings);
        }
    }
}

pub(super) fn last_users(graph: &Editor) -> IdVec<GraphNodeId, Option<GraphNodeId>> {
    let mut last_user = graph.recording().nodes.map(|_| None);
    for id in graph.ids().filter(|&id| graph.uses(id) > 0) {
        (graph[id].operands.iter()).for_each(|&operand| last_user[operand] = Some(id));
    }
    last_user
}

impl Layer {
    fn of(
        graph: &Editor,
        product: GraphNodeId,
        last_user: &IdVec<GraphNodeId, Option<GraphNodeId>>,
    ) -> Option<Self> {
        let [input, weights] = as_matmul(graph, product)?;
        let [depth, columns] = &graph[weights].shape[..] else {
            return None;
        };
        let only_user = |id| last_user[id].filter(|_| graph.has_one_use(id));
        let biased = only_user(product).and_then(|sum| {
            let bias =
                (graph.as_binary(Binary::Add, sum)?.into_iter()).find(|&id| id != product)?;
            let own = &graph[bias].shape;
            let is_bias = graph.is_constant(bias)
                && own.last() == Some(columns)
                && Size::product(&**own) == *columns
                && graph[sum].shape == graph[product].shape;
            is_bias.then_some((bias, sum))
        });
        let result = biased.map_or(product, |(_, sum)| sum);
        // Arithmetic on the result could no longer be a post-op, and an output would be copied. So
        // it must go on to a view or to a call, which read a part of the joined result in place.
        let mut user = only_user(result)?;
        if matches!(graph[user].op, GraphOp::Reshape) {
            user = last_user[user]?;
        }
        let gains = !matches!(graph[user].op, GraphOp::Pointwise(_))
            && graph.is_spare_weight(weights)
            && (1..=MAX_WEIGHTS).contains(&(depth * columns).as_fixed()?)
            && Size::product(&*graph[product].shape)
                .as_fixed()
                .is_none_or(|len| len <= MAX_RESULT)
            && columns.is_multiple_of(COLUMN_MULTIPLE)
            && !graph.is_constant(input)
            && !graph.has_few_rows(&graph[product].shape);
        gains.then_some(Self {
            product,
            input,
            weights,
            columns: columns.as_fixed()? as usize,
            bias: biased.map(|(bias, _)| bias),
            result,
        })
    }
}

fn replace(graph: &mut Editor, siblings: &[&Layer]) {
    let GraphNode {
        op, dtype, shape, ..
    } = graph[siblings[0].product].clone();
    let (axis, mut shape) = (shape.len() - 1, shape.to_vec());
    let weights = joined_weights(graph, siblings);
    shape[axis] = graph[weights].shape[1].clone();
    let mut joined = graph.push(op, &[siblings[0].input, weights], dtype, shape);
    if siblings.iter().any(|layer| layer.bias.is_some()) {
        let bias = |layer: &&Layer| match layer.bias {
            Some(bias) => graph.reshape(bias, &[layer.columns.into()]),
            None => graph.stored_zeros(dtype, layer.columns),
        };
        let biases: Vec<_> = siblings.iter().map(bias).collect();
        let bias = graph.concat(&biases, 0);
        joined = graph.binary(Binary::Add, joined, bias);
    }
    let mut start = 0;
    for layer in siblings {
        let slice = GraphOp::Slice {
            axis,
            start: start.into(),
            step: 1,
        };
        let part = graph.push(slice, &[joined], dtype, graph[layer.result].shape.clone());
        graph.replace(layer.result, part);
        start += layer.columns;
    }
}

/// They are stored as `[n, k]` if they all were, or if that is faster.
fn joined_weights(graph: &mut Editor, siblings: &[&Layer]) -> GraphNodeId {
    let mut weights: Vec<_> = siblings.iter().map(|layer| layer.weights).collect();
    let is_transposed = |&id: &GraphNodeId| matches!(graph[id].op, GraphOp::Permute(_));
    if !graph.machine.prefers_transposed_weights && !weights.iter().all(is_transposed) {
        return graph.concat(&weights, 1);
    }
    weights.iter_mut().for_each(|id| *id = graph.transpose(*id));
    let joined = graph.concat(&weights, 0);
    graph.transpose(joined)
}
