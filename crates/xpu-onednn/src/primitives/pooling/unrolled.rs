//! Plans `unrolled.cl`: small windows over one or two axes, on a GPU.

use bytemuck::{Pod, Zeroable};

use super::kernel::lowest;
use super::problem::{PoolingOp, PoolingProblem};
use crate::cl;
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require};
use crate::kernels::gemm::sources::INTEGERS;
use crate::kernels::gemm::{Divisor, extent_as_u32};
use crate::kernels::planes::{self, Strides};
use crate::runtime::args::Arg;
use crate::runtime::program::Source;

const SOURCE: Source = Source {
    name: "pooling_unrolled",
    files: &[
        cl::TYPES,
        cl::PAIRS,
        cl::MATHS,
        cl::SUM,
        INTEGERS,
        include_str!("unrolled.cl"),
    ],
};
/// The most taps, and the longest step, along an axis. Each combination is another build.
const MAX_TAPS: usize = 5;

/// The struct of the same name in `unrolled.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct UnrolledParams {
    src: Strides,
    dst: Strides,
    input: [u32; 2],
    output: [u32; 2],
    before: [u32; 2],
    step_w: u32,
    unused: u32,
    inner_vectors: Divisor,
    columns: Divisor,
    bands: Divisor,
    outer_vectors: Divisor,
    items: u32,
    counts_padding: u32,
    empty_result: f32,
    shrink: f32,
}

pub(super) fn plan(problem: &PoolingProblem, target: &Target) -> Planned {
    let (src, dst, window) = (&problem.src, &problem.dst, &problem.window);
    require!(target.is_gpu(), "a CPU has no use for many loads at once");
    let (src_strides, dst_strides) = (Strides::of(src)?, Strides::of(dst)?);
    let sizes = |values: &[usize]| planes::width_and_height(values, 1);
    let (input, output) = (sizes(&src.dims()[2..]), sizes(&dst.dims()[2..]));
    let (taps, steps) = (sizes(&problem.kernel), sizes(&window.strides));
    let [gaps, before] =
        [&window.dilations, &window.before].map(|values| planes::width_and_height(values, 0));
    require!(
        taps.iter().chain(&steps).all(|&own| own <= MAX_TAPS) && gaps == [0, 0],
        "the window is large, or has gaps"
    );
    for axis in 0..2 {
        // The kernel computes a tap's coordinate in 32 bits.
        extent_as_u32(output[axis].saturating_mul(steps[axis]))?;
    }

    let mut plan = Plan::new();
    let tensors = [Tensor::new(Arg::Src(0), src), Tensor::new(Arg::Dst, dst)];
    let width = planes::channel_lanes(&mut plan, target, tensors.each_ref(), usize::MAX);
    let rows = match (output[1], width) {
        (1, _) => 1,
        // Without vectors, an item needs more rows for as many bytes in flight.
        (_, 1) if steps[1] == 1 => 8,
        (_, 1) => 4,
        _ => 2,
    };
    let (vectors, bands) = (dst.dims()[1] / width, output[1].div_ceil(rows));
    let items = dst.dims()[0] * vectors * bands * output[0];
    require!(items < 1 << 31, "it needs more than 2^31 work-items");
    let is_max = problem.op == PoolingOp::Max;
    let [inner_vectors, outer_vectors] = planes::place_vectors(src, vectors)?;
    let narrow = |[width, height]: [usize; 2]| -> Planned<_> {
        Ok([extent_as_u32(width)?, extent_as_u32(height)?])
    };
    let params = UnrolledParams {
        src: src_strides,
        dst: dst_strides,
        input: narrow(input)?,
        output: narrow(output)?,
        before: narrow(before)?,
        step_w: steps[0] as u32,
        unused: 0,
        inner_vectors,
        columns: Divisor::new(output[0])?,
        bands: Divisor::new(bands)?,
        outer_vectors,
        items: items as u32,
        counts_padding: u32::from(problem.op == PoolingOp::AverageIncludePadding),
        empty_result: if is_max { lowest(src.data_type()) } else { 0.0 },
        shrink: cl::shrink_for_sum_of((taps[0] * taps[1]) as f32),
    };
    let defines = (target.pair_defines(width))
        .data_type("SRC_TYPE", src.data_type())
        .data_type("DST_TYPE", dst.data_type())
        .set("TAPS_W", taps[0])
        .set("TAPS_H", taps[1])
        .set("STEP_H", steps[1])
        .set("ROWS", rows)
        .flag("AVERAGE", !is_max);
    let kernel = target.kernel(&SOURCE, "pooling", &defines)?;
    let grid = target.grid(&kernel, items);
    let launch = Launch::new(kernel, grid)
        .read(&tensors[0])
        .write(&tensors[1]);
    // SAFETY: a tap outside src reads the nearest element inside, each item writes its own
    // channels of its own pixels, and `channel_lanes` checked that the vectors are whole and aligned.
    unsafe { plan.push(launch.value(params)) };
    Ok(plan)
}
