//! Plain multiply-adds, which run on every device and for every type. This module has the variant
//! for GPUs, and `cpu` has those for CPUs.

use super::cpu;
use crate::framework::{Planned, Target, require};
use crate::kernels::gemm::family::{Family, Stores, Variant};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::pipeline;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::schedule::{self, Estimate};
use crate::kernels::gemm::sources::{GPU_PIPELINE, program_on_shared_loop};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::{Defines, Source};

pub(super) const FAMILY: Family = Family {
    implementation: "ocl:gemm:fma",
    convolves: true,
    variants: &[&Fma, &cpu::LANES_16, &cpu::LANES_8],
};

pub(crate) const CL: &str = include_str!("fma.cl");

pub(crate) struct Fma;

// SAFETY: the shared main loop checks every chunk and result against the extents.
unsafe impl Variant for Fma {
    fn name(&self) -> &'static str {
        "fma"
    }

    fn check_support(&self, target: &Target, _: [Loader; 2]) -> Planned<()> {
        require!(target.is_gpu(), "it is for GPUs");
        Ok(())
    }

    /// The kernel transposes a B that lies along k each time it loads a tile, which costs a fifth
    /// of its speed. For a large product, one transposed copy is cheaper.
    fn reads_along_k(&self, [m, n, k]: [usize; 3], [a, b]: [bool; 2]) -> [bool; 2] {
        let large = m >= 1024 && n >= 64 && m.saturating_mul(n).saturating_mul(k) >= 1 << 30;
        [a, b && !large]
    }

    fn chunk(&self) -> usize {
        4
    }

    fn tilings(&self) -> Vec<Tiling> {
        vec![
            Tiling::new([64, 128, 16], 2, [8, 16]).rated(370, 3),
            Tiling::new([128, 64, 16], 2, [16, 8]).rated(360, 3),
            Tiling::new([64, 64, 16], 2, [8, 8]).rated(340, 6),
            Tiling::new([16, 64, 16], 2, [4, 16]).rated(200, 12),
            Tiling::new([32, 32, 16], 2, [8, 8]).rated(210, 12),
        ]
    }

    fn group_size(&self, tiling: &Tiling) -> usize {
        tiling.part_count()
    }

    fn fits(&self, target: &Target, tiling: &Tiling) -> bool {
        // `TILE_SIZE` of `fma.cl` pads each of the two tiles.
        const PADDING: usize = 4;
        let floats = tiling.stages * tiling.k * (tiling.m + tiling.n + 2 * PADDING);
        (floats * size_of::<f32>()) as u64 <= target.architecture.local_memory
            && self.group_size(tiling) <= target.architecture.max_group_size
    }

    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        schedule::fastest_split(target, gemm, tiling)
    }

    fn source(&self) -> &'static Source {
        program_on_shared_loop!("gemm_fma", CL, GPU_PIPELINE)
    }

    fn define(&self, target: &Target, _: [Loader; 2], defines: Defines) -> Defines {
        pipeline::define(target, defines)
    }

    fn stores(&self, dst: &Destination, _: [Loader; 2]) -> Stores {
        pipeline::stores(dst, 4)
    }
}
