//! Normalisations, with the sum or the look-ups that come before them.

use xpu_codegen::{DataType, Tensor};

use super::inputs::plus;
use crate::ops::norms::{LAYER, in_groups, rms_norm};
use crate::ops::operator::{Operator, results, several, tensor};
use crate::ops::support::{signed, wide};
use crate::trace::{Call, Traced, Value};

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    several(
        "com.microsoft.EmbedLayerNormalization",
        "epsilon mask_index_type=0|1",
        embed,
    ),
    tensor(
        "com.microsoft.GroupNorm",
        "activation=0|1 channels_last=0|1 epsilon groups",
        group_norm,
    ),
    several(
        "com.microsoft.SkipLayerNormalization",
        "epsilon",
        skip_layer_norm,
    ),
    several(
        "com.microsoft.SkipSimplifiedLayerNormalization",
        "epsilon",
        skip_rms_norm,
    ),
    // ONNX Runtime defines this one in the standard domain.
    several("SimplifiedLayerNormalization", LAYER, simplified),
];

/// The default of the operators that came from BERT.
const BERT_EPSILON: f32 = 1e-12;

/// Input `position`, which has a value for each place on the last axis of `x`.
fn for_columns<'g>(n: &Call<'g>, position: usize, x: Tensor<'g>) -> Traced<Tensor<'g>> {
    n.fit_shape(n.tensor(position)?.cast(x.data_type()), &[x.dim(-1)])
}

/// With the scale at input `scale`, and the shift, if there is one, after it.
fn layer_norm<'g>(n: &Call<'g>, x: Tensor<'g>, scale: usize) -> Traced<Tensor<'g>> {
    let (factors, epsilon) = (for_columns(n, scale, x)?, n.float("epsilon", BERT_EPSILON)?);
    Ok(match n.has(scale + 1) {
        true => x.layer_norm(factors, for_columns(n, scale + 1, x)?, epsilon),
        false => x.layer_norm(factors, -0.0, epsilon),
    })
}

/// The first two inputs and the one at `bias`, added up.
fn skip_sum<'g>(n: &Call<'g>, bias: usize) -> Traced<Tensor<'g>> {
    n.shape(0, 2).and(n.shape(1, 2))?;
    // The bias goes first, so that it can join the product that the first input usually is.
    plus(n, plus(n, n.tensor(0)?, bias)?, 1)
}

/// The outputs of both skip forms. The statistics cost nothing unless the model uses them.
fn skip_results<'g>(n: &Call<'g>, [y, mean, sum]: [Tensor<'g>; 3]) -> Traced<Vec<Value<'g>>> {
    let variance = (wide(sum) - mean).square().mean_keepdim(-1);
    let inverse = (variance + n.float("epsilon", BERT_EPSILON)?).rsqrt();
    results([y, mean, inverse, sum])
}

fn skip_layer_norm<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let sum = skip_sum(n, 4)?;
    skip_results(n, [layer_norm(n, sum, 2)?, wide(sum).mean_keepdim(-1), sum])
}

fn skip_rms_norm<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let sum = skip_sum(n, 3)?;
    let y = sum.rms_norm(for_columns(n, 2, sum)?, n.float("epsilon", BERT_EPSILON)?);
    // Nothing is subtracted, so the mean that it reports is 0.
    let mean = n.graph.full(0, DataType::F32, sum.slice(-1, 0, 1).shape());
    skip_results(n, [y, mean, sum])
}

fn simplified<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let (y, rank) = (rms_norm(n)?, n.value(0)?.rank());
    let axes = signed(n.axis(-1, rank)?..rank);
    let power = wide(n.tensor(0)?).square().mean_keepdim(axes);
    results([y, (power + n.float("epsilon", 1e-5)?).rsqrt()])
}

fn embed<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let ([batch, tokens], [_, width]) = (n.dims(0)?, n.dims(2)?);
    let rows = |table: usize, ids: Tensor<'g>| -> Traced<Tensor<'g>> {
        n.dims::<2>(table)?;
        let ids = n.align(ids, &[batch, tokens])?;
        Ok(n.fit(n.tensor(table)?, 1, width)?.gather(0, ids))
    };
    let places = match n.optional(8)? {
        Some(places) => n.dims::<2>(8).and(rows(3, places))?,
        // Unlike a look-up, a slice refuses more tokens than the table has places for.
        None => n.fit_shape(n.tensor(3)?.slice(0, 0, tokens), &[tokens, width])?,
    };
    let mut sum = rows(2, n.tensor(0)?)? + places;
    if let Some(segments) = n.optional(1)? {
        sum = sum + n.dims::<2>(1).and(rows(4, segments))?;
    }
    let lengths = match n.optional(7)? {
        Some(mask) => n
            .fit_shape(mask, &[batch, tokens])?
            .eq(1)
            .cast(DataType::I32)
            .sum(1),
        None => n.graph.full(0, DataType::I32, [batch]),
    };
    results([layer_norm(n, sum, 5)?, lengths, sum])
}

fn group_norm<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    n.dims::<4>(0)?;
    let (there, back) = match n.flag("channels_last", true)? {
        true => ([0, 3, 1, 2], [0, 2, 3, 1]),
        false => ([0, 1, 2, 3], [0, 1, 2, 3]),
    };
    let (x, groups) = (n.tensor(0)?.permute(there), n.positive("groups", None)?);
    let y = in_groups(
        n,
        x,
        groups.into(),
        x.dim(1) / groups,
        [n.tensor(1)?, n.tensor(2)?],
    )?
    .permute(back);
    Ok(if n.flag("activation", false)? {
        y.silu()
    } else {
        y
    })
}
