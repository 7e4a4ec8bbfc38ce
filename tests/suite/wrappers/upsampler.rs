//! A graph of the products that only the Rust wrapper has.

use xpu_codegen::DataType::{F32, U8};
use xpu_codegen::{ConvOptions, ConvTransposeOptions, Graph};

use crate::graphs::wave;

/// Two integer layers, and a transposed convolution.
pub(crate) fn graph() -> Graph {
    let graph = Graph::new();
    let codes = |shape: &[usize]| {
        let values = (1..=shape.iter().product()).map(|index: usize| (index * 37) as i8);
        graph.constant(&Vec::from_iter(values), shape)
    };
    let x = graph.input("x", F32, (1, 4, graph.symbol("frames")));
    let (x, zero) = ((x * 100.0 + 128.0).cast(U8), graph.constant(&[128u8], ()));
    let same_length = ConvOptions::new().padding_ends([2], [0]);
    let filtered = x.conv_integer(codes(&[6, 4, 3]), zero, codes(&[6]), &same_length);
    let mixed = codes(&[6, 4]).matmul_integer(x, codes(&[6, 1]), zero);

    let features = filtered.cast(F32) * 1e-4 + mixed.cast(F32) * 1e-4;
    let options = ConvTransposeOptions::new()
        .stride([2])
        .output_padding([1])
        .groups(2);
    let y = features.conv_transpose(graph.constant(&wave(6 * 2 * 3, 1), [6, 2, 3]), &options);
    graph.output("y", y + graph.constant(&wave(4, 2), [4, 1]));
    graph
}
