//! A model of how long the kernel takes. Its constants were fitted to 55 products on an H200.

use crate::framework::Target;
use crate::kernels::gemm::product::Gemm;
use crate::kernels::gemm::schedule::{Estimate, Schedule};
use crate::kernels::gemm::tiling::Tiling;

/// The nanoseconds for each result, with a bias, of a tile that all consumers store together.
const STORE_TOGETHER: f64 = 0.053;
/// The same for one consumer alone, whose four warps cannot hide each other's waits.
const STORE_ALONE: f64 = 0.165;
/// How much that slows the other consumer's products.
const STORE_BESIDE: f64 = 0.028;
/// Split-K costs this many nanoseconds, and more for each partial sum of a tile.
const MERGE: f64 = 2050.0;
const MERGE_EACH: f64 = 0.061;

/// The number of splits of k with which `gemm` should finish soonest, and that time in nanoseconds.
pub(super) fn fastest_split(
    target: &Target,
    gemm: &Gemm,
    tiling: Tiling,
    gathers: bool,
) -> Option<Estimate> {
    let ([m, n, k], cores) = (gemm.extents, target.architecture.cores);
    // Three consumers leave the producer too few registers to gather with.
    if gathers && tiling.parts[0] > 2 {
        return None;
    }
    let tiles = m.div_ceil(tiling.m) * n.div_ceil(tiling.n) * gemm.batch.count();
    let results = (tiling.m * tiling.n) as f64;
    let mut step = 2.0 * results * tiling.k as f64 / tiling.gflops as f64;
    if gathers {
        step = step.max(100.0 + 1.5 * tiling.m as f64 + 0.6 * tiling.n as f64);
    }
    let stored = results * gemm.dst.epilogue.effort();
    let estimate = |splits: usize| {
        let waves = (tiles * splits).div_ceil(cores) as f64;
        let multiply = k.div_ceil(splits * tiling.k) as f64 * step;
        let mut cost = if tiling.parts[0] > 1 {
            waves * (multiply + STORE_TOGETHER * stored)
        } else {
            let store = STORE_ALONE * stored;
            let turn = (multiply + STORE_BESIDE * stored).max(store / 2.0);
            multiply + (waves - 1.0) * turn + store
        };
        if splits > 1 {
            cost += MERGE + MERGE_EACH * results * splits as f64;
        }
        Estimate {
            schedule: Schedule::whole_tiles(tiling, splits),
            cost,
        }
    };
    let worthwhile = |&splits: &usize| {
        splits == 1 || (k >= splits * 4 * tiling.k && tiles * splits <= 3 * cores)
    };
    Estimate::cheapest(
        [1, 2, 3, 4, 6, 8, 16]
            .into_iter()
            .filter(worthwhile)
            .map(estimate),
    )
}
