//! Causal attention in which heads share keys, and each sequence fills its cache to its own length.

use xpu_codegen::{AttentionOptions, Causal, DataType, Dim, Tensor};

use super::attention::{scale, side_by_side};
use super::inputs::only_first;
use super::rotary::tables;
use crate::error::ensure;
use crate::ops::attention::{rotate, spelt_out};
use crate::ops::operator::{Operator, results, several};
use crate::ops::support::{merge_heads, on_axis, split_heads};
use crate::trace::{Call, Traced, Value};

const GROUPED: &str = "causal=1 do_rotary=0|1 k_quant_type=NONE kv_num_heads local_window_size \
    num_heads qk_output=0 rotary_interleaved=0|1 scale sliding_window_cache=0 smooth_softmax=-1|0 \
    softcap v_quant_type=NONE";

pub(in crate::ops) const OPERATORS: &[Operator] = &[several(
    "com.microsoft.GroupQueryAttention",
    GROUPED,
    grouped,
)];

/// The new queries, keys and values as `[batch, heads, tokens, depth]`.
fn operands<'g>(n: &Call<'g>) -> Traced<[Tensor<'g>; 3]> {
    let (heads, groups) = (
        n.positive("num_heads", None)?,
        n.positive("kv_num_heads", None)?,
    );
    ensure!(
        heads.is_multiple_of(groups),
        "kv_num_heads must divide num_heads"
    );
    let [batch, tokens, width] = n.dims(0)?;
    let [query, key, value] = if n.has(1) || n.has(2) {
        let shared = |position| {
            n.fit_shape(
                n.tensor(position)?,
                &[batch, tokens, width / heads * groups],
            )
        };
        [n.tensor(0)?, shared(1)?, shared(2)?]
    } else {
        let depth = width / (heads + 2 * groups);
        side_by_side(
            n,
            n.tensor(0)?,
            [heads, groups, groups].map(|count| depth * count),
        )?
    };
    Ok([
        split_heads(n, query, heads)?,
        split_heads(n, key, groups)?,
        split_heads(n, value, groups)?,
    ])
}

/// The positions `[batch or 1, tokens]` by which the new tokens are turned.
fn rotary_places<'g>(
    n: &Call<'g>,
    starts: Tensor<'g>,
    tokens: Dim<'g>,
    total: Dim<'g>,
) -> Traced<Tensor<'g>> {
    let Some(given) = n.optional(9)? else {
        return Ok(starts.unsqueeze(1) + n.graph.arange(tokens));
    };
    n.dims::<2>(9)?;
    match n.is_equal(total, tokens)? {
        // A first prompt counts on from the first position that it is given.
        true => Ok(given.slice(0, 0, 1).slice(1, 0, 1) + n.graph.arange(tokens)),
        false => n.fit(given, 1, tokens),
    }
}

/// A cache of `room` places: the past at input `position` up to each sequence's start, then `new`,
/// then zeros. This one form serves a cache that grows, and one of a fixed size.
fn present<'g>(
    n: &Call<'g>,
    position: usize,
    new: Tensor<'g>,
    starts: Tensor<'g>,
    room: Dim<'g>,
) -> Traced<Tensor<'g>> {
    let places = n.graph.arange(room);
    let offsets = on_axis(places, 2, 4) - on_axis(starts, 0, 4);
    let written = new.take_along_axis(2, offsets);
    let Some(past) = n.optional(position)? else {
        return Ok(written);
    };
    let past = n.fit_shape(past, &[new.dim(0), new.dim(1), past.dim(2), new.dim(3)])?;
    Ok(offsets.lt(0).select(past.gather(2, places), written))
}

fn grouped<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    only_first(n, 11)?;
    ensure!(
        !n.gives(3),
        Unsupported,
        "output output_qk is not supported"
    );
    let ([batch, tokens, _], [mut query, mut key, value]) = (n.dims(0)?, operands(n)?);
    // Exports take this from the shape of their mask, so the host has it without a read-back.
    let total = n.size(n.integer(6)?)?;
    let room = match n.has(3) || n.has(4) {
        true => n
            .max(total.into(), n.dims::<4>(4).and(n.dims::<4>(3))?[2])?
            .to_dim(),
        false => total,
    };
    let lengths = n.reshape(n.tensor(5)?, &[batch])?.cast(DataType::I64) + 1;
    // A first prompt may be padded at its end, and so be shorter than the tokens.
    let starts = (lengths - tokens).maximum(0);
    if n.flag("do_rotary", false)? {
        let angles = tables(n, 7, rotary_places(n, starts, tokens, total)?)?;
        let turned = |own| rotate(n, own, angles, n.flag("rotary_interleaved", false)?);
        (query, key) = (turned(query)?, turned(key)?);
    }
    let (key, value) = (
        present(n, 3, key, starts, room)?,
        present(n, 4, value, starts, room)?,
    );
    let y = attend(n, [query, key, value], starts, lengths)?;
    results([merge_heads(y), key, value])
}

/// `starts` is where in the cache each sequence's first query is.
fn attend<'g>(
    n: &Call<'g>,
    [query, key, value]: [Tensor<'g>; 3],
    starts: Tensor<'g>,
    lengths: Tensor<'g>,
) -> Traced<Tensor<'g>> {
    let (tokens, room, scale) = (query.dim(2), key.dim(2), scale(n, query)?);
    let window = match n.int("local_window_size", -1)? {
        -1 => None,
        _ => Some(n.positive("local_window_size", None)?),
    };
    let places = n.graph.arange(room);
    // The bias ends with the longest sequence, which a cache of a fixed size does not.
    let bias = n.optional(10)?.map(|bias| {
        n.dims::<4>(10)?;
        n.align(
            bias.gather(3, places),
            &[query.dim(0), query.dim(1), tokens, room],
        )
    });
    let bias = bias
        .transpose()?
        .unwrap_or(n.graph.full(0, query.data_type(), ()));
    // A prompt's padding goes into the cache, but not even its own queries see it.
    let bias = places
        .lt(on_axis(lengths, 0, 4))
        .select(bias, f32::NEG_INFINITY);
    if n.float("softcap", 0.0)? > 0.0 {
        let ages = on_axis(starts, 0, 4) + n.graph.arange(tokens).unsqueeze(1) - places;
        let is_seen = window.map_or(ages.ge(0), |window| ages.ge(0) & ages.lt(window));
        let bias = is_seen.select(bias, f32::NEG_INFINITY);
        return Ok(spelt_out(n, [query, key, value], scale, Some(bias))?[0]);
    }
    let mut options = AttentionOptions::new()
        .scale(scale)
        .mask(bias)
        .causal(Causal::BottomRight)
        .lengths((starts + tokens).cast(DataType::I32));
    options = window.into_iter().fold(options, AttentionOptions::window);
    Ok(query.attention(key, value, &options))
}
