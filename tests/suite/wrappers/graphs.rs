//! The graphs that wrappers are made of.

use xpu_codegen::{AttentionOptions, Causal, ConvOptions, DataType, Dim, Graph, PoolOptions};

/// Quotes, line breaks, comment ends, a trigraph and a change of text direction.
pub(crate) const HOSTILE: &str = "\"\"\"'\n*/ ??/\u{202e}{é}\\";

pub(crate) fn all() -> [(&'static str, Graph); 7] {
    [
        ("norm", norm()),
        ("layer", layer()),
        ("image", image()),
        ("names", names()),
        ("count", count()),
        ("branches", branches()),
        ("sums", sums()),
    ]
}

/// Values in (-1, 1) that repeat late.
pub(crate) fn wave(len: usize, seed: usize) -> Vec<f32> {
    (0..len)
        .map(|index| ((index * 37 + seed * 11) % 101) as f32 / 51.0 - 0.99)
        .collect()
}

/// Generated kernels alone, with a constant that is folded.
pub(crate) fn norm() -> Graph {
    let graph = Graph::new();
    let rows = graph.symbol("rows");
    let sum = graph.input("x", DataType::F32, (rows, 64))
        + graph.input("residual", DataType::F32, (rows, 64));
    let scale = graph.constant(&wave(64, 0), [64]).exp();
    graph.output("sum", sum);
    graph.output("y", sum.rms_norm(scale, 1e-5).cast(DataType::F16));
    graph
}

/// A matmul with post-ops, and masked, causal, grouped attention on slices of its result.
pub(crate) fn layer() -> Graph {
    let graph = Graph::new();
    let tokens = graph.symbol("tokens");
    let x = graph.input("x", DataType::F32, (2, tokens, 16));
    let weights = graph.constant(&wave(32 * 16, 1), [32, 16]).transpose(0, 1);
    let hidden = (x.matmul(weights) + graph.constant(&wave(32, 2), [32])).gelu() * 0.5;
    let heads = hidden.reshape((2, tokens, 4, 8)).transpose(1, 2);
    let [query, key, value] =
        [(0, 2), (2, 3), (3, 4)].map(|(start, end)| heads.slice(1, start, end));
    let settings =
        AttentionOptions::new().mask(graph.input("mask", DataType::F32, (2, 1, 1, tokens)));
    let attended = query.attention(
        key,
        value,
        &settings.causal(Causal::BottomRight).scale(0.25),
    );
    graph.output("y", attended.transpose(1, 2).reshape((2, tokens, 16)));
    graph
}

/// A convolution and a pooling, whose sizes are quotients of a symbol.
pub(crate) fn image() -> Graph {
    let graph = Graph::new();
    let x = graph.input("x", DataType::F32, (1, 4, graph.symbol("height"), 9));
    let filters = graph.constant(&wave(6 * 2 * 9, 3), [6, 2, 3, 3]);
    let settings = ConvOptions::new()
        .stride([2, 1])
        .padding([0, 2])
        .dilation([1, 2])
        .groups(2);
    let features = (x.conv(filters, &settings) + graph.constant(&wave(6, 4), [6, 1, 1])).relu();
    graph.output("y", features.max_pool(&PoolOptions::new([2, 2])));
    graph
}

/// Names that are keywords, macros, the wrappers' own words, each other's, or no words at all.
pub(crate) fn names() -> Graph {
    let graph = Graph::new();
    let [a, b, c] = ["class", "fn", HOSTILE]
        .map(|name| graph.input(name, DataType::I32, [graph.symbol("torch")]));
    let keep = graph.input("errno", DataType::Bool, [graph.symbol("torch")]);
    graph.output(HOSTILE, keep.select(a + b, c));
    graph.output("self", a.cast(DataType::I64) * graph.symbol("class"));
    graph
}

/// No input.
pub(crate) fn count() -> Graph {
    let graph = Graph::new();
    graph.output("y", graph.arange(graph.symbol("n")));
    graph
}

/// Sixteen branches, each with a wide temporary of `256 * rows` bytes and a result that outlives it.
pub(crate) fn branches() -> Graph {
    let graph = Graph::new();
    let x = graph.input("x", DataType::F32, (16, graph.symbol("rows"), 1));
    let [widen, narrow, mix] = [[1, 64], [64, 2], [2, 1]]
        .map(|shape| graph.constant(&wave(shape[0] * shape[1], 7), shape));
    let branch = |i| {
        let wide = x.slice(0, i, i + 1).matmul(widen).relu();
        wide.matmul(narrow).matmul(mix)
    };
    let results: Vec<_> = (0..16).map(branch).collect();
    graph.output("y", graph.concat(&results, 0));
    graph
}

/// So many symbols, `a` to `r`, that the kernel is given sums of them, one with 81 terms.
pub(crate) fn sums() -> Graph {
    let graph = Graph::new();
    let [left, right] = ['a'..='i', 'j'..='r'].map(|names| {
        names.fold(Dim::from(0), |sum, name| {
            sum + graph.symbol(&name.to_string())
        })
    });
    graph.output(
        "y",
        graph.arange(left * right).slice(0, left, left * right) - right,
    );
    graph
}
