//! Factors of different types, which the kernels convert as they load them.

use anyhow::ensure;
use xpu_core::Device;
use xpu_onednn::DataType::{Bf16, F16, F32};
use xpu_onednn::{Arg, Engine, Matmul};
use xpu_tests::{Case, Result, cases};

use super::cost::Cost;
use super::matmul::check_matmul;
use super::{attention, convolution};
use crate::support::{check, desc, engines, indices, second_handle, typed};

pub(super) fn cases() -> Vec<Case> {
    cases![
        a_matmul_copies_neither_factor.costly().many_builds(),
        a_convolution_copies_neither_factor.many_builds(),
        attention_copies_no_input.costly().many_builds(),
        neither_factor_is_rounded_to_the_others_type.many_builds(),
        permuted_batches_still_avoid_the_general_kernel.many_builds(),
    ]
}

/// Runs `check` in the styles of a GPU and of a CPU. It must get `implementation`, and build no
/// program but that one: a copy would build another.
fn runs_without_a_copy(
    device: &Device,
    implementation: &str,
    check: impl Fn(&Engine) -> Result<&'static str>,
) -> Result<()> {
    for engine in &engines(&second_handle(device)?)[1..] {
        let name = check(engine)?;
        ensure!(name == implementation, "{name} ran, not {implementation}");
        for (program, ..) in engine.programs() {
            ensure!(
                program.starts_with("gemm_") || program.starts_with("attention_"),
                "it also built {program}"
            );
        }
    }
    Ok(())
}

fn a_matmul_copies_neither_factor(device: &Device) -> Result<()> {
    // Each type is A and is B, and lies along k and across it.
    for (m, implementation, [(a_type, a_tag), (b_type, b_tag)]) in [
        (24, "ocl:gemm:fma", [(F32, "ab"), (Bf16, "ab")]),
        (24, "ocl:gemm:fma", [(F16, "ba"), (F32, "ba")]),
        (24, "ocl:gemm:fma", [(Bf16, "ab"), (F16, "ba")]),
        (1, "ocl:gemv", [(F32, "ab"), (Bf16, "ba")]),
        (3, "ocl:gemv", [(F16, "ab"), (F32, "ab")]),
    ] {
        let src = typed(&[m, 72], a_type, a_tag);
        let (weights, dst) = (typed(&[72, 40], b_type, b_tag), desc(&[m, 40], "ab"));
        runs_without_a_copy(device, implementation, |engine| {
            check_matmul(engine, [&src, &weights, &dst], None)
        })?;
    }
    Ok(())
}

fn a_convolution_copies_neither_factor(device: &Device) -> Result<()> {
    let layer = convolution::Layer {
        data_types: [F16, F32, F32],
        groups: 1,
        channels: [8, 16],
        tags: ["nhwc", "any", "nhwc"],
        post_ops: false,
        ..convolution::LAYER
    };
    runs_without_a_copy(device, "ocl:gemm:fma", |engine| layer.check(engine))
}

fn attention_copies_no_input(device: &Device) -> Result<()> {
    let layer = attention::Layer {
        data_types: [F32, Bf16, F16, F32],
        ..attention::LAYER
    };
    runs_without_a_copy(device, "ocl:ref", |engine| layer.check(engine))
}

fn neither_factor_is_rounded_to_the_others_type(device: &Device) -> Result<()> {
    const SIDE: usize = 24;
    // Too large for an f16.
    const GAIN: f32 = (1 << 20) as f32;
    let diagonal: Vec<_> = indices(&[SIDE, SIDE])
        .map(|at| if at[0] == at[1] { GAIN } else { 0.0 })
        .collect();
    let (weights, dst) = (typed(&[SIDE; 2], Bf16, "ab"), desc(&[SIDE; 2], "ab"));
    for (data_type, last_bit) in [(F32, f32::EPSILON), (F16, half::f16::EPSILON.into())] {
        // These differ only in bits that a bf16 does not have.
        let fine: Vec<_> = (0..SIDE * SIDE)
            .map(|i| 1.0 + (i % 7) as f32 * last_bit)
            .collect();
        let expected: Vec<_> = fine.iter().map(|&x| f64::from(x * GAIN)).collect();
        let src = typed(&[SIDE; 2], data_type, "ab");
        for engine in &engines(device)[1..] {
            let matmul = Matmul::builder(&src, &weights, &dst).build(engine)?;
            ensure!(matmul.implementation() == "ocl:gemm:fma");
            let inputs = [(Arg::Src(0), &fine[..]), (Arg::Weights, &diagonal)];
            check(matmul, &inputs, &expected, 0.0)?;
        }
    }
    Ok(())
}

fn permuted_batches_still_avoid_the_general_kernel(device: &Device) -> Result<()> {
    // No two of the weights' four batch axes merge, and the kernels have loops for only three.
    let dims = [2, 2, 2, 2, 16, 16];
    let (dense, weights) = (desc(&dims, "abcdef"), typed(&dims, Bf16, "dcbaef"));
    for engine in &engines(device)[1..] {
        let name = check_matmul(engine, [&dense, &weights, &dense], None)?;
        ensure!(name == "ocl:gemm:fma", "{name} ran");
    }
    Ok(())
}
