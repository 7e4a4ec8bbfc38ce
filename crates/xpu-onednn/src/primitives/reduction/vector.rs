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
        RECIPE,
        include_str!("vector.cl"),
    ],
};

/// The work-items that keep one compute unit busy, and the fewest steps worth giving to each.
const GPU_SHARES: (usize, usize) = (2048, 16);
const CPU_SHARES: (usize, usize) = (32, 256);
/// The rows of a column that a CPU's work-item takes: about as many as its prefetcher can follow.
const CPU_ROWS: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Vector {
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
    across: u32,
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
    let whole = pass(target, &src.desc, &dst.desc, recipe)?;
    let (per_unit, least_steps) = if target.is_gpu() {
        GPU_SHARES
    } else {
        CPU_SHARES
    };
    let wanted = per_unit * target.architecture.compute_units;
    let (steps, items) = (
        whole.steps as usize,
        (whole.results as usize) << whole.team_log2,
    );
    let splits = if whole.across == 1 && !target.is_gpu() {
        (steps / CPU_ROWS).min((1 << 30) / items)
    } else {
        (wanted / items).min((steps >> whole.team_log2) / least_steps)
    };
    let axis = (0..src.desc.rank()).find(|&axis| src.desc.dims()[axis] != dst.desc.dims()[axis]);
    let Some(axis) = axis.filter(|_| splits > 1) else {
        return launch(plan, target, src, dst, whole);
    };

    let mut dims = Dims::from(dst.desc.dims());
    dims[axis] = splits;
    let partial = plan.scratch(&MemoryDesc::contiguous(&dims, DataType::F32)?);
    let first_split = partial
        .desc
        .sub_view(dst.desc.dims(), Dims::from_elem(0, dims.len()))?;
    let (before, after) = recipe.split();
    let values = Vector {
        splits: splits as u32,
        steps_per_split: steps.div_ceil(splits) as u32,
        split_stride: partial.desc.strides()[axis] as u64,
        ..pass(target, &src.desc, &first_split, before)?
    };
    launch(plan, target, src, &partial, values)?;
    self::plan(plan, target, &partial, dst, after)
}

/// The values of a pass with one split.
fn pass(target: &Target, src: &MemoryDesc, dst: &MemoryDesc, recipe: Recipe) -> Planned<Vector> {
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
    let across = kept
        .levels()
        .first()
        .is_some_and(|level| row.size == 1 || level.strides[0] < row.strides[0]);
    let (lanes, pieces, steps_per_row, step_stride) = if across {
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
    let team = if across || !target.is_gpu() {
        1
    } else {
        (steps / 8).next_power_of_two().min(256)
    };
    require!(
        (results * team).max(steps).max(lanes.size) <= 1 << 30,
        "it needs 64-bit indices"
    );
    Ok(Vector {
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
        across: across.into(),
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
    mut values: Vector,
) -> Planned<()> {
    let defines = (target.team_defines())
        .data_type("SRC_TYPE", src.desc.data_type())
        .data_type("DST_TYPE", dst.desc.data_type());
    let kernel = target.kernel(&SOURCE, "reduce", &defines)?;
    values.team_log2 = values.team_log2.min(target.largest_team(&kernel)?.ilog2());
    let grid = target.grid(
        &kernel,
        (values.results as usize * values.splits as usize) << values.team_log2,
    );
    // SAFETY: the loops stay inside src, and one work-item writes each result of each split, even
    // of a split with no steps. Teams divide the work-group.
    unsafe { plan.push(Launch::new(kernel, grid).read(src).write(dst).value(values)) };
    Ok(())
}
