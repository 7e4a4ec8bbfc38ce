//! The kernels on Hopper's `wgmma`. Problems of a test's size would get `mma.sync`, so these force a
//! tiling, and cover what `tilings.rs` does not: layouts, types, and many tiles for each work-group.

use anyhow::{Context, ensure};
use xpu_core::Device;
use xpu_onednn::DataType::{Bf16, F16, F32};
use xpu_onednn::{Arg, Attention, Causal, Convolution, Engine, Matmul, MemoryDesc};
use xpu_tests::{Case, Result, cases};

use super::instructions::has_wgmma;
use super::kv_cache::{Batch, paged};
use super::matmul::check_matmul_with_tiling;
use super::{attention, convolution};
use crate::support::{check, second_handle, typed};

pub(super) fn cases() -> Vec<Case> {
    let cases = cases![
        large_problems_get_it_and_small_ones_do_not,
        factors_and_results_lie_either_way,
        operands_of_any_layout_and_type,
        a_work_group_takes_many_tiles,
        splits_merge_in_the_same_launch,
        windows_are_gathered_or_read_as_a_matrix,
        attention_at_any_depth,
        a_mask_of_any_type_and_width,
        without_keys_the_mask_is_not_read,
        attention_with_more_tiles_than_cores,
        attention_on_pages_and_in_windows,
    ];
    let on_hopper = |case: Case| case.needs("wgmma", has_wgmma);
    cases.into_iter().map(on_hopper).collect()
}

/// Consumers that share a tile, that take turns, and whose tile ends inside a panel.
const TILINGS: [&str; 3] = ["wgmma:128x256x64", "wgmma:64x64x64", "wgmma:128x96x64"];

fn matmul(
    device: &Device,
    descs: [MemoryDesc; 3],
    operands: Option<[MemoryDesc; 2]>,
    tiling: &str,
) -> Result<()> {
    let operands = operands.as_ref().map(<[_; 2]>::each_ref);
    check_matmul_with_tiling(
        &Engine::of(device),
        descs.each_ref(),
        operands,
        Some(tiling),
    )
    .with_context(|| format!("{tiling} on {descs:?} with {operands:?}"))?;
    Ok(())
}

/// A failed self-check gives way to `mma.sync`, under the same implementation's name.
fn large_problems_get_it_and_small_ones_do_not(device: &Device) -> Result<()> {
    for (size, wanted) in [(64, false), (1024, true)] {
        let engine = Engine::of(&second_handle(device)?);
        let square = typed(&[size, size], Bf16, "ab");
        let image = typed(&[1, 64, size / 8, size / 8], F16, "any");
        let filters = typed(&[64, 64, 3, 3], F16, "any");
        let heads = typed(&[1, 16, size, 64], Bf16, "abcd");
        Matmul::builder(&square, &square, &square).build(&engine)?;
        (Convolution::builder(&image, &filters, &image).padding([1, 1], [1, 1])).build(&engine)?;
        Attention::builder(&heads, &heads, &heads, &heads).build(&engine)?;
        let sources = Vec::from_iter(engine.programs().into_iter().map(|(source, ..)| source));
        let has = |name| sources.contains(&name);
        let found = ["gemm_wgmma", "attention_wgmma", "gemm_mma", "attention_mma"].map(has);
        ensure!(
            found == [wanted, wanted, !wanted, !wanted],
            "{size} built {sources:?}"
        );
    }
    Ok(())
}

fn factors_and_results_lie_either_way(device: &Device) -> Result<()> {
    for tiling in TILINGS {
        for (tags, [m, n, k], dst_type) in [
            (["ab", "ba", "ab"], [136, 264, 200], F16),
            (["ba", "ab", "ba"], [136, 264, 72], F16),
            (["ba", "ba", "ba"], [131, 77, 70], F32),
            (["ab", "ab", "ab"], [9, 24, 24], F32),
            (["ab", "ba", "ab"], [1, 264, 40], Bf16),
        ] {
            let descs = [
                typed(&[m, k], F16, tags[0]),
                typed(&[k, n], F16, tags[1]),
                typed(&[m, n], dst_type, tags[2]),
            ];
            let operands = [typed(&[1, n], F16, "ab"), typed(&[m, n], F16, tags[2])];
            matmul(device, descs, Some(operands), tiling)?;
        }
    }
    Ok(())
}

fn operands_of_any_layout_and_type(device: &Device) -> Result<()> {
    let [m, n, k] = [72, 88, 64];
    for operand in [
        typed(&[m, n], Bf16, "ab"),
        typed(&[m, n], F32, "ab"),
        typed(&[m, n], Bf16, "ba"),
        typed(&[1, 1], F16, "ab"),
        typed(&[m, n + 1], Bf16, "ab").sub_view([m, n], [0, 1])?,
    ] {
        let descs = [[m, k], [k, n], [m, n]].map(|dims| typed(&dims, Bf16, "ab"));
        let operands = [typed(&[1, n], F32, "ab"), operand];
        matmul(device, descs, Some(operands), TILINGS[1])?;
    }
    Ok(())
}

/// Each batch is a tile. The ring of stages goes round many times, and ends at a different stage each time.
fn a_work_group_takes_many_tiles(device: &Device) -> Result<()> {
    let batches = 5 * device.properties().compute_units as usize + 7;
    for tiling in TILINGS.into_iter().chain(["wgmma:192x192x64"]) {
        for k in [24, 136] {
            let descs = [[9, k], [k, 16], [9, 16]]
                .map(|[rows, columns]| typed(&[batches, rows, columns], Bf16, "abc"));
            matmul(device, descs, None, tiling)?;
        }
    }
    Ok(())
}

fn splits_merge_in_the_same_launch(device: &Device) -> Result<()> {
    let device = &second_handle(device)?;
    for tiling in TILINGS {
        // The second run finds the counters as the first left them.
        for [batches, m, n, k] in [[1, 70, 72, 8200], [2, 20, 264, 4100]] {
            let descs = [[m, k], [k, n], [m, n]]
                .map(|[rows, columns]| typed(&[batches, rows, columns], Bf16, "abc"));
            let operands = [[1, 1, n], [batches, m, n]].map(|dims| typed(&dims, Bf16, "abc"));
            matmul(device, descs, Some(operands), tiling)?;
        }
    }
    for (source, settings, _) in Engine::of(device).programs() {
        ensure!(source != "sum_splits", "a second launch was built");
        ensure!(
            source != "gemm_wgmma" || settings.contains("SPLIT_K 1"),
            "k was not split: {settings}"
        );
    }
    Ok(())
}

fn windows_are_gathered_or_read_as_a_matrix(device: &Device) -> Result<()> {
    let pointwise = |size, stride| [size, 1, stride, 0, 0, 0];
    let cube = [5, 3, 1, 0, 1, 1];
    let layers: [(_, _, &[_], _); 8] = [
        (
            1,
            [72, 40],
            &[pointwise(12, 1); 2],
            ["nhwc", "ohwi", "nhwc"],
        ),
        (
            2,
            [16, 24],
            &[pointwise(12, 1); 2],
            ["nchw", "goihw", "nchw"],
        ),
        (1, [16, 24], &[pointwise(11, 2); 2], ["nhwc", "any", "nhwc"]),
        (
            1,
            [16, 24],
            &[[6, 1, 1, 0, 0, 2], pointwise(7, 1)],
            ["nhwc", "any", "nhwc"],
        ),
        (
            3,
            [5, 16],
            &[[17, 3, 2, 1, 2, 1], [9, 2, 1, 0, 1, 0]],
            ["nhwc", "goihw", "nchw"],
        ),
        (1, [24, 104], &[[200, 7, 1, 2, 9, 9]], ["ncw", "oiw", "ncw"]),
        (1, [8, 16], &[cube; 3], ["ndhwc", "odhwi", "ndhwc"]),
        (1, [512, 16], &[cube; 2], ["nhwc", "any", "nhwc"]),
    ];
    for tiling in &TILINGS[1..] {
        for (groups, channels, axes, tags) in layers {
            let layer = convolution::Layer {
                data_types: [F16; 3],
                groups,
                channels,
                axes,
                tags,
                post_ops: true,
                tiling: Some(tiling),
            };
            (layer.check(&Engine::of(device)))
                .with_context(|| format!("{tiling} on {axes:?} {tags:?}"))?;
        }
    }
    Ok(())
}

const SHALLOW: &str = "wgmma:128x128x64";
const DEEP: &str = "wgmma:128x128x128";

fn attention_at_any_depth(device: &Device) -> Result<()> {
    for (tiling, depths, dst_type, causal) in [
        (SHALLOW, [40, 40], F16, None),
        (SHALLOW, [8, 24], F32, Some(Causal::TopLeft)),
        (DEEP, [72, 80], F16, Some(Causal::BottomRight)),
        (DEEP, [128, 64], F16, None),
    ] {
        // With more queries than keys, a bottom-right mask leaves a whole tile of them without any.
        let layer = attention::Layer {
            data_types: [F16, F16, F16, dst_type],
            heads: [4, 2],
            lengths: [300, 140],
            depths,
            masked: causal.is_none(),
            causal,
            packed: true,
            tiling: Some(tiling),
        };
        (layer.check(&Engine::of(device))).with_context(|| format!("{depths:?}"))?;
    }
    Ok(())
}

/// Each query sees one key alone, whose value is its number. Rows of an even width are read in pairs.
fn a_mask_of_any_type_and_width(device: &Device) -> Result<()> {
    const QUERIES: usize = 70;
    for (mask_type, rows, keys) in [(F16, QUERIES, 140), (Bf16, 1, 256), (Bf16, QUERIES, 141)] {
        let [query, cache] = [QUERIES, keys].map(|length| typed(&[1, 1, length, 8], F16, "abcd"));
        let attention = Attention::builder(&query, &cache, &cache, &query)
            .mask(&typed(&[1, 1, rows, keys], mask_type, "abcd"))
            .force_tiling(SHALLOW)
            .build(&Engine::of(device))?;
        let seen = |query: usize| (37 * (query % rows) + 5) % keys;
        let hidden = |at| {
            if at % keys == seen(at / keys) {
                0.0
            } else {
                f32::NEG_INFINITY
            }
        };
        let mask = Vec::from_iter((0..rows * keys).map(hidden));
        let numbers = Vec::from_iter((0..keys * 8).map(|at| (at / 8) as f32));
        let zeros = vec![0.0; QUERIES * 8];
        let inputs = [
            (Arg::Query, &zeros[..]),
            (Arg::Key, &numbers),
            (Arg::Value, &numbers),
            (Arg::Mask, &mask),
        ];
        let expected = Vec::from_iter((0..zeros.len()).map(|at| seen(at / 8) as f64));
        check(attention, &inputs, &expected, 0.0)?;
    }
    Ok(())
}

/// There are enough queries for `wgmma`.
fn without_keys_the_mask_is_not_read(device: &Device) -> Result<()> {
    let [query, cache] = [128, 0].map(|length| typed(&[1, 140, length, 16], Bf16, "abcd"));
    let attention = Attention::builder(&query, &cache, &cache, &query)
        .mask(&typed(&[1, 1, 128, 0], F32, "abcd"))
        .build(&Engine::of(device))?;
    let ones = vec![1.0; query.element_count()];
    let inputs = [
        (Arg::Query, &ones[..]),
        (Arg::Key, &[]),
        (Arg::Value, &[]),
        (Arg::Mask, &[]),
    ];
    check(attention, &inputs, &vec![0.0; ones.len()], 0.0)
}

fn attention_with_more_tiles_than_cores(device: &Device) -> Result<()> {
    let heads = device.properties().compute_units as usize + 1;
    for (tiling, causal) in [(SHALLOW, Some(Causal::TopLeft)), ("wgmma:256x64x64", None)] {
        let layer = attention::Layer {
            data_types: [Bf16; 4],
            heads: [heads, heads],
            lengths: [260, 260],
            depths: [8, 8],
            masked: false,
            causal,
            tiling: Some(tiling),
            ..attention::LAYER
        };
        layer.check(&Engine::of(device)).context(tiling)?;
    }
    Ok(())
}

fn attention_on_pages_and_in_windows(device: &Device) -> Result<()> {
    for (tiling, depth) in [(DEEP, 128), ("wgmma:192x128x64", 64)] {
        for (page_size, window, missing_page) in [
            (Some(20), None, Some((3, -1))),
            (Some(100), Some(150), Some((1, i32::MAX))),
            (None, Some(7), None),
        ] {
            let batch = Batch {
                data_type: Bf16,
                queries: 140,
                depths: [depth; 2],
                capacity: 400,
                page_size,
                missing_page,
                window,
                tiling: Some(tiling),
                ..paged(&[400, 0, 141, 50, -3, 9999])
            };
            (batch.check(&Engine::of(device)))
                .with_context(|| format!("{tiling} {page_size:?} {window:?}"))?;
        }
    }
    Ok(())
}
