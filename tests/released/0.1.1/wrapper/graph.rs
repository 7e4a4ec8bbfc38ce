//! The graph that the wrapper in this folder was generated from. It has each library routine and each
//! element type that came with this release.

use xpu_codegen::DataType::{F32, I8, I32, I64, U8, U32};
use xpu_codegen::xpu_onednn::EltwiseOp;
use xpu_codegen::{
    AttentionOptions, Causal, Cell, Combine, ConvOptions, ConvTransposeOptions, Direction, Graph,
    Quantized, QuantizedType, RecurrentOptions, Tensor,
};

/// The constants of the new element types.
pub(crate) const BYTE_OFFSETS: [i8; 4] = [-100, -1, 7, 99];
pub(crate) const WORD_OFFSETS: [u32; 4] = [0x8000_0001, 2, 0x0102_0304, u32::MAX];

pub(crate) fn graph() -> Graph {
    let graph = Graph::new();
    let x = graph.input("x", F32, (graph.symbol("rows"), 32));
    graph.output("sampled", sampled(&graph, x));
    graph.output("upsampled", upsampled(&graph, x));
    graph.output("states", states(&graph, x));
    graph.output("attended", attended(&graph, x));

    let bytes = graph.input("bytes", I8, [4]) + graph.constant(&BYTE_OFFSETS, [4]);
    graph.output("bytes", bytes >> 1);
    let words = graph.input("words", U32, [4]) + graph.constant(&WORD_OFFSETS, [4]);
    graph.output("words", words >> 1);
    graph
}

/// A constant with values in (-1, 1).
fn floats<'g>(graph: &'g Graph, shape: &[usize], seed: usize) -> Tensor<'g> {
    let value = |index: usize| ((index * 37 + seed * 11) % 101) as f32 / 51.0 - 0.99;
    let values: Vec<f32> = (0..shape.iter().product()).map(value).collect();
    graph.constant(&values, shape)
}

/// Draws a token for each row from quantised logits, and adds its share to a table.
fn sampled<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let rows = x.dim(0);
    let codes: Vec<u8> = (0..20 * 16).map(|index| (index * 37) as u8).collect();
    let [scales, zero_points] = [1, 2].map(|seed| floats(graph, &[20, 1], seed));
    let weights = Quantized::new(QuantizedType::I4, graph.constant(&codes, [20, 16]), scales);
    let logits = (x * 0.1).quantized_matmul(&weights.zero_points(zero_points));
    let (best, tokens) = logits.top_k(-1, 5);

    let shares = best.softmax(-1);
    let draws = graph.input("seed", I64, ()).random_uniform((rows, 1));
    let place = shares.cumsum(-1).lt(draws).cast(I32).sum_keepdim(-1);
    let [token, share] = [tokens, shares].map(|all| all.take_along_axis(-1, place).squeeze(-1));

    let table = graph.full(0.0, F32, [32]);
    let table = table.scatter_with(0, token, share, Combine::Add);
    let table = table.scatter(0, graph.arange(rows) + 20, token.cast(F32));
    table.with_slice(0, 26, shares.sum(0))
}

/// Two integer layers, a convolution whose padding differs between the ends, and a transposed one.
fn upsampled<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let codes = |shape: &[usize]| {
        let values = (1..=shape.iter().product()).map(|index: usize| (index * 37) as i8);
        graph.constant(&Vec::from_iter(values), shape)
    };
    let x = x.reshape((1, 4, x.dim(0) * 8));
    let same_length = ConvOptions::new().padding_ends([2], [0]);
    let smoothed = x.conv(floats(graph, &[6, 4, 3], 3), &same_length);
    let (x, zero) = ((x * 100.0 + 128.0).cast(U8), graph.constant(&[128u8], ()));
    let filtered = x.conv_integer(codes(&[6, 4, 3]), zero, codes(&[6]), &same_length);
    let mixed = codes(&[6, 4]).matmul_integer(x, codes(&[6, 1]), zero);

    let features = filtered.cast(F32) * 1e-4 + mixed.cast(F32) * 1e-4 + smoothed;
    let options = ConvTransposeOptions::new().stride([2]).output_padding([1]);
    let y = features.conv_transpose(floats(graph, &[6, 2, 3], 1), &options.groups(2));
    y + floats(graph, &[4, 1], 2)
}

/// An LSTM with every option, and then a GRU that starts from its final states.
fn states<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let constant = |shape: &[usize], seed| floats(graph, shape, seed);
    let x = x.slice(1, 0, 4).reshape((x.dim(0), 1, 4));
    let positive = EltwiseOp::Clip {
        min: 0.0,
        max: f32::INFINITY,
    };
    let options = RecurrentOptions::new(Cell::Lstm)
        .direction(Direction::Both)
        .bias(constant(&[2, 8], 1), constant(&[2, 8], 2))
        .peepholes(constant(&[2, 6], 3))
        .initial_hidden(constant(&[2, 1, 2], 4))
        .initial_cell(constant(&[2, 1, 2], 5))
        .lengths(graph.constant(&[2i32], [1]))
        .clip(0.75)
        .activations([EltwiseOp::Logistic, positive, EltwiseOp::Elu { alpha: 0.5 }]);
    let lstm = x.recurrent(constant(&[2, 8, 4], 6), constant(&[2, 8, 2], 7), &options);

    let last = (lstm.cell().into_iter()).fold(lstm.hidden(), |sum, cell| sum + cell);
    let options = RecurrentOptions::new(Cell::Gru).initial_hidden(last.reshape([1, 1, 4]));
    let (x, weights) = (lstm.outputs().reshape(x.shape()), constant(&[1, 12, 4], 8));
    x.recurrent(weights, weights, &options).outputs()
}

/// One query attends to a cache in which each row of `x` is a page of four keys.
fn attended<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let cache = x.reshape((x.dim(0), 1, 4, 8));
    let options = AttentionOptions::new()
        .causal(Causal::BottomRight)
        .lengths(graph.input("length", I32, [1]))
        .page_table(graph.input("pages", I32, [1, 2]))
        .window(5);
    floats(graph, &[1, 1, 1, 8], 9).attention(cache, cache, &options)
}
