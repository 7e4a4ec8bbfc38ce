//! Quantised weights on NVIDIA's tensor cores: the host side of `fragments.cl`, and of `mma.cl` and
//! `wgmma.cl`, which are built on it.

use crate::framework::{Planned, Target, require};
use crate::kernels::gemm::families::mma::{INSTRUCTION, Mma, WARP};
use crate::kernels::gemm::families::wgmma::instruction;
use crate::kernels::gemm::family::{Family, Stores, Variant};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::runs::MATRIX_PLAIN_SUM_LIMIT;
use crate::kernels::gemm::schedule::{self, Estimate};
use crate::kernels::gemm::sources::{ASYNC_COPY, LOADERS, OUTPUT, SHARE, program};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::{Defines, Source};

/// These are two families, so that a driver which cannot build the first still gets the second.
pub(in crate::kernels::gemm::families) const WGMMA: Family = Family {
    implementation: "ocl:gemm:mma",
    convolves: false,
    variants: &[&TensorCores::Wgmma],
};
pub(in crate::kernels::gemm::families) const MMA: Family = Family {
    variants: &[&TensorCores::Mma],
    ..WGMMA
};

const FRAGMENTS: &str = include_str!("fragments.cl");

#[derive(PartialEq)]
enum TensorCores {
    Mma,
    Wgmma,
}

// SAFETY: the kernels check each chunk of A and each result against the extents, and keep what they
// read of B inside them.
unsafe impl Variant for TensorCores {
    fn name(&self) -> &'static str {
        match self {
            Self::Mma => "qmma",
            Self::Wgmma => "qwgmma",
        }
    }

    fn check_support(&self, target: &Target, loaders @ [src, _]: [Loader; 2]) -> Planned<()> {
        super::require_quantized(loaders)?;
        Mma.check_support(target, [src; 2])?;
        require!(
            *self == Self::Mma || target.architecture.warpgroup_mma,
            "the device has no wgmma"
        );
        Ok(())
    }

    /// A warpgroup takes 64 columns, so with few rows `mma.sync` spreads a product over more cores.
    fn check_extents(&self, _: &Target, _: [Loader; 2], [m, _]: [usize; 2]) -> Planned<()> {
        require!(*self == Self::Mma || m > 32, "M is at most 32");
        Ok(())
    }

    fn chunk(&self) -> usize {
        8
    }

    /// The parts divide up k and the columns. `k` is the step for 4-bit codes: that for 8-bit codes is
    /// half as long. The ratings were measured on an H200.
    fn tilings(&self) -> Vec<Tiling> {
        match self {
            Self::Mma => vec![
                Tiling::new([128, 128, 128], 3, [1, 4]).rated(2750, 2),
                Tiling::new([128, 128, 256], 2, [2, 4]).rated(2650, 1),
                Tiling::new([64, 128, 128], 3, [1, 4]).rated(2550, 2),
                Tiling::new([64, 64, 512], 2, [4, 2]).rated(2100, 1),
                Tiling::new([32, 32, 512], 2, [4, 1]).rated(1450, 3),
                Tiling::new([32, 32, 1024], 2, [8, 1]).rated(1400, 1),
                Tiling::new([16, 32, 1024], 3, [8, 1]).rated(950, 1),
                Tiling::new([8, 16, 1024], 2, [8, 1]).rated(500, 1),
            ],
            Self::Wgmma => vec![
                Tiling::new([256, 128, 128], 3, [1, 8]).rated(4850, 1),
                Tiling::new([128, 128, 128], 4, [1, 8]).rated(4000, 1),
                Tiling::new([64, 128, 128], 4, [1, 8]).rated(2550, 1),
                Tiling::new([64, 64, 256], 4, [2, 4]).rated(2450, 1),
            ],
        }
    }

    fn group_size(&self, tiling: &Tiling) -> usize {
        tiling.part_count() * WARP
    }

    fn fits(&self, target: &Target, tiling: &Tiling) -> bool {
        let codes = match self {
            Self::Mma => 0,
            Self::Wgmma => tiling.n * tiling.k / 2,
        };
        let stages = tiling.stages * (tiling.m * tiling.k * size_of::<u16>() + codes);
        // `SLAB_PITCH` pads each row.
        let slab = tiling.parts[0] * tiling.m * (tiling.n + 4) * size_of::<f32>();
        stages.max(slab) as u64 <= target.architecture.static_local_memory
            && self.group_size(tiling) <= target.architecture.max_group_size
    }

    /// The registers have no room for the second set of sums that a long k needs.
    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        let is_short = gemm.extents[2] <= MATRIX_PLAIN_SUM_LIMIT;
        is_short.then(|| schedule::fastest_split(target, gemm, tiling))?
    }

    fn plain_sum_limit(&self, _: &Tiling, _: usize) -> usize {
        MATRIX_PLAIN_SUM_LIMIT
    }

    fn source(&self, _: &Tiling) -> &'static Source {
        macro_rules! on_fragments {
            ($name:literal, $($file:expr),+) => {
                program!(
                    $name,
                    LOADERS,
                    ASYNC_COPY,
                    INSTRUCTION,
                    OUTPUT,
                    SHARE,
                    FRAGMENTS,
                    $($file),+
                )
            };
        }
        match self {
            Self::Mma => on_fragments!("gemm_quantized_mma", include_str!("mma.cl")),
            Self::Wgmma => on_fragments!(
                "gemm_quantized_wgmma",
                instruction::CL,
                include_str!("wgmma.cl")
            ),
        }
    }

    fn define(&self, target: &Target, loaders @ [_, b]: [Loader; 2], defines: Defines) -> Defines {
        let whole_groups = matches!(b, Loader::Quantized(format) if format.whole_groups);
        Mma.define(target, loaders, defines.flag("WHOLE_GROUPS", whole_groups))
    }

    /// The weights are `wgmma`'s A, so its columns are the tile's rows.
    fn define_for_tiling(&self, tiling: &Tiling, defines: Defines) -> Defines {
        match self {
            Self::Mma => defines,
            Self::Wgmma => {
                instruction::define_on_registers(defines.flag("WGMMA", true), tiling.m).for_hopper()
            }
        }
    }

    fn stores(&self, dst: &Destination, loaders: [Loader; 2]) -> Stores {
        Stores {
            width: Mma.stores(dst, loaders).width.max(4),
            aligned_vectors: true,
            along_m: false,
            blocks: false,
        }
    }
}
