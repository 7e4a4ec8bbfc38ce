//! The graph that the wrapper in this folder was generated from.

use xpu_codegen::{AttentionOptions, Causal, ConvOptions, DataType, Graph};

/// The norm's scale, the matmul's weights and bias, and the convolution's filters and bias.
pub(crate) fn constants() -> [Vec<f32>; 5] {
    [8, 64, 8, 24, 4].map(|len| {
        let value = |index: usize| ((index * 29 + len) % 61) as f32 / 32.0 - 0.9375;
        (0..len).map(value).collect()
    })
}

/// Each library routine with its settings, generated kernels, and a constant that is folded.
pub(crate) fn graph() -> Graph {
    let [scale, weights, bias, filters, filter_bias] = constants();
    let graph = Graph::new();
    let rows = graph.symbol("rows");
    let x = graph.input("x", DataType::F32, (rows, 8));
    let mask = graph.input("mask", DataType::F32, (1, 1, 1, rows));

    let normed = x.rms_norm(graph.constant(&scale, [8]).exp(), 1e-5);
    graph.output("normed", normed.cast(DataType::F16));

    let weights = graph.constant(&weights, [8, 8]).transpose(0, 1);
    let hidden = (x.matmul(weights) + graph.constant(&bias, [8])).tanh() * 0.5 + x;
    graph.output("hidden", hidden);

    // Two heads of four columns.
    let [query, key] = [hidden, x].map(|x| x.reshape((1, rows, 2, 4)).transpose(1, 2));
    let settings = AttentionOptions::new().mask(mask).scale(0.25);
    let attended = query.attention(key, key, &settings.causal(Causal::TopLeft));
    graph.output("attended", attended);

    // Two channels of `rows` by 4 pixels.
    let settings = ConvOptions::new().stride([2, 1]).padding([1, 0]);
    let features = x.reshape((1, 2, rows, 4)).conv(
        graph.constant(&filters, [4, 1, 3, 2]),
        &settings.dilation([1, 2]).groups(2),
    );
    let features = features + graph.constant(&filter_bias, [4, 1, 1]);
    graph.output("features", features.relu());
    graph
}
