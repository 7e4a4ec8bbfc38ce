//! A matmul of two integer factors as one tiled product.

use super::shapes::MatmulProblem;
use crate::framework::{Plan, Planned, Target, Tensor, require};
use crate::kernels::gemm::{self, Batch, Destination, IntegerProduct};
use crate::runtime::args::Arg;

pub(super) fn plan(problem: &MatmulProblem, target: &Target) -> Planned {
    gemm::forced::require_none(problem.forced_tiling.as_deref())?;
    require!(problem.is_integer(), "the factors are not both integers");
    let target = &target.never_cpu_on_gpu();
    let (row, column) = (problem.row_axis(), problem.row_axis() + 1);
    let (dims, k) = (problem.dst.dims(), problem.src.dims()[column]);

    let (mut plan, chunk) = (Plan::new(), IntegerProduct::chunk(target));
    let mut in_chunks =
        |arg, desc| gemm::in_chunks(&mut plan, target, &Tensor::new(arg, desc), column, chunk);
    let a = in_chunks(Arg::Src(0), &problem.src)?;
    let b = in_chunks(Arg::Weights, &problem.weights)?;
    let sums = problem.integer_sums(&mut plan, target)?;
    let epilogue = problem.epilogue(&mut plan, target, row)?;

    gemm::with_writable_dst(
        &mut plan,
        target,
        &problem.dst,
        problem.detour(),
        |plan, dst| {
            let product = IntegerProduct {
                extents: [dims[row], dims[column], k],
                batch: Batch::over(row, [&a.desc, &b.desc, &dst.desc])?,
                pitches: [&a, &b].map(|factor| factor.desc.strides()[row]),
                a,
                b,
                windows: None,
                depth: k,
                sums,
                dst: Destination {
                    column_stride: dst.desc.strides()[column],
                    epilogue,
                    ..Destination::row_major(dst.clone(), dst.desc.strides()[row])
                },
            };
            // SAFETY: every extent and stride comes from the checked descriptors, and both factors are
            // in chunks along their last axis.
            unsafe { product.append(plan, target) }
        },
    )?;
    Ok(plan)
}
