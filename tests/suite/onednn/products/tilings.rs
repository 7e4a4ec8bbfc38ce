//! Forces every tiling of every family, on a problem that fills several tiles and leaves ragged
//! edges. Left to choose, problems of a test's size get only the smallest tilings.

use anyhow::{Context, bail, ensure};
use xpu_core::{Device, DeviceType};
use xpu_onednn::DataType::{Bf16, F16, F32};
use xpu_onednn::{Attention, Causal, Convolution, DataType, Dispatch, Engine, Matmul};
use xpu_tests::{Case, Result, cases};

use super::cost::Cost;
use super::instructions::{BLOCK_IO_2D, Instruction, has_wgmma, instruction};
use super::matmul::check_matmul_with_tiling;
use super::{attention, convolution, quantized};
use crate::support::{desc, refused, second_handle, typed};

pub(super) fn cases() -> Vec<Case> {
    cases![
        of_gemv.costly().many_builds(),
        of_matmul.costly().many_builds().large(),
        of_quantized_matmul.costly().many_builds().large(),
        of_convolution.costly().many_builds().large(),
        of_attention.costly().many_builds().large(),
        one_that_cannot_run_is_an_error.slow_to_simulate(),
    ]
}

const GEMV: &str = "ocl:gemv";

/// A tiling, and an engine and a type that it must run with.
struct Forced {
    implementation: &'static str,
    name: String,
    tile: [usize; 3],
    engine: Engine,
    data_type: DataType,
}

/// The engine and the type that can get this tiling, or `None` if the device cannot. A new variant
/// is an error until it is listed here.
fn engine_and_type(
    device: &Device,
    name: &str,
    [m, n, k]: [usize; 3],
) -> Result<Option<(Engine, DataType)>> {
    let properties = device.properties();
    let with = |dispatch| Engine::of(device).with_dispatch(dispatch);
    // A real GPU ignores `Dispatch::Cpu` for these primitives.
    let cpu = (properties.device_type != DeviceType::Gpu).then(|| with(Dispatch::Cpu));
    let has_16_lanes = properties.simd_width >= Some(16);
    // The conformance suite runs Intel's tilings under emulation, so here only its GPUs do. They go
    // without self-checks, which build programs of their own.
    let xe = |is_own: bool| {
        (properties.device_type == DeviceType::Gpu && is_own).then(|| with(Dispatch::UncheckedXmx))
    };
    let xmx = |lanes| instruction(device) == Some(Instruction::Xmx(lanes));
    let broadcast = |lanes| {
        let smallest = properties.sub_group_sizes.iter().min();
        let has_them = device.has_extension("cl_intel_subgroups") && smallest == Some(&lanes);
        // The largest tile for sub-groups of 8 needs the large register file, which comes with XMX.
        let has_room = [m, n] != [128, 128] || xmx(lanes);
        xe(has_them && has_room)
    };
    let (variant, _) = name.split_once(':').context("a variant's name")?;
    let (engine, data_type) = match variant {
        "fma" if name.ends_with("-xe8") => (broadcast(8), F32),
        "fma" if name.ends_with("-xe16") => (broadcast(16), F32),
        "fma" => (Some(with(Dispatch::Gpu)), F32),
        "cpu8" | "panels8" => (cpu.filter(|_| !has_16_lanes), F32),
        "cpu16" | "panels16" => (cpu.filter(|_| has_16_lanes), F32),
        "xmx8" => (xe(xmx(8)), F16),
        "xmx16" => (xe(xmx(16)), Bf16),
        "xmx2d" => (xe(device.has_extension(BLOCK_IO_2D)), F16),
        "mma" => {
            // Only the data centre GPUs have the 144 KiB of local memory that the largest takes.
            let fits = |capability| [m, n] != [128, 256] || matches!(capability, 80 | 90 | 100);
            let has_it = matches!(instruction(device), Some(Instruction::Mma(own)) if fits(own));
            (has_it.then(|| with(Dispatch::Auto)), Bf16)
        }
        "qgemv" => (Some(with(Dispatch::Gpu)), F32),
        "qgemv8" => (cpu.filter(|_| !has_16_lanes), F32),
        "qgemv16" => (cpu.filter(|_| has_16_lanes), F32),
        "qmma" => {
            // The tiles with a large share of k take more than the 99 KiB of a desktop GPU.
            let fits = |capability| m * k <= 16 * 1024 || matches!(capability, 80 | 90 | 100);
            let has_it = matches!(instruction(device), Some(Instruction::Mma(own)) if fits(own));
            (has_it.then(|| with(Dispatch::Auto)), Bf16)
        }
        // These go without self-checks too.
        "wgmma" | "qwgmma" => (
            has_wgmma(device).then(|| with(Dispatch::UncheckedXmx)),
            Bf16,
        ),
        // On a GPU the tile depends on how many elements fill a load of 16 bytes.
        "skinny" => match [n, k] {
            [_, 8] => (cpu, F32),
            [16, 128] | [32, 64] => (Some(with(Dispatch::Gpu)), F32),
            [16, 256] | [64, 128] => (Some(with(Dispatch::Gpu)), Bf16),
            _ => bail!("this test does not know which type gets {name}"),
        },
        _ => bail!("this test does not know which devices have {name}"),
    };
    Ok(engine.map(|engine| (engine, data_type)))
}

/// Calls `check` with each of `tilings` that the device has. It must return the name of the
/// implementation, and its primitive's kernel must be the only one whose settings contain `mark`.
fn force_each(
    device: &Device,
    tilings: Vec<(&'static str, String, [usize; 3])>,
    mark: &str,
    check: impl Fn(&Forced) -> Result<&'static str>,
) -> Result<()> {
    // With a new engine, each tiling's program is new, and so shows what that primitive was built of.
    let device = &second_handle(device)?;
    let programs = || {
        let all = Engine::of(device).programs().into_iter();
        all.map(|(_, settings, _)| settings)
            .filter(|settings| settings.contains("TILE_M") && settings.contains(mark))
            .collect::<Vec<_>>()
    };
    let mut ran = Vec::new();
    for (implementation, name, tile) in tilings {
        let Some((engine, data_type)) = engine_and_type(device, &name, tile)? else {
            continue;
        };
        let forced = Forced {
            implementation,
            name,
            tile,
            engine,
            data_type,
        };
        let (name, before) = (&forced.name, programs());
        let used = check(&forced).with_context(|| name.clone())?;
        ensure!(used == forced.implementation, "{used} ran, not {name}");

        let mut new = programs();
        new.retain(|settings| !before.contains(settings));
        let [m, n, k] = tile;
        let wanted = format!("#define TILE_M {m}\n#define TILE_N {n}\n#define TILE_K {k}\n");
        ensure!(
            matches!(&new[..], [settings] if settings.contains(&wanted)),
            "{name} was built as {new:#?}"
        );
        ran.push(forced.name);
    }
    ensure!(!ran.is_empty(), "the device has no tiling");
    println!("ran {}", ran.join(", "));
    Ok(())
}

/// Of a kernel with a sum post-op.
const WITH_POST_OPS: &str = "POST_OPS_READ_DST 1";

impl Forced {
    /// With a bias and every kind of post-op.
    fn matmul(&self, [m, n, k]: [usize; 3], weights_tag: &str) -> Result<&'static str> {
        let [src, weights, dst] = [([m, k], "ab"), ([k, n], weights_tag), ([m, n], "ab")]
            .map(|(dims, tag)| typed(&dims, self.data_type, tag));
        check_matmul_with_tiling(
            &self.engine,
            [&src, &weights, &dst],
            Some([&desc(&[1, n], "ab"), &desc(&[m, 1], "ab")]),
            Some(&self.name),
        )
    }
}

/// Whether a tiling takes only quantised weights.
fn is_for_codes(tiling: &str) -> bool {
    tiling.starts_with('q')
}

fn of_gemv(device: &Device) -> Result<()> {
    let mut tilings = Matmul::tilings();
    tilings.retain(|(implementation, name, _)| *implementation == GEMV && !is_for_codes(name));
    force_each(device, tilings, WITH_POST_OPS, |forced| {
        let [m, n, k] = forced.tile;
        // The layout of the weights decides the tiling: those that lie along k get the narrow ones.
        let along_k = if k == 8 { n <= 8 } else { n == 16 };
        // The rows decide the tiling too. The loop takes two steps of k at a time.
        let extents = [(m - 1).max(1), 2 * n + 9, 5 * k.max(64) + 3];
        forced.matmul(extents, if along_k { "ba" } else { "ab" })
    })
}

fn of_matmul(device: &Device) -> Result<()> {
    let mut tilings = Matmul::tilings();
    tilings.retain(|(implementation, name, _)| *implementation != GEMV && !is_for_codes(name));
    force_each(device, tilings, WITH_POST_OPS, |forced| {
        let [m, n, k] = forced.tile;
        // Five steps of k go all the way round the longest ring of stages. N is a multiple of 8, so
        // that results are stored as vectors, as a large aligned problem's are.
        forced.matmul([2 * m + 5, 2 * n + 8, 4 * k + 3], "ab")
    })
}

fn of_quantized_matmul(device: &Device) -> Result<()> {
    let mut tilings = Matmul::tilings();
    // Of `fma`'s tilings for any GPU, one has a packet for each work-item, and one leaves some without.
    let is_wanted = |name: &str| match name.split_once(':') {
        Some(("fma", tile)) => ["64x64x16", "128x64x16"].contains(&tile) || tile.contains("-xe"),
        Some(("skinny" | "mma" | "wgmma" | "panels8" | "panels16", _)) => false,
        _ => true,
    };
    tilings.retain(|(_, name, _)| is_wanted(name));
    force_each(device, tilings, WITH_POST_OPS, |forced| {
        let [m, n, k] = forced.tile;
        // The last step of k is ragged wherever a step is longer than the 32 that k is a multiple of.
        let extents = match forced.implementation {
            GEMV => [(m - 1).max(1), n + 24, k.max(256) + 32],
            _ => [m + 5, n + 24, 4 * k + 32],
        };
        let layer = quantized::Layer {
            post_ops: true,
            ..quantized::Layer::new(extents, forced.data_type, quantized::Q4_1)
        };
        layer.check(&forced.engine, Some(&forced.name))
    })
}

fn of_convolution(device: &Device) -> Result<()> {
    let mut tilings = Convolution::tilings();
    // This one cannot gather windows.
    tilings.retain(|(_, name, _)| name != "wgmma:192x192x64");
    force_each(device, tilings, WITH_POST_OPS, |forced| {
        let [m, n, k] = forced.tile;
        // The pixels of two images are the rows, and k is nine taps of the input channels. An odd
        // number of output channels takes the stores that are not vectors.
        let in_blocks = forced.name.starts_with("xmx2d");
        convolution::Layer {
            data_types: [forced.data_type; 3],
            groups: 1,
            channels: [if in_blocks { 32 } else { k / 4 + 1 }, 2 * n + 3],
            axes: &[[m / 7 + 1, 3, 1, 0, 1, 1], [7, 3, 1, 0, 1, 1]],
            tags: ["nhwc", "any", "nhwc"],
            post_ops: true,
            tiling: Some(&forced.name),
        }
        .check(&forced.engine)
    })
}

fn of_attention(device: &Device) -> Result<()> {
    force_each(device, Attention::tilings(), "MASK_TYPE", |forced| {
        let [queries, keys, depth] = forced.tile;
        // Some kernels hold both depths whole. The others loop over the keys' depth, and cut the
        // values' depth into parts as wide as a tile of keys.
        let depths = match (forced.implementation, keys) {
            ("ocl:fused:mma", _) | ("ocl:fused:xmx", ..64) => [depth - 3, depth - 8],
            _ => [2 * depth + 3, keys + 5],
        };
        attention::Layer {
            data_types: [forced.data_type; 4],
            heads: [1, 1],
            lengths: [2 * queries + 5, 2 * queries.max(keys) + 11],
            depths,
            causal: Some(Causal::BottomRight),
            tiling: Some(&forced.name),
            ..attention::LAYER
        }
        .check(&forced.engine)
    })
}

fn one_that_cannot_run_is_an_error(device: &Device) -> Result<()> {
    let engine = Engine::of(device).with_dispatch(Dispatch::Gpu);
    let (square, image) = (desc(&[32, 32], "ab"), desc(&[1, 1, 1, 1], "abcd"));
    let matmul = |tiling| {
        Matmul::builder(&square, &square, &square)
            .force_tiling(tiling)
            .build(&engine)
    };
    refused(matmul("mma:64x64x64"), "not both f16 or both bf16")?;
    refused(matmul("cpu8:192x256x128"), "not for this device")?;
    refused(matmul("skinny:4x16x128"), "more than 8")?;
    refused(matmul("fma:1x1x1"), "forced")?;
    let depthwise = Convolution::builder(&image, &image, &image);
    refused(depthwise.force_tiling("fma:1x1x1").build(&engine), "forced")?;
    let attention = Attention::builder(&image, &image, &image, &image);
    refused(attention.force_tiling("fma:1x1x1").build(&engine), "forced")
}
