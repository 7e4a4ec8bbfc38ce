//! Plans `sliding.cl`: depthwise convolution of floats, whose work-items each compute a run of results.

use bytemuck::{Pod, Zeroable};

use super::fast::{reshaped, with_destination};
use super::shapes::{Axis, ConvolutionProblem};
use crate::cl;
use crate::desc::data_type::DataType;
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require};
use crate::kernels::gemm::sources::program;
use crate::kernels::gemm::{self, Divisor, extent_as_u32, runs};
use crate::kernels::planes::{self, Strides};
use crate::runtime::args::Arg;
use crate::runtime::program::Source;

const SOURCE: &Source = program!("depthwise_sliding", cl::PAIRS, include_str!("sliding.cl"));
/// The longest window that slides in registers, for one channel and for a vector of them. Each length
/// is another build.
const MAX_SLIDING_TAPS: [usize; 2] = [32, 9];

/// One spatial axis. The first six fields are those of [`Axis`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SlidingAxis {
    input: u32,
    output: u32,
    step: u32,
    dilation: u32,
    before: u32,
    taps: u32,
    src_stride: u32,
    dst_stride: u32,
    weights_stride: u32,
    /// Its stride among an image's pixels in row-major order, by which post-ops find their operands.
    pixel_stride: u32,
}

impl SlidingAxis {
    fn new(axis: Axis, run: usize, strides: [usize; 4]) -> Planned<Self> {
        // The kernel computes coordinates in 32 bits, also for a last run that passes the end.
        let places = axis.output.saturating_add(run).saturating_mul(axis.step);
        extent_as_u32(places.saturating_add(axis.window.saturating_mul(axis.dilation)))?;
        let [src_stride, dst_stride, weights_stride, pixel_stride] = strides.map(|own| own as u32);
        Ok(Self {
            input: extent_as_u32(axis.input)?,
            output: axis.output as u32,
            step: axis.step as u32,
            dilation: axis.dilation as u32,
            before: extent_as_u32(axis.padding)?,
            taps: axis.window as u32,
            src_stride,
            dst_stride,
            weights_stride,
            pixel_stride,
        })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SlidingParams {
    src_image: u64,
    src_channel: u64,
    dst_image: u64,
    dst_channel: u64,
    weights_channel: u64,
    /// The axis that runs lie along, and the other.
    along: SlidingAxis,
    across: SlidingAxis,
    /// The parts of an item's number, innermost first. See [`planes::place_vectors`].
    inner_vectors: Divisor,
    lines: Divisor,
    runs: Divisor,
    outer_vectors: Divisor,
    /// From one run to the next, and from one result of a run to the next.
    run_pitch: u32,
    spread: u32,
    items: u32,
    unused: u32,
}

/// How the results are divided among work-items.
struct Division {
    /// 0 if runs lie along the width, and 1 for the height.
    axis: usize,
    /// Whether neighbouring windows of a run share their loads.
    slides: bool,
    /// Whether runs lie along the contiguous axis, for lack of another. One that slides is stored in
    /// vectors of four. Others are interleaved, so that neighbouring work-items have neighbouring results.
    is_contiguous: bool,
    /// The channels of a work-item.
    width: usize,
    run: usize,
}

impl Division {
    fn new(problem: &ConvolutionProblem, target: &Target, plan: &mut Plan) -> Self {
        let (axes, dst) = (problem.axes(), Tensor::new(Arg::Dst, &problem.dst));
        let is_last = planes::has_channels_last(&problem.src);
        // Neighbouring work-items take the contiguous axis, so a run lies along another.
        let axis = usize::from(!is_last && axes[1].output > 1);
        let (along, is_contiguous) = (axes[axis], !is_last && axis == 0);
        let most_taps = MAX_SLIDING_TAPS[usize::from(is_last)];
        let has_quads = |plan: &mut Plan| {
            let floats = [DataType::F32, DataType::F16, DataType::Bf16];
            floats.contains(&dst.desc.data_type())
                && gemm::has_chunks(plan, target, &dst, dst.desc.rank() - 1, 4)
        };
        let slides = (2..=most_taps).contains(&along.window)
            && along.step <= 2
            && along.dilation == 1
            && (!is_contiguous || has_quads(plan));

        // A long line of weights takes the registers that more channels would.
        let is_long = slides && along.window > 3;
        let lanes = if is_long { target.width() } else { usize::MAX };
        let src = Tensor::new(Arg::Src(0), &problem.src);
        let width = planes::channel_lanes(plan, target, [&src; 2], lanes);
        let most_sums = match target.architecture.xe_thread {
            _ if !target.is_gpu() => 8 * width,
            Some(_) => 16,
            None => 32,
        };
        // Long runs pay where the window's overhang is a large part of a short one's loads. Along the
        // contiguous axis, they would spread a sub-group's loads over more cache lines.
        let is_wide = is_long || slides && along.step > 1;
        let longest = (most_sums / width).min(if is_wide && !is_contiguous { 16 } else { 8 });
        let lengths = [16, 14, 8, 7, 4, 2].into_iter();
        let run = lengths
            .filter(|&own| own <= longest && (own % 4 == 0 || !is_contiguous))
            .min_by_key(|&own| along.output.div_ceil(own) * (own + 2));
        Self {
            axis,
            slides,
            is_contiguous,
            width,
            run: run.unwrap_or(1),
        }
    }
}

pub(super) fn plan(problem: &ConvolutionProblem, target: &Target) -> Planned {
    let (channels, taps) = (problem.groups(), problem.kernel().iter().product::<usize>());
    require!(
        !problem.is_integer() && taps <= runs::PLAIN_SUM_LIMIT,
        "the factors are integers, or the window is long"
    );
    Strides::of(&problem.src)?;
    let (mut plan, axes) = (Plan::new(), problem.axes());
    let division = Division::new(problem, target, &mut plan);
    let Division { width, run, .. } = division;
    let src = Tensor::new(Arg::Src(0), &problem.src);
    require!(
        target.is_gpu() || width > 1,
        "a CPU needs vectors of channels"
    );
    let weights = &problem.weights;
    let mut weights = reshaped(&mut plan, target, Arg::Weights, weights, &[channels, taps])?;
    if width > 1 {
        weights = gemm::in_chunks(&mut plan, target, &weights, 0, width)?;
    }
    let tap_stride = weights.desc.strides()[1];
    extent_as_u32((taps - 1) * tap_stride)?;

    let (along, across) = (division.axis, 1 - division.axis);
    let (vectors, runs) = (channels / width, axes[along].output.div_ceil(run));
    let items = problem.dst.dims()[0] * vectors * runs * axes[across].output;
    require!(items < 1 << 31, "it needs more than 2^31 work-items");
    let [inner_vectors, outer_vectors] = planes::place_vectors(&src.desc, vectors)?;

    with_destination(problem, target, plan, |plan, dst| {
        Strides::of(&dst.tensor.desc)?;
        extent_as_u32(axes[0].output * axes[1].output)?;
        let [src_strides, dst_strides] = [&src, &dst.tensor].map(|own| own.desc.strides());
        let strides = [
            planes::width_and_height(&src_strides[2..], 0),
            planes::width_and_height(&dst_strides[2..], 0),
            [tap_stride, tap_stride * axes[0].window],
            [1, axes[0].output],
        ];
        let axis = |at: usize| SlidingAxis::new(axes[at], run, strides.map(|own| own[at]));
        let [run_pitch, spread] = match division.is_contiguous && !division.slides {
            true => [1, runs],
            false => [run, 1],
        };
        let params = SlidingParams {
            src_image: src_strides[0] as u64,
            src_channel: src_strides[1] as u64,
            dst_image: dst_strides[0] as u64,
            dst_channel: dst_strides[1] as u64,
            weights_channel: weights.desc.strides()[0] as u64,
            along: axis(along)?,
            across: axis(across)?,
            inner_vectors,
            lines: Divisor::new(axes[across].output)?,
            runs: Divisor::new(runs)?,
            outer_vectors,
            run_pitch: run_pitch as u32,
            spread: spread as u32,
            items: items as u32,
            unused: 0,
        };
        let [sliding_taps, step] = match division.slides {
            true => [axes[along].window, axes[along].step],
            false => [1, 1],
        };
        let has_vectors =
            width == 1 || planes::channel_lanes(plan, target, [&dst.tensor; 2], width) == width;
        // A destination that is written through a copy has other strides than the problem's.
        let has_quads = division.is_contiguous && division.slides && dst.tensor.desc == problem.dst;
        let defines = (dst.epilogue.define(target.pair_defines(width)))
            .data_type("SRC_TYPE", src.desc.data_type())
            .data_type("WEIGHTS_TYPE", weights.desc.data_type())
            .data_type("DST_TYPE", dst.tensor.desc.data_type())
            .flag("DST_VECTORS", has_vectors)
            .flag("QUADS", has_quads)
            .set("RUN", run)
            .set("TAPS", sliding_taps)
            .set("STEP", step);
        let kernel = target.kernel(SOURCE, "depthwise", &defines)?;
        let grid = target.grid(&kernel, items);
        let launch = Launch::new(kernel, grid).read(&src).read(&weights);
        let launch = dst.epilogue.bind(launch.write(&dst.tensor).value(params));
        // SAFETY: a tap outside the source is skipped or reads its line's first element, each item
        // writes its own channels of its own pixels, and vectors were checked to be whole and aligned.
        unsafe { plan.push(launch) };
        Ok(())
    })
}
