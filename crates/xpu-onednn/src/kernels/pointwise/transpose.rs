//! Plans `transpose.cl`, for copies between layouts whose innermost axes differ, such as `nchw` to
//! `nhwc`.

use bytemuck::{Pod, Zeroable};
use xpu_core::Grid;

use super::work::{Formula, Pointwise};
use crate::cl::{self, Loops};
use crate::framework::{Plan, Planned, Target, require, suitable};
use crate::runtime::program::Source;

const SOURCE: Source = Source {
    name: "transpose",
    files: &[cl::TYPES, cl::LOOPS, include_str!("transpose.cl")],
};

/// With a shorter axis most of each tile is empty, and `vector.cl`'s strided copy is as fast.
const MIN_SIDE: usize = 24;

/// The struct of the same name in `transpose.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TransposeParams {
    outer: Loops,
    src_y_stride: u64,
    dst_x_stride: u64,
    x_size: u32,
    y_size: u32,
    x_tiles: u32,
    y_tiles: u32,
}

pub(super) fn plan(plan: &mut Plan, target: &Target, work: &Pointwise) -> Planned<()> {
    require!(work.formula == Formula::Copy, "it has scales");
    let mut nest = work.nest()?;
    // Strides are indexed by operand: 0 is dst, which must be contiguous along y, and 1 is src.
    let y = nest.take(0);
    let src_inner = nest.levels().iter().position(|level| level.strides[1] == 1);
    let src_inner = src_inner.filter(|_| y.strides[0] == 1);
    let x = nest.take(suitable(
        src_inner,
        "src and dst are not dense along two different axes",
    )?);
    require!(
        x.size.min(y.size) >= MIN_SIDE,
        "a transposed axis is shorter than {MIN_SIDE}"
    );

    let (tile, group) = if target.is_gpu() {
        (64, target.architecture.gpu_group_size)
    } else {
        (32, 1)
    };
    let (x_tiles, y_tiles) = (x.size.div_ceil(tile), y.size.div_ceil(tile));
    let groups = x_tiles * y_tiles * nest.count();
    require!(
        (groups * group).max(x.size).max(y.size) <= 1 << 31,
        "it needs 64-bit indices"
    );
    let local_memory = (tile * (tile + 1) * size_of::<f32>()) as u64;
    require!(
        local_memory <= target.architecture.local_memory,
        "local memory is too small"
    );
    let params = TransposeParams {
        outer: suitable(nest.loops(), "too many axes do not merge")?,
        src_y_stride: y.strides[1] as u64,
        dst_x_stride: x.strides[0] as u64,
        x_size: x.size as u32,
        y_size: y.size as u32,
        x_tiles: x_tiles as u32,
        y_tiles: y_tiles as u32,
    };
    let defines = work
        .type_defines(target.vector_defines())
        .set("TILE", tile)
        .set("GROUP", group);
    let kernel = target.kernel(&SOURCE, "transpose", &defines)?;
    require!(
        target.group_size(&kernel) >= group,
        "work-groups are smaller than {group}"
    );
    let grid = Grid::groups([groups, 1, 1], [group, 1, 1]);
    // SAFETY: the tiles partition each matrix of the nest and are clipped to it, and groups have
    // the size that the kernel was built for.
    unsafe { plan.push(work.launch(kernel, grid).value(params)) };
    Ok(())
}
