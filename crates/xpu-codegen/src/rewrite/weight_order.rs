//! Stores a matmul's `[k, n]` weights as `[n, k]`, which a CPU multiplies faster.

use super::editor::Editor;
use super::scores::as_matmul;

use crate::graph::node::GraphOp;
use crate::ops::Binary;

/// Smaller weights stay in the cache, where their order hardly matters.
const MIN_BYTES: usize = 256 << 10;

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

        let view = graph.transpose(weights);
        // A view alone would be read in place. This changes no element, and is folded into a copy.
        let stored = graph.binary(Binary::Min, view, view);
        let mut product = graph[id].clone();
        product.operands[1] = graph.transpose(stored);
        let product = graph.add(product);
        graph.replace(id, product);
    }
}
