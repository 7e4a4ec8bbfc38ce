//! GEMV: products with very few rows or columns, whose speed is that of reading the other factor.
//! The kernel has its own main loop, which keeps both factors out of local memory.

use crate::framework::{Planned, Target, require};
use crate::hardware::{MatrixUnit, Processor};
use crate::kernels::gemm::family::{Family, Stores, Variant, require_halves_on_a_gpu};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::pipeline;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::runs;
use crate::kernels::gemm::schedule::{Estimate, Schedule};
use crate::kernels::gemm::sources::{LOADERS, OUTPUT, SHARE, program};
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

/// The most rows that the kernel takes. Beyond that, a tiled kernel is faster although it pads them.
const MAX_ROWS: usize = 8;
/// The same where a matrix instruction can multiply the factors.
const MAX_ROWS_BESIDE_MATRIX_UNIT: usize = 4;
/// With this many columns, NVIDIA's tensor cores are faster from the second row on.
const COLUMNS_THAT_FILL_MMA: usize = 1024;
/// Split-K leaves each work-group at least this much of k.
const MIN_K_PER_SPLIT: usize = 1024;

struct Skinny {
    processor: Processor,
    chunk: usize,
}

impl Skinny {
    /// The rows that a tile can have. A GPU's work-item has no registers for more.
    fn tile_rows(&self) -> &'static [usize] {
        match self.processor {
            Processor::Gpu => &[1, 4],
            Processor::Cpu => &[1, 4, 6, 8],
        }
    }

    /// The one tiling for `m` rows and this layout of B. Its parts divide up k and the columns.
    fn tiling(&self, m: usize, b_along_k: bool) -> Tiling {
        // The fewest tiles, and then the smallest.
        let rows = self
            .tile_rows()
            .iter()
            .copied()
            .min_by_key(|&rows| m.div_ceil(rows))
            .unwrap_or(1);
        let (columns, parts) = match (self.processor, b_along_k) {
            (Processor::Gpu, true) => (16, [32, 8]),
            (Processor::Gpu, false) => (8 * self.chunk, [16, 8]),
            (Processor::Cpu, true) => ((8 / rows).max(2), [1, 1]),
            (Processor::Cpu, false) => (self.chunk * (8 / rows).max(2), [1, 1]),
        };
        Tiling::new([rows, columns, parts[0] * self.chunk], 1, parts)
    }
}

// SAFETY: the kernel checks k, the rows and the columns against the extents. `estimate` refuses what
// it does not check: an A that does not lie along k, and windows.
unsafe impl Variant for Skinny {
    fn name(&self) -> &'static str {
        "skinny"
    }

    fn check_support(&self, target: &Target, loaders: [Loader; 2]) -> Planned<()> {
        let architecture = &target.architecture;
        require!(!loaders[1].is_quantized(), "the weights are quantised");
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

    fn check_extents(
        &self,
        target: &Target,
        loaders: [Loader; 2],
        [m, n]: [usize; 2],
    ) -> Planned<()> {
        let are_halves = require_halves_on_a_gpu(target, loaders).is_ok();
        let most = match target.architecture.matrix_unit {
            Some(MatrixUnit::Mma) if are_halves && n >= COLUMNS_THAT_FILL_MMA => 1,
            Some(_) if are_halves => MAX_ROWS_BESIDE_MATRIX_UNIT,
            _ => MAX_ROWS,
        };
        require!(m.min(n) <= most, "both M and N are more than {most}");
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
        let both_layouts = |&m| [true, false].map(|b_along_k| self.tiling(m, b_along_k));
        self.tile_rows().iter().flat_map(both_layouts).collect()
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
        let runs = gemm.a.along_k && gemm.windows.is_none();
        if !runs || tiling != self.tiling(m, gemm.b.along_k) {
            return None;
        }
        // Reading at full speed needs loads in flight on every core, so with few columns k is split.
        // The division rounds down: groups beyond those that run at once would run late and alone.
        let groups_per_core = match self.processor {
            Processor::Gpu => target.architecture.streaming_groups,
            Processor::Cpu => 1,
        };
        let tiles = m.div_ceil(tiling.m) * n.div_ceil(tiling.n) * gemm.batch.count();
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
        program!(
            "gemm_skinny",
            LOADERS,
            OUTPUT,
            SHARE,
            include_str!("skinny.cl")
        )
    }

    fn define(&self, target: &Target, _: [Loader; 2], defines: Defines) -> Defines {
        pipeline::define_smallest_sub_groups(target, defines)
    }

    fn stores(&self, _: &Destination, _: [Loader; 2]) -> Stores {
        Stores::unaligned(1)
    }
}
