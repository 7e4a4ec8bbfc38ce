//! Which matrix instruction a device has, and that 16-bit factors get it. A fallback to plain
//! multiply-adds gives right results, so only the implementation's name shows it.

use anyhow::ensure;
use xpu_core::{Device, DeviceType};
use xpu_onednn::DataType::{Bf16, F16};
use xpu_onednn::{Attention, Convolution, Dispatch, Engine, Matmul};
use xpu_tests::{Case, Result, cases, executes};

use crate::support::typed;

pub(super) fn cases() -> Vec<Case> {
    cases![
        half_types_get_the_matrix_instruction
            .builds_only()
            .needs("matrix instructions", |device| instruction(device)
                .is_some())
    ]
}

pub(super) const BLOCK_IO_2D: &str = "cl_intel_subgroup_2d_block_io";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Instruction {
    /// With the compute capability: 90 for `sm_90`.
    Mma(u32),
    /// With the sub-group size.
    Xmx(u32),
}

/// Read from the driver's own answers, so that a mistake in the library's reading shows.
pub(super) fn instruction(device: &Device) -> Option<Instruction> {
    let properties = device.properties();
    if properties.device_type != DeviceType::Gpu {
        return None;
    }
    if device.has_extension("cl_intel_subgroup_matrix_multiply_accumulate") {
        let lanes = properties.sub_group_sizes.iter().copied().min();
        return lanes.map(Instruction::Xmx);
    }
    let capability = properties.architecture.as_deref()?.strip_prefix("sm_")?;
    let capability = capability.parse().ok()?;
    (capability >= 80 && properties.platform.contains("NVIDIA"))
        .then_some(Instruction::Mma(capability))
}

pub(super) fn has_wgmma(device: &Device) -> bool {
    instruction(device) == Some(Instruction::Mma(90))
}

pub(super) struct Implementations {
    /// Of a matmul and of a convolution.
    pub gemm: &'static str,
    pub attention: &'static str,
}

/// What factors that are all f16 or all bf16 must get.
pub(super) fn for_half_types(engine: &Engine) -> Implementations {
    let (gemm, attention) = match engine.device().and_then(instruction) {
        Some(Instruction::Mma(_)) => ("ocl:gemm:mma", "ocl:fused:mma"),
        Some(Instruction::Xmx(_)) => ("ocl:gemm:xmx", "ocl:fused:xmx"),
        None => ("ocl:gemm:fma", "ocl:ref"),
    };
    Implementations { gemm, attention }
}

fn half_types_get_the_matrix_instruction(device: &Device) -> Result<()> {
    // A driver that runs nothing would fail the self-check.
    let engine = Engine::of(device).with_dispatch(match executes() {
        true => Dispatch::Auto,
        false => Dispatch::UncheckedXmx,
    });
    let Implementations { gemm, attention } = for_half_types(&engine);
    for data_type in [F16, Bf16] {
        let square = typed(&[4096, 4096], data_type, "ab");
        let image = typed(&[32, 128, 56, 56], data_type, "any");
        let filters = typed(&[128, 128, 3, 3], data_type, "any");
        let heads = typed(&[1, 1, 64, 64], data_type, "abcd");
        let names = [
            Matmul::builder(&square, &square, &square)
                .build(&engine)?
                .implementation(),
            Convolution::builder(&image, &filters, &image)
                .padding([1, 1], [1, 1])
                .build(&engine)?
                .implementation(),
            Attention::builder(&heads, &heads, &heads, &heads)
                .build(&engine)?
                .implementation(),
        ];
        ensure!(names == [gemm, gemm, attention], "{data_type}: {names:?}");
    }
    Ok(())
}
