//! A matmul as a product for one of the GEMM families.

use super::shapes::MatmulProblem;
use crate::desc::post_ops::PostOp;
use crate::framework::{Plan, Planned, Target, Tensor, require};
use crate::kernels::gemm::{
    self, Batch, Destination, Factor, Family, Gemm, GemmProblem, Loader, Scaling,
};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;

/// Up to this many multiply-adds, the general kernel is faster: the others mostly multiply the
/// zeros that fill their tiles.
const TINY: usize = 2048;

pub(super) fn plan(problem: &MatmulProblem, target: &Target, family: &Family) -> Planned {
    let (first_row, last_axis) = (first_row_axis(problem), problem.row_axis() + 1);
    let (dims, k) = (problem.dst.dims(), problem.src.dims()[last_axis]);
    require!(
        problem.dst.element_count().saturating_mul(k) > TINY,
        "it is tiny"
    );
    let (m, n) = (dims[first_row..last_axis].iter().product(), dims[last_axis]);
    let loaders = problem.loaders()?;
    let variant = gemm::select(target, family, loaders)?;
    variant.check_extents(target, loaders, [m, n])?;

    // The tensor with its batch axes, and then just the two of a matrix.
    let as_matrices = |tensor: &Tensor, matrix: [usize; 2]| -> Planned<Tensor> {
        let dims = [&tensor.desc.dims()[..first_row], &matrix].concat();
        Ok(if dims.len() == tensor.desc.rank() {
            tensor.clone()
        } else {
            tensor.viewed(tensor.desc.reshape(dims)?)
        })
    };
    let (row, column) = (first_row, first_row + 1);
    let mut plan = Plan::new();
    let src = Tensor::new(Arg::Src(0), &problem.src);
    let weights = Tensor::new(Arg::Weights, &problem.weights);
    let weights = pointwise::unblocked(&mut plan, target, &weights)?;
    // Each factor, with its outer axis and its axis of k.
    let mut factors = [
        (as_matrices(&src, [m, k])?, [row, column]),
        (as_matrices(&weights, [k, n])?, [column, row]),
    ];
    let transposed = variant.swaps_factors([m, n]);
    if transposed {
        factors.reverse();
    }
    let extents = if transposed { [n, m, k] } else { [m, n, k] };
    let lie_along_k = factors
        .each_ref()
        .map(|(tensor, axes)| Factor::lies_along_k(&tensor.desc, *axes));
    let [a_along_k, b_along_k] = variant.reads_along_k(extents, lie_along_k);
    let ([(a, a_axes), (b, b_axes)], chunk) = (factors, variant.chunk());
    let a_along_k = a_along_k || loaders[1].is_quantized();
    let mut a = Factor::new(&mut plan, target, &a, a_axes, a_along_k, chunk)?;
    let mut b = match loaders[1] {
        Loader::Quantized(format) => Factor::quantized(&mut plan, target, &b, format)?,
        Loader::F32 | Loader::F16 | Loader::Bf16 => {
            Factor::new(&mut plan, target, &b, b_axes, b_along_k, chunk)?
        }
    };
    let epilogue = problem.epilogue(&mut plan, target, first_row)?;

    let detour = problem.detour();
    gemm::with_writable_dst(&mut plan, target, &problem.dst, detour, |plan, dst| {
        let dst = as_matrices(dst, [m, n])?;
        let batch = |a: &Factor, b: &Factor| {
            Batch::over(first_row, [&a.tensor.desc, &b.tensor.desc, &dst.desc])
        };
        // Permuted batch axes can need more nested loops than the kernels have, which leaves the
        // problem to the slow general kernel. With mixed types, release 0.1.0 avoided that, because
        // it converted the 16-bit factors into dense copies. So make those copies in this one case.
        if a.loader != b.loader && batch(&a, &b).is_err() {
            for (factor, axes) in [(&mut a, a_axes), (&mut b, b_axes)] {
                if factor.loader != Loader::F32 {
                    *factor = factor.dense_copy(plan, target, axes, chunk)?;
                }
            }
        }
        let stride = |axis: usize| {
            if dst.desc.dims()[axis] > 1 {
                dst.desc.strides()[axis]
            } else {
                0
            }
        };
        let batch = batch(&a, &b)?;
        let gemm = Gemm {
            extents,
            scaling: Scaling::new(plan, target, &problem.scaling(), k, (&batch, &dst.desc))?,
            batch,
            a,
            b,
            windows: None,
            dst: Destination {
                row_stride: stride(a_axes[0]),
                column_stride: stride(b_axes[0]),
                tensor: dst,
                images: None,
                transposed,
                epilogue,
            },
        };
        // SAFETY: every extent and stride comes from the checked descriptors, and the factors were
        // made for this variant.
        unsafe { gemm::append(plan, target, variant, &gemm, problem.forced_tiling()) }
    })?;
    Ok(plan)
}

/// The first axis that counts as rows. Batches that share their weights are just more rows:
/// `[8, 16, K]` times `[1, K, N]` is one product of 128 rows, which fills larger tiles. That needs
/// one stride to step through all those rows, in every other operand.
fn first_row_axis(problem: &MatmulProblem) -> usize {
    let row = problem.row_axis();
    let post_ops = problem.post_ops.iter().filter_map(|op| match op {
        PostOp::Binary(_, operand) => Some(operand),
        PostOp::Eltwise(_) | PostOp::Sum(_) => None,
    });
    let broadcast = post_ops
        .chain(&problem.bias)
        .filter_map(|operand| operand.broadcast(problem.dst.dims()).ok());
    let operands: Vec<_> = broadcast
        .chain([problem.src.clone(), problem.dst.clone()])
        .collect();
    let joins = |&axis: &usize| {
        problem.weights.dims()[axis] == 1
            && operands
                .iter()
                .all(|desc| desc.is_plain() && desc.merged_stride(axis..row + 1).is_some())
    };
    (0..row).rev().take_while(joins).last().unwrap_or(row)
}
