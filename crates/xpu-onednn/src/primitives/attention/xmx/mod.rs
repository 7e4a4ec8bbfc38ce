//! Attention on XMX, with the scores and the whole depth of the results in registers. In its tilings,
//! `k` is that depth, and each of `parts[0]` sub-groups has its own queries.

use super::heads::Heads;
use super::kernel::{AttentionFamily, AttentionKernel, DEPTH_AXIS, Job, attention_program};
use crate::framework::{Plan, Planned, Target, Tensor, require};
use crate::kernels::gemm::families::xmx::blocks::{BLOCK_K, Blocks, OPERANDS};
use crate::kernels::gemm::families::xmx::{BUILT_INS, staged};
use crate::kernels::gemm::{self, Surface, Tiling, Variant};
use crate::runtime::program::{Defines, Source};

pub(super) const BLOCKS: AttentionFamily = AttentionFamily {
    implementation: "ocl:fused:xmx",
    kernels: &[&FromBlocks],
};

pub(super) const STAGED: AttentionFamily = AttentionFamily {
    implementation: "ocl:fused:xmx",
    kernels: &[&FromLocalMemory],
};

const SOFTMAX: &str = include_str!("softmax.cl");
const MAX_DEPTH: usize = 256;

/// Adds what both kernels need. Results take half of the large register file at a depth of 128.
fn define(target: &Target, job: &Job<'_>, defines: Defines) -> Defines {
    let defines = defines.flag("MASK_HAS_ROWS", job.heads.mask[2] != 0);
    target.with_large_registers(defines, true)
}

/// The host side of `blocks.cl`.
struct FromBlocks;

// SAFETY: `readable` and `candidates` make each head of each input a surface, outside which nothing is
// read. The destination is one too, or the kernel checks it and the mask against the extents.
unsafe impl AttentionKernel for FromBlocks {
    fn variant(&self) -> &'static dyn Variant {
        &Blocks
    }

    fn source(&self) -> &'static Source {
        attention_program!(
            "attention_xmx2d",
            [BUILT_INS, OPERANDS],
            SOFTMAX,
            include_str!("blocks.cl")
        )
    }

    /// A tall and a short tile for each depth. `stages` is how many steps ahead the prefetches run.
    fn tilings(&self) -> Vec<Tiling> {
        let tiles = [
            ([64, 32, 32], 4),
            ([256, 32, 64], 16),
            ([64, 32, 64], 4),
            ([256, 32, 128], 16),
            ([64, 32, 128], 4),
            ([128, 32, MAX_DEPTH], 16),
            ([32, 32, MAX_DEPTH], 4),
        ];
        tiles
            .map(|(tile, sub_groups)| Tiling::new(tile, 2, [sub_groups, 1]))
            .into()
    }

    /// A copy costs little beside the products, so it is better than falling back to a slower kernel.
    fn readable(&self, plan: &mut Plan, target: &Target, input: &Tensor) -> Planned<Tensor> {
        require!(!input.desc.is_empty(), "an input is empty");
        require!(
            input.desc.dims()[DEPTH_AXIS] <= MAX_DEPTH,
            "a depth is more than {MAX_DEPTH}"
        );
        if gemm::has_chunks(plan, target, input, DEPTH_AXIS, Blocks.chunk())
            && check_heads(plan, target, input, input.desc.dims()[DEPTH_AXIS]).is_ok()
        {
            return Ok(input.clone());
        }
        let copy = gemm::copy_keeping_broadcasts(plan, target, input, DEPTH_AXIS, BLOCK_K)?;
        let padded_depth = input.desc.dims()[DEPTH_AXIS].next_multiple_of(BLOCK_K);
        check_heads(plan, target, &copy, padded_depth)?;
        Ok(copy)
    }

    fn candidates(&self, target: &Target, heads: &Heads, batch: usize) -> Planned<Vec<Tiling>> {
        let depth = heads.whole_depth(MAX_DEPTH)?;
        // For decoding, heads have become the rows of the query, so its pitch is another stride.
        let query_pitch = u64::from(heads.depth).max(BLOCK_K as u64)..=1 << 23;
        require!(
            heads.queries == 1
                || query_pitch.contains(&heads.inputs[0][2]) && heads.queries <= 1 << 24,
            "the queries are no surface for 2D blocks"
        );
        // Tall tiles read the keys less often, but are better only while every core gets several.
        let is_too_tall = |tiling: &Tiling| {
            let whole_tiles = batch * heads.heads as usize * (heads.queries as usize / tiling.m);
            whole_tiles < 4 * target.architecture.cores
        };
        let mut tilings = self.tilings();
        tilings.retain(|tiling| tiling.k >= depth);
        tilings.sort_by_key(|tiling| (tiling.k, if is_too_tall(tiling) { tiling.m } else { 0 }));
        Ok(tilings)
    }

    fn value_parts(&self, _: &Tiling, _: &Heads) -> usize {
        1
    }

    fn define(&self, plan: &mut Plan, target: &Target, job: &Job<'_>, defines: Defines) -> Defines {
        let [batch, head, row, column] = job.heads.dst;
        let results = Surface {
            tensor: job.dst,
            width: job.heads.value_depth as usize,
            height: job.heads.queries as usize,
            pitch: row,
            starts: &[batch, head],
        };
        let in_blocks = column == 1 && results.check(plan, target).is_ok();
        define(target, job, defines.flag("DST_BLOCKS", in_blocks))
    }
}

/// Refuses an input unless each of its heads is a surface of this width.
fn check_heads(plan: &mut Plan, target: &Target, input: &Tensor, width: usize) -> Planned<()> {
    let (dims, strides) = (input.desc.dims(), input.desc.strides());
    let stride = |axis: usize| {
        if dims[axis] > 1 {
            strides[axis] as u64
        } else {
            0
        }
    };
    let heads = Surface {
        tensor: input,
        width,
        height: dims[2],
        pitch: stride(2),
        starts: &[stride(0), stride(1)],
    };
    heads.check(plan, target)
}

/// The host side of `staged.cl`.
struct FromLocalMemory;

// SAFETY: the kernel checks queries, keys and columns against the extents, and `candidates` gives
// only tilings that hold both depths.
unsafe impl AttentionKernel for FromLocalMemory {
    fn variant(&self) -> &'static dyn Variant {
        &staged::LANES_8
    }

    fn source(&self) -> &'static Source {
        attention_program!(
            "attention_xmx8",
            [BUILT_INS, staged::PAIRS],
            SOFTMAX,
            include_str!("staged.cl")
        )
    }

    /// A sub-group has 16, 8 or 4 queries: as many as its registers hold the results of.
    fn tilings(&self) -> Vec<Tiling> {
        let tiles = [
            ([128, 16, 32], 8),
            ([128, 16, 64], 8),
            ([128, 16, 128], 16),
            ([64, 16, MAX_DEPTH], 16),
        ];
        tiles
            .map(|(tile, sub_groups)| Tiling::new(tile, 2, [sub_groups, 1]))
            .into()
    }

    fn candidates(&self, target: &Target, heads: &Heads, _: usize) -> Planned<Vec<Tiling>> {
        let depth = heads.whole_depth(MAX_DEPTH)?;
        // The queries, and each stage's keys and values.
        let bytes = |tiling: &Tiling| {
            (tiling.m + 2 * tiling.stages * tiling.n) * tiling.k * size_of::<u16>()
        };
        let mut tilings = self.tilings();
        tilings.retain(|tiling| {
            tiling.k >= depth && bytes(tiling) as u64 <= target.architecture.local_memory
        });
        Ok(tilings)
    }

    fn value_parts(&self, _: &Tiling, _: &Heads) -> usize {
        1
    }

    fn define(&self, _: &mut Plan, target: &Target, job: &Job<'_>, defines: Defines) -> Defines {
        let rows = job.tiling.m / job.tiling.parts[0];
        define(target, job, defines.set("DPAS_ROWS", rows.min(8)))
    }
}
