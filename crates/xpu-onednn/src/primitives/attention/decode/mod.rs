//! Attention for decoding: a few queries against many keys. Reading the KV cache is then all the
//! work, so the heads that share a key head are computed together, and the keys are split among
//! work-groups: see `parts.cl`. If a sequence could have several parts, a second launch merges them,
//! unless the kernel can do that itself.

mod kernels;
mod split;

use bytemuck::{Pod, Zeroable};
use xpu_core::Grid;

use super::heads::Heads;
use super::kernel::{DEPTH_AXIS, HEADS, detour_for, plain};
use super::sequences::{SequenceArguments, Sequences};
use super::shapes::AttentionProblem;
use crate::cl;
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::framework::{Implementation, Launch, Plan, Planned, Target, Tensor, require};
use crate::kernels::gemm::sources::{INTEGERS, LOADERS};
use crate::kernels::gemm::{self, Divisor, forced};
use crate::runtime::args::Arg;
use crate::runtime::program::Source;
use kernels::{DecodeKernel, MERGING, PARTS};
use split::Split;

/// With more, the tiled kernels have enough rows to be worth their tiles.
const MAX_QUERIES: usize = 8;
/// `PARTIAL_HEADER` of `parts.cl`. A part's results are padded to a multiple of it.
const PARTIAL_HEADER: usize = 4;
const MERGE_GROUP_SIZE: usize = 64;

pub(super) const MMA: Implementation<AttentionProblem> = Implementation {
    name: "ocl:decode:mma",
    plan: |problem, target| plan(problem, target, kernels::on_tensor_cores),
};

pub(super) const FMA: Implementation<AttentionProblem> = Implementation {
    name: "ocl:decode:fma",
    plan: |problem, target| plan(problem, target, kernels::with_multiply_adds),
};

const MERGE: Source = Source {
    name: "attention_merge",
    files: &[
        cl::TYPES,
        cl::SUM,
        INTEGERS,
        LOADERS,
        HEADS,
        PARTS,
        MERGING,
        include_str!("merge.cl"),
    ],
};

/// `Decoding` of `parts.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Decoding {
    heads: Heads,
    sequences: Sequences,
    split: Split,
}

/// `Results` of `merge.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Results {
    inner_dims: [Divisor; 3],
    count: u32,
}

fn plan(
    problem: &AttentionProblem,
    target: &Target,
    build: fn(&AttentionProblem, &Target) -> Planned<DecodeKernel>,
) -> Planned {
    forced::require_none(problem.forced_tiling.as_deref())?;
    require!(
        problem.query.dims()[2] <= MAX_QUERIES,
        "there are more than {MAX_QUERIES} queries"
    );
    require!(
        !problem.key.is_empty() && problem.capacity() > 0,
        "there are no keys"
    );
    let target = &target.never_cpu_on_gpu();
    let kernel = build(problem, target)?;
    let mut plan = Plan::new();
    let mut readable = |arg, desc| {
        let input = Tensor::new(arg, desc);
        gemm::in_chunks(&mut plan, target, &input, DEPTH_AXIS, kernel.chunk)
    };
    let inputs = [
        readable(Arg::Query, &problem.query)?,
        readable(Arg::Key, &problem.key)?,
        readable(Arg::Value, &problem.value)?,
    ];
    let mask = plain(&mut plan, target, Arg::Mask, &problem.mask)?;
    let sequences = SequenceArguments::new(&mut plan, target, problem)?;

    let detour = detour_for(&problem.dst);
    gemm::with_writable_dst(&mut plan, target, &problem.dst, detour, |plan, dst| {
        let job = Decoding {
            heads: Heads::new(problem, &inputs, mask.as_ref(), dst)?,
            sequences: sequences.values,
            split: Split::new(problem, &kernel)?,
        };
        let tiles = (job.split.tiles_for_each_sequence()).saturating_mul(problem.dst.dims()[0]);
        let groups = tiles.saturating_mul(job.split.most_parts());
        require!(
            groups < (1 << 31) / kernel.group_size && problem.dst.element_count() < 1 << 31,
            "it needs more than 2^31 work-items"
        );
        let partials = match job.split.most_parts() {
            1 => None,
            parts => Some(plan.scratch(&partials_desc(problem, parts)?)),
        };
        let grid = Grid::groups([groups, 1, 1], [kernel.group_size, 1, 1]);
        let mut launch = (inputs.iter())
            .fold(Launch::new(kernel.built.clone(), grid), Launch::read)
            .read(&mask)
            .read(&sequences.lengths)
            .read(&sequences.page_table)
            .write(dst)
            .write(&partials)
            .value(job);
        if kernel.merges {
            launch = launch.counters(if partials.is_some() { tiles } else { 0 });
        }
        // SAFETY: the strides and extents are those of the checked descriptors, the inputs are in
        // chunks, and the kernel holds both depths. It finds keys through `sequence.cl`. No length
        // has more than `most_parts`, so it uses `partials` only if there are any, and within them.
        // If it merges, each of a tile's parts counts once, and the last puts the counter back to 0.
        unsafe { plan.push(launch) };
        match partials {
            Some(partials) if !kernel.merges => {
                merge(plan, target, problem, job, [&partials, dst], &sequences)
            }
            _ => Ok(()),
        }
    })?;
    Ok(plan)
}

fn partials_desc(problem: &AttentionProblem, parts: usize) -> Planned<MemoryDesc> {
    let (rows, columns) = problem.dst.dims().split_at(DEPTH_AXIS);
    let size = PARTIAL_HEADER + columns[0].next_multiple_of(PARTIAL_HEADER);
    let dims = [rows, &[parts, size]].concat();
    Ok(MemoryDesc::contiguous(dims, DataType::F32)?)
}

fn merge(
    plan: &mut Plan,
    target: &Target,
    problem: &AttentionProblem,
    job: Decoding,
    [partials, dst]: [&Tensor; 2],
    sequences: &SequenceArguments,
) -> Planned<()> {
    // It reads no factor, but the values' type limits the results.
    let [.., value] = problem.loaders()?;
    let defines = kernels::define_loaders(target.defines_for_width(1), [value; 3], 4)
        .set("GROUP_SIZE", 1)
        .flag("RAGGED", true)
        .flag("PAGED", false)
        .data_type("DST_TYPE", problem.dst.data_type())
        .set("AT_ONCE", kernels::parts_at_once(target));
    let kernel = target.kernel(&MERGE, "merge", &defines)?;
    let (dims, count) = (problem.dst.dims(), problem.dst.element_count());
    let results = Results {
        inner_dims: [
            Divisor::new(dims[3])?,
            Divisor::new(dims[2])?,
            Divisor::new(dims[1])?,
        ],
        count: count as u32,
    };
    // There are few results, so small work-groups spread them over more cores.
    let group = target.group_size(&kernel).min(MERGE_GROUP_SIZE);
    let grid = Grid::groups([count.div_ceil(group), 1, 1], [group, 1, 1]);
    let launch = Launch::new(kernel, grid)
        .read(partials)
        .read(&sequences.lengths)
        .write(dst)
        .value(job)
        .value(results);
    // SAFETY: it counts a sequence's parts as the launch before did, which wrote every partial of
    // a sequence that has several. Each work-item writes its own result.
    unsafe { plan.push(launch) };
    Ok(())
}
