//! Layers as exporters spell them, which are tested both with and without a device.
//!
//! Every graph has one `f32` input `x`, of `[batch, tokens, WIDTH]`, and one `f32` output `y`.

use std::f32::consts::SQRT_2;

use xpu_codegen::DataType::{Bf16, F16, F32, I64};
use xpu_codegen::{ConvOptions, DataType, Graph, Tensor};

const HEADS: usize = 2;
const DEPTH: usize = 8;
pub(crate) const WIDTH: usize = HEADS * DEPTH;

pub(crate) type Layer = for<'g> fn(&'g Graph, Tensor<'g>) -> Tensor<'g>;

pub(crate) fn graph_of(layer: impl for<'g> FnOnce(&'g Graph, Tensor<'g>) -> Tensor<'g>) -> Graph {
    let graph = Graph::new();
    let shape = (graph.symbol("batch"), graph.symbol("tokens"), WIDTH);
    graph.output("y", layer(&graph, graph.input("x", F32, shape)));
    graph
}

/// A constant in `-0.5..0.5` that differs for each seed.
pub(crate) fn weights<'g>(graph: &'g Graph, shape: &[usize], seed: usize) -> Tensor<'g> {
    let value = |position: usize| ((position * position + 131 * seed) as f32).sin() / 2.0;
    let values: Vec<f32> = (0..shape.iter().product()).map(value).collect();
    graph.constant(&values, shape)
}

pub(crate) fn linear<'g>(graph: &'g Graph, x: Tensor<'g>, seed: usize) -> Tensor<'g> {
    weights(graph, &[WIDTH], seed) + x.matmul(weights(graph, &[WIDTH, WIDTH], seed))
}

/// Its weights are 256 KiB.
pub(crate) fn wide_layer<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    x.matmul(weights(graph, &[WIDTH, 4096], 1)).relu()
}

fn split_heads(x: Tensor<'_>) -> Tensor<'_> {
    x.reshape((x.dim(0), x.dim(1), HEADS, DEPTH))
}

pub(crate) fn heads(x: Tensor<'_>) -> Tensor<'_> {
    split_heads(x).transpose(1, 2)
}

fn merge_heads(x: Tensor<'_>) -> Tensor<'_> {
    x.transpose(1, 2).reshape((x.dim(0), x.dim(2), WIDTH))
}

/// `[batch, heads, ..]` as `[batch * heads, ..]`.
fn merge_batch(x: Tensor<'_>) -> Tensor<'_> {
    x.reshape((x.dim(0) * HEADS, x.dim(2), x.dim(3)))
}

fn split_batch(x: Tensor<'_>) -> Tensor<'_> {
    x.reshape((x.dim(0) / HEADS, HEADS, x.dim(1), x.dim(2)))
}

/// Sequence `b` has `2 * b` tokens, so the first has none: `[batch, 1, 1, tokens]`.
fn is_token<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let lengths = (graph.arange(x.dim(0)) * 2).reshape((x.dim(0), 1, 1, 1));
    graph.arange(x.dim(1)).lt(lengths)
}

fn padding_mask<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    (1.0 - is_token(graph, x).cast(F32)) * f32::MIN
}

fn is_past<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let positions = graph.arange(x.dim(1));
    positions.le(positions.unsqueeze(1))
}

/// Self-attention, whose weights `weigh` makes of the scores.
pub(crate) fn attend<'g>(
    x: Tensor<'g>,
    weigh: impl FnOnce(Tensor<'g>) -> Tensor<'g>,
) -> Tensor<'g> {
    let x = heads(x);
    merge_heads(weigh(x.matmul(x.transpose(2, 3))).matmul(x))
}

/// Each spelling, and its most launches: the call, and perhaps one for its mask.
pub(crate) const ATTENTION: [(&str, Layer, usize); 11] = [
    ("no scale", |_, x| attend(x, |s| s.softmax(-1)), 1),
    (
        "a mask that covers a row",
        |g, x| attend(x, |s| (s / 2.5 + padding_mask(g, x)).softmax(-1)),
        2,
    ),
    (
        "a mask before the scale",
        |g, x| attend(x, |s| (0.25 * (is_past(g, x).cast(F32) + s)).softmax(3)),
        2,
    ),
    (
        "a select that covers a row",
        |g, x| attend(x, |s| is_token(g, x).select(s * 4.0, -1e4).softmax(-1)),
        2,
    ),
    (
        "a select the other way",
        |g, x| attend(x, |s| (!is_past(g, x)).select(-1e9, s).softmax(-1)),
        2,
    ),
    (
        "two masks",
        |g, x| {
            attend(x, |s| {
                (is_past(g, x).select(s, f32::MIN) + padding_mask(g, x)).softmax(-1)
            })
        },
        2,
    ),
    ("a guard against NaN", guarded_attention, 2),
    (
        "keys transposed in three axes",
        keys_transposed_in_three_axes,
        1,
    ),
    ("merged batch and heads", merged_batch_and_heads, 2),
    (
        "one head",
        |_, x| (x * 0.25).matmul(x.transpose(1, 2)).softmax(2).matmul(x),
        1,
    ),
    ("keys that the heads share", shared_keys, 1),
];

fn guarded_attention<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let scale = (1.0 / graph.full(DEPTH, I64, [1]).cast(F32).sqrt()).sqrt();
    let scores = (heads(x) * scale).matmul(split_heads(x).permute([0, 2, 3, 1]) * scale);
    let weights = (scores + is_token(graph, x).select(0.0, f32::NEG_INFINITY)).softmax(-1);
    merge_heads(weights.is_nan().select(0.0, weights).matmul(heads(x)))
}

fn keys_transposed_in_three_axes<'g>(_: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let keys = split_batch(merge_batch(heads(x)).transpose(1, 2));
    let scores = (heads(x) * 0.5).matmul(keys * 0.5);
    merge_heads(scores.softmax(-1).matmul(heads(x)))
}

fn merged_batch_and_heads<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let [q, k, v] = [x * 0.25, x, x].map(|part| merge_batch(heads(part)));
    let scores = split_batch(q.matmul(k.transpose(1, 2))) + padding_mask(graph, x);
    merge_heads(split_batch(merge_batch(scores).softmax(-1).matmul(v)))
}

fn shared_keys<'g>(_: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let shared = heads(x).slice(1, 0, 1);
    merge_heads(
        heads(x)
            .matmul(shared.transpose(2, 3))
            .softmax(-1)
            .matmul(shared),
    )
}

/// Attention in 16 bits with its softmax in `f32`, and a select that covers a row.
pub(crate) fn attention_between_casts<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let weigh = |scores: Tensor<'g>| {
        let masked = is_token(graph, x).select(scores * 0.125, -65504.0);
        masked.cast(F32).softmax(-1).cast(F16)
    };
    attend(x.cast(F16), weigh).cast(F32)
}

fn centered(x: Tensor<'_>) -> Tensor<'_> {
    x - x.mean_keepdim(-1)
}

fn variance(deviations: Tensor<'_>) -> Tensor<'_> {
    deviations.square().mean_keepdim(-1) + 1e-5
}

pub(crate) fn layer_norm<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let d = centered(x);
    d / variance(d).sqrt() * weights(graph, &[WIDTH], 1) + weights(graph, &[WIDTH], 2)
}

pub(crate) const LAYER_NORMS: [(&str, Layer); 6] = [
    ("a division", layer_norm),
    ("deviations written twice", |_, x| {
        centered(x) * variance(centered(x)).rsqrt()
    }),
    ("an inverse", |_, x| {
        (1.0 / variance(centered(x)).sqrt()) * centered(x) * 3.0
    }),
    ("the scale first", |g, x| {
        weights(g, &[WIDTH], 1) * centered(x) / variance(centered(x)).pow(0.5)
    }),
    ("sums", |_, x| {
        let d = x - (x.sum(-1) / WIDTH).unsqueeze(-1);
        d / (d.pow(2.0).sum_keepdim(-1) * (1.0 / WIDTH as f32) + 1e-5).sqrt()
    }),
    ("two axes", |g, x| {
        let d = x - x.mean_keepdim([1, 2]);
        d / (d.square().mean_keepdim([1, 2]) + 1e-5).sqrt() * weights(g, &[WIDTH], 1)
    }),
];

/// The squares of these overflow `f16`, so the last is right only if it is rewritten.
pub(crate) const RMS_NORMS: [(&str, Layer); 4] = [
    ("f32", |_, x| x * variance(x).rsqrt()),
    ("between casts", |_, x| {
        let wide = (x * 512.0).cast(F16).cast(F32);
        (wide / variance(wide).sqrt()).cast(F16).cast(F32)
    }),
    ("only the statistic in f32", |_, x| {
        let narrow = (x * 512.0).cast(F16);
        (narrow * variance(narrow.cast(F32)).rsqrt().cast(F16)).cast(F32)
    }),
    ("f16", |_, x| {
        let narrow = (x * 512.0).cast(F16);
        (narrow * variance(narrow).rsqrt()).cast(F32)
    }),
];

pub(crate) type Activation = for<'g> fn(Tensor<'g>) -> Tensor<'g>;

/// Each spelling, and the operation that it is.
pub(crate) const GELUS: [(Activation, &str); 6] = [
    (|x| x * ((x / SQRT_2).erf() + 1.0) * 0.5, "gelu"),
    (|x| 0.5 * x * (1.0 + (x * SQRT_2.recip()).erf()), "gelu"),
    (|x| (0.5 + (x / SQRT_2).erf() / 2.0) * x, "gelu"),
    (
        |x| x * 0.5 * (((x + x * x * x * 0.044715) * 0.797_884_6).tanh() + 1.0),
        "gelutanh",
    ),
    (
        |x| x * (0.5 * (1.0 + (0.797_884_6 * (x + 0.044715 * x.pow(3.0))).tanh())),
        "gelutanh",
    ),
    (
        |x| x / 2.0 * (1.0 + (0.797_884_6 * x * (1.0 + 0.044715 * x * x)).tanh()),
        "gelutanh",
    ),
];

/// A convolution along the tokens, in two groups, of `x` cast to `dtype`.
pub(crate) fn conv<'g>(graph: &'g Graph, x: Tensor<'g>, dtype: DataType) -> Tensor<'g> {
    let weights = weights(graph, &[WIDTH, WIDTH / 2, 3], 3).cast(dtype);
    let options = ConvOptions::new().padding([1]).groups(2);
    x.cast(dtype).transpose(1, 2).conv(weights, &options)
}

pub(crate) fn batch_norm<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let [mean, variance, scale, shift] = [4, 5, 6, 7].map(|seed| {
        weights(graph, &[WIDTH], seed)
            .cast(x.data_type())
            .unsqueeze(1)
    });
    (x - mean) * (scale * (variance + 1.0).rsqrt()) + shift
}

/// Each is one convolution with a bias and an activation, once it is folded.
pub(crate) const BATCH_NORMS: [(&str, Layer); 3] = [
    ("no bias", |g, x| batch_norm(g, conv(g, x, F32)).relu()),
    ("a bias", |g, x| {
        batch_norm(g, conv(g, x, F32) + weights(g, &[1, WIDTH, 1], 8)).relu()
    }),
    ("a chain", |g, x| {
        let first = (conv(g, x, F32) - 0.5) / (weights(g, &[WIDTH, 1], 8) + 2.0);
        batch_norm(g, 3.0 * first).relu()
    }),
];

pub(crate) fn narrow_batch_norm<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    batch_norm(graph, conv(graph, x, Bf16)).cast(F32)
}

/// A layer of BERT. Its keys have no bias, as in Whisper.
pub(crate) fn encoder_layer<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let query = heads(linear(graph, x, 10) * 0.25);
    let key = split_heads(x.matmul(weights(graph, &[WIDTH, WIDTH], 11)));
    let value = heads(linear(graph, x, 12));
    let scores = query.matmul(key.permute([0, 2, 3, 1])) + padding_mask(graph, x);
    let context = merge_heads(scores.softmax(-1).matmul(value));
    let x = layer_norm(graph, linear(graph, context, 13) + x);
    let hidden = GELUS[0].0(linear(graph, x, 14));
    layer_norm(graph, linear(graph, hidden, 15) + x)
}

/// Rotates by angles of thousands of radians, which a matmul makes of positions and frequencies.
pub(crate) fn rotation<'g>(graph: &'g Graph, x: Tensor<'g>) -> Tensor<'g> {
    let positions = (graph.arange(x.dim(1)) + 5001).cast(F32).unsqueeze(1);
    let angles = positions.matmul(weights(graph, &[1, WIDTH], 9));
    linear(graph, linear(graph, x, 1) * angles.sin(), 2)
}
