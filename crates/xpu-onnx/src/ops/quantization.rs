//! Conversions between floats and 8-bit codes, and products of the codes.

use xpu_codegen::{DataType, Tensor};

use super::convolution::{self, CONV};
use super::operator::{Operator, results, several, tensor};
use super::products::like_numpy;
use super::support::{along, on_axis, repeat_each, wide};
use crate::trace::{Call, Traced, Value, count};

pub(super) const OPERATORS: &[Operator] = &[
    tensor("ConvInteger", CONV, |n| convolve(n, 1, [2, 3])),
    tensor(
        "DequantizeLinear",
        "axis block_size output_dtype",
        dequantize,
    ),
    several("DynamicQuantizeLinear", "", |n| {
        results(quantize_dynamically(n.tensor(0)?))
    }),
    tensor("MatMulInteger", "", |n| {
        multiply(
            n,
            [n.tensor(0)?, n.tensor(1)?],
            [n.optional(2)?, n.optional(3)?],
        )
    }),
    tensor("QLinearConv", CONV, quantized_conv),
    tensor("QLinearMatMul", "", quantized_matmul),
    tensor(
        "QuantizeLinear",
        "axis block_size output_dtype precision saturate",
        quantize,
    ),
];

pub(super) fn is_single(value: &Value<'_>) -> bool {
    count(&value.shape).fixed() == Some(1)
}

/// A scale or a zero point, ready to broadcast with the first input: one for all, for each place on
/// an axis, or for each block of it.
fn parameter<'g>(n: &Call<'g>, position: usize) -> Traced<Tensor<'g>> {
    let (x, own) = (n.tensor(0)?, n.tensor(position)?);
    if is_single(n.value(position)?) {
        return Ok(own.reshape(()));
    }
    let axis = n.axis(1, x.rank())?;
    if n.int("block_size", 0)? == 0 {
        return along(n, position, x, axis);
    }
    let blocks = repeat_each(own, axis, n.positive("block_size", None)?);
    n.align(
        blocks.slice(axis as isize, 0, x.dim(axis as isize)),
        &x.shape(),
    )
}

fn zero_point<'g>(n: &Call<'g>, dtype: DataType) -> Traced<Tensor<'g>> {
    if n.has(2) {
        parameter(n, 2)
    } else {
        Ok(n.graph.full(0, dtype, ()))
    }
}

pub(super) fn quantize<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let zero = zero_point(n, n.data_type("output_dtype")?.unwrap_or(DataType::U8))?;
    let scale = parameter(n, 1)?;
    let precision = n.data_type("precision")?.unwrap_or(scale.data_type());
    Ok(n.tensor(0)?
        .cast(precision)
        .quantize(scale.cast(precision), zero))
}

pub(super) fn dequantize<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, scale) = (n.tensor(0)?, parameter(n, 1)?);
    let dtype = n.data_type("output_dtype")?.unwrap_or(scale.data_type());
    Ok(x.dequantize(wide(scale), zero_point(n, x.data_type())?)
        .cast(dtype))
}

/// The codes, the scale and the zero point.
pub(super) fn quantize_dynamically(x: Tensor<'_>) -> [Tensor<'_>; 3] {
    let (low, high) = (x.min(..).minimum(0), x.max(..).maximum(0));
    let scale = high.eq(low).select(1, (high - low) / 255);
    let zero = (-low / scale).round().cast(DataType::U8);
    [x.quantize(scale, zero), scale, zero]
}

/// A vector has a value for each row of the left factor.
fn for_rows(own: Tensor<'_>) -> Tensor<'_> {
    if own.rank() == 1 {
        own.unsqueeze(1)
    } else {
        own
    }
}

/// The `I32` product of codes less their zero points.
pub(super) fn multiply<'g>(
    n: &Call<'g>,
    factors: [Tensor<'g>; 2],
    [a_zero, b_zero]: [Option<Tensor<'g>>; 2],
) -> Traced<Tensor<'g>> {
    like_numpy(factors, |a, b| {
        let [a, b] = n.factors(a, b)?;
        let or_none = |zero: Option<Tensor<'g>>, of: Tensor<'g>| match zero {
            Some(zero) => n.align(zero, &of.shape()),
            None => Ok(n.graph.full(0, of.data_type(), ())),
        };
        Ok(a.matmul_integer(b, or_none(a_zero.map(for_rows), a)?, or_none(b_zero, b)?))
    })
}

/// `zeros` are the positions of the input's zero point and of the weights'.
fn convolve<'g>(n: &Call<'g>, weights: usize, zeros: [usize; 2]) -> Traced<Tensor<'g>> {
    let (x, filters, options) = convolution::operands(n, weights)?;
    let zero = |position, of: Tensor<'g>| -> Traced<Tensor<'g>> {
        Ok(match n.optional(position)? {
            Some(zero) if is_single(n.value(position)?) => zero.reshape(()),
            Some(zero) => zero,
            None => n.graph.full(0, of.data_type(), ()),
        })
    };
    Ok(x.conv_integer(
        filters,
        zero(zeros[0], x)?,
        zero(zeros[1], filters)?,
        &options,
    ))
}

/// The codes of `sums * scale`, with the scale and zero point that inputs 6 and 7 give.
fn requantize<'g>(n: &Call<'g>, sums: Tensor<'g>, scale: Tensor<'g>) -> Traced<Tensor<'g>> {
    let (own, zero) = (
        n.reshape(wide(n.tensor(6)?), &[])?,
        n.reshape(n.tensor(7)?, &[])?,
    );
    let factor = n.align(scale, &sums.shape())? / own;
    Ok((sums.cast(DataType::F32) * factor).quantize(n.graph.full(1, DataType::F32, ()), zero))
}

fn quantized_matmul<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let single = |position| -> Traced<Tensor<'g>> {
        let own = wide(n.tensor(position)?);
        Ok(if is_single(n.value(position)?) {
            own.reshape(())
        } else {
            own
        })
    };
    // The scales are shaped for matrices, so a vector keeps its added axis until they are applied.
    like_numpy([n.tensor(0)?, n.tensor(3)?], |a, b| {
        let sums = multiply(n, [a, b], [n.optional(2)?, n.optional(5)?])?;
        requantize(n, sums, for_rows(single(1)?) * single(4)?)
    })
}

fn quantized_conv<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let mut sums = convolve(n, 3, [2, 5])?;
    if n.has(8) {
        sums = sums + along(n, 8, sums, 1)?;
    }
    requantize(
        n,
        sums,
        n.reshape(n.tensor(1)?, &[])? * on_axis(n.tensor(4)?, 1, sums.rank()),
    )
}
