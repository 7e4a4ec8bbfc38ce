//! Intel's matrix engines (XMX), through `dpas`, with tiles in local memory.

use crate::framework::{Planned, Target, require};
use crate::hardware::MatrixUnit;
use crate::kernels::gemm::family::{Family, SelfCheck, Stores, Variant, require_halves_on_a_gpu};
use crate::kernels::gemm::loader::Loader;
use crate::kernels::gemm::pipeline;
use crate::kernels::gemm::product::{Destination, Gemm};
use crate::kernels::gemm::runs;
use crate::kernels::gemm::schedule::{self, Estimate};
use crate::kernels::gemm::sources::{GPU_PIPELINE, program_on_shared_loop};
use crate::kernels::gemm::tiling::Tiling;
use crate::runtime::engine::Dispatch;
use crate::runtime::program::{Defines, Source};

pub(super) const FAMILY: Family = Family {
    implementation: "ocl:gemm:xmx",
    convolves: true,
    variants: &[&LANES_8, &LANES_16],
};

pub(crate) const CL: &str = include_str!("xmx.cl");

pub(crate) const LANES_8: Xmx = Xmx {
    name: "xmx8",
    lanes: 8,
    tilings: &[
        Tiling::new([128, 64, 32], 2, [8, 4]).rated(2000, 2),
        Tiling::new([32, 32, 32], 2, [4, 2]).rated(1000, 8),
    ],
};

pub(crate) const LANES_16: Xmx = Xmx {
    name: "xmx16",
    lanes: 16,
    tilings: &[
        Tiling::new([128, 128, 32], 2, [8, 4]).rated(4000, 2),
        Tiling::new([32, 32, 32], 2, [4, 2]).rated(1000, 8),
    ],
};

pub(crate) struct Xmx {
    name: &'static str,
    /// The work-items in a sub-group.
    lanes: usize,
    tilings: &'static [Tiling],
}

// SAFETY: the shared main loop checks every chunk and result against the extents.
unsafe impl Variant for Xmx {
    fn name(&self) -> &'static str {
        self.name
    }

    fn check_support(&self, target: &Target, loaders: [Loader; 2]) -> Planned<()> {
        require_halves_on_a_gpu(target, loaders)?;
        let supported = if let Dispatch::EmulatedXmx { lanes, .. } = target.dispatch {
            let sizes = &target.device.properties().sub_group_sizes;
            lanes as usize == self.lanes
                && sizes.contains(&lanes)
                && target.architecture.local_block_io
        } else {
            target.architecture.matrix_unit == Some(MatrixUnit::Xmx { lanes: self.lanes })
        };
        require!(supported, "the device has no XMX");
        Ok(())
    }

    fn chunk(&self) -> usize {
        8
    }

    fn tilings(&self) -> Vec<Tiling> {
        self.tilings.to_vec()
    }

    fn group_size(&self, tiling: &Tiling) -> usize {
        tiling.part_count() * self.lanes
    }

    fn fits(&self, target: &Target, tiling: &Tiling) -> bool {
        pipeline::bytes_of_half_stages(tiling) <= target.architecture.local_memory
            && self.group_size(tiling) <= target.architecture.max_group_size
    }

    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate> {
        schedule::fastest_split(target, gemm, tiling)
    }

    fn plain_sum_limit(&self, _: &Tiling, _: usize) -> usize {
        runs::MATRIX_PLAIN_SUM_LIMIT
    }

    fn source(&self) -> &'static Source {
        program_on_shared_loop!("gemm_xmx", CL, GPU_PIPELINE)
    }

    fn define(&self, target: &Target, [a, _]: [Loader; 2], defines: Defines) -> Defines {
        let defines = pipeline::define(target, defines)
            .flag("MATRIX_BF16", a == Loader::Bf16)
            .set("SIMD", self.lanes);
        if let Dispatch::EmulatedXmx { faulty, .. } = target.dispatch {
            return defines.set("EMULATE_XMX", 1 + u8::from(faulty));
        }
        defines
    }

    fn stores(&self, dst: &Destination, _: [Loader; 2]) -> Stores {
        pipeline::stores(dst, 4)
    }

    /// These kernels have run only in emulation, so a device must show that they work on it. Each
    /// factor is stored in one of two ways, by whether it lies along k, and two checks cover all four.
    fn self_checks(&self, target: &Target) -> Vec<SelfCheck> {
        if target.dispatch == Dispatch::UncheckedXmx {
            return Vec::new();
        }
        let checks = self.tilings.iter().zip([[true, false], [false, true]]);
        checks
            .map(|(&tiling, along_k)| SelfCheck { tiling, along_k })
            .collect()
    }
}
