//! The `fma` family's variants for CPUs: one work-item for each tile, with explicit vectors.

use crate::framework::{Planned, Target, require};
use crate::kernels::gemm::family::{Stores, Variant};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::schedule::{self, Estimate};
use crate::kernels::gemm::sources::{CPU_PIPELINE, program_on_shared_loop};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::{Defines, Source};

pub(crate) const CL: &str = include_str!("cpu.cl");

pub(crate) const LANES_8: Cpu = Cpu {
    name: "cpu8",
    lanes: 8,
};
pub(crate) const LANES_16: Cpu = Cpu {
    name: "cpu16",
    lanes: 16,
};

pub(crate) struct Cpu {
    name: &'static str,
    /// The floats in one vector.
    lanes: usize,
}

// SAFETY: the shared main loop checks every chunk and result against the extents, and `estimate`
// gives only tiles that are whole blocks and no larger than the tiling.
unsafe impl Variant for Cpu {
    fn name(&self) -> &'static str {
        self.name
    }

    fn check_support(&self, target: &Target, _: [Loader; 2]) -> Planned<()> {
        require!(!target.is_gpu(), "it is for CPUs");
        // A narrower SIMD unit runs each vector of 8 as several.
        require!(
            target.architecture.cpu_lanes.max(8) == self.lanes,
            "the CPU's vectors have another width"
        );
        Ok(())
    }

    fn chunk(&self) -> usize {
        8
    }

    fn tilings(&self) -> Vec<Tiling> {
        vec![Tiling::new([192, 256, 128], 1, [1, 1])]
    }

    fn group_size(&self, _: &Tiling) -> usize {
        1
    }

    /// The tiles are in private memory.
    fn fits(&self, _: &Target, _: &Tiling) -> bool {
        true
    }

    /// The kernel takes any tile up to the tiling's at run time. A smaller one spreads a small
    /// product over more cores, but copies more for each result. The cost is in multiply-adds for each k.
    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        // Whole blocks of `cpu.cl`, and whole chunks, at either vector width.
        const ROW_STEP: usize = 24;
        const COLUMN_STEP: usize = 32;
        const COST_OF_COPYING_AN_ELEMENT: usize = 8;
        let [m, n, _] = gemm.extents;
        let tiles = (ROW_STEP..=tiling.m).step_by(ROW_STEP).flat_map(|rows| {
            let columns = (COLUMN_STEP..=tiling.n).step_by(COLUMN_STEP);
            columns.map(move |columns| [rows, columns])
        });
        schedule::cheapest_cpu_tile(target, gemm, tiling, tiles, |tile| {
            let (rows, columns) = (tile[0].min(m), tile[1].min(n));
            rows * columns + COST_OF_COPYING_AN_ELEMENT * (rows + columns)
        })
    }

    fn source(&self, _: &Tiling) -> &'static Source {
        program_on_shared_loop!("gemm_cpu", CL, CPU_PIPELINE)
    }

    fn define(&self, _: &Target, _: [Loader; 2], defines: Defines) -> Defines {
        defines.set("VECTOR_LANES", self.lanes)
    }

    fn stores(&self, _: &Destination, _: [Loader; 2]) -> Stores {
        Stores::unaligned(16)
    }
}
