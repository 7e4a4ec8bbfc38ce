//! The `sdpa` driver. libdnnl 2 has no attention, so its matmul and softmax confirm the reference.

mod cache;

use anyhow::{Result, bail, ensure};
use xpu_onednn::{Arg, Attention, AttentionBuilder, Causal};

use crate::{
    bench::{Bench, Placement},
    data::Tensor,
    distribution::{ANY_MAGNITUDE, Distribution, summable},
    dnnl::operations,
    host::attention::Problem,
    random::Dice,
    report::skip,
    syntax::{
        shape::{self, text},
        tag::{self, Tag},
    },
};

use cache::Cache;

const RANK: usize = 4;

fn with_leading<T: Copy>(values: &[T], filler: T) -> Vec<T> {
    [&vec![filler; RANK.saturating_sub(values.len())], values].concat()
}

/// A layout of `rank` axes as one of four. benchdnn's keys are `transposed` from xpu's.
fn widened(placement: Placement, rank: usize, transposed: bool) -> Result<Placement> {
    let axis = |axis: usize| match axis + RANK - rank {
        inner @ 2.. if transposed => inner ^ 1,
        outer => outer,
    };
    Ok(match placement {
        Placement::Tag(name) if name == "any" => Placement::Tag(name),
        Placement::Tag(name) => {
            let tag = Tag::parse(&tag::spell_out(&name, rank), rank)?;
            let order = (0..RANK - rank)
                .chain(tag.order.into_iter().map(axis))
                .collect();
            Placement::Tag(
                Tag {
                    order,
                    blocks: tag
                        .blocks
                        .into_iter()
                        .map(|(a, size)| (axis(a), size))
                        .collect(),
                }
                .text(),
            )
        }
        Placement::Strides(strides) => {
            let mut strides = with_leading(&strides, 1);
            strides.swap(2, 2 + usize::from(transposed));
            Placement::Strides(strides)
        }
    })
}

pub(super) fn check(bench: &mut Bench<'_>) -> Result<()> {
    let case = bench.case;
    let (shapes, types) = (shape::shapes(&case.problem, 3..=3)?, case.float_types(3)?);
    let rank = shapes[0].len();
    if !(2..=RANK).contains(&rank) {
        return Err(skip(
            "xpu's attention has at most a batch axis and a head axis",
        ));
    }
    let [mut q, mut k, mut v] = [0, 1, 2].map(|i| with_leading(&shapes[i], 1));
    k.swap(2, 3);
    for shape in [&mut q, &mut k, &mut v] {
        shape[0] = shape[0].min(case.batch(shape[0])?);
    }
    if let groups @ 1.. = case.value("kv-head-number", 0)? {
        (k[1], v[1]) = (groups, groups);
    }
    ensure!(
        q[3] == k[3] && k[..3] == v[..3],
        "the shapes are not BxHxSxD:BxHxDxT:BxHxTxV"
    );
    let cache = Cache::of(case, q[0], k[2])?;
    let placement = |bench: &Bench<'_>, slot, option| {
        widened(bench.placement(slot, option, 0, "abx")?, rank, slot == 1)
    };
    let dst = bench.operand(
        Arg::Dst,
        &[q[0], q[1], q[2], v[3]],
        types[3],
        &placement(bench, 3, "dtag")?,
    )?;
    // Queries this large make some keys count much more than others.
    let mut query = bench.input(Arg::Query, &q, types[0], &placement(bench, 0, "qtag")?, 4.0)?;
    let mut key = bench.input(Arg::Key, &k, types[1], &placement(bench, 1, "ktag")?, 1.0)?;
    let mut value = bench.input(Arg::Value, &v, types[2], &placement(bench, 2, "vtag")?, 1.0)?;
    // A head's keys are one row, so that constant ones have equal scores.
    bench.harden(&mut query, summable(q[3], 2.0), |i| i / q[3]);
    bench.harden(&mut key, summable(q[3], 2.0), |i| i / (k[2] * k[3]));
    bench.harden(&mut value, ANY_MAGNITUDE, |i| i % v[3]);
    let mask_type = case.word("mask-type", "none");
    let causal = mask_type.split('+').find_map(|part| match part {
        "causal_top_left" => Some(Causal::TopLeft),
        "causal_bottom_right" => Some(Causal::BottomRight),
        _ => None,
    });
    let seen = cache.seen(causal, q[2]);
    let stored_key = cache.store(Arg::Key, &key, &placement(bench, 1, "ktag")?, &seen)?;
    let stored_value = cache.store(Arg::Value, &value, &placement(bench, 2, "vtag")?, &seen)?;
    let builder = Attention::builder(&query.desc, &stored_key.desc, &stored_value.desc, &dst.desc);
    let builder = causal.into_iter().fold(builder, AttentionBuilder::causal);
    let (mut builder, tables) = cache.describe(builder, &seen)?;

    let scale = match case.word("scale-type", "none").as_str() {
        _ if case.get("scale").is_some() => Some(case.value("scale", 1.0)?),
        "none" | "library" => None,
        "mul" => Some(0.3),
        "div" => Some(1.0 / 7.0),
        other => bail!("--scale-type={other} is not none, mul or div"),
    };
    builder = scale
        .into_iter()
        .fold(builder, |builder, scale| builder.scale(scale));
    let mut mask = None;
    for part in mask_type.split('+') {
        match part {
            "none" | "causal_top_left" | "causal_bottom_right" => {}
            "buffer" | "buffer_1d" | "buffer_2d" => {
                let dims = match (case.get("mask-dims"), part) {
                    (Some(dims), _) => with_leading(&shape::dims(dims)?, 1),
                    (None, "buffer") => vec![q[0], q[1], q[2], k[2]],
                    (None, _) => vec![1, 1, if part == "buffer_1d" { 1 } else { q[2] }, k[2]],
                };
                let mut operand = bench.operand(Arg::Mask, &dims, types[0], &Placement::plain())?;
                // Models hide keys with large finite numbers too.
                let lowest = types[0].lowest();
                let hidden = match bench.distribution {
                    Distribution::Uniform => [f32::NEG_INFINITY; 4],
                    _ => [f32::NEG_INFINITY, lowest, lowest.max(-1e30), -1e4],
                };
                bench.fill(
                    &mut operand,
                    |i, x| if x < -0.6 { hidden[i % 4] } else { 2.0 * x },
                );
                builder = builder.mask(&operand.desc);
                mask = Some(operand);
            }
            other => bail!(
                "--mask-type={other} is not none, buffer, causal_top_left or causal_bottom_right"
            ),
        }
    }
    if let Some(tiling) = case.get("tiling") {
        builder = builder.force_tiling(&tiling.to_lowercase());
    }
    let primitive = builder.build(bench.engine())?;
    let scale = scale.unwrap_or((q[3] as f32).powf(-0.5));
    let own_mask = mask.as_ref().map(|mask| &mask.data);
    // To the reference, lengths and a window are one more mask, which has the causal one in it.
    let whole_mask = (cache.hides_keys()).then(|| cache.as_mask(&seen, own_mask));
    let lead = causal
        .filter(|_| whole_mask.is_none())
        .map(|causal| match causal {
            Causal::TopLeft => 0,
            _ => k[2] as isize - q[2] as isize,
        });
    let problem = Problem {
        query: &query.data,
        key: &key.data,
        value: &value.data,
        mask: whole_mask.as_ref().or(own_mask),
        scale,
        lead,
        types: &types[..3],
    };
    let expected = problem.expected(bench.bounds());
    // libdnnl's scores would overflow with a huge scale.
    if scale.abs() <= 1.0 {
        bench.confirm(&expected, k[2].max(q[3]), || with_libdnnl(&problem))?;
    }
    let inputs = [&query, &stored_key, &stored_value].into_iter();
    let inputs: Vec<_> = inputs.chain(&mask).chain(&tables).collect();
    bench.run(primitive, &inputs, &dst, &expected)
}

/// One matrix of a tensor whose first two axes broadcast.
fn head(x: &Tensor, batch: usize, head: usize) -> Tensor {
    let (len, index) = (
        x.dims[2] * x.dims[3],
        batch % x.dims[0] * x.dims[1] + head % x.dims[1],
    );
    Tensor {
        dims: x.dims[2..].to_vec(),
        values: x.values[index * len..][..len].to_vec(),
    }
}

fn with_libdnnl(problem: &Problem<'_>) -> Result<Tensor> {
    let &Problem {
        query: q,
        key: k,
        value: v,
        mask,
        scale,
        lead,
        ..
    } = problem;
    let (heads, queries, depth, keys, width) =
        (q.dims[1], q.dims[2], q.dims[3], k.dims[2], v.dims[3]);
    let mut values = Vec::new();
    for (b, h) in (0..q.dims[0] * heads).map(|i| (i / heads, i % heads)) {
        let [key, value] = [k, v].map(|x| head(x, b, h / (heads / k.dims[1])));
        let mut scores = operations::matmul(
            &head(q, b, h),
            &key.view(&[depth, keys], &[1, depth], 0),
            &[queries, keys],
        )?;
        let bias = mask.map(|mask| head(mask, b, h).expand(&scores.dims));
        for (i, score) in scores.values.iter_mut().enumerate() {
            let is_hidden =
                lead.is_some_and(|lead| (i % keys) as isize > (i / keys) as isize + lead);
            *score = if is_hidden {
                f32::NEG_INFINITY
            } else {
                *score * scale + bias.as_ref().map_or(0.0, |bias| bias.values[i])
            };
        }
        // A query that sees no key gives zeros.
        let weights = operations::softmax(&scores, 1, false)?.zip(&scores, |weight, score| {
            if score.is_finite() { weight } else { 0.0 }
        });
        values.extend(operations::matmul(&weights, &value, &[queries, width])?.values);
    }
    Ok(Tensor {
        dims: vec![q.dims[0], heads, queries, width],
        values,
    })
}

pub(super) fn random(dice: &mut Dice) -> String {
    if dice.long {
        let (queries, depth) = (dice.pick(&[1, 2, 9]), dice.pick(&[8, 16]));
        let (keys, mask) = (dice.long_size(depth), dice.pick(&["none", "buffer_1d"]));
        return format!(
            "--dt={} --ktag=abdc --mask-type={mask} 1x1x{queries}x{depth}:1x1x{depth}x{keys}:1x1x{keys}x{depth}",
            dice.floats(4)
        );
    }
    let (batch, groups) = (dice.size(2), dice.size(2));
    let heads = groups * dice.pick(&[1, 1, 2, 3]);
    // Up to 8 queries get the kernels for decoding, which split many keys among work-groups.
    let [queries, keys] = match (dice.tiny, dice.one_in(3)) {
        (true, true) => [dice.size(3), dice.size(5)],
        (true, false) => [8 + dice.size(2), dice.size(5)],
        (false, true) => [dice.pick(&[1, 1, 2, 5, 8]), dice.size(1200)],
        (false, false) => [8 + dice.size(190), dice.size(200)],
    };
    let depth = if dice.tiny || dice.one_in(3) {
        dice.size(if dice.tiny { 8 } else { 140 })
    } else {
        dice.pick(&[32, 64, 128])
    };
    let width = if dice.one_in(4) {
        dice.size(depth + 4)
    } else {
        depth
    };
    let [qtag, vtag, dtag] =
        [(); 3].map(|()| dice.pick(&["abcd", "abcd", "abcd", "acbd", "acbd", "abdc", "aBcd2b"]));
    let ktag = dice.pick(&["abdc", "abdc", "adbc", "abcd"]);
    let mask = dice.pick(&[
        "none",
        "buffer",
        "causal_top_left",
        "causal_bottom_right",
        "buffer+causal_top_left",
    ]);
    let mask_dims = text(&dice.squashed(&[batch, heads, queries, keys]));
    let (types, scale, placement) = (
        dice.floats(4),
        dice.pick(&[
            "",
            "",
            "",
            "0.3",
            "0.14",
            "-0.3",
            "0",
            "1e-35",
            "1048576000",
            "-1e25",
        ]),
        dice.placement(&[]),
    );
    let cache = cache::random(dice, batch, keys, mask.contains("causal"));
    format!(
        "{cache}--dt={types} --qtag={qtag} --ktag={ktag} --vtag={vtag} --dtag={dtag} --mask-type={mask} --mask-dims={mask_dims} \
         --scale={scale} {placement} {batch}x{heads}x{queries}x{depth}:{batch}x{groups}x{depth}x{keys}:{batch}x{groups}x{keys}x{width}"
    )
}
