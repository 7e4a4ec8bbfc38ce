//! A matmul as a product of the tiled design.

use super::shapes::MatmulProblem;
use crate::desc::post_ops::PostOp;
use crate::framework::{Plan, Planned, Target, Tensor, require};
use crate::kernels::gemm::{self, Batch, Factor, Family, Gemm, Output, Product, SKINNY_ROWS};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;

/// Up to this many multiply-adds the general kernel is done before another has filled a tile.
const TINY: usize = 2048;

pub(super) fn skinny(problem: &MatmulProblem, target: &Target) -> Planned {
    let target = &target.never_cpu_on_gpu();
    let [m, n] = extents(problem, first_row_axis(problem))?;
    require!(
        m.min(n) <= SKINNY_ROWS,
        "both M and N are more than {SKINNY_ROWS}"
    );
    let input = gemm::common_type(&[&problem.src, &problem.weights]);
    plan(problem, target, Product::skinny(target, input), n < m)
}

pub(super) fn tiled(problem: &MatmulProblem, target: &Target, family: Family) -> Planned {
    let target = &target.never_cpu_on_gpu();
    extents(problem, first_row_axis(problem))?;
    let input = gemm::common_type(&[&problem.src, &problem.weights]);
    plan(problem, target, family.product(target, input)?, false)
}

/// M and N, unless the problem is too small for these kernels.
fn extents(problem: &MatmulProblem, first_row: usize) -> Planned<[usize; 2]> {
    let (dims, column) = (problem.dst.dims(), problem.row_axis() + 1);
    let work = problem
        .dst
        .element_count()
        .saturating_mul(problem.src.dims()[column]);
    require!(work > TINY, "it is tiny");
    Ok([dims[first_row..column].iter().product(), dims[column]])
}

/// Batch axes that share their weights are just more rows, if every operand's strides agree.
fn first_row_axis(problem: &MatmulProblem) -> usize {
    let row = problem.row_axis();
    let post_ops = problem.post_ops.iter().filter_map(|op| match op {
        PostOp::Binary(_, operand) => Some(operand),
        _ => None,
    });
    let spread = post_ops
        .chain(&problem.bias)
        .filter_map(|operand| operand.broadcast(problem.dst.dims()).ok());
    let operands: Vec<_> = spread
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

/// With `transposed`, which only a skinny product can be, the weights are its A.
fn plan(problem: &MatmulProblem, target: &Target, product: Product, transposed: bool) -> Planned {
    let first_row = first_row_axis(problem);
    let [m, n] = extents(problem, first_row)?;
    let k = problem.src.dims()[problem.row_axis() + 1];
    let folded = |tensor: &Tensor, matrix: [usize; 2]| -> Planned<Tensor> {
        let dims = [&tensor.desc.dims()[..first_row], &matrix].concat();
        let same = dims.len() == tensor.desc.rank();
        Ok(if same {
            tensor.clone()
        } else {
            tensor.viewed(tensor.desc.reshape(dims)?)
        })
    };
    let (row, column) = (first_row, first_row + 1);
    let input = gemm::common_type(&[&problem.src, &problem.weights]);

    let mut plan = Plan::new();
    let weights = pointwise::unblocked(
        &mut plan,
        target,
        &Tensor::new(Arg::Weights, &problem.weights),
    )?;
    let mut sides = [
        (
            folded(&Tensor::new(Arg::Src(0), &problem.src), [m, k])?,
            [row, column],
        ),
        (folded(&weights, [k, n])?, [column, row]),
    ];
    if transposed {
        sides.reverse();
    }
    let [(a, a_axes), (b, b_axes)] = sides;
    let a_along_k =
        matches!(product, Product::Skinny { .. }) || Factor::lies_along_k(&a.desc, a_axes);
    let b_along_k =
        Factor::lies_along_k(&b.desc, b_axes) && !product.gains_by_transposing_b([m, n, k]);
    let a = Factor::new(
        &mut plan,
        target,
        &a,
        (a_axes, a_along_k),
        input,
        product.chunk(),
    )?;
    let b = Factor::new(
        &mut plan,
        target,
        &b,
        (b_axes, b_along_k),
        input,
        product.chunk(),
    )?;
    let epilogue = problem.epilogue(&mut plan, target, first_row)?;

    let direct = (
        problem.dst.is_plain(),
        problem.row_axis() + 1,
        problem.post_ops.has_sum(),
    );
    gemm::through(&mut plan, target, &problem.dst, direct, |plan, dst| {
        let dst = folded(dst, [m, n])?;
        let stride = |axis: usize| {
            if dst.desc.dims()[axis] > 1 {
                dst.desc.strides()[axis]
            } else {
                0
            }
        };
        let (row, column) = (stride(a_axes[0]), stride(b_axes[0]));
        let gemm = Gemm {
            extents: if transposed { [n, m, k] } else { [m, n, k] },
            batch: Batch::over(first_row, [&a.tensor.desc, &b.tensor.desc, &dst.desc])?,
            a,
            b,
            windows: None,
            output: Output {
                dst,
                row,
                column,
                images: None,
                transposed,
                epilogue,
            },
        };
        // SAFETY: every extent and stride comes from the checked descriptors, and `skinny` has
        // put the short side first.
        unsafe { gemm::append(plan, target, product, &gemm) }
    })?;
    Ok(plan)
}
