//! The convolution, plain or transposed, that takes every problem.

use bytemuck::{Pod, Zeroable};

use super::shapes::ConvolutionProblem;
use crate::cl::{self, Layout};
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::kernels::gemm::sources::ZERO_POINTS;
use crate::kernels::gemm::{IntegerSums, forced};
use crate::runtime::args::Arg;
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "convolution",
    files: &[
        cl::TYPES,
        cl::LAYOUT,
        cl::MATHS,
        cl::POST_OPS,
        cl::SUM,
        ZERO_POINTS,
        include_str!("general.cl"),
    ],
};

/// `Parameters` of `general.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Parameters {
    layouts: [Layout; 3],
    axes: [[u64; 6]; 3],
    count: u64,
    rank: u64,
    grouped: u64,
    outputs: u64,
    group_outputs: u64,
    group_inputs: u64,
}

pub(super) fn plan(problem: &ConvolutionProblem, target: &Target) -> Planned {
    forced::require_none(problem.forced_tiling.as_deref())?;
    let ConvolutionProblem {
        src, weights, dst, ..
    } = problem;
    let mut plan = Plan::new();
    let epilogue = problem.epilogue(&mut plan, target)?;
    let parameters = Parameters {
        layouts: [src, weights, dst].map(Layout::of),
        axes: problem
            .axes()
            .map(|a| cl::widen(&[a.input, a.output, a.window, a.step, a.dilation, a.padding])),
        count: dst.element_count() as u64,
        rank: dst.rank() as u64,
        grouped: problem.is_grouped().into(),
        outputs: dst.dims()[1] as u64,
        group_outputs: (dst.dims()[1] / problem.groups()) as u64,
        group_inputs: (src.dims()[1] / problem.groups()) as u64,
    };
    let integers = (problem.is_integer())
        .then(|| problem.integer_sums(&mut plan, target))
        .transpose()?;
    let defines = Defines::new().flag("DECONVOLUTION", problem.is_transposed());
    let defines = IntegerSums::define(integers.as_ref(), epilogue.define(defines));
    let kernel = target.kernel(&SOURCE, "convolution", &defines)?;
    let grid = target.looping_grid(&kernel, dst.element_count());
    let launch = Launch::new(kernel, grid)
        .read(&Tensor::new(Arg::Src(0), src))
        .read(&Tensor::new(Arg::Weights, weights))
        .write(&Tensor::new(Arg::Dst, dst))
        .value(parameters);
    let launch = IntegerSums::bind(integers.as_ref(), launch);
    // SAFETY: each item writes its own result, and reads only the taps that are inside the source.
    unsafe { plan.push(epilogue.bind(launch)) };
    Ok(plan)
}
