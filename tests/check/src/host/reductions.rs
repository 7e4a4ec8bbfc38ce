//! Reductions, pooling, softmax and the norms.

use anyhow::{Result, bail};
use xpu_onednn::{PoolingOp, ReductionOp};

use super::terms::{Sum, for_each_tap};
use crate::{
    bounds::{Bounds, U, UNDERFLOW},
    data::{Tensor, strides},
    expected::Expected,
    syntax::shape::Window,
};

/// Reduces `src` to `dims`. Element `i` belongs to result `owners[i]`, and each result has `terms`.
pub(crate) fn reduction(
    op: ReductionOp,
    src: &Tensor,
    owners: &[usize],
    dims: &[usize],
    terms: usize,
    bounds: Bounds,
) -> Result<Expected> {
    use ReductionOp::{
        Max, Mean, Min, NormLpMax, NormLpPowerPMax, NormLpPowerPSum, NormLpSum, Product,
    };
    let count: usize = dims.iter().product();
    let elements = || {
        owners
            .iter()
            .zip(&src.values)
            .map(|(&owner, &x)| (owner, f64::from(x)))
    };
    let fold = |first: f64, combine: fn(f64, f64) -> f64, relative: f64| {
        let mut results = vec![first; count];
        elements().for_each(|(owner, x)| results[owner] = combine(results[owner], x));
        Expected::from_f64(dims, results.into_iter().map(|x| (x, relative * x.abs())))
    };
    let sums = |term: &dyn Fn(f64) -> f64| {
        let mut sums = vec![Sum::default(); count];
        elements().for_each(|(owner, x)| sums[owner].add(term(x)));
        sums.into_iter()
    };
    let relative = bounds.sum(terms);
    let lp_norm = |p: f32, has_root: bool, with_epsilon: &dyn Fn(f64) -> f64| {
        let root = if has_root { f64::from(p).recip() } else { 1.0 };
        let finish = |total: f64| with_epsilon(total.max(0.0)).powf(root);
        let norms = sums(&|x| x.abs().powf(p.into())).map(|sum| {
            let (norm, lost) = (finish(sum.total), terms as f64 * UNDERFLOW);
            let underflow = (finish(sum.total + lost) - norm).max(norm - finish(sum.total - lost));
            let logarithm = if norm > 0.0 { norm.ln().abs() } else { 0.0 };
            (norm, (relative + (64.0 + logarithm) * U) * norm + underflow)
        });
        Expected::from_f64(dims, norms)
    };
    Ok(match op {
        Max => fold(f64::NEG_INFINITY, f64::max, 0.0),
        Min => fold(f64::INFINITY, f64::min, 0.0),
        Product => fold(1.0, |a, b| a * b, bounds.product(terms)),
        ReductionOp::Sum => {
            Expected::from_f64(dims, sums(&|x| x).map(|sum| sum.within(relative, terms)))
        }
        Mean => Expected::from_f64(
            dims,
            sums(&|x| x).map(|sum| sum.mean_within(relative, terms)),
        ),
        NormLpMax { p, epsilon } => lp_norm(p, true, &|x| x.max(epsilon.into())),
        NormLpSum { p, epsilon } => lp_norm(p, true, &|x| x + f64::from(epsilon)),
        NormLpPowerPMax { p, epsilon } => lp_norm(p, false, &|x| x.max(epsilon.into())),
        NormLpPowerPSum { p, epsilon } => lp_norm(p, false, &|x| x + f64::from(epsilon)),
        other => bail!("{other:?} has no reference"),
    })
}

/// The maximum of a window that holds only padding is `lowest`.
pub(crate) fn pooling(
    op: PoolingOp,
    src: &Tensor,
    window: &Window,
    lowest: f32,
    bounds: Bounds,
) -> Expected {
    let dims = window.dst();
    let [pixels, plane] = [&dims, &src.dims].map(|dims| dims[2..].iter().product::<usize>());
    let taps: usize = window.axes.iter().map(|axis| axis.kernel).product();
    let result = |index: usize| {
        let values = &src.values[index / pixels * plane..];
        let (mut sum, mut inside, mut largest) = (Sum::default(), 0, lowest);
        for_each_tap(window, index % pixels, |_, at| {
            sum.add(values[at].into());
            (inside, largest) = (inside + 1, largest.max(values[at]));
        });
        if op == PoolingOp::Max {
            return (largest.into(), 0.0);
        }
        let count = if op == PoolingOp::AverageIncludePadding {
            taps
        } else {
            inside.max(1)
        };
        sum.mean_within(bounds.sum(taps), count)
    };
    Expected::from_f64(&dims, (0..dims.iter().product()).map(result))
}

/// Which row along `axis` each element is in.
pub(crate) fn row_of(dims: &[usize], axis: usize) -> impl Fn(usize) -> usize + use<> {
    let (len, inner) = (dims[axis], strides(dims)[axis]);
    move |i| i / inner / len * inner + i % inner
}

pub(crate) fn softmax(src: &Tensor, axis: usize, log: bool, bounds: Bounds) -> Expected {
    let (len, row_of) = (src.dims[axis], row_of(&src.dims, axis));
    let elements = || {
        src.values
            .iter()
            .enumerate()
            .map(|(i, &x)| (row_of(i), f64::from(x)))
    };
    let rows = src.values.len() / len.max(1);
    let (mut tops, mut totals) = (vec![f64::NEG_INFINITY; rows], vec![0.0; rows]);
    elements().for_each(|(row, x)| tops[row] = tops[row].max(x));
    elements().for_each(|(row, x)| totals[row] += (x - tops[row]).exp());
    let common = bounds.sum(len) + 24.0 * U;
    let results = elements().map(|(row, x)| {
        let below = tops[row] - x;
        if log {
            let y = -below - totals[row].ln();
            (y, common + 8.0 * U * y.abs())
        } else {
            let y = (-below).exp() / totals[row];
            (y, (common + U * below) * y + UNDERFLOW)
        }
    });
    Expected::from_f64(&src.dims, results)
}

/// Layer norm if it is `centred`, else RMS norm.
pub(crate) fn norm(
    src: &Tensor,
    [scale, shift]: [&Tensor; 2],
    centred: bool,
    epsilon: f32,
    bounds: Bounds,
) -> Expected {
    let len = scale.values.len().max(1);
    let relative = bounds.sum(len) + 4.0 * U;
    let results = src.values.chunks(len).flat_map(|row| {
        // Measured from the first element, a row of like values has an exact mean.
        let origin = if centred { f64::from(row[0]) } else { 0.0 };
        let moved = move || row.iter().map(move |&x| f64::from(x) - origin);
        let mean = if centred {
            moved().sum::<f64>() / len as f64
        } else {
            0.0
        };
        let variance = moved().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
        let deviation = (variance + f64::from(epsilon)).sqrt();
        let affine = scale.values.iter().zip(&shift.values);
        moved().zip(affine).map(move |(x, (&scale, &shift))| {
            let z = (x - mean) / deviation;
            let error = relative
                * if centred {
                    1.0 + 2.0 * z.abs()
                } else {
                    z.abs()
                };
            let y = z * f64::from(scale) + f64::from(shift);
            (
                y,
                error * f64::from(scale.abs()) + U * y.abs() + len as f64 * UNDERFLOW,
            )
        })
    });
    Expected::from_f64(&src.dims, results)
}
