//! Reductions and running totals.

use xpu_codegen::{DataType, Tensor};

use super::operator::{Operator, tensor};
use super::support::{reversed, signed, wide};
use crate::trace::{Call, Traced, count, resolve_axis};

const REDUCE: &str = "axes keepdims noop_with_empty_axes";
const ARG: &str = "axis keepdims select_last_index";

pub(super) const OPERATORS: &[Operator] = &[
    tensor("ArgMax", ARG, |n| position_of(n, Tensor::argmax)),
    tensor("ArgMin", ARG, |n| position_of(n, Tensor::argmin)),
    tensor("CumProd", "exclusive reverse", |n| {
        running(n, Tensor::cumprod, 1)
    }),
    tensor("CumSum", "exclusive reverse", |n| {
        running(n, Tensor::cumsum, 0)
    }),
    tensor("LogCumSumExp", "axis", log_cumsum_exp),
    tensor("ReduceL1", REDUCE, |n| {
        reduce(n, |x, axes| x.abs().sum_keepdim(axes))
    }),
    tensor("ReduceL2", REDUCE, |n| {
        reduce(n, |x, axes| float(x).square().sum_keepdim(axes).sqrt())
    }),
    tensor("ReduceLogSum", REDUCE, |n| {
        reduce(n, |x, axes| float(x).sum_keepdim(axes).log())
    }),
    tensor("ReduceLogSumExp", REDUCE, |n| reduce(n, log_sum_exp)),
    tensor("ReduceMax", REDUCE, |n| {
        reduce(n, |x, axes| x.max_keepdim(axes))
    }),
    tensor("ReduceMean", REDUCE, |n| reduce(n, mean)),
    tensor("ReduceMin", REDUCE, |n| {
        reduce(n, |x, axes| x.min_keepdim(axes))
    }),
    tensor("ReduceProd", REDUCE, |n| {
        reduce(n, |x, axes| x.prod_keepdim(axes))
    }),
    tensor("ReduceSum", REDUCE, |n| {
        reduce(n, |x, axes| x.sum_keepdim(axes))
    }),
    tensor("ReduceSumSquare", REDUCE, |n| {
        reduce(n, |x, axes| wide(x).square().sum_keepdim(axes))
    }),
];

fn float(x: Tensor<'_>) -> Tensor<'_> {
    x.cast(DataType::F32)
}

/// `function` keeps the axes that it reduces.
fn reduce<'g>(
    n: &Call<'g>,
    function: fn(Tensor<'g>, &[isize]) -> Tensor<'g>,
) -> Traced<Tensor<'g>> {
    let (x, mut shape) = (n.tensor(0)?, n.shape(0, 0)?);
    let axes = match n.axes(1, shape.len())?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes,
        None if n.flag("noop_with_empty_axes", false)? => Vec::new(),
        None => (0..shape.len()).collect(),
    };
    let mut result = function(x, &signed(axes.clone()));
    if result.data_type() != x.data_type() {
        result = result.cast(x.data_type());
    }
    if n.flag("keepdims", true)? {
        return Ok(result);
    }
    let mut axis = 0..;
    shape.retain(|_| axis.next().is_some_and(|axis| !axes.contains(&axis)));
    Ok(result.reshape(shape))
}

fn mean<'g>(x: Tensor<'g>, axes: &[isize]) -> Tensor<'g> {
    match x.data_type().is_float() {
        true => x.mean_keepdim(axes),
        false => {
            let sizes: Vec<_> = axes.iter().map(|&axis| x.dim(axis)).collect();
            x.cast(DataType::I64).sum_keepdim(axes) / count(&sizes)
        }
    }
}

fn log_sum_exp<'g>(x: Tensor<'g>, axes: &[isize]) -> Tensor<'g> {
    let largest = float(x).max_keepdim(axes);
    let shift = largest.is_infinite().select(0, largest);
    (float(x) - shift).exp().sum_keepdim(axes).log() + shift
}

fn position_of<'g>(n: &Call<'g>, find: fn(Tensor<'g>, isize) -> Tensor<'g>) -> Traced<Tensor<'g>> {
    let x = n.tensor(0)?;
    let axis = n.axis(0, x.rank())? as isize;
    let found = match n.flag("select_last_index", false)? {
        true => -find(reversed(n, x, axis), axis) + x.dim(axis) - 1,
        false => find(x, axis),
    };
    Ok(if n.flag("keepdims", true)? {
        found.unsqueeze(axis)
    } else {
        found
    })
}

fn running<'g>(
    n: &Call<'g>,
    total: fn(Tensor<'g>, isize) -> Tensor<'g>,
    nothing: i64,
) -> Traced<Tensor<'g>> {
    let (x, is_reversed) = (n.tensor(0)?, n.flag("reverse", false)?);
    let axis = resolve_axis(n.fix(n.integer(1)?)?, x.rank())? as isize;
    let in_order = |x| if is_reversed { reversed(n, x, axis) } else { x };
    let mut terms = in_order(x);
    if n.flag("exclusive", false)? {
        terms = terms.pad(axis, 1, 0, nothing).slice(axis, 0, x.dim(axis));
    }
    Ok(in_order(total(terms, axis)))
}

/// Each round adds the total from twice as far back, so no prefix is scaled by a later maximum.
fn log_cumsum_exp<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let x = n.tensor(0)?;
    let axis = n.axis(0, x.rank())? as isize;
    let (len, mut totals, mut reach) = (x.dim(axis), wide(x), 1usize);
    while !n.is_at_most(len, reach as i64)? {
        let earlier = totals
            .pad(axis, reach, 0, f32::NEG_INFINITY)
            .slice(axis, 0, len);
        let (high, low) = (totals.maximum(earlier), totals.minimum(earlier));
        totals = high
            .is_infinite()
            .select(high, high + (low - high).exp().log1p());
        reach *= 2;
    }
    Ok(totals.cast(x.data_type()))
}
