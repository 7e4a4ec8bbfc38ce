//! Plain multiply-adds on a CPU, where B's columns fit in the cache for all of k: the host side of
//! `panels.cl`. What it refuses goes to the shared main loop, in `cpu`.

use super::cpu::{self, Cpu};
use crate::framework::{Plan, Planned, Target, require};
use crate::kernels::gemm::family::{Family, Stores, Variant};
use crate::kernels::gemm::geometry::extent_as_u32;
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::schedule::{self, Estimate};
use crate::kernels::gemm::sources::{LOADERS, OUTPUT, SHARE, TRANSPOSE, WINDOWS, program};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::{Defines, Source};

pub(super) const FAMILY: Family = Family {
    implementation: "ocl:gemm:fma",
    convolves: true,
    variants: &[
        &Panels("panels16", cpu::LANES_16),
        &Panels("panels8", cpu::LANES_8),
    ],
};

/// The rows of a sliver, and the columns of a panel at the larger vector width.
const SLIVER: usize = 6;
const PANEL: usize = 64;
/// A 3 x 3 window of 256 channels. The panels are on the stack, where this gives them 576 KiB, about
/// what the shared main loop takes. It is also too short to need runs.
const MAX_K: usize = 2304;

/// A name, and the variant of the shared main loop for the same CPUs.
struct Panels(&'static str, Cpu);

// SAFETY: the kernel checks rows, columns and taps against the extents, takes a tile of any size whose
// columns start on a chunk, and has room to pack any k that `check_factors` lets through.
unsafe impl Variant for Panels {
    fn name(&self) -> &'static str {
        self.0
    }

    fn check_support(&self, target: &Target, loaders: [Loader; 2]) -> Planned<()> {
        require!(!loaders[1].is_quantized(), "the weights are quantised");
        self.1.check_support(target, loaders)
    }

    fn check_factors(&self, _: &mut Plan, _: &Target, gemm: &Gemm) -> Planned<()> {
        require!(gemm.a.along_k, "the source does not lie along K");
        require!(
            (1..=MAX_K).contains(&gemm.extents[2]),
            "K is 0, or more than {MAX_K}"
        );
        // Refused here already, since the cost of a taller tile would overflow.
        extent_as_u32(gemm.extents[0])?;
        Ok(())
    }

    fn chunk(&self) -> usize {
        8
    }

    fn tilings(&self) -> Vec<Tiling> {
        vec![Tiling::new([96, 256, 128], 1, [1, 1])]
    }

    fn group_size(&self, _: &Tiling) -> usize {
        1
    }

    /// The panels are in private memory.
    fn fits(&self, _: &Target, _: &Tiling) -> bool {
        true
    }

    /// The kernel takes any tile at run time. A tall one packs B less often, and a wide one copies A
    /// less often, but each core needs several. The cost is in multiply-adds for each k.
    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        const COST_OF_PACKING: usize = 16;
        const COST_OF_COPYING: usize = 6;
        let ([m, n, _], cores) = (gemm.extents, target.architecture.cores);
        let heights = (1..=8 * cores).map(|parts| m.div_ceil(parts).next_multiple_of(SLIVER));
        let tiles = heights.flat_map(|rows| {
            (PANEL..=tiling.n)
                .step_by(PANEL)
                .map(move |columns| [rows, columns])
        });
        schedule::cheapest_cpu_tile(target, gemm, tiling, tiles, |[rows, columns]| {
            let columns = columns.min(n.next_multiple_of(PANEL / 2));
            rows * columns + COST_OF_COPYING * rows + COST_OF_PACKING * columns
        })
    }

    fn source(&self, _: &Tiling) -> &'static Source {
        program!(
            "gemm_panels",
            LOADERS,
            TRANSPOSE,
            WINDOWS,
            OUTPUT,
            SHARE,
            include_str!("panels.cl")
        )
    }

    fn define(&self, target: &Target, loaders: [Loader; 2], defines: Defines) -> Defines {
        (self.1.define(target, loaders, defines))
            .set("SLIVER", SLIVER)
            .set("PACKED_FLOATS", MAX_K * PANEL)
    }

    fn stores(&self, dst: &Destination, loaders: [Loader; 2]) -> Stores {
        self.1.stores(dst, loaders)
    }
}
