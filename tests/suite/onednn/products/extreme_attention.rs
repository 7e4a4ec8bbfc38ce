//! Attention with huge scores, scales, masks and values.

use half::{bf16, f16};
use xpu_core::Device;
use xpu_onednn::DataType::{Bf16, F16, F32};
use xpu_onednn::{Arg, Attention, AttentionBuilder, DataType, Engine};
use xpu_tests::{Case, Result, cases};

use super::attention::TILED_QUERIES;
use super::cost::Cost;
use super::instructions::has_wgmma;
use crate::support::{check, check_constant, desc, engines, typed, values};

pub(super) fn cases() -> Vec<Case> {
    cases![
        equal_huge_scores_give_the_values.costly().large(),
        a_huge_scale_picks_one_key.costly().many_builds().large(),
        the_largest_values_do_not_overflow
            .costly()
            .many_builds()
            .large(),
        the_lowest_mask_hides_nothing_if_all_keys_have_it
            .costly()
            .many_builds()
            .large(),
        many_small_weights_count.costly().many_builds().large(),
        the_same_hold_on_wgmma.needs("wgmma", has_wgmma),
    ]
}

const DEPTH: usize = 64;
const KEYS: usize = 150;

/// Enough for the kernels for decoding to split them.
const MANY_KEYS: usize = 1100;
/// The queries and keys of a problem for those kernels, and of one for the tiled ones.
const SIZES: [[usize; 2]; 2] = [[3, MANY_KEYS], [TILED_QUERIES, KEYS]];

/// With `f32` results.
fn builder(data_type: DataType, sizes: [usize; 2]) -> AttentionBuilder {
    let [query, cache] = sizes.map(|length| typed(&[1, 1, length, DEPTH], data_type, "abcd"));
    Attention::builder(&query, &cache, &cache, &desc(query.dims(), "abcd"))
}

/// `count` rows, of which each holds one value.
fn rows(count: usize, value: impl Fn(usize) -> f32) -> Vec<f32> {
    (0..count * DEPTH).map(|i| value(i / DEPTH)).collect()
}

fn equal_huge_scores_give_the_values(device: &Device) -> Result<()> {
    let engine = Engine::of(device);
    for size in [133_120.0, 1.5 * 2f32.powi(58)] {
        for sign in [1.0, -1.0] {
            let inputs = [
                (Arg::Query, sign * size),
                (Arg::Key, size),
                (Arg::Value, size),
            ];
            for scale in [0.125, 1_048_576_000.0, -3.0, 0.0] {
                for sizes in SIZES {
                    let attention = builder(Bf16, sizes).scale(scale).build(&engine)?;
                    check_constant(attention, &inputs, size.into(), 1e-6)?;
                }
            }
        }
    }
    Ok(())
}

fn a_huge_scale_picks_one_key(device: &Device) -> Result<()> {
    [3, TILED_QUERIES]
        .into_iter()
        .try_for_each(|queries| picks_one_key(device, queries))
}

fn picks_one_key(device: &Device, queries: usize) -> Result<()> {
    // The scores rise with the keys, and each key's value is its number.
    let (query, cache) = (rows(queries, |_| 1.0), rows(KEYS, |key| key as f32));
    let inputs = [
        (Arg::Query, &query[..]),
        (Arg::Key, &cache),
        (Arg::Value, &cache),
    ];
    for engine in &engines(device)[1..] {
        for scale in [1_048_576_000.0, 1e38, f32::MAX, -1_048_576_000.0, f32::MIN] {
            let picked = if scale > 0.0 { KEYS - 1 } else { 0 };
            let attention = builder(Bf16, [queries, KEYS]).scale(scale).build(engine)?;
            check(
                attention,
                &inputs,
                &vec![picked as f64; queries * DEPTH],
                1e-6,
            )?;
        }
    }
    Ok(())
}

fn the_largest_values_do_not_overflow(device: &Device) -> Result<()> {
    largest_values(device, [KEYS, KEYS])?;
    largest_values(device, [3, MANY_KEYS])
}

fn largest_values(device: &Device, sizes: [usize; 2]) -> Result<()> {
    for engine in &engines(device)[1..] {
        for (data_type, largest) in [
            (F32, f32::MAX),
            (Bf16, bf16::MAX.into()),
            (F16, f16::MAX.into()),
        ] {
            let [heads, cache] = sizes.map(|rows| typed(&[1, 1, rows, DEPTH], data_type, "abcd"));
            let (query, key, value) = (
                values(&heads, 1),
                values(&cache, 2),
                rows(sizes[1], |_| largest),
            );
            let inputs = [
                (Arg::Query, &query[..]),
                (Arg::Key, &key),
                (Arg::Value, &value),
            ];
            let attention = Attention::builder(&heads, &cache, &cache, &heads).scale(0.02);
            check(
                attention.build(engine)?,
                &inputs,
                &vec![largest.into(); query.len()],
                1e-5,
            )?;
        }
    }
    Ok(())
}

/// The scores are so low that adding this mask to them overflows.
fn the_lowest_mask_hides_nothing_if_all_keys_have_it(device: &Device) -> Result<()> {
    let inputs = [
        (Arg::Query, -1e17),
        (Arg::Key, 1e17),
        (Arg::Value, 3.0),
        (Arg::Mask, f32::MIN),
    ];
    for engine in &engines(device)[1..] {
        for sizes in SIZES {
            let attention = builder(Bf16, sizes).mask(&desc(&[1, 1, 1, sizes[1]], "abcd"));
            check_constant(attention.build(engine)?, &inputs, 3.0, 1e-6)?;
        }
    }
    Ok(())
}

/// Every key but the first has a weight of e^-18, which f16 alone would round to 0.
fn many_small_weights_count(device: &Device) -> Result<()> {
    [3, TILED_QUERIES]
        .into_iter()
        .try_for_each(|queries| small_weights(device, queries))
}

fn small_weights(device: &Device, queries: usize) -> Result<()> {
    const MANY: usize = 2000;
    let but_first = |value| rows(MANY, move |key| if key == 0 { 0.0 } else { value });
    let (query, key, value) = (
        rows(queries, |_| 1.0),
        but_first(-2.25),
        but_first(60_000.0),
    );
    let inputs = [
        (Arg::Query, &query[..]),
        (Arg::Key, &key),
        (Arg::Value, &value),
    ];
    let others = (MANY - 1) as f64 * (-18f64).exp();
    let wanted = vec![60_000.0 * others / (1.0 + others); queries * DEPTH];
    check(
        builder(F16, [queries, MANY]).build(&Engine::of(device))?,
        &inputs,
        &wanted,
        2e-3,
    )
}

/// Problems of these sizes get those kernels only by force.
fn the_same_hold_on_wgmma(device: &Device) -> Result<()> {
    let engine = Engine::of(device);
    let build = |builder: AttentionBuilder| builder.force_tiling("wgmma:128x128x64").build(&engine);
    let plain = || builder(Bf16, [KEYS, KEYS]);

    let size = 1.5 * 2f32.powi(58);
    let inputs = [Arg::Query, Arg::Key, Arg::Value].map(|arg| (arg, size));
    check_constant(build(plain())?, &inputs, size.into(), 1e-6)?;

    let inputs = [
        (Arg::Query, -1e17),
        (Arg::Key, 1e17),
        (Arg::Value, 3.0),
        (Arg::Mask, f32::MIN),
    ];
    let masked = plain().mask(&desc(&[1, 1, 1, KEYS], "abcd"));
    check_constant(build(masked)?, &inputs, 3.0, 1e-6)?;

    let (ones, rising) = (rows(KEYS, |_| 1.0), rows(KEYS, |key| key as f32));
    let inputs = [
        (Arg::Query, &ones[..]),
        (Arg::Key, &rising),
        (Arg::Value, &rising),
    ];
    let last = vec![(KEYS - 1) as f64; ones.len()];
    check(build(plain().scale(1e38))?, &inputs, &last, 1e-6)?;

    for (data_type, largest) in [(Bf16, f32::from(bf16::MAX)), (F16, f16::MAX.into())] {
        let heads = typed(&[1, 1, KEYS, DEPTH], data_type, "abcd");
        let (query, key, value) = (
            values(&heads, 1),
            values(&heads, 2),
            rows(KEYS, |_| largest),
        );
        let inputs = [
            (Arg::Query, &query[..]),
            (Arg::Key, &key),
            (Arg::Value, &value),
        ];
        let attention = build(Attention::builder(&heads, &heads, &heads, &heads).scale(0.02))?;
        check(attention, &inputs, &vec![largest.into(); query.len()], 1e-5)?;
    }
    Ok(())
}
