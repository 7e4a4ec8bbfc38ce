//! Intel's matrix instruction: emulated where kernels run, and disassembled where they only build.

use std::fs;
use std::process::Command;

use anyhow::{Context, ensure};
use xpu_core::{Device, Program};
use xpu_onednn::DataType::{Bf16, F16, F32, U8};
use xpu_onednn::{Attention, Convolution, Dispatch, Engine, Matmul};
use xpu_tests::{Case, Result, can_emulate_xmx, cases, executes};

use super::cost::Cost;
use super::instructions::BLOCK_IO_2D;
use super::matmul::check_matmul;
use super::quantized;
use super::{attention, convolution};
use crate::support::{desc, typed};

pub(super) const EMULATION: &str = "sub-groups for emulating XMX";

pub(super) fn cases() -> Vec<Case> {
    cases![
        emulated_on_8_lanes
            .costly()
            .many_builds()
            .needs(EMULATION, can_emulate_xmx),
        emulated_on_16_lanes
            .costly()
            .many_builds()
            .needs(EMULATION, can_emulate_xmx),
        every_family_builds.costly().builds_only(),
        it_becomes_dpas_without_spills.costly().builds_only().needs(
            "a capture profile with XMX",
            |device| {
                !executes() && device.has_extension("cl_intel_subgroup_matrix_multiply_accumulate")
            }
        ),
    ]
}

pub(super) fn emulating(device: &Device, lanes: u32) -> Engine {
    Engine::of(device).with_dispatch(Dispatch::EmulatedXmx {
        lanes,
        faulty: false,
    })
}

fn emulated_on_8_lanes(device: &Device) -> Result<()> {
    let engine = emulating(device, 8);
    let layer = convolution::Layer {
        data_types: [F16; 3],
        ..convolution::LAYER
    };
    ensure!(layer.check(&engine)? == "ocl:gemm:xmx");
    Ok(())
}

fn emulated_on_16_lanes(device: &Device) -> Result<()> {
    let engine = emulating(device, 16);
    let [src, weights, dst] = [[40, 72], [72, 24], [40, 24]].map(|dims| typed(&dims, Bf16, "ab"));
    ensure!(check_matmul(&engine, [&src, &weights, &dst], None)? == "ocl:gemm:xmx");
    let layer = attention::Layer {
        data_types: [Bf16; 4],
        lengths: [20, 70],
        depths: [40, 24],
        ..attention::LAYER
    };
    ensure!(layer.check(&engine)? == "ocl:fused:xmx");
    Ok(())
}

fn every_family_builds(device: &Device) -> Result<()> {
    let (square, row) = (desc(&[32, 32], "ab"), desc(&[1, 32], "ab"));
    let (image, point) = (desc(&[1, 5, 4, 4], "nhwc"), desc(&[5, 5, 1, 1], "any"));
    let (fast, general) = (
        Engine::of(device),
        Engine::of(device).with_dispatch(Dispatch::General),
    );
    let names = [
        Matmul::builder(&square, &square, &square)
            .build(&general)?
            .implementation(),
        Matmul::builder(&square, &square, &square)
            .build(&fast)?
            .implementation(),
        Matmul::builder(&desc(&[1, 4096], "ab"), &desc(&[4096, 32], "ab"), &row)
            .build(&fast)?
            .implementation(),
        Convolution::builder(&image, &point, &image)
            .build(&general)?
            .implementation(),
        Convolution::builder(&image, &point, &image)
            .build(&fast)?
            .implementation(),
        Convolution::builder(&image, &desc(&[5, 1, 1, 1], "any"), &image)
            .groups(5)
            .build(&fast)?
            .implementation(),
        Attention::builder(&image, &image, &image, &image)
            .build(&fast)?
            .implementation(),
    ];
    let expected = [
        "ocl:ref",
        "ocl:gemm:fma",
        "ocl:gemv",
        "ocl:ref",
        "ocl:gemm:fma",
        "ocl:depthwise",
        "ocl:decode:fma",
    ];
    ensure!(names == expected, "{names:?}");
    Ok(())
}

fn it_becomes_dpas_without_spills(device: &Device) -> Result<()> {
    let lanes = device
        .properties()
        .sub_group_sizes
        .iter()
        .copied()
        .min()
        .context("sub-groups")?;
    let engine = Engine::of(device).with_dispatch(Dispatch::UncheckedXmx);
    let (large, small) = (
        typed(&[4096, 4096], Bf16, "ab"),
        typed(&[32, 32], F16, "ba"),
    );
    let (image, filters) = (
        typed(&[32, 128, 56, 56], Bf16, "any"),
        typed(&[128, 128, 3, 3], Bf16, "any"),
    );
    Matmul::builder(&large, &large, &large).build(&engine)?;
    Matmul::builder(&small, &small, &small).build(&engine)?;
    Convolution::builder(&image, &filters, &image)
        .padding([1, 1], [1, 1])
        .build(&engine)?;

    let staged = format!("xmx{lanes}:");
    let has_blocks = device.has_extension(BLOCK_IO_2D);
    let is_own = |name: &str| name.starts_with(&staged) || has_blocks && name.starts_with("xmx2d:");
    for (_, tiling, _) in Matmul::tilings() {
        if is_own(&tiling) {
            Matmul::builder(&large, &large, &large)
                .force_tiling(&tiling)
                .build(&engine)?;
            // The format that takes the most registers.
            let format = quantized::Format(U8, F32, Some(F32), 16);
            let layer = quantized::Layer::new([512, 4096, 4096], Bf16, format);
            layer.builder().force_tiling(&tiling).build(&engine)?;
        }
    }
    for (_, tiling, [_, _, depth]) in Attention::tilings() {
        if is_own(&tiling) {
            let heads = typed(&[1, 1, 64, depth], F16, "abcd");
            Attention::builder(&heads, &heads, &heads, &heads)
                .force_tiling(&tiling)
                .build(&engine)?;
        }
    }

    let programs: Vec<_> = engine
        .programs()
        .into_iter()
        .filter(|(name, ..)| name.contains("_xmx"))
        .collect();
    ensure!(
        programs.len() >= 4,
        "only {} programs use XMX",
        programs.len()
    );
    let mut faults = String::new();
    for (name, settings, program) in programs {
        let (text, settings) = (disassemble(&program)?, settings.replace("\n#define", ","));
        if !text.contains("dpas.8x") {
            faults += &format!("{name} has no dpas with {settings}");
        }
        if spills(&text) {
            faults += &format!("{name} spills with {settings}");
        }
    }
    ensure!(faults.is_empty(), "{faults}");
    ensure!(
        spills(&disassemble(&device.compile(SPILLING)?)?),
        "spills go unnoticed"
    );
    Ok(())
}

const SPILLING: &str = "kernel void spilling(global float16 *p, int n) {
    float16 sums[32];
    _Pragma(\"unroll\") for (int i = 0; i < 32; i++) sums[i] = p[i + get_global_id(0)];
    while (n--) _Pragma(\"unroll\") for (int i = 0; i < 32; i++) sums[i] *= sums[(i + 1) % 32];
    _Pragma(\"unroll\") for (int i = 0; i < 32; i++) p[i + get_global_id(0)] = sums[i];
}";

/// A kernel that spills asks for scratch space: by patch token 18, or in a newer binary's metadata.
fn spills(text: &str) -> bool {
    ["Token 18\n", "MEDIA_VFE_STATE", "per_thread_memory_buffers"]
        .iter()
        .any(|sign| text.contains(sign))
}

/// Every file that `ocloc disasm` writes.
fn disassemble(program: &Program) -> Result<String> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("program"), program.binary()?)?;
    let mut ocloc = Command::new("ocloc");
    ocloc
        .args(["disasm", "-file", "program", "-dump", "dump"])
        .current_dir(&folder);
    let output = ocloc.output().context("cannot run ocloc")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );
    let mut text = String::new();
    for file in fs::read_dir(folder.path().join("dump"))? {
        text += &String::from_utf8_lossy(&fs::read(file?.path())?);
    }
    Ok(text)
}
