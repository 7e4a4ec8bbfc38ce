//! A graph of the operations that only the Rust wrapper has.

use xpu_codegen::DataType::{F32, I32, I64};
use xpu_codegen::{Combine, Graph, Quantized, QuantizedType};

use crate::graphs::wave;

/// Draws a token for each row from quantised logits, and adds its share to a table.
pub(crate) fn graph() -> Graph {
    let graph = Graph::new();
    let rows = graph.symbol("rows");
    let codes: Vec<u8> = (0..20 * 16).map(|index| (index * 37) as u8).collect();
    let [scales, zero_points] = [1, 2].map(|seed| graph.constant(&wave(20, seed), [20, 1]));
    let weights = Quantized::new(QuantizedType::I4, graph.constant(&codes, [20, 16]), scales);
    let x = graph.input("x", F32, (rows, 32)) * 0.1;
    let (best, tokens) = x
        .quantized_matmul(&weights.zero_points(zero_points))
        .top_k(-1, 5);

    let shares = best.softmax(-1);
    let draws = graph.input("seed", I64, ()).random_uniform((rows, 1));
    let place = shares.cumsum(-1).lt(draws).cast(I32).sum_keepdim(-1);
    let [token, share] = [tokens, shares].map(|all| all.take_along_axis(-1, place).squeeze(-1));

    let table = graph
        .full(0.0, F32, [32])
        .scatter_with(0, token, share, Combine::Add);
    let table = table.scatter(0, graph.arange(rows) + 20, token.cast(F32));
    graph.output("y", table.with_slice(0, 26, shares.sum(0)));
    graph
}
