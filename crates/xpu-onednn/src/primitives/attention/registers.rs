//! Attention on `mma.sync`, with the scores in registers: the host side of `registers.cl`.

use super::heads::Heads;
use super::kernel::{AttentionFamily, AttentionKernel, Job, PTX, attention_program};
use crate::framework::{Plan, Planned, Target};
use crate::kernels::gemm::families::mma;
use crate::kernels::gemm::sources::GPU_PIPELINE;
use crate::kernels::gemm::{Tiling, Variant};
use crate::runtime::program::{Defines, Source};

pub(super) const MMA: AttentionFamily = AttentionFamily {
    implementation: "ocl:fused:mma",
    kernels: &[&InRegisters],
};

const MAX_DEPTH: usize = 256;
/// The two heights of a tile, in queries.
const SHORT: usize = 64;
const TALL: usize = 128;

struct InRegisters;

// SAFETY: the kernel checks queries, keys and columns against the extents, and `candidates` gives
// only tilings that hold both depths.
unsafe impl AttentionKernel for InRegisters {
    fn variant(&self) -> &'static dyn Variant {
        &mma::Mma
    }

    fn source(&self) -> &'static Source {
        attention_program!(
            "attention_mma",
            [mma::CL, GPU_PIPELINE],
            PTX,
            include_str!("registers.cl")
        )
    }

    /// `k` is the whole depth. The results stay in registers, so a deeper tile has room for fewer
    /// queries and keys.
    fn tilings(&self) -> Vec<Tiling> {
        let tiles = [
            [SHORT, 64, 32],
            [TALL, 64, 32],
            [SHORT, 64, 64],
            [TALL, 64, 64],
            [SHORT, 64, 128],
            [SHORT, 32, MAX_DEPTH],
        ];
        tiles.map(|tile| Tiling::new(tile, 2, [4, 1])).into()
    }

    fn candidates(&self, target: &Target, heads: &Heads, batch: usize) -> Planned<Vec<Tiling>> {
        let depth = heads.whole_depth(MAX_DEPTH)?;
        // Tall tiles read the keys half as often, but there are half as many of them. They are
        // better only while every core still gets several.
        let tall_tiles = batch * heads.heads as usize * (heads.queries as usize / TALL);
        let rows = if tall_tiles >= 8 * target.architecture.compute_units {
            TALL
        } else {
            SHORT
        };
        let mut tilings = self.tilings();
        tilings.retain(|tiling| tiling.k >= depth);
        tilings.sort_by_key(|tiling| (tiling.k, tiling.m != rows));
        Ok(tilings)
    }

    fn value_parts(&self, _: &Tiling, _: &Heads) -> usize {
        1
    }

    fn define(&self, plan: &mut Plan, target: &Target, job: &Job<'_>, defines: Defines) -> Defines {
        let vectors = job.stores_chunks(plan, target, self.variant().chunk());
        target
            .sub_group_defines(defines)
            .flag("DST_VECTORS", vectors)
    }
}
