//! GEMV on quantised weights: products with few rows, in which each weight goes from its code
//! straight into multiply-adds.

use crate::framework::{Planned, Target, require};
use crate::hardware::{MatrixUnit, Processor};
use crate::kernels::gemm::family::{Family, Stores, Variant};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::pipeline;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::quantized::PACKET_K;
use crate::kernels::gemm::schedule::{Estimate, Schedule};
use crate::kernels::gemm::sources::{LOADERS, OUTPUT, SHARE, STRIPS, program};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::program::{Defines, Source};

pub(in crate::kernels::gemm::families) const FAMILY: Family = Family {
    implementation: "ocl:gemv",
    convolves: false,
    variants: &[
        &Gemv {
            name: "qgemv",
            cpu_lanes: None,
        },
        &Gemv {
            name: "qgemv16",
            cpu_lanes: Some(16),
        },
        &Gemv {
            name: "qgemv8",
            cpu_lanes: Some(8),
        },
    ],
};

/// The kernels add up k in two levels, which keeps the bound on a sum's error up to this length.
const MAX_K: usize = 1 << 16;

struct Gemv {
    name: &'static str,
    /// The floats in one vector, or `None` on a GPU.
    cpu_lanes: Option<usize>,
}

// SAFETY: the kernels keep rows and columns inside the extents, and read only whole packets below the
// end of k. `Factor::quantized` makes k a multiple of a CPU's longer reads.
unsafe impl Variant for Gemv {
    fn name(&self) -> &'static str {
        self.name
    }

    fn check_support(&self, target: &Target, loaders: [Loader; 2]) -> Planned<()> {
        super::require_quantized(loaders)?;
        let cpu_lanes = match target.architecture.processor {
            Processor::Gpu => None,
            Processor::Cpu => Some(target.architecture.cpu_lanes.max(8)),
        };
        require!(
            cpu_lanes == self.cpu_lanes,
            "it is for another kind of device"
        );
        Ok(())
    }

    /// With more rows, a tiled kernel is faster although it pads them to a whole tile.
    fn check_extents(
        &self,
        target: &Target,
        [src, _]: [Loader; 2],
        [m, _]: [usize; 2],
    ) -> Planned<()> {
        let has_xmx = matches!(
            target.architecture.matrix_unit,
            Some(MatrixUnit::Xmx { .. })
        );
        let most = if has_xmx && src != Loader::F32 { 4 } else { 8 };
        require!(m <= most, "M is more than {most}");
        Ok(())
    }

    fn chunk(&self) -> usize {
        8
    }

    /// On a GPU, the parts divide up k and the columns.
    fn tilings(&self) -> Vec<Tiling> {
        match self.cpu_lanes {
            Some(lanes) => [1, 2, 4, 6, 8]
                .map(|rows| Tiling::new([rows, lanes, 2 * PACKET_K], 1, [1, 1]))
                .into(),
            None => [1, 2, 4]
                .map(|rows| Tiling::new([rows, 16, 32 * PACKET_K], 1, [32, 4]))
                .into(),
        }
    }

    fn group_size(&self, tiling: &Tiling) -> usize {
        tiling.part_count()
    }

    fn fits(&self, target: &Target, tiling: &Tiling) -> bool {
        self.group_size(tiling) <= target.architecture.max_group_size
    }

    /// The cost is in instructions for each weight. Each tile of rows dequantises it again.
    fn estimate(&self, _: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        const DEQUANTIZING: usize = 4;
        let [m, _, k] = gemm.extents;
        (k <= MAX_K).then(|| Estimate {
            schedule: Schedule::whole_tiles(tiling, 1),
            cost: (m.div_ceil(tiling.m) * (tiling.m + DEQUANTIZING)) as f64,
        })
    }

    fn plain_sum_limit(&self, _: &Tiling, _: usize) -> usize {
        MAX_K
    }

    fn source(&self, _: &Tiling) -> &'static Source {
        match self.cpu_lanes {
            Some(_) => program!(
                "gemv_quantized_cpu",
                LOADERS,
                STRIPS,
                OUTPUT,
                SHARE,
                include_str!("gemv_cpu.cl")
            ),
            None => program!(
                "gemv_quantized",
                LOADERS,
                OUTPUT,
                SHARE,
                include_str!("gemv.cl")
            ),
        }
    }

    fn define(&self, target: &Target, _: [Loader; 2], defines: Defines) -> Defines {
        match self.cpu_lanes {
            Some(lanes) => defines.set("VECTOR_LANES", lanes),
            None => pipeline::define_smallest_sub_groups(target, defines),
        }
    }

    fn stores(&self, _: &Destination, _: [Loader; 2]) -> Stores {
        Stores::unaligned(self.cpu_lanes.unwrap_or(1))
    }
}
