//! Hopper's tensor cores, through `wgmma`. `tiles.cl` says how the kernel divides the work, and
//! `roles.cl` how its warps do.

mod cost;
pub(crate) mod instruction;
mod launch;

use super::mma::{INSTRUCTION, Mma};
use crate::framework::{Launch, Plan, Planned, Target, require};
use crate::kernels::gemm::family::{Family, Stores, Variant, Vet};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::runs::MATRIX_PLAIN_SUM_LIMIT;
use crate::kernels::gemm::schedule::{Estimate, Schedule};
use crate::kernels::gemm::sources::{ASYNC_COPY, LOADERS, OUTPUT, SHARE, WINDOWS, program};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::{Defines, Source};

pub(super) const FAMILY: Family = Family {
    implementation: "ocl:gemm:mma",
    convolves: true,
    variants: &[&Wgmma],
};

/// What a kernel with a producer and consumers needs, after [`LOADERS`].
pub(crate) const ROLES: [&str; 4] = [
    ASYNC_COPY,
    INSTRUCTION,
    instruction::CL,
    include_str!("roles.cl"),
];

/// The work-items that execute one `wgmma` together.
const WARPGROUP: usize = 128;
/// Below this many multiply-adds, `mma.sync` finishes as soon, since its kernels start sooner.
const FEWEST_MULTIPLY_ADDS: usize = 100_000_000;

pub(crate) struct Wgmma;

// SAFETY: tensor maps keep the TMA inside the factors, and the kernel checks every other chunk and
// each result against the extents.
unsafe impl Variant for Wgmma {
    fn name(&self) -> &'static str {
        "wgmma"
    }

    fn check_support(&self, target: &Target, loaders: [Loader; 2]) -> Planned<()> {
        Mma.check_support(target, loaders)?;
        require!(target.architecture.warpgroup_mma, "the device has no wgmma");
        Ok(())
    }

    fn check_factors(&self, _: &mut Plan, _: &Target, gemm: &Gemm) -> Planned<()> {
        // The registers have no room for the second set of sums that a longer one needs.
        require!(
            gemm.extents[2] <= MATRIX_PLAIN_SUM_LIMIT,
            "K is more than {MATRIX_PLAIN_SUM_LIMIT}"
        );
        launch::check_tensor_maps(gemm)
    }

    fn is_worthwhile(&self, gemm: &Gemm) -> bool {
        // Few rows cost about as much as 64, since reading B takes the time.
        let [m, n, k] = gemm.extents;
        let sizes = [m.max(64), n, k, gemm.batch.count()];
        sizes.into_iter().fold(1, usize::saturating_mul) >= FEWEST_MULTIPLY_ADDS
    }

    fn chunk(&self) -> usize {
        8
    }

    /// `parts[0]` consumers share a tile. There are many widths, because a product takes whole waves
    /// of one tile for each core. The ratings were measured on an H200.
    fn tilings(&self) -> Vec<Tiling> {
        let tiling = |[m, n]: [usize; 2], stages, consumers, gflops| {
            Tiling::new([m, n, 64], stages, [consumers, 1]).rated(gflops, 1)
        };
        vec![
            tiling([128, 256], 4, 2, 6320),
            tiling([128, 224], 4, 2, 6130),
            tiling([192, 192], 3, 3, 6490),
            tiling([128, 192], 4, 2, 6160),
            tiling([128, 160], 4, 2, 5800),
            tiling([128, 128], 6, 1, 6270),
            tiling([128, 128], 6, 2, 5830).named("-together"),
            tiling([128, 96], 6, 1, 5730),
            tiling([128, 64], 8, 1, 4680),
            tiling([64, 128], 8, 1, 5340),
            tiling([64, 64], 8, 1, 3550),
        ]
    }

    /// The consumers, of which there are two even if they take turns, and the producer.
    fn group_size(&self, tiling: &Tiling) -> usize {
        (tiling.parts[0].max(2) + 1) * WARPGROUP
    }

    /// Every device with `wgmma` has the 227 KiB of local memory that these are made for.
    fn fits(&self, target: &Target, tiling: &Tiling) -> bool {
        self.group_size(tiling) <= target.architecture.max_group_size
    }

    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        cost::fastest_split(target, gemm, tiling, self.gathers(gemm))
    }

    fn plain_sum_limit(&self, _: &Tiling, _: usize) -> usize {
        MATRIX_PLAIN_SUM_LIMIT
    }

    fn source(&self, _: &Tiling) -> &'static Source {
        program!(
            "gemm_wgmma",
            LOADERS,
            ROLES[0],
            ROLES[1],
            ROLES[2],
            ROLES[3],
            WINDOWS,
            OUTPUT,
            SHARE,
            include_str!("tiles.cl"),
            include_str!("tensor_maps.cl"),
            include_str!("producer.cl"),
            include_str!("results.cl"),
            include_str!("splits.cl"),
            include_str!("gemm.cl")
        )
    }

    fn define(&self, target: &Target, loaders: [Loader; 2], defines: Defines) -> Defines {
        Mma.define(target, loaders, defines).for_hopper()
    }

    fn define_for_tiling(&self, tiling: &Tiling, defines: Defines) -> Defines {
        instruction::define(defines, tiling.n)
    }

    fn stores(&self, dst: &Destination, [a, _]: [Loader; 2]) -> Stores {
        launch::stores(dst, a)
    }

    fn own_launch(
        &self,
        plan: &mut Plan,
        target: &Target,
        gemm: &Gemm,
        schedule: Schedule,
        vet: Vet<'_>,
    ) -> Option<Planned<Launch>> {
        Some(launch::launch(&Self, plan, target, gemm, schedule, vet))
    }

    fn gathers(&self, gemm: &Gemm) -> bool {
        gemm.pitch_of_a().is_none()
    }

    /// Gathering takes another producer, which has other limits.
    fn is_tunable(&self, gemm: &Gemm) -> bool {
        !self.gathers(gemm)
    }

    fn merges_splits(&self) -> bool {
        true
    }

    /// It rests on an edit of the driver's binaries, which a new driver may change.
    fn needs_self_check(&self) -> bool {
        true
    }
}
