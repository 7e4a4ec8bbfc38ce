//! Finds attention that is written as two matmuls around a softmax.

use super::editor::Editor;
use super::scores::{Scores, as_matmul, as_scaling, is_relabelling};
use super::softmax::as_row_total;
use crate::dtype::{DataType, Literal};
use crate::graph::node::{GraphCall, GraphOp};
use crate::id::GraphNodeId;
use crate::ops::{Binary, Compare, Pointwise, Reduction};
use crate::routine::{Arg, Attention, Routine};
use crate::size::Size;

/// The most operations between the softmax and the second matmul, or after a scale on a factor.
const MAX_BETWEEN: usize = 8;
/// Beyond this depth or width only the library's general kernel is left, and two matmuls are faster.
const MAX_DEPTH: i64 = 256;

pub(super) fn fuse(graph: &mut Editor, root: GraphNodeId) -> Option<GraphNodeId> {
    let [weights, value] = as_matmul(graph, root)?;
    let scores = Scores::find(graph, graph[softmax_behind(graph, weights)?].operands[0])?;
    let [query, key] = as_matmul(graph, scores.product)?.map(|id| Factor::of(graph, id));
    let scale = (scores.scale() * query.scale * key.scale) as f32;
    let (dtype, shape) = (graph[root].dtype, graph[root].shape.clone());
    let own_batch = batch_of(&graph[scores.product].shape).to_vec();
    let depth = graph[query.whole].shape.last()?.as_fixed()?;
    let has_wide_mask = scores.needs_wide_mask(graph, dtype);
    // A softmax between products of plain matrices is more likely a layer of an MLP.
    let width = shape.last()?.as_fixed()?;
    let fits = [key.whole, value]
        .iter()
        .any(|&id| graph[id].shape.len() > 2)
        && !own_batch.is_empty()
        && (1..=MAX_DEPTH).contains(&depth)
        && width <= MAX_DEPTH
        && scale.is_normal()
        && graph[scores.product].dtype == dtype
        && Size::product(batch_of(&shape)) == Size::product(&own_batch)
        && (graph.settings.wide_masks || !has_wide_mask);
    if !fits {
        return None;
    }

    // If the batch and the heads were merged, parting them again lets the call follow strides.
    let unmerged = graph[graph.before_reshape(query.whole)].shape.clone();
    let heads = match (&own_batch[..], &unmerged[..]) {
        ([_], [batch, heads, matrix @ ..])
            if *matrix == graph[query.whole].shape[1..] && batch * heads == own_batch[0] =>
        {
            [batch.clone(), heads.clone()]
        }
        _ => [own_batch[0].clone(), Size::product(&own_batch[1..])],
    };
    let [query, key] = [query, key].map(|factor| factor.unscaled(graph));
    let key = graph.transpose(key);
    let batches = [&own_batch[..], &own_batch, batch_of(&shape)];
    let mut operands: Vec<GraphNodeId> = ([query, key, value].into_iter().zip(batches))
        .map(|(x, batch)| {
            let matrix = matrix_of(&graph[x].shape).to_vec();
            let x = graph.expand(x, &[batch, &matrix].concat());
            graph.reshape(x, &[&heads, &matrix[..]].concat())
        })
        .collect();
    let mask_type = if has_wide_mask { DataType::F32 } else { dtype };
    let mask_shape = [&heads, matrix_of(&graph[scores.product].shape)].concat();
    operands.extend(scores.mask(graph, mask_type, &mask_shape));
    let call = GraphCall {
        routine: Routine::Attention(Attention {
            scale: Some(Literal::float(scale)),
            causal: None,
        }),
        roles: [Arg::Query, Arg::Key, Arg::Value, Arg::Mask][..operands.len()].to_vec(),
        extra_results: Vec::new(),
    };
    let result = [&heads, matrix_of(&shape)].concat();
    Some(graph.push(GraphOp::Call(call), &operands, dtype, result))
}

fn batch_of(shape: &[Size]) -> &[Size] {
    &shape[..shape.len() - 2]
}

fn matrix_of(shape: &[Size]) -> &[Size] {
    &shape[shape.len() - 2..]
}

/// The softmax along the last axis that `id` is, if nothing else uses it.
fn softmax_behind(graph: &Editor, mut id: GraphNodeId) -> Option<GraphNodeId> {
    let mut uses = 1;
    for _ in 0..MAX_BETWEEN {
        let node = &graph[id];
        if graph.uses(id) != uses {
            return None;
        }
        (id, uses) = match node.op {
            GraphOp::Softmax { axis, log: false } if axis + 1 == node.shape.len() => {
                return Some(id);
            }
            // The guard reads its operand twice in `is_nan`, and once more to pass it on.
            GraphOp::Pointwise(Pointwise::Select) if is_nan_guard(graph, id) => {
                (node.operands[2], 3)
            }
            GraphOp::Pointwise(Pointwise::Select) if is_mask_guard(graph, id) => {
                (node.operands[2], 1)
            }
            _ if is_relabelling(graph, id) => (node.operands[0], 1),
            _ => return None,
        };
    }
    None
}

/// Whether a select is `select(is_nan(p), 0, p)`, with which PyTorch clears a row that sees no key.
fn is_nan_guard(graph: &Editor, select: GraphNodeId) -> bool {
    let [test, zero, weights] = [0, 1, 2].map(|position| graph[select].operands[position]);
    matches!(
        graph[test].op,
        GraphOp::Pointwise(Pointwise::Compare(Compare::Ne))
    ) && graph[test].operands[..] == [weights; 2]
        && graph.has_one_use(test)
        && graph.number(zero) == Some(0.0)
        && graph[select].shape == graph[weights].shape
}

/// Whether a select is `select(max(mask) == -inf, 0, softmax(scores + mask))`, which clears such a row
/// too.
fn is_mask_guard(graph: &Editor, select: GraphNodeId) -> bool {
    let [test, zero, weights] = [0, 1, 2].map(|position| graph[select].operands[position]);
    let (GraphOp::Pointwise(Pointwise::Compare(Compare::Eq)), GraphOp::Softmax { .. }) =
        (&graph[test].op, &graph[weights].op)
    else {
        return false;
    };
    let [largest, lowest] = [0, 1].map(|position| graph[test].operands[position]);
    let terms = graph.as_binary(Binary::Add, graph[weights].operands[0]);
    let is_added = |(mask, axis): (GraphNodeId, usize)| {
        axis + 1 == graph[mask].shape.len() && terms.is_some_and(|terms| terms.contains(&mask))
    };
    as_row_total(graph, Reduction::Max, largest).is_some_and(is_added)
        && graph.number(lowest) == Some(f32::NEG_INFINITY)
        && graph.number(zero) == Some(0.0)
        && graph[select].shape == graph[weights].shape
}

/// The queries or the transposed keys: `scale` times some views of `source`.
struct Factor {
    whole: GraphNodeId,
    source: GraphNodeId,
    /// The last view first.
    views: Vec<GraphNodeId>,
    scale: f64,
}

impl Factor {
    fn of(graph: &Editor, whole: GraphNodeId) -> Self {
        let mut factor = Self {
            whole,
            source: whole,
            views: Vec::new(),
            scale: 1.0,
        };
        let (mut id, mut views) = (whole, Vec::new());
        for _ in 0..MAX_BETWEEN {
            if !graph.has_one_use(id) {
                break;
            } else if let Some((x, scale)) = as_scaling(graph, id) {
                (id, factor.source) = (x, x);
                factor.scale *= scale;
                factor.views.append(&mut views);
            } else if matches!(graph[id].op, GraphOp::Reshape | GraphOp::Permute(_)) {
                views.push(id);
                id = graph[id].operands[0];
            } else {
                break;
            }
        }
        factor
    }

    fn unscaled(&self, graph: &mut Editor) -> GraphNodeId {
        (self.views.iter()).rfold(self.source, |x, &view| graph.same_view(view, x))
    }
}
