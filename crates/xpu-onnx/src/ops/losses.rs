//! Losses.

use xpu_codegen::{DataType, Tensor};

use super::activations::log_softmax;
use super::operator::{Operator, results, several, tensor};
use super::support::wide;
use crate::trace::{Call, Traced, Value};

const LOSS: &str = "ignore_index reduction=none|sum|mean";

pub(super) const OPERATORS: &[Operator] = &[
    tensor("NegativeLogLikelihoodLoss", LOSS, |n| {
        likelihood_loss(n, wide(n.tensor(0)?))
    }),
    several("SoftmaxCrossEntropyLoss", LOSS, cross_entropy),
];

fn likelihood_loss<'g>(n: &Call<'g>, logarithms: Tensor<'g>) -> Traced<Tensor<'g>> {
    let mut shape = n.shape(0, 2)?;
    shape.remove(1);
    let classes = n.fit_shape(n.tensor(1)?, &shape)?.cast(DataType::I64);
    let mut weights = match n.optional(2)? {
        Some(each) => wide(each.gather(0, classes)),
        None => n.graph.full(1, DataType::F32, shape),
    };
    let mut losses = -logarithms
        .take_along_axis(1, classes.unsqueeze(1))
        .squeeze(1)
        * weights;
    if let Some(ignored) = n.optional_int("ignore_index")? {
        [weights, losses] = [weights, losses].map(|own| classes.eq(ignored).select(0, own));
    }
    let loss = match n.text("reduction", "mean")? {
        "none" => losses,
        "sum" => losses.sum(..),
        _ => losses.sum(..) / weights.sum(..),
    };
    Ok(loss.cast(n.value(0)?.dtype))
}

fn cross_entropy<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let x = n.tensor(0)?;
    let logarithms = log_softmax(n, wide(x), 1);
    results([
        likelihood_loss(n, logarithms)?,
        logarithms.cast(x.data_type()),
    ])
}
