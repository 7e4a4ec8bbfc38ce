//! Stores a matmul's constant weights in the order that the library reads fastest.

use super::editor::Editor;
use super::scores::as_matmul;
use crate::graph::node::GraphOp;
use crate::size::Size;

/// Smaller weights stay in the cache, where their order hardly matters.
const MIN_BYTES: usize = 256 << 10;
/// The library reads the factors of up to this many multiply-adds in any layout.
const TINY: i64 = 2048;

/// Stores `[k, n]` weights as `[n, k]`, which a CPU multiplies faster.
pub(super) fn transpose(graph: &mut Editor) {
    if !graph.machine.prefers_transposed_weights {
        return;
    }

    for id in graph.ids() {
        let Some([input, weights]) = as_matmul(graph, id) else {
            continue;
        };
        let (GraphOp::Constant(constant), [_, _]) = (&graph[weights].op, &*graph[weights].shape)
        else {
            continue;
        };
        let constant = &graph.recording().constants[*constant];

        let gains = constant.size_in_bytes() >= MIN_BYTES
            && graph.is_spare_weight(weights)
            && !graph.is_constant(input)
            && !graph.has_few_rows(&graph[id].shape);
        if !gains || !graph.take_room(&[weights]) {
            continue;
        }

        let mut product = graph[id].clone();
        product.operands[1] = graph.stored_in_order(weights, vec![1, 0]);
        let product = graph.add(product);
        graph.replace(id, product);
    }
}

/// Stores weights whose lines are not whole chunks so that they are, or the library would pad them on
/// every run. If neither axis is a multiple, both factors get zeros at the end of `k`.
pub(super) fn align(graph: &mut Editor) {
    for id in graph.ids() {
        let Some([mut input, mut weights]) = as_matmul(graph, id) else {
            continue;
        };
        let [k, n] = &graph[weights].shape[..] else {
            continue;
        };
        let chunk = graph.chunk(graph[id].dtype);
        let [whole_k, whole_n] = [k, n].map(|size| size.is_multiple_of(chunk));
        let lies_along_k = n.is(1) || matches!(graph[weights].op, GraphOp::Permute(_));
        let is_whole = if lies_along_k { whole_k } else { whole_n };
        let work = (&Size::product(&*graph[id].shape) * k).as_fixed();
        let gains = !is_whole
            && work.is_none_or(|work| work > TINY)
            && graph.is_spare_weight(weights)
            && !graph.is_constant(input);
        if !gains || !graph.take_room(&[weights]) {
            continue;
        }

        if !whole_k && !whole_n {
            input = graph.pad_to_multiple(input, graph[input].shape.len() - 1, chunk);
            weights = graph.pad_to_multiple(weights, 0, chunk);
        }
        let order = if whole_n { vec![0, 1] } else { vec![1, 0] };
        let mut product = graph[id].clone();
        product.operands = [input, graph.stored_in_order(weights, order)][..].into();
        let product = graph.add(product);
        graph.replace(id, product);
    }
}
