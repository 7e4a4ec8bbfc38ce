//! XMX on 2D block loads, for Xe2, Xe3 and Data Center GPU Max: the host side of `blocks.cl`.

use super::{BUILT_INS, IMPLEMENTATION, SUMS_IN_SMALL_FILE};
use crate::framework::{Plan, Planned, Target, require};
use crate::kernels::gemm::family::{Family, Stores, Variant};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::operand::Factor;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::runs;
use crate::kernels::gemm::schedule::Estimate;
use crate::kernels::gemm::sources::{LOADERS, OUTPUT, SHARE, WINDOWS, program};
use crate::kernels::gemm::surface::Surface;
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::{Defines, Source};

pub(crate) const FAMILY: Family = Family {
    implementation: IMPLEMENTATION,
    convolves: true,
    variants: &[&Blocks],
};

/// Reads operands and writes sums, after [`BUILT_INS`].
pub(crate) const OPERANDS: &str = include_str!("operands.cl");
/// Its `BLOCK_K`: the values of k in one read.
pub(crate) const BLOCK_K: usize = 32;
const LANES: usize = 16;
/// The registers that codes may take beside the sums, of 128.
const CODES_IN_SMALL_FILE: usize = 16;

pub(crate) struct Blocks;

// SAFETY: `check_factors` makes each factor a surface, outside which nothing is read. Windows are
// checked tap by tap, and packets of quantised weights are kept inside the extents.
// Results are stored to a surface too, or checked against the extents.
unsafe impl Variant for Blocks {
    fn name(&self) -> &'static str {
        "xmx2d"
    }

    fn check_support(&self, target: &Target, loaders: [Loader; 2]) -> Planned<()> {
        super::check_support(target, loaders, LANES)?;
        require!(
            target.architecture.block_io_2d,
            "the device has no 2D block I/O"
        );
        Ok(())
    }

    fn check_factors(&self, plan: &mut Plan, target: &Target, gemm: &Gemm) -> Planned<()> {
        let [m, n, k] = gemm.extents;
        let mut check = |factor: &Factor, outer: usize, starts: &[u64]| {
            let (length, height) = if factor.along_k {
                (k, outer)
            } else {
                (outer, k)
            };
            let surface = Surface {
                tensor: &factor.tensor,
                width: length.next_multiple_of(self.chunk()),
                height,
                pitch: factor.pitch as u64,
                starts,
            };
            surface.check(plan, target)
        };
        match gemm.windows {
            Some((windows, _)) => {
                require!(
                    windows.channels.value().is_multiple_of(BLOCK_K),
                    "a group's input channels are not a multiple of {BLOCK_K}"
                );
            }
            None => check(&gemm.a, m, &gemm.batch.strides[0])?,
        }
        if gemm.scaling.is_some() {
            return Ok(());
        }
        check(&gemm.b, n, &gemm.batch.strides[1])
    }

    fn chunk(&self) -> usize {
        8
    }

    /// `stages` is how many steps ahead the prefetches run. No rating is measured: they follow from
    /// how much each tiling reads for a multiply-add.
    fn tilings(&self) -> Vec<Tiling> {
        vec![
            Tiling::new([256, 256, 64], 2, [8, 4]).rated(4800, 1),
            Tiling::new([256, 64, 32], 3, [8, 2]).rated(3300, 2),
            Tiling::new([128, 128, 32], 3, [4, 4]).rated(3700, 2),
            Tiling::new([64, 64, 32], 3, [4, 2]).rated(2200, 8),
            Tiling::new([16, 128, 64], 2, [1, 4]).rated(1200, 8),
        ]
    }

    fn group_size(&self, tiling: &Tiling) -> usize {
        tiling.part_count() * LANES
    }

    fn fits(&self, target: &Target, tiling: &Tiling) -> bool {
        self.group_size(tiling) <= target.architecture.max_group_size
    }

    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        // Quantised weights pass through two stages of local memory.
        let bytes = 2 * tiling.n * tiling.k * size_of::<u16>();
        let has_room = gemm.scaling.is_none() || bytes as u64 <= target.architecture.local_memory;
        has_room.then(|| super::estimate(target, gemm, tiling, LANES))?
    }

    fn plain_sum_limit(&self, _: &Tiling, _: usize) -> usize {
        runs::MATRIX_PLAIN_SUM_LIMIT
    }

    fn source(&self, _: &Tiling) -> &'static Source {
        program!(
            "gemm_xmx2d",
            LOADERS,
            BUILT_INS,
            OPERANDS,
            include_str!("shared_weights.cl"),
            WINDOWS,
            OUTPUT,
            SHARE,
            include_str!("blocks.cl")
        )
    }

    fn define(&self, target: &Target, loaders: [Loader; 2], defines: Defines) -> Defines {
        super::define(target, LANES, loaders, defines)
    }

    fn needs_large_registers(&self, tiling: &Tiling, [_, b]: [Loader; 2], has_runs: bool) -> bool {
        // A lane also holds its share of the next tile of quantised weights.
        let codes = tiling.n * tiling.k / self.group_size(tiling);
        let code_registers = codes * b.data_type().size_in_bits() / 32;
        tiling.sums_for_a_lane(LANES, has_runs) > SUMS_IN_SMALL_FILE
            || b.is_quantized() && code_registers > CODES_IN_SMALL_FILE
    }

    /// A lane has 8 results: down a column of a matmul, but along a row of a convolution.
    fn stores(&self, dst: &Destination, _: [Loader; 2]) -> Stores {
        let is_convolution = dst.images.is_some();
        Stores {
            blocks: !is_convolution,
            ..Stores::unaligned(8)
        }
    }

    fn needs_self_check(&self) -> bool {
        true
    }
}
