//! Attention on GEMM's shared main loop: the host side of `tiled.cl`.

use super::heads::Heads;
use super::kernel::{AttentionFamily, AttentionKernel, attention_program};
use crate::framework::{Planned, Target};
use crate::kernels::gemm::families::xmx::{self, staged};
use crate::kernels::gemm::families::{cpu, fma};
use crate::kernels::gemm::sources::{CPU_PIPELINE, GPU_PIPELINE};
use crate::kernels::gemm::{Tiling, Variant};
use crate::runtime::program::Source;

const CL: &str = concat!(include_str!("carried.cl"), include_str!("tiled.cl"));
const ON_XMX: &Source = attention_program!(
    "attention_xmx",
    [xmx::BUILT_INS, staged::TILES, GPU_PIPELINE],
    CL
);
const ON_FMA: &Source = attention_program!("attention_fma", [fma::CL, GPU_PIPELINE], CL);
const ON_CPU: &Source = attention_program!("attention_cpu", [cpu::CL, CPU_PIPELINE], CL);
const CPU_TILING: Tiling = Tiling::new([96, 128, 64], 1, [1, 1]);

/// For what the kernels of `xmx` refuse.
pub(super) const XMX: AttentionFamily = AttentionFamily {
    implementation: "ocl:fused:xmx",
    kernels: &[
        &Tiled {
            variant: &staged::LANES_8,
            source: ON_XMX,
            tilings: &[Tiling::new([64, 64, 32], 2, [8, 4])],
        },
        &Tiled {
            variant: &staged::LANES_16,
            source: ON_XMX,
            tilings: &[Tiling::new([64, 64, 32], 2, [8, 2])],
        },
    ],
};

/// Plain multiply-adds, which run on every device and for every type.
pub(super) const GENERAL: AttentionFamily = AttentionFamily {
    implementation: "ocl:ref",
    kernels: &[
        &Tiled {
            variant: &fma::Fma,
            source: ON_FMA,
            tilings: &[
                Tiling::new([32, 64, 16], 2, [8, 16]),
                Tiling::new([32, 64, 8], 2, [8, 16]),
            ],
        },
        &Tiled {
            variant: &cpu::LANES_16,
            source: ON_CPU,
            tilings: &[CPU_TILING],
        },
        &Tiled {
            variant: &cpu::LANES_8,
            source: ON_CPU,
            tilings: &[CPU_TILING],
        },
    ],
};

struct Tiled {
    variant: &'static dyn Variant,
    source: &'static Source,
    /// Each needs fewer registers than the one before it.
    tilings: &'static [Tiling],
}

// SAFETY: the kernel checks queries, keys and both depths against the extents.
unsafe impl AttentionKernel for Tiled {
    fn variant(&self) -> &'static dyn Variant {
        self.variant
    }

    fn source(&self) -> &'static Source {
        self.source
    }

    fn tilings(&self) -> Vec<Tiling> {
        self.tilings.to_vec()
    }

    fn candidates(&self, target: &Target, _: &Heads, _: usize) -> Planned<Vec<Tiling>> {
        let mut tilings = self.tilings();
        // Intel's GPUs with sub-groups of 8 have registers of half the size.
        if (target.architecture.xe_thread).is_some_and(|thread| thread.lanes == 8) {
            tilings.reverse();
        }
        Ok(tilings)
    }

    fn value_parts(&self, tiling: &Tiling, heads: &Heads) -> usize {
        (heads.value_depth as usize).div_ceil(tiling.n)
    }
}
