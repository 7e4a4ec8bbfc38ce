//! How a product is divided among work-groups, and models of how long that takes.

use super::geometry::{Divisor, Geometry, extent_as_u32};
use super::product::{Destination, Gemm};
use super::tiling::Tiling;
use crate::framework::{Planned, Target};

/// How a product is divided among work-groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Schedule {
    pub tiling: Tiling,
    /// The rows and columns of a work-group: the tiling's, or fewer on a CPU.
    pub tile: [usize; 2],
    /// Split-K: this many work-groups share a tile, each with a part of k. If there are several, the
    /// last of them or a second launch adds up their results.
    pub splits: usize,
}

impl Schedule {
    pub(super) fn whole_tiles(tiling: Tiling, splits: usize) -> Self {
        Self {
            tiling,
            tile: [tiling.m, tiling.n],
            splits,
        }
    }

    /// The kernel's arguments. `dst` is the product's, or the partial sums of split-K.
    pub(super) fn geometry(
        &self,
        gemm: &Gemm,
        dst: &Destination,
        dst_batch: [u64; 3],
    ) -> Planned<Geometry> {
        let ([m, n, k], batches) = (gemm.extents, gemm.batch.count());
        let tiles = m.div_ceil(self.tile[0]) * n.div_ceil(self.tile[1]) * batches;
        let k_per_split = k.div_ceil(self.splits).next_multiple_of(self.tiling.k);
        Ok(Geometry {
            a_pitch: gemm.a.pitch as u64,
            b_pitch: gemm.b.pitch as u64,
            a_batch: gemm.batch.strides[0],
            b_batch: gemm.batch.strides[1],
            dst_batch,
            k_per_split: extent_as_u32(k_per_split)?,
            tile_m: self.tile[0] as u32,
            tile_n: self.tile[1] as u32,
            batches: extent_as_u32(batches)?,
            shares: extent_as_u32(tiles.saturating_mul(self.splits))?,
            batch: [
                Divisor::new(gemm.batch.sizes[0])?,
                Divisor::new(gemm.batch.sizes[1])?,
            ],
            splits: Divisor::new(self.splits)?,
            ..dst.geometry(gemm.extents)?
        })
    }
}

/// A schedule, and what it is expected to cost.
pub(crate) struct Estimate {
    pub schedule: Schedule,
    /// In any unit: it is compared only with other estimates of the same variant.
    pub cost: f64,
}

impl Estimate {
    pub(super) fn cheapest(estimates: impl Iterator<Item = Self>) -> Option<Self> {
        estimates.min_by(|a, b| a.cost.total_cmp(&b.cost))
    }
}

/// The one of `tiles` with which a CPU's cores should finish soonest, given what each tile costs.
pub(super) fn cheapest_cpu_tile(
    target: &Target,
    gemm: &Gemm,
    tiling: Tiling,
    tiles: impl Iterator<Item = [usize; 2]>,
    tile_cost: impl Fn([usize; 2]) -> usize,
) -> Option<Estimate> {
    let [m, n, _] = gemm.extents;
    Estimate::cheapest(tiles.map(|tile| {
        let groups = m.div_ceil(tile[0]) * n.div_ceil(tile[1]) * gemm.batch.count();
        // Cores are rarely equally free, so expect to wait for part of one more tile.
        let rounds = groups.div_ceil(target.architecture.cores) as f64 + 0.25;
        Estimate {
            schedule: Schedule {
                tiling,
                tile,
                splits: 1,
            },
            cost: rounds * tile_cost(tile) as f64,
        }
    }))
}

/// The number of splits of k with which a GPU should finish soonest, and that time in nanoseconds.
pub(super) fn fastest_split(target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
    let ([m, n, k], batches) = (gemm.extents, gemm.batch.count());
    let architecture = &target.architecture;
    let cores = architecture.cores;
    let tiles = m.div_ceil(tiling.m) * n.div_ceil(tiling.n) * batches;
    // Split only if each part still has four steps of the main loop, and the tiles alone would not
    // fill the device four times over.
    let worthwhile = |&splits: &usize| {
        splits == 1 || (k >= splits * 4 * tiling.k && tiles < 4 * cores * tiling.resident_groups)
    };
    let estimate = |splits: usize| {
        let groups_per_core = (tiles * splits).div_ceil(cores) as f64;
        // A core hides one group's waits behind the work of others, so with fewer groups than it
        // can hold it is slower, though not in proportion.
        let occupancy = (groups_per_core / tiling.resident_groups as f64).min(1.0);
        let gflops = tiling.gflops as f64 * occupancy.powf(0.4);
        // Filling the pipeline and storing the results cost about one more step for each stage.
        let depth = k.div_ceil(splits).next_multiple_of(tiling.k) + tiling.stages * tiling.k;
        let mut cost = groups_per_core * 2.0 * (tiling.m * tiling.n) as f64 * depth as f64 / gflops;
        if splits > 1 {
            // Each partial sum is written once, and read once by the second launch.
            let bytes = batches * m * n * splits * 2 * size_of::<f32>();
            let bytes_per_nanosecond = cores * architecture.core_bytes_per_nanosecond;
            cost +=
                architecture.launch_nanoseconds as f64 + bytes as f64 / bytes_per_nanosecond as f64;
        }
        Estimate {
            schedule: Schedule::whole_tiles(tiling, splits),
            cost,
        }
    };
    let splits = [1, 2, 3, 4, 6, 8, 16, 32].into_iter().filter(worthwhile);
    Estimate::cheapest(splits.map(estimate))
}
