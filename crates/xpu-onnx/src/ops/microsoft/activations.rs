//! Activations, most of them with the bias that comes before.

use xpu_codegen::Tensor;

use super::inputs::plus;
use crate::ops::operator::{Operator, tensor};
use crate::ops::support::widened;
use crate::trace::{Call, Traced};

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    tensor("com.microsoft.BiasAdd", "", |n| plus(n, biased(n)?, 2)),
    tensor("com.microsoft.BiasGelu", "", |n| Ok(biased(n)?.gelu())),
    tensor("com.microsoft.BiasSplitGelu", "", split_gelu),
    tensor("com.microsoft.FastGelu", "", |n| Ok(biased(n)?.gelu_tanh())),
    tensor("com.microsoft.Gelu", "", |n| Ok(n.tensor(0)?.gelu())),
    tensor("com.microsoft.QuickGelu", "alpha", quick_gelu),
];

fn biased<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    plus(n, n.tensor(0)?, 1)
}

/// The right half of the last axis gates the left one.
fn split_gelu<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let [_, _, width] = n.dims(0)?;
    let half = width / 2;
    let x = n.fit(biased(n)?, 2, half * 2)?;
    Ok(x.slice(2, 0, half) * x.slice(2, half, half * 2).gelu())
}

fn quick_gelu<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    match n.float("alpha", 1.702)? {
        1.0 => Ok(n.tensor(0)?.silu()),
        alpha => widened(n, |x| x * (x * alpha).sigmoid()),
    }
}
