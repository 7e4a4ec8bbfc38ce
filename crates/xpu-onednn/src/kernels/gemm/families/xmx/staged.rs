//! XMX with tiles in local memory. It is Arc A's family, and what later GPUs fall back to.

use super::{BUILT_INS, IMPLEMENTATION, SUMS_IN_SMALL_FILE};
use crate::framework::{Planned, Target};
use crate::kernels::gemm::family::{Family, Stores, Variant};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::pipeline;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::runs;
use crate::kernels::gemm::schedule::Estimate;
use crate::kernels::gemm::sources::{
    GPU_PIPELINE, KERNEL, LOADERS, OUTPUT, TILE, WINDOWS, program,
};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::{Defines, Source};

pub(crate) const FAMILY: Family = Family {
    implementation: IMPLEMENTATION,
    convolves: true,
    variants: &[&LANES_8, &LANES_16],
};

/// The family's file for the shared main loop, after [`BUILT_INS`].
pub(crate) const TILES: &str = include_str!("tiles.cl");
/// Arc A's own way to fill local memory, after [`BUILT_INS`].
pub(crate) const PAIRS: &str = include_str!("pairs.cl");

/// No rating here is measured. They follow from how much each tiling reads for a multiply-add.
pub(crate) const LANES_8: Staged = Staged {
    name: "xmx8",
    lanes: 8,
    tilings: &[
        Tiling::new([256, 128, 32], 2, [8, 4]).rated(3400, 2),
        Tiling::new([128, 128, 32], 2, [4, 4]).rated(3000, 4),
        Tiling::new([128, 64, 32], 2, [8, 4]).rated(2000, 2),
        Tiling::new([32, 32, 32], 2, [4, 2]).rated(1000, 8),
    ],
    source: program!(
        "gemm_xmx8",
        LOADERS,
        TILE,
        WINDOWS,
        BUILT_INS,
        TILES,
        PAIRS,
        include_str!("staged.cl"),
        OUTPUT,
        KERNEL
    ),
};

pub(crate) const LANES_16: Staged = Staged {
    name: "xmx16",
    lanes: 16,
    tilings: &[
        Tiling::new([128, 128, 32], 2, [8, 4]).rated(4000, 2),
        Tiling::new([32, 32, 32], 2, [4, 2]).rated(1000, 8),
    ],
    source: program!(
        "gemm_xmx16",
        LOADERS,
        TILE,
        WINDOWS,
        BUILT_INS,
        TILES,
        GPU_PIPELINE,
        OUTPUT,
        KERNEL
    ),
};

pub(crate) struct Staged {
    name: &'static str,
    /// The work-items in a sub-group.
    lanes: usize,
    tilings: &'static [Tiling],
    source: &'static Source,
}

// SAFETY: the shared main loop checks every chunk and result against the extents. Arc A's keeps rows
// and columns inside them, and checks the one step that may pass the end of k.
unsafe impl Variant for Staged {
    fn name(&self) -> &'static str {
        self.name
    }

    fn check_support(&self, target: &Target, loaders: [Loader; 2]) -> Planned<()> {
        super::check_support(target, loaders, self.lanes)
    }

    fn chunk(&self) -> usize {
        8
    }

    fn tilings(&self) -> Vec<Tiling> {
        self.tilings.to_vec()
    }

    fn group_size(&self, tiling: &Tiling) -> usize {
        tiling.part_count() * self.lanes
    }

    fn fits(&self, target: &Target, tiling: &Tiling) -> bool {
        pipeline::bytes_of_half_stages(tiling) <= target.architecture.local_memory
            && self.group_size(tiling) <= target.architecture.max_group_size
    }

    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        super::estimate(target, gemm, tiling, self.lanes)
    }

    fn plain_sum_limit(&self, _: &Tiling, _: usize) -> usize {
        runs::MATRIX_PLAIN_SUM_LIMIT
    }

    fn source(&self, _: &Tiling) -> &'static Source {
        self.source
    }

    fn define(&self, target: &Target, loaders: [Loader; 2], defines: Defines) -> Defines {
        super::define(
            target,
            self.lanes,
            loaders,
            pipeline::define(target, defines),
        )
    }

    fn needs_large_registers(&self, tiling: &Tiling, _: [Loader; 2], has_runs: bool) -> bool {
        tiling.sums_for_a_lane(self.lanes, has_runs) > SUMS_IN_SMALL_FILE
    }

    fn stores(&self, dst: &Destination, _: [Loader; 2]) -> Stores {
        pipeline::stores(dst, 4)
    }

    fn needs_self_check(&self) -> bool {
        true
    }
}
