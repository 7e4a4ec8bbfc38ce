//! Every tiling for Intel's GPUs, with their built-ins emulated, against libdnnl.

use std::cell::Cell;

use anyhow::{Context, ensure};
use xpu_check::Settings;
use xpu_core::Device;
use xpu_onednn::{Attention, Convolution, Matmul};
use xpu_tests::{Case, Result, can_emulate_xmx, cases};

use crate::{all_pass, check, has_own_compiler};

pub(crate) fn cases() -> Vec<Case> {
    let all = cases![
        matmul_in_rows,
        matmul_transposed,
        quantized_matmul,
        convolution,
        causal_attention,
        masked_attention,
        what_2d_blocks_cannot_read_falls_back,
        split_and_long_sums,
        a_planted_layout_fails,
    ];
    let where_it_runs = |case: Case| {
        case.large()
            .needs("sub-groups for emulating XMX", can_emulate_xmx)
            .needs("a compiler of its own", has_own_compiler)
    };
    all.into_iter().map(where_it_runs).collect()
}

struct Tiling {
    /// The options that force it.
    options: String,
    tile: [usize; 3],
    is_xmx: bool,
}

impl Tiling {
    /// `on_xmx`, or `otherwise` for a tiling of plain multiply-adds.
    fn types<'a>(&self, on_xmx: &'a str, otherwise: &'a str) -> &'a str {
        if self.is_xmx { on_xmx } else { otherwise }
    }
}

fn passes(device: &Device, driver: &str, arguments: &str) -> Result<()> {
    all_pass(&check(device, driver, arguments, &Settings::default())?)
}

/// Checks the `problem` for each of the `listed` tilings that is for Intel's GPUs.
fn each_passes(
    device: &Device,
    driver: &str,
    listed: Vec<(&str, String, [usize; 3])>,
    problem: impl Fn(&Tiling) -> String,
) -> Result<()> {
    let mut count = 0;
    for (_, name, tile) in listed {
        let (variant, _) = name.split_once(':').context("a variant's name")?;
        let dispatch = match variant {
            "xmx8" | "xmx16" | "xmx2d" => variant,
            _ if name.ends_with("-xe8") => "xmx8",
            _ if name.ends_with("-xe16") => "xmx16",
            _ => continue,
        };
        let tiling = Tiling {
            options: format!("--dispatch={dispatch} --tiling={name}"),
            tile,
            is_xmx: variant != "fma",
        };
        let arguments = format!("{} {}", tiling.options, problem(&tiling));
        passes(device, driver, &arguments)?;
        count += 1;
    }
    ensure!(count > 0, "no tiling is for Intel's GPUs");
    Ok(())
}

/// Every kind of post-op. An offset of 32 elements keeps the alignment that 2D blocks need.
const AROUND: &str = "--offset=32 --attr-post-ops=sum:0.5+relu:0.25+mul:f16:per_tensor+add:f32:1";

/// The second problem is smaller than one sub-group's part, and shares the weights among its batches.
fn matmul_in_rows(device: &Device) -> Result<()> {
    each_passes(device, "matmul", Matmul::tilings(), |tiling| {
        let [m, n, k] = tiling.tile;
        let (m, n, k) = (m + 12, n + 40, 3 * k + 8);
        format!(
            "--dt={} --dtag=abc --bia-dt=f32 --bia-mask=4 {AROUND} \
             2x{m}x{k}:2x{k}x{n} 2x12x40:1x40x40",
            tiling.types("f16", "f32")
        )
    })
}

/// Odd sizes: the factors are padded first, and the results cannot be stored in blocks or vectors.
fn matmul_transposed(device: &Device) -> Result<()> {
    each_passes(device, "matmul", Matmul::tilings(), |tiling| {
        let [m, n, k] = tiling.tile;
        let (m, n, k) = (m + 21, n + 35, 2 * k + 28);
        format!(
            "--dt=bf16:bf16:{} --stag=acb --wtag=acb --dtag=abc {AROUND} 2x{m}x{k}:1x{k}x{n}",
            tiling.types("f32", "bf16")
        )
    })
}

/// The tilings take turns at the formats. K ends in the middle of a step of 64.
fn quantized_matmul(device: &Device) -> Result<()> {
    const FORMATS: [(&str, &str); 3] = [
        ("s4", "--attr-scales=wei:7:f16:32x1"),
        (
            "u4",
            "--attr-scales=wei:7:f32:32x1 --attr-zero-points=wei:7:f32:32x1",
        ),
        ("s8", "--attr-scales=wei:7:f32:16x1"),
    ];
    let (turn, mut tilings) = (Cell::new(0), Matmul::tilings());
    // The tilings of plain multiply-adds all read the weights alike, so the smallest stand for them.
    tilings.retain(|(_, name, _)| !name.starts_with("fma:") || name.starts_with("fma:32x"));
    each_passes(device, "matmul", tilings, |tiling| {
        let [m, n, k] = tiling.tile;
        let (m, n, k) = (m + 12, n + 21, (2 * k).max(64) + 32);
        let (codes, groups) = FORMATS[turn.replace(turn.get() + 1) % FORMATS.len()];
        let src = tiling.types(["bf16", "f16"][turn.get() % 2], "f32");
        format!(
            "--dt={src}:{codes}:f32 {groups} --wtag=acb --dtag=abc {AROUND} 1x{m}x{k}:1x{k}x{n}"
        )
    })
}

fn convolution(device: &Device) -> Result<()> {
    each_passes(device, "conv", Convolution::tilings(), |tiling| {
        let [m, n, _] = tiling.tile;
        let (height, channels) = (m / 7 + 1, n + 3);
        format!(
            "--dt={} --stag=acdb --dtag=acdb {AROUND} \
             mb2ic32oc{channels}_ih{height}oh{height}kh3ph1_iw13ow7kw2sw2pw1",
            tiling.types("bf16", "f32")
        )
    })
}

/// `heads` are the batch and the heads of the queries, and then of the keys.
fn attention(heads: [&str; 2], [queries, keys]: [usize; 2], depths: [usize; 2]) -> String {
    let ([own, shared], [depth, value_depth]) = (heads, depths);
    format!("{own}x{queries}x{depth}:{shared}x{depth}x{keys}:{shared}x{keys}x{value_depth}")
}

/// With the larger scale, the highest score rises at many steps.
fn causal_attention(device: &Device) -> Result<()> {
    each_passes(device, "sdpa", Attention::tilings(), |tiling| {
        let [queries, _, depth] = tiling.tile;
        format!(
            "--dt=f16 --qtag=acbd --ktag=adbc --vtag=acbd --dtag=acbd --offset=32 --scale=,1 \
             --mask-type=causal_bottom_right {}",
            attention(["1x2", "1x1"], [queries + 5, queries + 46], [depth; 2])
        )
    })
}

/// The second problem is a step of decoding.
fn masked_attention(device: &Device) -> Result<()> {
    each_passes(device, "sdpa", Attention::tilings(), |tiling| {
        let [queries, _, depth] = tiling.tile;
        let depths = [depth - 3, depth - 9];
        format!(
            "--dt=bf16:bf16:bf16:f32 --ktag=abdc --offset=32 --mask-type=buffer {} {}",
            attention(["2x1", "2x1"], [queries + 3, 107], depths),
            attention(["1x4", "1x2"], [1, 75], depths)
        )
    })
}

/// The emulation gives NaN for a matrix that breaks one of the rules for a 2D block.
fn what_2d_blocks_cannot_read_falls_back(device: &Device) -> Result<()> {
    let emulated = "--dispatch=xmx2d --dt=f16 --dtag=abx";
    for problem in [
        // Memories that start at 16 bytes, and at 2.
        "--offset=8,1 40x64:64x48",
        // Lines of less than 64 bytes, in each matrix.
        "40x24:24x48 40x64:64x24",
        // The second batch's A starts 16 bytes into a cache line.
        "2x41x40:2x40x48",
    ] {
        passes(device, "matmul", &format!("{emulated} {problem}"))?;
    }
    let narrow = "--stag=acdb mb1ic24oc40_ih6oh6kh3ph1";
    passes(device, "conv", &format!("{emulated} {narrow}"))?;
    let heads = attention(["1x2", "1x2"], [21, 45], [40; 2]);
    let shifted = format!("{emulated} --ktag=abdc --offset=0,8 {heads}");
    passes(device, "sdpa", &shifted)
}

fn split_and_long_sums(device: &Device) -> Result<()> {
    for dispatch in ["xmx8", "xmx2d"] {
        let options = format!("--dispatch={dispatch} --dt=bf16:bf16:f32 --dtag=ab");
        let split = "--attr-post-ops=relu 20x4104:4104x40";
        passes(device, "matmul", &format!("{options} {split}"))?;
        let codes = "--dt=bf16:s4:f32 --wtag=ba --attr-scales=wei:3:f16:32x1";
        passes(
            device,
            "matmul",
            &format!("{options} {codes} 20x4128:4128x40"),
        )?;
        let long = "--data=constant 8x100000:100000x32";
        passes(device, "matmul", &format!("{options} {long}"))?;
        let heads = attention(["1x1", "1x1"], [9, 33_000], [32; 2]);
        let long = format!("--dispatch={dispatch} --dt=bf16 --ktag=abdc --data=offset {heads}");
        passes(device, "sdpa", &long)?;
    }
    Ok(())
}

fn a_planted_layout_fails(device: &Device) -> Result<()> {
    let (product, heads) = ("40x64:64x48", attention(["1x1", "1x1"], [20, 40], [32; 2]));
    let (transposed, heads) = (
        format!("--wtag=ba {product}"),
        format!("--ktag=abdc {heads}"),
    );
    let quantized = format!("--dt=f16:s4:f16 --attr-scales=wei:3:f16:32x1 {transposed}");
    for (dispatch, built_in, driver, problem) in [
        ("xmx2d", "dpas", "matmul", product),
        ("xmx2d", "read", "matmul", product),
        ("xmx2d", "read_transform", "matmul", product),
        ("xmx2d", "read_transpose", "matmul", &transposed),
        ("xmx2d", "write", "matmul", product),
        ("xmx2d", "local_write", "matmul", &quantized),
        ("xmx16", "local_read", "matmul", product),
        ("xmx8", "local_write", "matmul", product),
        ("xmx2d", "read_transform", "sdpa", &heads),
        ("xmx8", "local_write", "sdpa", &heads),
    ] {
        let arguments = format!("--dispatch={dispatch} --dt=f16 --dtag=abx {problem}");
        passes(device, driver, &arguments)?;
        let planted = format!("--plant={built_in} {arguments}");
        let report = check(device, driver, &planted, &Settings::default())?;
        ensure!(
            matches!(&report.failed[..], [line] if line.contains("are wrong")),
            "{driver} {planted}: {report}\n{:?}",
            report.failed
        );
    }
    Ok(())
}
