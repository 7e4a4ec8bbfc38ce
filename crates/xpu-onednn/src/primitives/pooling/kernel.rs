//! Plans `pooling.cl`: with vectors of channels where the layouts allow, or one channel at a time.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use super::problem::{PoolingOp, PoolingProblem};
use crate::cl::{self, Layout};
use crate::desc::data_type::DataType;
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require, suitable};
use crate::hardware::{Quirk, Quirks};
use crate::runtime::args::Arg;
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "pooling",
    files: &[
        cl::TYPES,
        cl::LAYOUT,
        cl::MATHS,
        cl::SUM,
        include_str!("pooling.cl"),
    ],
};
/// The index of the channel axis.
const CHANNELS: usize = 1;

/// The struct of the same name in `pooling.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PoolingParams {
    src: Layout,
    dst: Layout,
    /// Three of `WindowAxis`: input, output, taps, stride, step, before.
    axes: [[u64; 6]; 3],
    channels: u64,
    items: u64,
    op: u32,
    channels_last: u32,
    empty_result: f32,
    window_size: f32,
    shrink: f32,
    unused: u32,
}

pub(super) fn vector(problem: &PoolingProblem, target: &Target) -> Planned {
    let (src, dst) = (&problem.src, &problem.dst);
    let mut blocks = src.blocks().iter().chain(dst.blocks());
    require!(
        blocks.all(|block| block.axis == CHANNELS),
        "an axis other than the channels is blocked"
    );
    // The kernel reads a vector's channels with one stride, which only holds inside a block. So
    // take the widest vector that divides the blocks: 8 lanes for `nChw8c`, even where 16 would
    // fit.
    let inner_blocks = || {
        [src, dst]
            .into_iter()
            .filter_map(|desc| desc.blocks().last())
    };
    let fits = |width: &usize| {
        *width <= target.width() && inner_blocks().all(|block| block.size % width == 0)
    };
    let width = suitable(
        [16, 8, 4].into_iter().find(fits),
        "a block is not a multiple of 4",
    )?;
    let defines = (target.defines_for_width(width))
        .data_type("SRC_TYPE", src.data_type())
        .data_type("DST_TYPE", dst.data_type());
    plan(problem, target, &defines, width)
}

pub(super) fn general(problem: &PoolingProblem, target: &Target) -> Planned {
    plan(problem, target, &Defines::new().flag("GENERAL", true), 1)
}

fn plan(problem: &PoolingProblem, target: &Target, defines: &Defines, width: usize) -> Planned {
    let PoolingProblem {
        op,
        src,
        dst,
        kernel: taps,
        window,
    } = problem;
    let window_axis = |axis: usize| match taps.get(axis) {
        Some(&taps) => [
            src.dims()[2 + axis],
            dst.dims()[2 + axis],
            taps,
            window.strides[axis],
            window.dilations[axis] + 1,
            window.before[axis],
        ],
        None => [1, 1, 1, 1, 1, 0],
    };
    // The operation's value in the enum of `pooling.cl`, and its result for a window of only
    // padding.
    let (op, empty_result) = match op {
        PoolingOp::Max => (0, lowest(src.data_type())),
        PoolingOp::AverageIncludePadding => (1, 0.0),
        PoolingOp::AverageExcludePadding => (2, 0.0),
    };
    let channels = dst.dims()[CHANNELS];
    let items = dst.element_count() / channels * channels.div_ceil(width);
    let window_size = taps.iter().map(|&taps| taps as f32).product();
    let params = PoolingParams {
        src: Layout::of(src),
        dst: Layout::of(dst),
        axes: std::array::from_fn(|axis| cl::widen(&window_axis(axis))),
        channels: channels as u64,
        items: items as u64,
        op,
        channels_last: u32::from(dst.axis_offset(CHANNELS, 1) == 1),
        empty_result,
        window_size,
        shrink: cl::shrink_for_sum_of(window_size),
        unused: 0,
    };
    let mut defines = defines.clone();
    if Quirks::of(target.device.properties()).has(Quirk::IndexedArgument) {
        // At least one, so that plain layouts and those like `nChw16c` share a build.
        let blocks = src.blocks().len().max(dst.blocks().len()).max(1);
        defines = defines.set("UNROLLED_BLOCKS", blocks);
    }
    let kernel = target.kernel(&SOURCE, "pooling", &defines)?;
    let grid = target.looping_grid(&kernel, items);
    let (src, dst) = (Tensor::new(Arg::Src(0), src), Tensor::new(Arg::Dst, dst));
    let mut plan = Plan::new();
    // SAFETY: each window is clipped to src, each item writes its own channels of one pixel, and
    // `vector` checked that the lanes of a vector are evenly spaced.
    unsafe {
        plan.push(
            Launch::new(kernel, grid)
                .read(&src)
                .write(&dst)
                .value(params),
        )
    };
    Ok(plan)
}

/// The type's lowest finite value.
pub(super) fn lowest(data_type: DataType) -> f32 {
    match data_type {
        DataType::F32 => f32::MIN,
        DataType::F16 => f16::MIN.to_f32(),
        DataType::Bf16 => bf16::MIN.to_f32(),
        DataType::I32 => i32::MIN as f32,
        DataType::I8 => i8::MIN.into(),
        DataType::I4 => -8.0,
        DataType::U8 | DataType::U4 => 0.0,
    }
}
