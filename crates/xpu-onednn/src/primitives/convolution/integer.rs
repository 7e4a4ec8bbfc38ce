//! A convolution of two integer factors as an implicit GEMM.

use super::fast::{batch_of_groups, source_matrix, weights_matrix, with_destination};
use super::shapes::ConvolutionProblem;
use crate::framework::{Plan, Planned, Target, require};
use crate::kernels::gemm::{self, IntegerProduct};

pub(super) fn plan(problem: &ConvolutionProblem, target: &Target) -> Planned {
    gemm::forced::require_none(problem.forced_tiling.as_deref())?;
    require!(problem.is_integer(), "the factors are not both integers");
    let [inputs, _] = problem.group_channels();
    let target = &target.never_cpu_on_gpu();
    let (mut plan, chunk) = (Plan::new(), IntegerProduct::chunk(target));
    let (a, windows, extents) = source_matrix(&mut plan, target, problem, chunk)?;
    let weights = weights_matrix(&mut plan, target, problem, chunk)?;
    let b = gemm::in_chunks(&mut plan, target, &weights, 1, chunk)?;
    let sums = problem.integer_sums(&mut plan, target)?;

    with_destination(problem, target, plan, |plan, dst| {
        let product = IntegerProduct {
            extents,
            batch: batch_of_groups(problem, [&a, &b], &dst),
            pitches: [0, b.desc.strides()[2]],
            a,
            b,
            windows: Some((windows, problem.kernel().len())),
            depth: inputs,
            sums,
            dst,
        };
        // SAFETY: the kernel skips taps outside the source, both factors have whole chunks of
        // channels for each tap, and the other strides are the descriptors' own.
        unsafe { product.append(plan, target) }
    })
}
