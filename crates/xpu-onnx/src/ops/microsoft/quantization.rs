//! Arithmetic on 8-bit codes that have one scale for a tensor, or for each column.

use xpu_codegen::{DataType, Tensor};

use super::inputs::plus;
use crate::error::ensure;
use crate::ops::operator::{Operator, tensor};
use crate::ops::quantization::{dequantize, is_single, multiply, quantize, quantize_dynamically};
use crate::ops::support::{signed, wide};
use crate::trace::{Call, Traced};

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    tensor("com.microsoft.DequantizeLinear", "axis", dequantize),
    tensor("com.microsoft.DynamicQuantizeMatMul", "", dynamic_matmul),
    tensor("com.microsoft.MatMulIntegerToFloat", "", matmul_to_float),
    tensor("com.microsoft.QLinearAdd", "", |n| binary(n, |a, b| a + b)),
    tensor(
        "com.microsoft.QLinearGlobalAveragePool",
        "channels_last=0|1",
        global_average,
    ),
    tensor("com.microsoft.QLinearMul", "", |n| binary(n, |a, b| a * b)),
    tensor("com.microsoft.QuantizeLinear", "axis", quantize),
];

/// An input as a scalar if it has one element, so that it adds no axis to a result.
fn compact<'g>(n: &Call<'g>, position: usize) -> Traced<Tensor<'g>> {
    let own = n.tensor(position)?;
    Ok(if is_single(n.value(position)?) {
        own.reshape(())
    } else {
        own
    })
}

/// The product of `codes` and input 1 as floats.
fn scaled_product<'g>(
    n: &Call<'g>,
    codes: Tensor<'g>,
    scales: [Tensor<'g>; 2],
    zeros: [Option<Tensor<'g>>; 2],
) -> Traced<Tensor<'g>> {
    let sums = multiply(n, [codes, n.tensor(1)?], zeros)?;
    let scale = n.align(wide(scales[0]) * wide(scales[1]), &sums.shape())?;
    Ok(sums.cast(DataType::F32) * scale)
}

fn dynamic_matmul<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let x = n.tensor(0)?;
    let [codes, scale, zero] = quantize_dynamically(wide(x));
    let y = scaled_product(
        n,
        codes,
        [scale, compact(n, 2)?],
        [Some(zero), n.optional(3)?],
    )?;
    Ok(plus(n, y, 4)?.cast(x.data_type()))
}

fn matmul_to_float<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    ensure!(
        is_single(n.value(2)?) && (!n.has(4) || is_single(n.value(4)?)),
        Unsupported,
        "the left factor must have one scale and one zero point"
    );
    let (scales, zeros) = (
        [compact(n, 2)?, compact(n, 3)?],
        [n.optional(4)?, n.optional(5)?],
    );
    let y = scaled_product(n, n.tensor(0)?, scales, zeros)?;
    Ok(plus(n, y, 6)?.cast(n.value(2)?.dtype))
}

/// The one scale at input `position`, and the zero point after it.
fn scale_and_zero<'g>(n: &Call<'g>, position: usize) -> Traced<(Tensor<'g>, Tensor<'g>)> {
    let zero = match n.optional(position + 1)? {
        Some(zero) => n.reshape(zero, &[])?,
        None => n.graph.full(0, n.value(0)?.dtype, ()),
    };
    Ok((n.reshape(n.tensor(position)?, &[])?, zero))
}

/// The floats that input `position` stands for, by the two inputs after it.
fn decoded<'g>(n: &Call<'g>, position: usize) -> Traced<Tensor<'g>> {
    let (scale, zero) = scale_and_zero(n, position + 1)?;
    Ok(n.tensor(position)?.dequantize(scale, zero))
}

fn binary<'g>(
    n: &Call<'g>,
    combine: fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>,
) -> Traced<Tensor<'g>> {
    let [a, b] = n.broadcast([decoded(n, 0)?, decoded(n, 3)?])?;
    let (scale, zero) = scale_and_zero(n, 6)?;
    Ok(combine(a, b).quantize(scale, zero))
}

fn global_average<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let rank = n.shape(0, 3)?.len();
    let spatial = match n.flag("channels_last", false)? {
        true => 1..rank - 1,
        false => 2..rank,
    };
    let (scale, zero) = scale_and_zero(n, 3)?;
    Ok(decoded(n, 0)?
        .mean_keepdim(signed(spatial))
        .quantize(scale, zero))
}
