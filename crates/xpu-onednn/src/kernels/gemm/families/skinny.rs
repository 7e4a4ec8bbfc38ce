//! GEMV: products with very few rows or columns, whose speed is that of reading the other factor.
//! The kernel has its own main loop, which keeps both factors out of local memory.

use crate::framework::{Planned, Target, require};
use crate::hardware::Processor;
use crate::kernels::gemm::family::{Family, Stores, Variant};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::pipeline;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::runs;
use crate::kernels::gemm::schedule::{Estimate, Schedule};
use crate::kernels::gemm::sources::{LOADERS, OUTPUT, program};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::{Defines, Source};

pub(super) const FAMILY: Family = Family {
    implementation: "ocl:gemv",
    convolves: false,
    variants: &[
        &Skinny {
            processor: Processor::Gpu,
            chunk: 8,
        },
        &Skinny {
            processor: Processor::Gpu,
            chunk: 4,
        },
        &Skinny {
            processor: Processor::Cpu,
            chunk: 8,
        },
    ],
};

/// The most rows that the kernel takes.
const MAX_ROWS: usize = 4;
/// Split-K leaves each work-group at least this much of k.
const MIN_K_PER_SPLIT: usize = 1024;

struct Skinny {
    processor: Processor,
    chunk: usize,
}

impl Skinny {
    /// The one tiling for `m` rows and this layout of B. Its parts divide up k and the columns.
    fn tiling(&self, m: usize, b_along_k: bool) -> Tiling {
        let rows = if m == 1 { 1 } else { MAX_ROWS };
        let (columns, parts) = match (self.processor, b_along_k) {
            (Processor::Gpu, true) => (16, [32, 8]),
            (Processor::Gpu, false) => (8 * self.chunk, [16, 8]),
            (Processor::Cpu, true) => (8 / rows, [1, 1]),
            (Processor::Cpu, false) => (64 / rows, [1, 1]),
        };
        Tiling::new([rows, columns, parts[0] * self.chunk], 1, parts)
    }
}

// SAFETY: the kernel checks k and the columns against the extents. `estimate` refuses what it does
// not check: more rows than the tiling has, an A that does not lie along k, and windows.
unsafe impl Variant for Skinny {
    fn name(&self) -> &'static str {
        "skinny"
    }

    fn check_support(&self, target: &Target, loaders: [Loader; 2]) -> Planned<()> {
        let architecture = &target.architecture;
        require!(
            architecture.processor == self.processor,
            "it is for another kind of device"
        );
        let chunk_bytes = self.chunk * Loader::common(loaders).data_type().size_in_bytes();
        require!(
            !target.is_gpu() || chunk_bytes <= architecture.gpu_vector_bytes,
            "a chunk is wider than the device's loads"
        );
        Ok(())
    }

    fn check_extents(&self, [m, n]: [usize; 2]) -> Planned<()> {
        require!(
            m.min(n) <= MAX_ROWS,
            "both M and N are more than {MAX_ROWS}"
        );
        Ok(())
    }

    /// The short side must be the rows.
    fn swaps_factors(&self, [m, n]: [usize; 2]) -> bool {
        n < m
    }

    fn reads_along_k(&self, _: [usize; 3], [_, b]: [bool; 2]) -> [bool; 2] {
        [true, b]
    }

    fn chunk(&self) -> usize {
        self.chunk
    }

    fn tilings(&self) -> Vec<Tiling> {
        let both_layouts = |m| [true, false].map(|b_along_k| self.tiling(m, b_along_k));
        [1, MAX_ROWS].into_iter().flat_map(both_layouts).collect()
    }

    fn group_size(&self, tiling: &Tiling) -> usize {
        tiling.part_count()
    }

    /// The kernel needs under the 32 KiB of local memory that OpenCL promises. A work-group that is
    /// too large is refused by name when the kernel is built.
    fn fits(&self, _: &Target, _: &Tiling) -> bool {
        true
    }

    /// Only one tiling can run any one product, so there are no costs to compare.
    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        let [m, n, k] = gemm.extents;
        let runs = m <= MAX_ROWS && gemm.a.along_k && gemm.windows.is_none();
        if !runs || tiling != self.tiling(m, gemm.b.along_k) {
            return None;
        }
        // Reading at full speed needs loads in flight on every core, so with few columns k is split.
        // The division rounds down: groups beyond those that run at once would run late and alone.
        let groups_per_core = match self.processor {
            Processor::Gpu => target.architecture.streaming_groups,
            Processor::Cpu => 1,
        };
        let tiles = n.div_ceil(tiling.n) * gemm.batch.count();
        let splits = (target.architecture.cores * groups_per_core / tiles)
            .min(k / MIN_K_PER_SPLIT)
            .max(1);
        Some(Estimate {
            schedule: Schedule::whole_tiles(tiling, splits),
            cost: 0.0,
        })
    }

    /// k is divided among the splits and the work-items. If that leaves each no more than a run,
    /// there is nothing to carry.
    fn plain_sum_limit(&self, tiling: &Tiling, splits: usize) -> usize {
        runs::PLAIN_SUM_LIMIT.max(runs::RUN_K * tiling.parts[0] * splits)
    }

    fn source(&self, _: &Tiling) -> &'static Source {
        program!("gemm_skinny", LOADERS, OUTPUT, include_str!("skinny.cl"))
    }

    fn define(&self, target: &Target, _: [Loader; 2], defines: Defines) -> Defines {
        pipeline::define_smallest_sub_groups(target, defines)
    }

    fn stores(&self, _: &Destination, _: [Loader; 2]) -> Stores {
        Stores::unaligned(1)
    }
}
