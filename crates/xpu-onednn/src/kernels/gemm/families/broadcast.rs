//! The tilings of plain multiply-adds that fit the registers of Intel's GPUs: the host side of
//! `broadcast.cl`. They belong to the variant `fma`, so that its stored tuning results still apply.

use crate::framework::Target;
use crate::kernels::gemm::schedule::Estimate;
use crate::kernels::gemm::sources::{GPU_PIPELINE, program_on_shared_loop};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::Source;

pub(super) const SOURCE: &Source =
    program_on_shared_loop!("gemm_broadcast", include_str!("broadcast.cl"), GPU_PIPELINE);

const LANES_8: &str = "-xe8";
const LANES_16: &str = "-xe16";

/// The ratings are not measured. They follow from how much each reads for a multiply-add.
pub(super) const TILINGS: &[Tiling] = &[
    Tiling::new([128, 128, 16], 2, [8, 4])
        .rated(400, 2)
        .named(LANES_8),
    Tiling::new([128, 64, 16], 2, [16, 2])
        .rated(340, 3)
        .named(LANES_8),
    Tiling::new([32, 64, 16], 2, [8, 2])
        .rated(220, 6)
        .named(LANES_8),
    Tiling::new([128, 128, 16], 2, [8, 2])
        .rated(520, 2)
        .named(LANES_16),
    Tiling::new([64, 128, 16], 2, [8, 2])
        .rated(440, 4)
        .named(LANES_16),
    Tiling::new([32, 64, 16], 2, [8, 1])
        .rated(280, 8)
        .named(LANES_16),
];

/// The sums that a lane can hold beside its operands and addresses, with 128 registers. With more,
/// Intel's compiler spills.
const SUMS_IN_SMALL_FILE: usize = 32;
const SUMS_IN_LARGE_FILE: usize = 64;

/// The size of a tiling's sub-groups, if it is one of these.
pub(super) fn lanes(tiling: &Tiling) -> Option<usize> {
    match tiling.suffix {
        LANES_8 => Some(8),
        LANES_16 => Some(16),
        _ => None,
    }
}

/// How many sums a lane of one of these tilings holds.
fn sums(tiling: &Tiling, has_runs: bool) -> Option<usize> {
    Some(tiling.sums_for_a_lane(lanes(tiling)?, has_runs))
}

pub(super) fn needs_large_registers(tiling: &Tiling, has_runs: bool) -> bool {
    sums(tiling, has_runs) > Some(SUMS_IN_SMALL_FILE)
}

fn has_room(target: &Target, tiling: &Tiling, has_runs: bool) -> bool {
    let thread = target.architecture.xe_thread;
    let room = match thread.is_some_and(|thread| thread.large_registers) {
        true => SUMS_IN_LARGE_FILE,
        false => SUMS_IN_SMALL_FILE,
    };
    sums(tiling, has_runs) <= Some(room)
}

/// False for one of these tilings on a device that has other registers.
pub(super) fn suits(target: &Target, tiling: &Tiling) -> bool {
    let own = target.architecture.xe_thread.map(|thread| thread.lanes);
    lanes(tiling).is_none() || lanes(tiling) == own && has_room(target, tiling, false)
}

/// Corrects the estimate for any tiling of `fma`, for what registers it needs.
pub(super) fn adjust(target: &Target, mut estimate: Estimate, has_runs: bool) -> Option<Estimate> {
    let tiling = estimate.schedule.tiling;
    // The other tilings spill on Intel's GPUs, so only a measurement may choose one there.
    if target.architecture.xe_thread.is_some() && lanes(&tiling).is_none() {
        estimate.cost = f64::INFINITY;
    }
    has_room(target, &tiling, has_runs).then_some(estimate)
}
