//! Plain multiply-adds, which run on every device and for every type. This module has the variant
//! for GPUs, `broadcast` has its tilings for Intel's, and `cpu` has the variants for CPUs.

use super::{broadcast, cpu};
use crate::framework::{Planned, Target, require};
use crate::kernels::gemm::family::{Family, Stores, Variant};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::pipeline;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::runs;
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
        let for_any_gpu = [
            Tiling::new([64, 128, 16], 2, [8, 16]).rated(370, 3),
            Tiling::new([128, 64, 16], 2, [16, 8]).rated(360, 3),
            Tiling::new([64, 64, 16], 2, [8, 8]).rated(340, 6),
            Tiling::new([16, 64, 16], 2, [4, 16]).rated(200, 12),
            Tiling::new([32, 32, 16], 2, [8, 8]).rated(210, 12),
        ];
        [&for_any_gpu[..], broadcast::TILINGS].concat()
    }

    fn group_size(&self, tiling: &Tiling) -> usize {
        tiling.part_count() * broadcast::lanes(tiling).unwrap_or(1)
    }

    fn fits(&self, target: &Target, tiling: &Tiling) -> bool {
        // `TILE_SIZE` of `fma.cl` pads each of the two tiles.
        const PADDING: usize = 4;
        let floats = tiling.stages * tiling.k * (tiling.m + tiling.n + 2 * PADDING);
        (floats * size_of::<f32>()) as u64 <= target.architecture.local_memory
            && self.group_size(tiling) <= target.architecture.max_group_size
            && broadcast::suits(target, tiling)
    }

    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        let has_runs = gemm.extents[2] > runs::PLAIN_SUM_LIMIT;
        let estimate = schedule::fastest_split(target, gemm, tiling)?;
        broadcast::adjust(target, estimate, has_runs)
    }

    fn source(&self, tiling: &Tiling) -> &'static Source {
        match broadcast::lanes(tiling) {
            Some(_) => broadcast::SOURCE,
            None => program_on_shared_loop!("gemm_fma", CL, GPU_PIPELINE),
        }
    }

    fn needs_large_registers(&self, tiling: &Tiling, _: [Loader; 2], has_runs: bool) -> bool {
        broadcast::needs_large_registers(tiling, has_runs)
    }

    fn define(&self, target: &Target, _: [Loader; 2], defines: Defines) -> Defines {
        pipeline::define_smallest_sub_groups(target, pipeline::define(target, defines))
    }

    fn stores(&self, dst: &Destination, _: [Loader; 2]) -> Stores {
        pipeline::stores(dst, 4)
    }
}
