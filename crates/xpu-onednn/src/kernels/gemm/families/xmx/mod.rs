//! Intel's matrix engines (XMX), through `dpas`. `blocks` reads operands straight from global memory,
//! where the device and the factors allow it. `staged` goes through local memory.

pub(crate) mod blocks;
pub(crate) mod staged;

use crate::framework::{Planned, Target, require};
use crate::hardware::MatrixUnit;
use crate::kernels::gemm::family::require_halves_on_a_gpu;
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::product::Gemm;
use crate::kernels::gemm::runs::MATRIX_PLAIN_SUM_LIMIT;
use crate::kernels::gemm::schedule::{self, Estimate};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::engine::Dispatch;
use crate::runtime::program::Defines;

/// Both families have this name: which of them runs depends even on where a memory starts.
const IMPLEMENTATION: &str = "ocl:gemm:xmx";

/// What every XMX kernel needs, after the loaders.
pub(crate) const BUILT_INS: &str = concat!(
    include_str!("built_ins.cl"),
    include_str!("emulation.cl"),
    include_str!("narrowing.cl")
);

/// The registers that sums may take, of 128 or of 256. Operands, addresses and post-ops need the rest.
const SUMS_IN_SMALL_FILE: usize = 32;
const SUMS_IN_LARGE_FILE: usize = 128;

/// Nothing for a long sum that the large register file cannot hold twice.
fn estimate(target: &Target, gemm: &Gemm, tiling: Tiling, lanes: usize) -> Option<Estimate> {
    let registers = tiling.sums_for_a_lane(lanes, gemm.extents[2] > MATRIX_PLAIN_SUM_LIMIT);
    (registers <= SUMS_IN_LARGE_FILE).then(|| schedule::fastest_split(target, gemm, tiling))?
}

fn check_support(target: &Target, [a, b]: [Loader; 2], lanes: usize) -> Planned<()> {
    // Quantised weights are rounded to A's type.
    require_halves_on_a_gpu(target, [a, if b.is_quantized() { a } else { b }])?;
    require!(
        target.architecture.matrix_unit == Some(MatrixUnit::Xmx { lanes }),
        "the device has no XMX with sub-groups of {lanes}"
    );
    Ok(())
}

/// Adds the settings of [`BUILT_INS`].
fn define(target: &Target, lanes: usize, [a, _]: [Loader; 2], defines: Defines) -> Defines {
    let defines = defines
        .flag("MATRIX_BF16", a == Loader::Bf16)
        .flag("SPLIT_BARRIER", target.architecture.split_barrier)
        .set("SIMD", lanes);
    match target.dispatch {
        Dispatch::Emulated { planted, .. } => defines
            .flag("EMULATE_XMX", true)
            .set("PLANTED", planted.unwrap_or("NOTHING")),
        _ => defines,
    }
}
