//! Plans `vector.cl`, the fast reduction, in as many passes as keep the device busy. That file
//! explains steps, teams and splits.

use bytemuck::{Pod, Zeroable};

use super::recipe::{RECIPE, Recipe};
use crate::cl::{self, Loops, Nest};
use crate::desc::data_type::DataType;
use crate::desc::{Dims, MemoryDesc};
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require, suitable};
use crate::runtime::program::Source;

const SOURCE: Source = Source {
    name: "reduction_vector",
    files: &[
        cl::TYPES,
        cl::LOOPS,
        cl::MATHS,
        cl::TEAM,
        cl::SUM,
        RECIPE,
        include_str!("vector.cl"),
    ],
};

/// How much work keeps one compute unit busy. A reduction with less is split.
const GPU_GROUPS_PER_UNIT: usize = 8;
const CPU_ITEMS_PER_UNIT: usize = 32;
/// The fewest steps that a split leaves to each work-item. With fewer, it costs more than it gains.
const GPU_MIN_STEPS: usize = 16;
const CPU_MIN_STEPS: usize = 256;
/// When a CPU sums columns, a work-item reads from this many rows: about as many streams of
/// addresses as the prefetcher can follow.
const CPU_ROWS_PER_SPLIT: usize = 32;

/// The struct of the same name in `vector.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct VectorReductionParams {
    kept: Loops,
    reduced: Loops,
    step_stride: u64,
    src_lane_stride: u64,
    dst_lane_stride: u64,
    split_stride: u64,
    length: u32,
    pieces: u32,
    results: u32,
    splits: u32,
    steps: u32,
    steps_per_row: u32,
    steps_per_split: u32,
    lanes_kept: u32,
    team_log2: u32,
    unused: u32,
    recipe: Recipe,
}

/// Appends one pass. If its results are too few to fill the device, it leaves partial ones in
/// scratch memory, and further passes follow.
pub(super) fn plan(
    plan: &mut Plan,
    target: &Target,
    src: &Tensor,
    dst: &Tensor,
    recipe: Recipe,
) -> Planned<()> {
    let unsplit = unsplit_params(target, &src.desc, &dst.desc, recipe)?;
    let (per_unit, least_steps) = if target.is_gpu() {
        (
            GPU_GROUPS_PER_UNIT * target.architecture.gpu_group_size,
            GPU_MIN_STEPS,
        )
    } else {
        (CPU_ITEMS_PER_UNIT, CPU_MIN_STEPS)
    };
    let wanted = per_unit * target.architecture.compute_units;
    let (steps, items) = (
        unsplit.steps as usize,
        (unsplit.results as usize) << unsplit.team_log2,
    );
    let splits = if unsplit.lanes_kept == 1 && !target.is_gpu() {
        (steps / CPU_ROWS_PER_SPLIT).min((1 << 30) / items)
    } else {
        (wanted / items).min((steps >> unsplit.team_log2) / least_steps)
    };
    let axis = (0..src.desc.rank()).find(|&axis| src.desc.dims()[axis] != dst.desc.dims()[axis]);
    let Some(axis) = axis.filter(|_| splits > 1) else {
        return launch(plan, target, src, dst, unsplit);
    };

    // The partial results have dst's dimensions, with the splits along one of the reduced axes.
    let mut dims = Dims::from(dst.desc.dims());
    dims[axis] = splits;
    let partial = plan.scratch(&MemoryDesc::contiguous(&dims, DataType::F32)?);
    let first_split = partial
        .desc
        .sub_view(dst.desc.dims(), Dims::from_elem(0, dims.len()))?;
    let steps_per_split = steps.div_ceil(splits);
    let (before, after) = recipe.split(steps_per_split * target.width());
    let params = VectorReductionParams {
        splits: splits as u32,
        steps_per_split: steps_per_split as u32,
        split_stride: partial.desc.strides()[axis] as u64,
        ..unsplit_params(target, &src.desc, &first_split, before)?
    };
    launch(plan, target, src, &partial, params)?;
    self::plan(plan, target, &partial, dst, after)
}

/// The kernel's argument for a pass that is not split.
fn unsplit_params(
    target: &Target,
    src: &MemoryDesc,
    dst: &MemoryDesc,
    recipe: Recipe,
) -> Planned<VectorReductionParams> {
    require!(!src.is_empty(), "src is empty");
    let axes =
        |kept: bool| (0..src.rank()).filter(move |&a| (src.dims()[a] == dst.dims()[a]) == kept);
    let mut kept = suitable(
        Nest::over(&[src, dst], axes(true)),
        "a block is partly padding",
    )?;
    let mut reduced = suitable(Nest::over(&[src], axes(false)), "a block is partly padding")?;
    let row = reduced.take(0);
    let width = target.width();
    let lanes_kept = kept
        .levels()
        .first()
        .is_some_and(|level| row.size == 1 || level.strides[0] < row.strides[0]);
    let (lanes, pieces, steps_per_row, step_stride) = if lanes_kept {
        let lanes = kept.take(0);
        (lanes, lanes.size.div_ceil(width), row.size, row.strides[0])
    } else {
        (
            row,
            1,
            row.size.div_ceil(width),
            row.strides[0].saturating_mul(width),
        )
    };
    let (results, steps) = (kept.count() * pieces, reduced.count() * steps_per_row);
    let team = if lanes_kept || !target.is_gpu() {
        1
    } else {
        // About 8 steps for each member, and at most a whole work-group.
        (steps / 8)
            .next_power_of_two()
            .min(target.architecture.gpu_group_size)
    };
    require!(
        (results * team).max(steps).max(lanes.size) <= 1 << 30,
        "it needs 64-bit indices"
    );
    Ok(VectorReductionParams {
        kept: suitable(kept.loops(), "too many axes do not merge")?,
        reduced: suitable(reduced.loops(), "too many axes do not merge")?,
        step_stride: step_stride as u64,
        src_lane_stride: lanes.strides[0] as u64,
        dst_lane_stride: lanes.strides[1] as u64,
        split_stride: 0,
        length: lanes.size as u32,
        pieces: pieces as u32,
        results: results as u32,
        splits: 1,
        steps: steps as u32,
        steps_per_row: steps_per_row as u32,
        steps_per_split: steps as u32,
        lanes_kept: lanes_kept.into(),
        team_log2: team.ilog2(),
        unused: 0,
        recipe,
    })
}

fn launch(
    plan: &mut Plan,
    target: &Target,
    src: &Tensor,
    dst: &Tensor,
    mut params: VectorReductionParams,
) -> Planned<()> {
    let defines = (target.team_defines())
        .data_type("SRC_TYPE", src.desc.data_type())
        .data_type("DST_TYPE", dst.desc.data_type());
    let kernel = target.kernel(&SOURCE, "reduce", &defines)?;
    params.team_log2 = params.team_log2.min(target.largest_team(&kernel)?.ilog2());
    let grid = target.grid(
        &kernel,
        (params.results as usize * params.splits as usize) << params.team_log2,
    );
    // SAFETY: the loops stay inside src. Exactly one work-item writes each result of each split,
    // even of a split with no steps, so the next pass reads no uninitialised scratch memory. A
    // team's size divides the work-group's.
    unsafe { plan.push(Launch::new(kernel, grid).read(src).write(dst).value(params)) };
    Ok(())
}
