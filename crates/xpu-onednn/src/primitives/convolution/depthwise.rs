//! Convolution in which each group has one input and one output channel.

use super::fast::{output_pixels, reshaped, windows, with_destination};
use super::shapes::ConvolutionProblem;
use super::sliding;
use crate::framework::{Launch, Plan, Planned, Refusal, Target, Tensor, require};
use crate::kernels::gemm::sources::{OUTPUT, WINDOWS, ZERO_POINTS, program};
use crate::kernels::gemm::{self, GemmProblem, Geometry, IntegerSums, runs};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;
use crate::runtime::program::Source;

const DEPTHWISE: &Source = program!(
    "depthwise",
    WINDOWS,
    ZERO_POINTS,
    OUTPUT,
    include_str!("depthwise.cl")
);

pub(super) fn plan(problem: &ConvolutionProblem, target: &Target) -> Planned {
    gemm::forced::require_none(problem.forced_tiling())?;
    require!(
        problem.is_depthwise() && !problem.src.is_empty(),
        "a group does not have one input and one output"
    );
    match sliding::plan(problem, target) {
        Err(Refusal::Unsuitable(_)) => pixel_by_pixel(problem, target),
        planned => planned,
    }
}

/// For what [`sliding`] refuses: integers, three axes, blocks, very long windows, and a CPU's NCHW.
fn pixel_by_pixel(problem: &ConvolutionProblem, target: &Target) -> Planned {
    let (channels, taps) = (problem.groups(), problem.kernel().iter().product());
    let mut plan = Plan::new();
    let src = pointwise::unblocked(&mut plan, target, &Tensor::new(Arg::Src(0), &problem.src))?;
    let weights = reshaped(
        &mut plan,
        target,
        Arg::Weights,
        &problem.weights,
        &[channels, taps],
    )?;
    let windows = windows(problem, &src.desc, 1)?;
    let items = output_pixels(problem) * channels.div_ceil(target.width());
    require!(items < 1 << 31, "it needs more than 2^31 work-items");
    let integers = (problem.is_integer())
        .then(|| problem.integer_sums(&mut plan, target))
        .transpose()?;

    with_destination(problem, target, plan, |plan, dst| {
        let geometry = Geometry {
            a_pitch: src.desc.strides()[1] as u64,
            b_pitch: weights.desc.strides()[0] as u64,
            ..dst.geometry([output_pixels(problem), channels, taps])?
        };
        let defines = dst
            .define(target.vector_defines(), problem.kernel().len(), false)
            .data_type("SRC_TYPE", src.desc.data_type())
            .data_type("WEIGHTS_TYPE", weights.desc.data_type());
        let defines = runs::define(defines, taps, runs::PLAIN_SUM_LIMIT);
        let defines = IntegerSums::define(integers.as_ref(), defines);
        let kernel = target.kernel(DEPTHWISE, "depthwise", &defines)?;
        let grid = target.grid(&kernel, items);
        let launch = Launch::new(kernel, grid)
            .read(&src)
            .read(&weights)
            .write(&dst.tensor);
        let launch = launch
            .value(geometry)
            .value(windows)
            .value(weights.desc.strides()[1] as u64);
        let launch = IntegerSums::bind(integers.as_ref(), launch);
        // SAFETY: each item writes its own channels of one pixel, and skips taps outside the source.
        unsafe { plan.push(dst.epilogue.bind(launch)) };
        Ok(())
    })
}
