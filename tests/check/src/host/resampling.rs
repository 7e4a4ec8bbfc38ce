//! Resampling.

use super::terms::Sum;
use crate::{
    bounds::U,
    data::{Tensor, index_of},
    expected::Expected,
};

/// The positions in an axis of `input` elements that make element `at` of `output`, with their weights.
fn neighbours(at: usize, [input, output]: [usize; 2], is_linear: bool) -> Vec<(usize, f64)> {
    let centre = (at as f64 + 0.5) * input as f64 / output as f64;
    if !is_linear {
        return vec![(centre as usize, 1.0)];
    }
    let position = (centre - 0.5).clamp(0.0, (input - 1) as f64);
    let (before, share) = (position as usize, position.fract());
    let both = [(before, 1.0 - share), (before + 1, share)];
    both.into_iter()
        .filter(|&(_, weight)| weight > 0.0)
        .collect()
}

/// `src` with the dimensions `dims`, which differ from its own only after the first two.
pub(crate) fn resize(src: &Tensor, dims: &[usize], is_linear: bool) -> Expected {
    let result = |index: usize| {
        let mut corners = vec![(0, 1.0)];
        for (axis, at) in index_of(index, dims).into_iter().enumerate() {
            let along = neighbours(at, [src.dims[axis], dims[axis]], is_linear);
            let extend = |&(outer, weight): &(usize, f64)| {
                (along.iter())
                    .map(move |(own, share)| (outer * src.dims[axis] + own, weight * share))
            };
            corners = corners.iter().flat_map(extend).collect();
        }
        let terms = corners
            .iter()
            .map(|&(at, weight)| weight * f64::from(src.values[at]));
        let relative = if corners.len() > 1 { 32.0 * U } else { 0.0 };
        Sum::of(terms).within(relative, corners.len())
    };
    Expected::from_f64(dims, (0..dims.iter().product()).map(result))
}
