//! Recurrent layers.

use xpu_codegen::xpu_onednn::EltwiseOp;
use xpu_codegen::{Cell, Dim, Direction, RecurrentOptions, Tensor};

use super::operator::{Operator, results, several};
use crate::error::{ensure, error, quoted};
use crate::trace::{Call, Traced, Value};

macro_rules! layer_and {
    ($more:literal) => {
        concat!(
            "activation_alpha activation_beta activations clip \
             direction=forward|reverse|bidirectional hidden_size layout=0|1 ",
            $more
        )
    };
}

// Each gives, for the graph's order of gates, their positions in ONNX's.
pub(super) const OPERATORS: &[Operator] = &[
    several("GRU", layer_and!("linear_before_reset"), gru).since(7),
    several("LSTM", layer_and!("input_forget=0"), |n| {
        layer(n, Cell::Lstm, &[0, 2, 3, 1])
    })
    .since(7),
    several("RNN", layer_and!(""), |n| layer(n, Cell::Plain, &[0])).since(7),
];

fn gru<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    match n.flag("linear_before_reset", false)? {
        true => layer(n, Cell::GruLinearBeforeReset, &[1, 0, 2]),
        false => layer(n, Cell::Gru, &[1, 0, 2]),
    }
}

/// The activations of one direction, if the node names any.
fn activations(n: &Call<'_>, directions: usize) -> Traced<Option<Vec<EltwiseOp>>> {
    let Some(names) = n.texts("activations")? else {
        return Ok(None);
    };
    let mut alphas = n
        .float_list("activation_alpha")?
        .unwrap_or_default()
        .iter()
        .copied();
    let mut betas = n
        .float_list("activation_beta")?
        .unwrap_or_default()
        .iter()
        .copied();
    let mut all = Vec::new();
    for name in names {
        let mut alpha = |default| alphas.next().unwrap_or(default);
        let mut beta = |default| betas.next().unwrap_or(default);
        all.push(match name.to_lowercase().as_str() {
            "relu" => EltwiseOp::Relu,
            "tanh" => EltwiseOp::Tanh,
            "sigmoid" => EltwiseOp::Logistic,
            "softplus" => EltwiseOp::SoftRelu { alpha: 1.0 },
            "leakyrelu" => EltwiseOp::LeakyRelu { alpha: alpha(0.01) },
            "elu" => EltwiseOp::Elu { alpha: alpha(1.0) },
            "affine" => EltwiseOp::Linear {
                alpha: alpha(1.0),
                beta: beta(0.0),
            },
            "hardsigmoid" => EltwiseOp::HardSigmoid {
                alpha: alpha(0.2),
                beta: beta(0.5),
            },
            _ => {
                return Err(error!(
                    Unsupported,
                    "the activation {} is not supported",
                    quoted(name)
                )
                .into());
            }
        });
    }
    // The default of `RNN` lists two whatever its direction is.
    let halves = if n.node.operator == "RNN" {
        all.truncate(directions);
        all.len().max(1)
    } else {
        directions
    };
    let first = all[..all.len() / halves].to_vec();
    ensure!(
        all == first.repeat(halves),
        Unsupported,
        "its directions differ in their activations"
    );
    Ok(Some(first))
}

fn layer<'g>(n: &Call<'g>, cell: Cell, gates: &[usize]) -> Traced<Vec<Value<'g>>> {
    let ([_, _, _], [_, _, inputs], [_, _, hidden]) = (n.dims(0)?, n.dims(1)?, n.dims(2)?);
    let (direction, directions) = match n.text("direction", "forward")? {
        "forward" => (Direction::Forward, 1),
        "reverse" => (Direction::Backward, 1),
        _ => (Direction::Both, 2),
    };
    let is_batch_first = n.flag("layout", false)?;
    let swapped = |x: Tensor<'g>| if is_batch_first { x.transpose(0, 1) } else { x };
    let reordered = |x: Tensor<'g>, start: Dim<'g>, order: &[usize]| {
        let gate = |&gate: &usize| x.slice(1, start + hidden * gate, start + hidden * (gate + 1));
        n.graph
            .concat(&order.iter().map(gate).collect::<Vec<_>>(), 1)
    };
    let (x, rows) = (
        n.fit(swapped(n.tensor(0)?), 2, inputs)?,
        hidden * gates.len(),
    );
    let checked = |position, rest: &[Dim<'g>]| {
        n.fit_shape(n.tensor(position)?, &[&[directions.into()], rest].concat())
    };
    let state = |given| n.fit_shape(swapped(given), &[directions.into(), x.dim(1), hidden]);

    let mut options = RecurrentOptions::new(cell).direction(direction);
    if n.has(3) {
        let both = checked(3, &[rows * 2])?;
        options = options.bias(
            reordered(both, 0.into(), gates),
            reordered(both, rows, gates),
        );
    }
    if let Some(lengths) = n.optional(4)? {
        options = options.lengths(n.fit_shape(lengths, &[x.dim(1)])?);
    }
    if let Some(given) = n.optional(5)? {
        options = options.initial_hidden(state(given)?);
    }
    if let Some(given) = n.optional(6)? {
        options = options.initial_cell(state(given)?);
    }
    if n.has(7) {
        options = options.peepholes(reordered(checked(7, &[hidden * 3])?, 0.into(), &[0, 2, 1]));
    }
    options = n
        .optional_float("clip")?
        .into_iter()
        .fold(options, RecurrentOptions::clip);
    options = activations(n, directions)?
        .into_iter()
        .fold(options, RecurrentOptions::activations);

    let [weights, recurrence] = [checked(1, &[rows, inputs])?, checked(2, &[rows, hidden])?]
        .map(|own| reordered(own, 0.into(), gates));
    let layer = x.recurrent(weights, recurrence, &options);
    let outputs = if is_batch_first {
        layer.outputs().permute([2, 0, 1, 3])
    } else {
        layer.outputs()
    };
    let is_empty = n
        .optional(4)?
        .map(|own| {
            n.fit_shape(own, &[x.dim(1)])
                .map(|own| own.le(0).unsqueeze(1))
        })
        .transpose()?;
    // A sequence without steps ends with zeros, not with its initial state.
    let last = |state: Tensor<'g>| swapped(is_empty.map_or(state, |is| is.select(0, state)));
    results(
        [outputs, last(layer.hidden())]
            .into_iter()
            .chain(layer.cell().map(last)),
    )
}
