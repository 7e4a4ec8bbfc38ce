//! The kernels for decoding: what each needs, and the sizes of the work that suit it.

use std::ops::RangeInclusive;

use xpu_core::Kernel;

use crate::cl;
use crate::desc::MemoryDesc;
use crate::framework::{Planned, Target, require};
use crate::kernels::gemm::families::mma;
use crate::kernels::gemm::sources::{INTEGERS, LOADERS, TILE};
use crate::kernels::gemm::{Loader, Tiling, Variant};
use crate::primitives::attention::kernel::{DEPTH_AXIS, HEADS, PTX};
use crate::primitives::attention::shapes::AttentionProblem;
use crate::runtime::program::{Defines, Source};

pub(super) const PARTS: &str = include_str!("parts.cl");
pub(super) const MERGING: &str = include_str!("merging.cl");

/// A program of these files, between the headers and the shared parts of attention.
macro_rules! decode_program {
    ($name:literal, [$($family:expr),*], $($own:expr),+) => {
        Source {
            name: $name,
            files: &[
                cl::TYPES, cl::MATHS, cl::TEAM, cl::SUM, INTEGERS, LOADERS, $($family,)*
                HEADS, PARTS, include_str!("share.cl"), $($own),+
            ],
        }
    };
}

const ON_MMA: Source = decode_program!(
    "decode_mma",
    [TILE, mma::CL],
    PTX,
    MERGING,
    include_str!("mma.cl")
);
const ON_GPU: Source = decode_program!("decode_gpu", [], include_str!("gpu.cl"));
const ON_CPU: Source = decode_program!("decode_cpu", [], include_str!("cpu.cl"));

const MAX_DEPTH: usize = 256;
/// The rows of the kernels that use multiply-adds: one `float4`.
const FMA_ROWS: usize = 4;
/// The most terms that one accumulator adds in a row, which keeps a long sum as accurate as
/// `gemm::runs` does. It limits the keys in a part.
const MAX_TERMS: usize = 256;

/// A built kernel `decode`, with the parameters of `share.cl`.
pub(super) struct DecodeKernel {
    pub built: Kernel,
    pub group_size: usize,
    /// The elements in each load of the query, the keys and the values.
    pub chunk: usize,
    /// How many queries and heads share a work-group.
    pub rows: usize,
    /// It reads this many keys at a time, so a part is a multiple of that: a power of two.
    pub granule: usize,
    /// How many keys a part may have. Both ends are whole granules.
    pub part_keys: RangeInclusive<usize>,
    pub groups_to_fill_device: usize,
    /// Whether it merges a sequence's parts itself. It then takes a counter for each tile of rows,
    /// as a last parameter. OpenCL C 1.2 orders no memory between work-groups, so this needs PTX.
    pub merges: bool,
}

/// The larger depth as a power of two, of at least `least`. It refuses one above `most`.
fn padded_depth(problem: &AttentionProblem, least: usize, most: usize) -> Planned<usize> {
    let depth = (problem.key.dims()[DEPTH_AXIS]).max(problem.value.dims()[DEPTH_AXIS]);
    require!(depth <= most, "a depth is more than {most}");
    Ok(depth.next_power_of_two().max(least))
}

/// The settings of `loaders.cl`, for the query, the key and the value.
pub(super) fn define_loaders(defines: Defines, loaders: [Loader; 3], chunk: usize) -> Defines {
    let named = loaders
        .into_iter()
        .zip(["A_LOADER", "B_LOADER", "SECOND_B_LOADER"]);
    named
        .fold(defines, |defines, (loader, name)| {
            loader.define(defines, name)
        })
        .set("CHUNK", chunk)
}

/// `AT_ONCE` of `merging.cl`.
pub(super) fn parts_at_once(target: &Target) -> usize {
    if target.architecture.spare_registers {
        16
    } else {
        4
    }
}

fn define_share(
    defines: Defines,
    problem: &AttentionProblem,
    rows: usize,
    depth: usize,
) -> Defines {
    let mask_type = problem.mask.as_ref().map(MemoryDesc::data_type);
    (mask_type.into_iter())
        .fold(defines, |defines, mask| {
            defines.data_type("MASK_TYPE", mask)
        })
        .data_type("DST_TYPE", problem.dst.data_type())
        .flag("RAGGED", true)
        .flag("PAGED", problem.is_paged())
        .set("ROWS", rows)
        .set("DEPTH", depth)
}

pub(super) fn on_tensor_cores(
    problem: &AttentionProblem,
    target: &Target,
) -> Planned<DecodeKernel> {
    const ROWS: usize = 8;
    const WARPS: usize = 8;
    const KEYS_OF_A_WARP: usize = 16;
    /// Tensor cores round towards zero, so their sums drift sooner.
    const MAX_STEPS: usize = MAX_TERMS / 4;
    let variant: &dyn Variant = &mma::Mma;
    let [query, key, value] = problem.loaders()?;
    variant.check_support(target, [query, Loader::common([key, value])])?;
    // A step's keys and values, the queries and the results must all fit the registers.
    let depth = padded_depth(problem, 64, 128)?;
    let step = KEYS_OF_A_WARP * WARPS;
    let tiling = Tiling::new([step, KEYS_OF_A_WARP, depth], 1, [WARPS, 1]);
    let defines = define_share(
        target.sub_group_defines(target.vector_defines()),
        problem,
        ROWS,
        depth,
    )
    .set("AT_ONCE", parts_at_once(target));
    Ok(DecodeKernel {
        built: variant.kernel(target, (&ON_MMA, "decode"), &tiling, [query, key], defines)?,
        group_size: variant.group_size(&tiling),
        chunk: variant.chunk(),
        rows: ROWS,
        granule: KEYS_OF_A_WARP,
        part_keys: step..=MAX_STEPS * step,
        groups_to_fill_device: target.architecture.cores,
        merges: true,
    })
}

pub(super) fn with_multiply_adds(
    problem: &AttentionProblem,
    target: &Target,
) -> Planned<DecodeKernel> {
    if target.is_gpu() {
        on_gpu(problem, target)
    } else {
        on_cpu(problem, target)
    }
}

fn on_gpu(problem: &AttentionProblem, target: &Target) -> Planned<DecodeKernel> {
    const GROUP_SIZE: usize = 128;
    const STEP: usize = GROUP_SIZE / FMA_ROWS;
    let architecture = &target.architecture;
    let loaders = problem.loaders()?;
    let depth = padded_depth(problem, 32, MAX_DEPTH)?;
    let widest = loaders
        .map(|loader| loader.data_type().size_in_bytes())
        .into_iter()
        .fold(1, usize::max);
    let chunk = architecture.gpu_vector_bytes / widest;
    let defines = define_share(target.vector_defines(), problem, FMA_ROWS, depth);
    let mut defines = define_loaders(defines, loaders, chunk).set("GROUP_SIZE", GROUP_SIZE);
    // Left to itself, Intel's compiler takes larger sub-groups even if they spill.
    if let Some(thread) = architecture.xe_thread {
        defines = defines.set("SIMD", thread.lanes);
    }
    require!(
        architecture.max_group_size >= GROUP_SIZE,
        "it needs larger work-groups"
    );
    let built = target.kernel(&ON_GPU, "decode", &defines)?;
    require!(
        built.max_work_group_size() >= GROUP_SIZE,
        "it needs larger work-groups"
    );
    let teams = GROUP_SIZE / (depth / chunk);
    Ok(DecodeKernel {
        built,
        group_size: GROUP_SIZE,
        chunk,
        rows: FMA_ROWS,
        granule: STEP,
        part_keys: 2 * STEP..=MAX_TERMS * teams,
        groups_to_fill_device: architecture.cores
            * architecture.streaming_groups
            * architecture.gpu_group_size
            / GROUP_SIZE,
        merges: false,
    })
}

fn on_cpu(problem: &AttentionProblem, target: &Target) -> Planned<DecodeKernel> {
    const STEP: usize = 64;
    /// About as many keys as a core reads in the time of a second launch.
    const SHORTEST_PART: usize = 256;
    padded_depth(problem, 1, MAX_DEPTH)?;
    let widest = target.architecture.cpu_lanes.max(8);
    let is_whole = [&problem.key, &problem.value]
        .iter()
        .all(|desc| desc.dims()[DEPTH_AXIS].is_multiple_of(widest));
    let chunk = if is_whole { widest } else { 8 };
    let defines = define_share(
        target.defines_for_width(chunk),
        problem,
        FMA_ROWS,
        MAX_DEPTH,
    );
    let defines = define_loaders(defines, problem.loaders()?, chunk).set("GROUP_SIZE", 1);
    Ok(DecodeKernel {
        built: target.kernel(&ON_CPU, "decode", &defines)?,
        group_size: 1,
        chunk,
        rows: FMA_ROWS,
        granule: STEP,
        part_keys: SHORTEST_PART..=MAX_TERMS * STEP,
        groups_to_fill_device: target.architecture.cores,
        merges: false,
    })
}
