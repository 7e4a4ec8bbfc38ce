//! Chooses how to run the steps, from a rough estimate of each way's time.
//!
//! A step streams the recurrent weights through the cores. One launch for all steps leaves each
//! sequence to one core, because work-groups cannot wait for each other. A launch for each step can
//! use every core, but pays for the launch.

use super::problem::RnnProblem;
use crate::framework::Target;

/// The bytes that a core reads from the nearest shared cache in a nanosecond.
const CACHE_BYTES_PER_NANOSECOND: f64 = 48.0;
/// A CPU's driver wakes its threads for each launch.
const CPU_LAUNCH_NANOSECONDS: f64 = 30_000.0;
/// Packing the weights transposes them, which takes about as long as reading them this many times.
const PACKING_PASSES: f64 = 8.0;
/// A matmul reuses each weight for many sequences, so arithmetic limits it. That makes it at most
/// this many times as fast as reading the weights again for each.
const MATMUL_GAIN: usize = 4;
/// The fused kernel does not compensate its sums, so longer ones would exceed a matmul's error bound.
const MAX_FUSED_HIDDEN: usize = 4096;
/// Keeps the fused kernel's grid below 2^32 work-items.
const MAX_FUSED_UNITS: usize = 1 << 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// One launch, in which a work-group takes a sequence through all its steps.
    Sequence,
    /// A launch for each phase of each step, whose work-groups share out the hidden units.
    Step,
    /// For each phase of each step, a matmul over the whole batch, and a launch for the gates.
    Matmul,
}

/// Whether the problem is within the limits of the kernel behind `Sequence` and `Step`.
pub(super) fn can_fuse(problem: &RnnProblem) -> bool {
    let sizes = problem.extents();
    sizes.hidden <= MAX_FUSED_HIDDEN
        && sizes.directions * sizes.batch * sizes.hidden <= MAX_FUSED_UNITS
}

pub(super) fn fastest(problem: &RnnProblem, target: &Target) -> Method {
    let (sizes, cores) = (problem.extents(), target.architecture.cores);
    let launch = match target.is_gpu() {
        true => target.architecture.launch_nanoseconds as f64,
        false => CPU_LAUNCH_NANOSECONDS,
    };
    let element = problem.recurrent_weights.data_type().size_in_bytes();
    // One direction's weights through one core, and those of all directions through all cores.
    let alone = sizes.rows as f64 * (sizes.hidden * element) as f64 / CACHE_BYTES_PER_NANOSECOND;
    let shared = alone * sizes.directions as f64 / cores as f64;
    let launches = launch * problem.cell.phases().len() as f64;
    let packing = launch + PACKING_PASSES * shared;
    let (steps, batch) = (sizes.steps as f64, sizes.batch as f64);
    let waves = (sizes.directions * sizes.batch).div_ceil(cores) as f64;
    let passes = (batch / MATMUL_GAIN as f64).max(1.0);
    let times = [
        (Method::Sequence, packing + launch + steps * waves * alone),
        (Method::Step, packing + steps * (launches + batch * shared)),
        (Method::Matmul, steps * (2.0 * launches + passes * shared)),
    ];
    let best = times.into_iter().min_by(|a, b| a.1.total_cmp(&b.1));
    best.map_or(Method::Matmul, |(method, _)| method)
}
