//! Attention in which each head has its own keys, and a cache grows by the new tokens.

use xpu_codegen::{AttentionOptions, Causal, Dim, Tensor};

use super::inputs::{only_first, plus};
use crate::error::{ensure, error};
use crate::ops::operator::{Operator, results, several};
use crate::ops::support::{merge_heads, on_axis, pick, split_heads};
use crate::trace::{Call, Traced, Value};

const PROJECTED: &str = "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 \
    qkv_hidden_sizes scale unidirectional=0|1";
const MULTI_HEAD: &str = "mask_filter_value num_heads scale unidirectional=0|1";

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    several("com.microsoft.Attention", PROJECTED, projected),
    several("com.microsoft.MultiHeadAttention", MULTI_HEAD, multi_head),
];

/// What the scores are multiplied by. A `scale` of 0 asks for the default.
pub(super) fn scale<'g>(n: &Call<'g>, query: Tensor<'g>) -> Traced<f32> {
    Ok(match n.float("scale", 0.0)? {
        0.0 => 1.0 / (n.fix(query.dim(3))? as f32).sqrt(),
        scale => scale,
    })
}

/// The queries, keys and values that lie side by side on the last axis, with these widths.
pub(super) fn side_by_side<'g>(
    n: &Call<'g>,
    all: Tensor<'g>,
    [query, key, value]: [Dim<'g>; 3],
) -> Traced<[Tensor<'g>; 3]> {
    let ends = [0.into(), query, query + key, query + key + value];
    let all = n.fit(all, -1, ends[3])?;
    Ok([0, 1, 2].map(|part| all.slice(-1, ends[part], ends[part + 1])))
}

/// Which of the scores `[batch, heads, queries, keys]` the mask at input `position` keeps.
fn kept<'g>(n: &Call<'g>, position: usize, scores: [Dim<'g>; 4]) -> Traced<Tensor<'g>> {
    let (mask, [batch, _, _, keys]) = (n.tensor(position)?, scores);
    let bounds = |first: Dim<'g>| on_axis(mask.slice(0, first, first + batch), 0, 4);
    let key = n.graph.arange(keys).cast(mask.data_type());
    let shape = &n.value(position)?.shape[..];
    match *shape {
        // Where each sequence ends, and then perhaps where each starts.
        [len] if n.is_equal(len, batch)? => Ok(key.lt(bounds(0.into()))),
        [len] if n.must_be_equal(len, batch * 2)? => {
            Ok(key.lt(bounds(0.into())) & key.ge(bounds(batch)))
        }
        [_, _] => n.align(mask.gt(0).unsqueeze(1).unsqueeze(1), &scores),
        [_, _, _] => n.align(mask.gt(0).unsqueeze(1), &scores),
        _ => {
            let shape = n.show_shape(shape);
            Err(error!(Unsupported, "a mask of shape {shape} is not supported").into())
        }
    }
}

/// The result, and the keys and values with the past before them. `mask` is an input's position.
fn attend<'g>(
    n: &Call<'g>,
    [query, mut key, mut value]: [Tensor<'g>; 3],
    past: Option<[Tensor<'g>; 2]>,
    mask: usize,
) -> Traced<[Tensor<'g>; 3]> {
    let [batch, heads, queries, depth] = [0, 1, 2, 3].map(|axis| query.dim(axis));
    let mut options = AttentionOptions::new().scale(scale(n, query)?);
    if n.flag("unidirectional", false)? {
        ensure!(
            n.must_be_equal(queries, key.dim(2))?,
            Unsupported,
            "unidirectional needs as many new keys as queries"
        );
        options = options.causal(Causal::BottomRight);
    }
    if let Some([keys, values]) = past {
        (key, value) = (n.concat(&[keys, key], 2)?, n.concat(&[values, value], 2)?);
    }
    let keys = key.dim(2);
    let key = n.fit_shape(key, &[batch, heads, keys, depth])?;
    let value = n.fit_shape(value, &[batch, heads, keys, value.dim(3)])?;
    let scores = [batch, heads, queries, keys];
    let mut bias = n
        .optional(5)?
        .map(|own| n.align(own, &scores))
        .transpose()?;
    if n.has(mask) {
        // A hidden key's score is only lowered, so a query that sees none still has a result.
        let lowered = kept(n, mask, scores)?.select(0.0, n.float("mask_filter_value", -10_000.0)?);
        let lowered = lowered.cast(query.data_type());
        bias = Some(bias.map_or(lowered, |bias| bias + lowered));
    }
    options = bias.into_iter().fold(options, AttentionOptions::mask);
    Ok([
        merge_heads(query.attention(key, value, &options)),
        key,
        value,
    ])
}

fn into_heads<'g>(n: &Call<'g>, x: Tensor<'g>) -> Traced<Tensor<'g>> {
    split_heads(n, x, n.positive("num_heads", None)?)
}

fn projected<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    only_first(n, 6)?;
    let ([_, _, _], [_, width]) = (n.dims(0)?, n.dims(1)?);
    let given = n.counts("qkv_hidden_sizes", 3, 0)?;
    let widths = match n.ints("qkv_hidden_sizes")? {
        Some(_) => [0, 1, 2].map(|part| given[part].into()),
        None => [width / 3; 3],
    };
    let all = plus(n, n.matmul(n.tensor(0)?, n.tensor(1)?)?, 2)?;
    let [query, key, value] = side_by_side(n, all, widths)?.map(|own| into_heads(n, own));
    let past = n
        .optional(4)?
        .map(|both| n.fit(both, 0, 2.into()))
        .transpose()?;
    let past = past.map(|both| [0, 1].map(|part| pick(both, 0, part)));
    let [y, key, value] = attend(n, [query?, key?, value?], past, 3)?;
    let present = n
        .gives(1)
        .then(|| n.concat(&[key.unsqueeze(0), value.unsqueeze(0)], 0));
    results([y].into_iter().chain(present.transpose()?))
}

/// The `N` tensors of an input `[batch, tokens, heads, N, depth]`, each `[batch, tokens, width]`.
fn unpacked<'g, const N: usize>(n: &Call<'g>, position: usize) -> Traced<[Tensor<'g>; N]> {
    let ([batch, tokens, _, _, depth], heads) = (n.dims(position)?, n.positive("num_heads", None)?);
    let all = n.fit_shape(
        n.tensor(position)?,
        &[batch, tokens, heads.into(), N.into(), depth],
    )?;
    Ok(std::array::from_fn(|part| {
        pick(all, 3, part).reshape((batch, tokens, depth * heads))
    }))
}

/// The queries, keys and values as `[batch, heads, tokens, depth]`, with the bias added.
fn operands<'g>(n: &Call<'g>) -> Traced<[Tensor<'g>; 3]> {
    let merged = |position| n.dims::<3>(position).and(n.tensor(position));
    let all = match n.optional(1)?.map(Tensor::rank) {
        None => unpacked(n, 0)?,
        Some(5) => {
            let [key, value] = unpacked(n, 1)?;
            [merged(0)?, key, value]
        }
        Some(4) => {
            ensure!(
                !n.has(6),
                Unsupported,
                "a past cannot go with keys that have four axes"
            );
            [merged(0)?, n.tensor(1)?, n.dims::<4>(2).and(n.tensor(2))?]
        }
        Some(_) => [merged(0)?, merged(1)?, merged(2)?],
    };
    // Keys and values that have their heads already come from a cache, and so have their bias too.
    let is_cached = |own: Tensor<'g>| own.rank() == 4;
    let widths = all.map(|own| {
        if is_cached(own) {
            own.dim(1) * own.dim(3)
        } else {
            own.dim(2)
        }
    });
    let biases = n
        .optional(3)?
        .map(|bias| n.dims::<1>(3).and(side_by_side(n, bias, widths)))
        .transpose()?;
    let [query, key, value] = [0, 1, 2].map(|part| match (all[part], biases) {
        (own, _) if is_cached(own) => Ok(own),
        (own, Some(biases)) => into_heads(n, own + biases[part]),
        (own, None) => into_heads(n, own),
    });
    Ok([query?, key?, value?])
}

fn multi_head<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    only_first(n, 8)?;
    ensure!(!n.gives(3), Unsupported, "output qk is not supported");
    let past = match n.has(6) || n.has(7) {
        true => Some([n.tensor(6)?, n.tensor(7)?]),
        false => None,
    };
    results(attend(n, operands(n)?, past, 4)?)
}
