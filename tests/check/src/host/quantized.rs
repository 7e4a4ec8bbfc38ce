//! Matmul on quantised weights.

use crate::{
    bounds::{Bounds, UNDERFLOW},
    data::{Tensor, Type},
    expected::Expected,
};

/// Each weight is `scale * (code - zero_point)`. The shapes of the last two give their groups.
pub(crate) struct Weights<'a> {
    pub(crate) codes: &'a Tensor,
    pub(crate) scales: &'a Tensor,
    pub(crate) zero_points: &'a Tensor,
}

#[derive(Clone, Copy)]
struct Weight {
    value: f64,
    /// `|scale| * (|code| + |zero_point|)`, which the error of f32 arithmetic is relative to.
    size: f64,
}

impl Weights<'_> {
    fn each(&self) -> Vec<Weight> {
        let [scales, zero_points] = [self.scales, self.zero_points].map(|it| self.spread(it));
        let parts = (self.codes.values.iter().zip(scales)).zip(zero_points);
        let weight = |((&code, scale), zero_point): ((&f32, f32), f32)| {
            let [code, scale, zero_point] = [code, scale, zero_point].map(f64::from);
            Weight {
                value: scale * (code - zero_point),
                size: scale.abs() * (code.abs() + zero_point.abs()),
            }
        };
        parts.map(weight).collect()
    }

    /// The element of `grouped` for each code.
    fn spread(&self, grouped: &Tensor) -> Vec<f32> {
        // A new axis after K counts within a group, and `grouped` repeats along it.
        let k_axis = grouped.dims.len() - 2;
        let (mut dims, mut grouped) = (self.codes.dims.clone(), grouped.clone());
        let groups = grouped.dims[k_axis];
        dims.splice(k_axis..=k_axis, [groups, dims[k_axis] / groups.max(1)]);
        grouped.dims.insert(k_axis + 1, 1);
        grouped.expand(&dims).values
    }
}

/// One result, and what its bound is made of.
#[derive(Clone, Copy, Default)]
struct Dot {
    total: f64,
    size: f64,
    /// The errors that rounding the weights can cause: their sum, and the sum of their squares.
    rounding: [f64; 2],
}

pub(crate) fn matmul(
    (src, src_type): (&Tensor, Type),
    weights: &Weights<'_>,
    dims: &[usize],
    bounds: Bounds,
) -> Expected {
    let (batch, matrix) = dims.split_at(dims.len() - 2);
    let (m, n, k) = (matrix[0], matrix[1], src.dims[dims.len() - 1]);
    // The number of each factor's matrix, for each of the result's.
    let [left, right] =
        [src, weights.codes].map(|x| Tensor::from_fn(&x.dims[..batch.len()], |i| i).expand(batch));
    let (relative, each) = (bounds.quantized_dot(k, src_type), weights.each());
    let (roundoff, smallest) = match src_type {
        Type::F16 => (src_type.roundoff().into(), 2f64.powi(-25)),
        Type::Bf16 => (src_type.roundoff().into(), 0.0),
        _ => (0.0, 0.0),
    };
    let row = |index: usize| {
        let factors = &src.values[(left.values[index / m] * m + index % m) * k..][..k];
        let lines = &each[right.values[index / m] * k * n..][..k * n];
        let mut dots = vec![Dot::default(); n];
        for (&factor, line) in factors.iter().zip(lines.chunks(n.max(1))) {
            let factor = f64::from(factor);
            for (dot, weight) in dots.iter_mut().zip(line) {
                let rounding = factor.abs() * (roundoff * weight.value.abs()).max(smallest);
                dot.total += factor * weight.value;
                dot.size += factor.abs() * weight.size;
                dot.rounding = [
                    dot.rounding[0] + rounding,
                    dot.rounding[1] + rounding.powi(2),
                ];
            }
        }
        dots
    };
    let bounded = |dot: Dot| {
        let error = relative * dot.size + bounds.independent_errors(dot.rounding);
        (dot.total, error + k as f64 * UNDERFLOW)
    };
    Expected::from_f64(dims, (0..left.values.len() * m).flat_map(row).map(bounded))
}
