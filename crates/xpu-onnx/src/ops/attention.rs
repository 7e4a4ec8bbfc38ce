//! Attention and rotary embeddings.

use xpu_codegen::{AttentionOptions, Causal, DataType, Dim, Integer, Tensor};

use super::operator::{Operator, results, several, tensor};
use super::support::{merge_heads, on_axis, repeat_each, split_heads, wide};
use crate::error::ensure;
use crate::trace::{Call, Traced, Value};

const ATTENTION: &str = "is_causal kv_num_heads left_window_size q_num_heads \
    qk_matmul_output_mode=0|1|2|3 right_window_size scale softcap softmax_precision";

pub(super) const OPERATORS: &[Operator] = &[
    several("Attention", ATTENTION, attention),
    tensor(
        "RotaryEmbedding",
        "interleaved num_heads rotary_embedding_dim",
        rotary,
    ),
];

/// An input as `[batch, heads, tokens, depth]`. If it has three axes, an attribute counts its heads.
fn with_heads<'g>(n: &Call<'g>, position: usize, heads: &str) -> Traced<Tensor<'g>> {
    match n.value(position)?.rank() {
        3 => split_heads(n, n.tensor(position)?, n.positive(heads, None)?),
        _ => n.dims::<4>(position).and(n.tensor(position)),
    }
}

fn attention<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let query = with_heads(n, 0, "q_num_heads")?;
    let cached = |new, past| {
        let new = n.fit(with_heads(n, new, "kv_num_heads")?, 0, query.dim(0))?;
        n.optional(past)?.map_or(Ok(new), |past| {
            n.fit(n.concat(&[past, new], 2)?, 0, query.dim(0))
        })
    };
    let key = n.fit(cached(1, 4)?, 3, query.dim(3))?;
    let value = n.fit(n.fit(cached(2, 5)?, 1, key.dim(1))?, 2, key.dim(2))?;
    let (queries, keys) = (query.dim(2), key.dim(2));
    let past = n.optional(4)?.map_or(0.into(), |past| past.dim(2));
    let scale = match n.optional_float("scale")? {
        Some(scale) => scale,
        None => 1.0 / (n.fix(query.dim(3))? as f32).sqrt(),
    };
    let mut options = AttentionOptions::new().scale(scale);
    let is_fused = !n.gives(3) && n.float("softcap", 0.0)? <= 0.0;
    // The library's causal masks need no memory, and skip what they hide.
    let causal = match (
        is_fused && n.flag("is_causal", false)? && !n.has(6),
        past.fixed(),
    ) {
        (true, Some(0)) => Some(Causal::TopLeft),
        (true, _) if past + queries == keys => Some(Causal::BottomRight),
        _ => None,
    };
    let scores = [query.dim(0), query.dim(1), queries, keys];
    let bias = bias(
        n,
        scores,
        past,
        n.flag("is_causal", false)? && causal.is_none(),
    )?;
    options = causal.into_iter().fold(options, AttentionOptions::causal);
    options = bias.into_iter().fold(options, AttentionOptions::mask);
    let (y, shown) = match is_fused {
        true => {
            // The values may have a float type of their own.
            let value = value.cast(query.data_type());
            (query.attention(key, value, &options), None)
        }
        false => {
            spelt_out(n, [query, key, value], scale, bias).map(|[y, shown]| (y, Some(shown)))?
        }
    };
    let y = if n.value(0)?.rank() == 3 {
        merge_heads(y)
    } else {
        y
    };
    results([y, key, value].into_iter().chain(shown))
}

/// What is added to scores of this shape, for the mask, the lengths, the windows and causality.
fn bias<'g>(
    n: &Call<'g>,
    scores: [Dim<'g>; 4],
    past: Dim<'g>,
    is_causal: bool,
) -> Traced<Option<Tensor<'g>>> {
    let ([batch, _, queries, keys], dtype) = (scores, n.value(0)?.dtype);
    let (key, mut query) = (
        n.graph.arange(keys),
        n.graph.arange(queries).unsqueeze(1) + past,
    );
    let (mut bias, mut conditions) = (None, Vec::new());
    if let Some(mut mask) = n.optional(3)? {
        let is_bool = mask.data_type() == DataType::Bool;
        // A mask may be shorter than the keys, and then hides the rest.
        let missing = Integer::from(keys) - mask.dim(-1);
        let repeats = n.node.opset < 24 && mask.dim(-1).fixed() == Some(1);
        if !repeats && !n.is_at_most(missing, 0)? {
            mask = mask.pad(
                -1,
                0,
                missing.to_dim(),
                if is_bool { 0.0 } else { f32::NEG_INFINITY },
            );
        }
        match is_bool {
            true => conditions.push(n.align(mask, &scores)?),
            false => bias = Some(n.align(mask.cast(dtype), &scores)?),
        }
    }
    if let Some(lengths) = n.optional(6)? {
        let lengths = on_axis(n.fit_shape(lengths, &[batch])?, 0, 4);
        query = query + lengths - queries;
        conditions.push(key.lt(lengths));
    }
    let (left, right) = (
        n.int("left_window_size", -1)?,
        n.int("right_window_size", -1)?,
    );
    conditions.extend(is_causal.then(|| key.le(query)));
    conditions.extend((left >= 0).then(|| (query - key).le(left)));
    conditions.extend((right >= 0).then(|| (key - query).le(right)));
    Ok(
        match conditions.into_iter().reduce(|all, next| all & next) {
            Some(is_seen) => Some(is_seen.select(
                bias.unwrap_or(n.graph.full(0, dtype, ())),
                f32::NEG_INFINITY,
            )),
            None => bias,
        },
    )
}

/// For a cap on the scores, or if they are an output. Returns the result and that output.
pub(super) fn spelt_out<'g>(
    n: &Call<'g>,
    [query, key, value]: [Tensor<'g>; 3],
    scale: f32,
    bias: Option<Tensor<'g>>,
) -> Traced<[Tensor<'g>; 2]> {
    let copies = n.size(n.div_floor(query.dim(1), key.dim(1))?)?;
    let [key, value] = [key, value].map(|own| repeat_each(own, 1, copies));
    let raw = n.matmul(wide(query), wide(key).transpose(2, 3))? * scale;
    let capped = match n.float("softcap", 0.0)? {
        cap if cap > 0.0 => (raw / cap).tanh() * cap,
        _ => raw,
    };
    let masked = bias.map_or(capped, |bias| capped + wide(bias));
    let shares = masked
        .max_keepdim(-1)
        .eq(f32::NEG_INFINITY)
        .select(0, masked.softmax(-1));
    let shown = [raw, capped, masked, shares][n.int("qk_matmul_output_mode", 0)? as usize];
    Ok([n.matmul(shares, wide(value))?, shown].map(|own| own.cast(query.data_type())))
}

/// Turns the first `2 * half` elements of each head of `[batch, heads, tokens, depth]`, where `half`
/// is the last size of `cos` and `sin`. Those are `[batch or 1, tokens, half]`.
pub(super) fn rotate<'g>(
    n: &Call<'g>,
    x: Tensor<'g>,
    tables: [Tensor<'g>; 2],
    is_interleaved: bool,
) -> Traced<Tensor<'g>> {
    let (half, depth) = (tables[0].dim(-1), x.dim(3));
    let with = |last: &[Dim<'g>]| [&[x.dim(0), x.dim(1), x.dim(2)], last].concat();
    let [cos, sin] = tables.map(|own| n.align(wide(own).unsqueeze(1), &with(&[half])));
    let (cos, sin, two) = (cos?, sin?, Dim::from(2));
    let (axis, pairs) = if is_interleaved {
        (4, [half, two])
    } else {
        (3, [two, half])
    };
    let turned = wide(x.slice(3, 0, half * 2)).reshape(with(&pairs));
    let [a, b] = [0, 1].map(|part| super::support::pick(turned, axis, part));
    let turned = n.graph.concat(
        &[a * cos - b * sin, a * sin + b * cos].map(|own| own.unsqueeze(axis)),
        axis,
    );
    let turned = turned.reshape(with(&[half * 2])).cast(x.data_type());
    Ok(n.graph.concat(&[turned, x.slice(3, half * 2, depth)], 3))
}

fn rotary<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let x = with_heads(n, 0, "num_heads")?;
    let half = match n.int("rotary_embedding_dim", 0)? {
        0 => x.dim(3) / 2,
        turned => n.size(turned / 2)?,
    };
    let table = |position| {
        let all = n.tensor(position)?;
        let rows = n.optional(3)?.map_or(all, |places| all.gather(0, places));
        ensure!(
            rows.rank() == 3,
            "its tables and positions do not give [batch, tokens, half]"
        );
        Ok::<_, crate::trace::Stop>(rows.slice(-1, 0, half))
    };
    let y = rotate(n, x, [table(1)?, table(2)?], n.flag("interleaved", false)?)?;
    Ok(if n.value(0)?.rank() == 3 {
        merge_heads(y)
    } else {
        y
    })
}
