//! The host's side of `resampling.cl`. Blocked layouts pass through scratch memory.

use bytemuck::{Pod, Zeroable};

use super::problem::{ResamplingOp, ResamplingProblem};
use crate::cl;
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::gemm::{Detour, with_writable_dst};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;
use crate::runtime::program::Source;

const SOURCE: Source = Source {
    name: "resampling",
    files: &[
        cl::TYPES,
        cl::LAYOUT,
        cl::MATHS,
        cl::POST_OPS,
        include_str!("resampling.cl"),
    ],
};

/// `Parameters` of `resampling.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Parameters {
    axes: [[u64; 4]; 5],
    pixels: u64,
    items: u64,
}

pub(super) fn plan(problem: &ResamplingProblem, target: &Target) -> Planned {
    let ResamplingProblem {
        op, dst, post_ops, ..
    } = problem;
    let mut plan = Plan::new();
    let src = pointwise::unblocked(&mut plan, target, &Tensor::new(Arg::Src(0), &problem.src))?;
    let groups = [0..1, 1..2, 2..dst.rank()];
    let epilogue = Epilogue::new(&mut plan, target, None, post_ops, dst, groups)?;
    let detour = (!dst.is_plain()).then_some(Detour {
        inner_axis: 1,
        reads_dst: post_ops.has_sum(),
    });
    with_writable_dst(&mut plan, target, dst, detour, |plan, dst| {
        let (from, to) = (&src.desc, &dst.desc);
        let pixels: usize = to.dims()[2..].iter().product();
        let items = to.dims()[0] * to.dims()[1].div_ceil(target.width()) * pixels;
        let mut parameters = Parameters {
            pixels: pixels as u64,
            items: items as u64,
            ..Parameters::zeroed()
        };
        for (axis, fields) in parameters.axes[..to.rank()].iter_mut().enumerate() {
            let lists = [from.dims(), to.dims(), from.strides(), to.strides()];
            *fields = lists.map(|list| list[axis] as u64);
        }
        let defines = epilogue
            .define(target.vector_defines())
            .set("RANK", to.rank())
            .flag("INTERPOLATES", *op == ResamplingOp::Linear)
            .data_type("SRC_TYPE", from.data_type())
            .data_type("DST_TYPE", to.data_type());
        let kernel = target.kernel(&SOURCE, "resampling", &defines)?;
        let grid = target.looping_grid(&kernel, items);
        let launch = Launch::new(kernel, grid)
            .read(&src)
            .write(dst)
            .value(parameters);
        // SAFETY: each item writes its own channels of one pixel. The source is not empty, and the
        // kernel's positions in it are exact, and kept inside each axis.
        unsafe { plan.push(epilogue.bind(launch)) };
        Ok(())
    })?;
    Ok(plan)
}
