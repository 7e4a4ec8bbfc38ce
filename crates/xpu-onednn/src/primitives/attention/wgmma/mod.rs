//! Attention on Hopper's `wgmma`: the host side of `attention.cl`.

use bytemuck::{Pod, Zeroable};

use super::heads::Heads;
use super::kernel::{AttentionFamily, AttentionKernel, HEAD, HEADS, Job, PTX};
use crate::cl;
use crate::framework::{Launch, Plan, Planned, Target, require};
use crate::kernels::gemm::families::wgmma::{ROLES, Wgmma, instruction};
use crate::kernels::gemm::sources::{INTEGERS, LOADERS};
use crate::kernels::gemm::{Tiling, Variant};
use crate::runtime::program::{Defines, Source};

pub(super) const WGMMA: AttentionFamily = AttentionFamily {
    implementation: "ocl:fused:mma",
    kernels: &[&Warpgroups],
};

const MAX_DEPTH: usize = 128;
/// The queries of one consumer.
const CONSUMER_ROWS: usize = 64;
/// What starting and ending a share costs for each of its queries.
const ROW_NANOSECONDS: f64 = 13.5;
/// About half of the L2 cache.
const CACHED_BYTES: usize = 24 << 20;

/// `Shares` of `copies.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Shares {
    count: u32,
    heads_in_section: u32,
}

struct Warpgroups;

// SAFETY: the kernel checks queries, keys and columns against the extents, `candidates` gives only
// tilings that hold both depths, and the counter hands out each share once.
unsafe impl AttentionKernel for Warpgroups {
    fn variant(&self) -> &'static dyn Variant {
        &Wgmma
    }

    fn source(&self) -> &'static Source {
        &Source {
            name: "attention_wgmma",
            files: &[
                cl::TYPES,
                cl::MATHS,
                cl::TEAM,
                INTEGERS,
                LOADERS,
                ROLES[0],
                ROLES[1],
                ROLES[2],
                ROLES[3],
                HEADS,
                HEAD,
                PTX,
                include_str!("copies.cl"),
                include_str!("softmax.cl"),
                include_str!("attention.cl"),
            ],
        }
    }

    /// `k` is the most depth. At 64, the softmax takes longer than the products, and more consumers
    /// hide more of it. The ratings were measured on an H200.
    fn tilings(&self) -> Vec<Tiling> {
        let tiling = |tile: [usize; 3], stages, gflops| {
            Tiling::new(tile, stages, [tile[0] / CONSUMER_ROWS, 1]).rated(gflops, 1)
        };
        vec![
            tiling([128, 128, 64], 8, 2970),
            tiling([128, 112, 64], 8, 3000),
            tiling([128, 80, 64], 8, 2730),
            tiling([192, 128, 64], 8, 3860),
            tiling([256, 64, 64], 8, 3500),
            tiling([128, 128, MAX_DEPTH], 5, 4600),
        ]
    }

    fn candidates(&self, target: &Target, heads: &Heads, batch: usize) -> Planned<Vec<Tiling>> {
        let depth = heads.whole_depth(MAX_DEPTH)?;
        // The kernel takes at least one step, which reads a key's mask.
        require!(heads.keys > 0, "there are no keys");
        let mut tilings = self.tilings();
        // The registers have no room for the second set of results that more keys need.
        let limit = Wgmma.plain_sum_limit(&tilings[0], 1);
        require!(
            heads.keys as usize <= limit,
            "there are more than {limit} keys"
        );
        tilings.retain(|tiling| tiling.k >= depth);
        let cost = |tiling: &Tiling| nanoseconds(target, heads, batch, tiling);
        tilings.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        Ok(tilings)
    }

    /// `mma.sync` has smaller tiles, which waste less on few queries, and give more cores a share.
    fn is_worthwhile(&self, target: &Target, heads: &Heads, batch: usize) -> bool {
        let queries = heads.queries as usize;
        let shares = batch * heads.heads as usize * queries.div_ceil(2 * CONSUMER_ROWS);
        queries > CONSUMER_ROWS && (2 * shares >= target.architecture.cores || heads.keys >= 1024)
    }

    fn value_parts(&self, _: &Tiling, _: &Heads) -> usize {
        1
    }

    fn define(&self, plan: &mut Plan, target: &Target, job: &Job<'_>, defines: Defines) -> Defines {
        let depth = job.heads.depth.max(job.heads.value_depth) as usize;
        let depth = depth.max(1).next_multiple_of(16);
        // A window's first key may be any.
        let mask_pairs = job.mask.is_some_and(|mask| {
            !job.has_window
                && mask.desc.data_type().is_float()
                && job.heads.mask[..3].iter().all(|stride| stride % 2 == 0)
                && plan.assume_aligned(mask, target.aligned)
        });
        let defines = target
            .sub_group_defines(defines)
            .flag("MATRIX_INSTRUCTION", true)
            .set("DEPTH", depth)
            .flag("MASK_PAIRS", mask_pairs)
            .flag("MASK_HAS_ROWS", job.heads.mask[2] != 0)
            .flag(
                "DST_VECTORS",
                job.stores_chunks(plan, target, Wgmma.chunk()),
            );
        instruction::define_on_registers(defines, depth)
    }

    fn groups(&self, target: &Target, shares: usize) -> usize {
        shares.min(target.architecture.cores)
    }

    fn bind(&self, launch: Launch, job: &Job<'_>, shares: usize) -> Launch {
        let heads = job.heads;
        let bytes =
            heads.keys as usize * (heads.depth + heads.value_depth) as usize * size_of::<u16>();
        let cached = (CACHED_BYTES / bytes.max(1)).max(1) * heads.heads_per_key as usize;
        let all = shares / (heads.queries as usize).div_ceil(job.tiling.m).max(1);
        launch
            .value(Shares {
                count: shares as u32,
                heads_in_section: if heads.is_causal() {
                    cached.min(all).max(1) as u32
                } else {
                    1
                },
            })
            .counters(1)
    }
}

/// A model of the kernel's time.
fn nanoseconds(target: &Target, heads: &Heads, batch: usize, tiling: &Tiling) -> f64 {
    let (queries, keys, cores) = (
        heads.queries as usize,
        heads.keys as usize,
        target.architecture.cores,
    );
    let mut step = (4 * tiling.m * tiling.n * tiling.k) as f64 / tiling.gflops as f64;
    // With three consumers or four, none has registers to spare for a mask.
    if tiling.parts[0] > 2 && heads.mask != [0; 4] {
        step *= 2.0;
    }
    let share =
        |keys: usize| keys.div_ceil(tiling.n) as f64 * step + tiling.m as f64 * ROW_NANOSECONDS;
    let shares = batch * heads.heads as usize * queries.div_ceil(tiling.m);
    if !heads.is_causal() || shares <= cores {
        return shares.div_ceil(cores) as f64 * share(keys);
    }
    // Shares of many lengths spread evenly, but for the last.
    let middle = keys.saturating_sub(queries.saturating_sub(tiling.m) / 2);
    shares as f64 / cores as f64 * share(middle) + share(keys) / 2.0
}
