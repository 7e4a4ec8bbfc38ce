//! NVIDIA's tensor cores, through `mma.sync`.

use crate::framework::{Planned, Target, require};
use crate::hardware::MatrixUnit;
use crate::kernels::gemm::family::{Family, Stores, Variant, require_halves_on_a_gpu};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::pipeline;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::runs;
use crate::kernels::gemm::schedule::{self, Estimate};
use crate::kernels::gemm::sources::{GPU_PIPELINE, program_on_shared_loop};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::{Defines, Source};

pub(super) const FAMILY: Family = Family {
    implementation: "ocl:gemm:mma",
    convolves: true,
    variants: &[&Mma],
};

pub(super) const INSTRUCTION: &str = include_str!("mma_sync.cl");
pub(crate) const CL: &str = concat!(include_str!("mma_sync.cl"), include_str!("mma.cl"));

/// The work-items that execute one `mma.sync` together, as the instruction is defined.
pub(super) const WARP: usize = 32;

pub(crate) struct Mma;

// SAFETY: the shared main loop checks every chunk and result against the extents.
unsafe impl Variant for Mma {
    fn name(&self) -> &'static str {
        "mma"
    }

    fn check_support(&self, target: &Target, loaders: [Loader; 2]) -> Planned<()> {
        require_halves_on_a_gpu(target, loaders)?;
        require!(
            target.architecture.matrix_unit == Some(MatrixUnit::Mma),
            "the device has no mma.sync for these types"
        );
        Ok(())
    }

    fn chunk(&self) -> usize {
        8
    }

    fn tilings(&self) -> Vec<Tiling> {
        vec![
            Tiling::new([128, 256, 64], 3, [2, 4]).rated(4030, 1),
            Tiling::new([128, 128, 64], 3, [2, 2]).rated(3960, 2),
            Tiling::new([64, 128, 32], 4, [2, 2]).rated(3060, 2),
            Tiling::new([64, 64, 64], 3, [2, 2]).rated(2400, 2),
            Tiling::new([16, 128, 64], 4, [1, 4]).rated(1400, 2),
            Tiling::new([32, 32, 128], 3, [2, 2]).rated(1350, 1),
        ]
    }

    fn group_size(&self, tiling: &Tiling) -> usize {
        tiling.part_count() * WARP
    }

    fn fits(&self, target: &Target, tiling: &Tiling) -> bool {
        pipeline::bytes_of_half_stages(tiling) <= target.architecture.static_local_memory
            && self.group_size(tiling) <= target.architecture.max_group_size
    }

    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        schedule::fastest_split(target, gemm, tiling)
    }

    fn plain_sum_limit(&self, _: &Tiling, _: usize) -> usize {
        runs::MATRIX_PLAIN_SUM_LIMIT
    }

    fn source(&self, _: &Tiling) -> &'static Source {
        program_on_shared_loop!("gemm_mma", CL, GPU_PIPELINE)
    }

    fn define(&self, target: &Target, [a, _]: [Loader; 2], defines: Defines) -> Defines {
        pipeline::define(target, defines).flag("MATRIX_BF16", a == Loader::Bf16)
    }

    /// `cl/output.cl` rounds vectors of 8 with `narrow_pair`, which gives only the factors' type.
    fn stores(&self, dst: &Destination, [a, _]: [Loader; 2]) -> Stores {
        let same_type = dst.tensor.desc.data_type() == a.data_type();
        pipeline::stores(dst, if same_type { 8 } else { 4 })
    }
}
