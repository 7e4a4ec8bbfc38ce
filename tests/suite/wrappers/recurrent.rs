//! A graph of recurrent layers, which only the Rust wrapper has.

use xpu_codegen::xpu_onednn::EltwiseOp;
use xpu_codegen::{Cell, DataType, Direction, Graph, RecurrentOptions};

use crate::graphs::wave;

/// An LSTM with every option, and then a GRU that starts from its final states.
pub(crate) fn graph() -> Graph {
    let graph = Graph::new();
    let x = graph.input("x", DataType::F32, (graph.symbol("steps"), 1, 4));
    let constant = |dims: &[usize], seed| graph.constant(&wave(dims.iter().product(), seed), dims);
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

    let states = lstm
        .cell()
        .into_iter()
        .fold(lstm.hidden(), |sum, cell| sum + cell);
    let options = RecurrentOptions::new(Cell::Gru).initial_hidden(states.reshape([1, 1, 4]));
    let weights = constant(&[1, 12, 4], 8);
    let gru = lstm
        .outputs()
        .reshape(x.shape())
        .recurrent(weights, weights, &options);
    graph.output("y", gru.outputs());
    graph
}
