//! What becomes of an XMX kernel that gives wrong results, or that the driver cannot build.

use anyhow::ensure;
use xpu_core::Device;
use xpu_onednn::DataType::{Bf16, F16, F32};
use xpu_onednn::{Attention, Dispatch, Engine, Matmul};
use xpu_tests::{Case, Result, can_emulate_xmx, cases};

use super::cost::Cost;
use super::matmul::check_matmul;
use super::xmx::EMULATION;
use super::{attention, quantized};
use crate::child::{self, Role};
use crate::support::{second_handle, typed};

pub(crate) const ROLES: &[Role] = &[("build_on_xmx", build_on_xmx)];

pub(super) fn cases() -> Vec<Case> {
    let all = cases![
        each_kernel_is_checked_once.costly(),
        a_wrong_instruction_is_not_used.costly(),
        a_wrong_block_read_leaves_the_other_xmx_kernels.costly(),
        a_kernel_that_does_not_build_is_passed_over.costly(),
    ];
    let where_it_runs = |case: Case| case.many_builds().needs(EMULATION, can_emulate_xmx);
    all.into_iter().map(where_it_runs).collect()
}

/// Emulates a GPU with 2D block I/O.
fn xe2(device: &Device, planted: Option<&'static str>, self_check: bool) -> Engine {
    Engine::of(device).with_dispatch(Dispatch::Emulated {
        lanes: 16,
        blocks: true,
        planted,
        self_check,
    })
}

/// Checks a matmul and an attention, and names their implementations.
fn both(engine: &Engine) -> Result<[&'static str; 2]> {
    let square = typed(&[32, 32], F16, "ab");
    let layer = attention::Layer {
        data_types: [F16; 4],
        depths: [32, 32],
        ..attention::LAYER
    };
    Ok([
        check_matmul(engine, [&square; 3], None)?,
        layer.check(engine)?,
    ])
}

fn build_on_xmx(device: &Device) -> Result<()> {
    let engine = xe2(device, None, true);
    for (size, data_type, tag) in [(32, F16, "ab"), (48, F16, "ab"), (32, Bf16, "ba")] {
        let [rows, any] = ["ab", tag].map(|tag| typed(&[size, size], data_type, tag));
        let matmul = Matmul::builder(&rows, &any, &rows).force_tiling("xmx2d:64x64x32");
        matmul.build(&engine)?;
    }
    // Rows of 100 floats are stored in blocks, although they are not whole chunks. Rows of 99 are not.
    for (n, k) in [(100, 33), (99, 32)] {
        let [src, weights] = [[32, k], [k, n]].map(|dims| typed(&dims, F16, "ab"));
        let matmul = Matmul::builder(&src, &weights, &typed(&[32, n], F32, "ab"));
        matmul.force_tiling("xmx2d:64x64x32").build(&engine)?;
    }
    for format in [quantized::Q4_1, quantized::Q6_K] {
        let matmul = quantized::Layer::new([32, 32, 64], Bf16, format).builder();
        matmul.force_tiling("xmx2d:64x64x32").build(&engine)?;
    }
    let dg2 = engine.with_dispatch(Dispatch::EmulatedXmx {
        lanes: 8,
        faulty: false,
    });
    let matmul = quantized::Layer::new([32, 32, 64], F16, quantized::Q4_0).builder();
    matmul.force_tiling("xmx8:32x32x32").build(&dg2)?;
    let heads = typed(&[1, 1, 9, 32], F16, "abcd");
    Attention::builder(&heads, &heads, &heads, &heads).build(&engine)?;
    Ok(())
}

fn each_kernel_is_checked_once(device: &Device) -> Result<()> {
    let (stdout, _) = child::run("build_on_xmx", device, &[("ONEDNN_VERBOSE", "1")])?;
    let checks: Vec<_> = (stdout.lines())
        .filter_map(|line| Some(line.split_once(",self-check,")?.1))
        .collect();
    let expected = [
        "gemm xmx2d:64x64x32 f16:f16 nnn,passed",
        "gemm xmx2d:64x64x32 bf16:bf16 ntn,passed",
        "gemm xmx2d:64x64x32 f16:f32 nnn odd,passed",
        "gemm xmx2d:64x64x32 f16:f32 nnn ragged,passed",
        "gemm xmx2d:64x64x32 bf16*u4/f16/f32:f32 ntn,passed",
        "gemm xmx2d:64x64x32 bf16*s8/f32:f32 ntn,passed",
        "gemm xmx8:32x32x32 f16*s4/f16:f32 ntn,passed",
        "attention xmx2d:64x32x32 f16:f16,passed",
    ];
    ensure!(checks == expected, "{checks:#?}");
    Ok(())
}

fn a_wrong_instruction_is_not_used(device: &Device) -> Result<()> {
    let faulty = Dispatch::EmulatedXmx {
        lanes: 8,
        faulty: true,
    };
    let names = both(&Engine::of(device).with_dispatch(faulty))?;
    ensure!(names == ["ocl:gemm:fma", "ocl:ref"], "{names:?}");
    let layer = quantized::Layer::new([32, 32, 64], F16, quantized::Q4_0);
    let name = layer.check(&Engine::of(device).with_dispatch(faulty), None)?;
    ensure!(name == "ocl:gemm:fma", "{name} ran on quantised weights");
    Ok(())
}

fn a_wrong_block_read_leaves_the_other_xmx_kernels(device: &Device) -> Result<()> {
    let engine = xe2(&second_handle(device)?, Some("READ_TRANSFORM"), true);
    let names = both(&engine)?;
    ensure!(names == ["ocl:gemm:xmx", "ocl:fused:xmx"], "{names:?}");
    let built: Vec<_> = engine.programs().into_iter().map(|it| it.0).collect();
    for name in [
        "gemm_xmx2d",
        "gemm_xmx16",
        "attention_xmx2d",
        "attention_xmx",
    ] {
        ensure!(built.contains(&name), "{name} is not among {built:?}");
    }
    Ok(())
}

/// No XMX program compiles with a name in it that it does not declare.
fn a_kernel_that_does_not_build_is_passed_over(device: &Device) -> Result<()> {
    for self_check in [false, true] {
        let names = both(&xe2(device, Some("UNDECLARED"), self_check))?;
        ensure!(names == ["ocl:gemm:fma", "ocl:ref"], "{names:?}");
    }
    Ok(())
}
