//! Recurrent layers in graphs. The primitive's own cases are in the `onednn` suite.

use anyhow::{Context, ensure};
use xpu_codegen::xpu_onednn::EltwiseOp;
use xpu_codegen::{Cell, DataType, Device, Direction, Graph, RecurrentOptions, Tensor};
use xpu_tests::{Case, Result, cases};

use crate::support::{close, fetch, random, run};

const INPUTS: usize = 3;
const HIDDEN: usize = 5;

fn constant<'g>(graph: &'g Graph, dims: &[usize], seed: u64) -> Tensor<'g> {
    graph.constant(&random(dims.iter().product(), seed), dims) * 0.25
}

/// An LSTM step as PyTorch defines it, in other operations. `sums` is `[batch, 4 * HIDDEN]`.
fn lstm_step<'g>(sums: Tensor<'g>, cell: Tensor<'g>) -> [Tensor<'g>; 2] {
    let [input, forget, candidate, output] =
        [0, 1, 2, 3].map(|gate| sums.slice(1, gate * HIDDEN, (gate + 1) * HIDDEN));
    let cell = forget.sigmoid() * cell + input.sigmoid() * candidate.tanh();
    [output.sigmoid() * cell.tanh(), cell]
}

fn an_lstm_equals_its_steps_spelt_out(device: &Device) -> Result<()> {
    const STEPS: usize = 3;
    let graph = Graph::new();
    let batch = graph.symbol("batch");
    // Batch first, so that the layer reads a transposed view.
    let x = graph
        .input("x", DataType::F32, (batch, STEPS, INPUTS))
        .transpose(0, 1);
    let weights = constant(&graph, &[1, 4 * HIDDEN, INPUTS], 1);
    let recurrence = constant(&graph, &[1, 4 * HIDDEN, HIDDEN], 2);
    let biases = [3, 4].map(|seed| constant(&graph, &[1, 4 * HIDDEN], seed));
    let initial =
        [5, 6].map(|seed| constant(&graph, &[1, 1, HIDDEN], seed).expand((1, batch, HIDDEN)));
    let options = RecurrentOptions::new(Cell::Lstm)
        .direction(Direction::Backward)
        .bias(biases[0], biases[1])
        .initial_hidden(initial[0])
        .initial_cell(initial[1]);
    let layer = x.recurrent(weights, recurrence, &options);
    graph.output("outputs", layer.outputs().slice(0, 1, 2));
    graph.output("hidden", layer.hidden());
    graph.output("cell", layer.cell().context("a cell state")?);

    let [mut hidden, mut cell] = initial.map(|state| state.reshape((batch, HIDDEN)));
    for step in (0..STEPS).rev() {
        let sums = x.slice(0, step, step + 1).matmul(weights.transpose(1, 2))
            + hidden.matmul(recurrence.transpose(1, 2));
        let sums = sums.reshape((batch, 4 * HIDDEN)) + biases[0] + biases[1];
        [hidden, cell] = lstm_step(sums, cell);
        if step == 1 {
            graph.output("expected outputs", hidden);
        }
    }
    graph.output("expected hidden", hidden);
    graph.output("expected cell", cell);

    let compiled = graph.compile(device)?;
    for batch in [2, 1] {
        let x = random(batch * STEPS * INPUTS, 7);
        let mut results = run(&compiled, &[("batch", batch)], &[("x", &x)])?;
        for name in ["outputs", "hidden", "cell"] {
            let expected = fetch(&mut results, &format!("expected {name}"))?;
            assert_eq!(expected.len(), batch * HIDDEN);
            close(&fetch(&mut results, name)?, &expected, 1e-5).context(name)?;
        }
    }
    Ok(())
}

/// With weights of 1 and no activation, a plain layer gives running sums.
fn steps_and_batch_are_symbols_that_may_be_zero(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let (steps, batch) = (graph.symbol("steps"), graph.symbol("batch"));
    let x = graph.input("x", DataType::F32, (steps, batch, 1));
    let ones = graph.constant(&[1.0f32; 2], [2, 1, 1]);
    let options = RecurrentOptions::new(Cell::Plain)
        .direction(Direction::Both)
        .activations([EltwiseOp::Relu])
        .clip(125.0)
        .initial_hidden((ones * 100.0).expand((2, batch, 1)))
        .lengths(
            graph
                .input("lengths", DataType::F32, [batch])
                .cast(DataType::I32),
        );
    let layer = x.recurrent(ones, ones, &options);
    assert!(layer.cell().is_none());
    graph.output("outputs", layer.outputs());
    graph.output("hidden", layer.hidden());
    let compiled = graph.compile(device)?;
    let outcome = |steps, x: &[f32], lengths: &[f32]| -> Result<[Vec<f32>; 2]> {
        let symbols = [("steps", steps), ("batch", lengths.len())];
        let mut results = run(&compiled, &symbols, &[("x", x), ("lengths", lengths)])?;
        Ok([
            fetch(&mut results, "outputs")?,
            fetch(&mut results, "hidden")?,
        ])
    };

    let [outputs, hidden] = outcome(2, &[10.0, 3.0, 20.0, f32::NAN], &[9.0, 1.0])?;
    assert_eq!(
        outputs,
        [110.0, 103.0, 125.0, 103.0, 125.0, 0.0, 120.0, 0.0]
    );
    assert_eq!(hidden, [125.0, 103.0, 125.0, 103.0]);
    assert_eq!(outcome(0, &[], &[4.0])?, [vec![], vec![100.0; 2]]);
    assert_eq!(outcome(3, &[], &[])?, [vec![], vec![]]);
    Ok(())
}

/// Only the bias is left: the update gate is 1/2, and the candidate 8.
fn a_layer_may_have_no_inputs_or_no_steps_at_all(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let x = graph.input("x", DataType::F32, [3, 1, 0]);
    let bias = graph.constant(&[0.0f32, 0.0, 8.0], [1, 3]);
    let zeros = graph.constant(&[0.0f32; 3], [1, 3]);
    let recurrence = zeros.reshape([1, 3, 1]);
    let options = RecurrentOptions::new(Cell::Gru)
        .bias(bias, zeros)
        .initial_hidden(graph.constant(&[16.0f32], [1, 1, 1]))
        .activations([EltwiseOp::Logistic, EltwiseOp::Abs]);
    let layer = |x| Tensor::recurrent(x, recurrence.slice(2, 0, 0), recurrence, &options);
    graph.output("outputs", layer(x).outputs());
    graph.output("unchanged", layer(x.slice(0, 0, 0)).hidden());
    let mut results = run(&graph.compile(device)?, &[], &[("x", &[])])?;
    close(&fetch(&mut results, "outputs")?, &[12.0, 10.0, 9.0], 1e-6)?;
    assert_eq!(fetch::<f32>(&mut results, "unchanged")?, [16.0]);
    Ok(())
}

fn what_does_not_fit_is_refused_by_name(_: &Device) -> Result<()> {
    type Change = for<'g> fn(RecurrentOptions<'g>, Tensor<'g>) -> RecurrentOptions<'g>;
    let changes: [(Change, &str); 8] = [
        (
            |options, _| options.direction(Direction::Both),
            "the weights must be [directions, gates * hidden, inputs], which is [2, 3, 1]",
        ),
        (
            |options, row| options.bias(row, row.slice(1, 0, 2)),
            "the recurrent bias must be",
        ),
        (
            |options, row| options.bias(row, row.cast(DataType::F16)),
            "f32 and f16",
        ),
        (
            |options, row| options.initial_hidden(row),
            "the initial hidden state must be",
        ),
        (|options, row| options.peepholes(row), "only an LSTM"),
        (
            |options, row| options.lengths(row.reshape([3])),
            "lengths must be i32",
        ),
        (|options, _| options.clip(f32::NAN), "the clip"),
        (|options, _| options.activations([EltwiseOp::Tanh]), "has 2"),
    ];
    for (change, words) in changes {
        let graph = Graph::new();
        let weights = graph.input("weights", DataType::F32, [1, 3, 1]);
        let options = change(RecurrentOptions::new(Cell::Gru), weights.reshape([1, 3]));
        weights.recurrent(weights, weights, &options);
        let message = graph.check().err().context(words)?.to_string();
        ensure!(message.contains(words), "{message}");
    }
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        an_lstm_equals_its_steps_spelt_out.costly(),
        steps_and_batch_are_symbols_that_may_be_zero,
        a_layer_may_have_no_inputs_or_no_steps_at_all,
        what_does_not_fit_is_refused_by_name,
    ]
}
