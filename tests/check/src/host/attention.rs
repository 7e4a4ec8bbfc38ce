//! Attention, whose bound is what the errors of its scores can make of the result.

use super::terms::Sum;
use crate::{
    bounds::{Bounds, U, UNDERFLOW, are_like_halves},
    data::{Tensor, Type},
    expected::Expected,
};

/// Each tensor is `[batch, heads, length, depth]`.
pub(crate) struct Problem<'a> {
    pub(crate) query: &'a Tensor,
    pub(crate) key: &'a Tensor,
    pub(crate) value: &'a Tensor,
    pub(crate) mask: Option<&'a Tensor>,
    pub(crate) scale: f32,
    /// Query `i` sees the keys up to `i + lead`.
    pub(crate) lead: Option<isize>,
    /// Of the query, the key and the value.
    pub(crate) types: &'a [Type],
}

/// Line `[batch, head, row]` of a tensor that broadcasts, and the lines after it.
fn from_line(x: &Tensor, at: [usize; 3]) -> &[f32] {
    let line = (0..3).fold(0, |line, axis| {
        line * x.dims[axis] + at[axis] % x.dims[axis].max(1)
    });
    &x.values[line * x.dims[3]..]
}

impl Problem<'_> {
    pub(crate) fn expected(&self, bounds: Bounds) -> Expected {
        let dims = [&self.query.dims[..3], &self.value.dims[3..]].concat();
        let (heads, queries) = (dims[1], dims[2]);
        let rows = (0..dims[0] * heads * queries).flat_map(|i| {
            self.row(
                [i / queries / heads, i / queries % heads, i % queries],
                bounds,
            )
        });
        Expected::from_f64(&dims, rows)
    }

    fn key_head(&self, [batch, head, _]: [usize; 3]) -> [usize; 3] {
        [batch, head / (self.query.dims[1] / self.key.dims[1]), 0]
    }

    /// The number, score and score's bound of each key that a query sees.
    fn scores(&self, at: [usize; 3], bounds: Bounds) -> Vec<(usize, f64, f64)> {
        let (keys, depth, scale) = (self.key.dims[2], self.key.dims[3], f64::from(self.scale));
        let (query, lines) = (
            from_line(self.query, at),
            from_line(self.key, self.key_head(at)),
        );
        let mask = self.mask.map(|mask| &from_line(mask, at)[..mask.dims[3]]);
        let seen = self.lead.map_or(keys, |lead| {
            (at[2] + 1).saturating_add_signed(lead).min(keys)
        });
        let relative = bounds.dot(depth, self.types);
        let score = |key: usize| {
            let pairs = query.iter().zip(&lines[key * depth..][..depth]);
            let (dot, error) =
                Sum::of(pairs.map(|(&q, &k)| f64::from(q) * f64::from(k))).within(relative, depth);
            let bias = mask.map_or(0.0, |mask| f64::from(mask[key % mask.len()]));
            let error = scale.abs() * error + 4.0 * U * ((scale * dot).abs() + bias.abs());
            (key, scale * dot + bias, error)
        };
        (0..seen)
            .map(score)
            .filter(|key| key.1 != f64::NEG_INFINITY)
            .collect()
    }

    /// The results of one query, each with its bound.
    fn row(&self, at: [usize; 3], bounds: Bounds) -> Vec<(f64, f64)> {
        let (keys, width) = (self.value.dims[2], self.value.dims[3]);
        let mut scores = self.scores(at, bounds);
        // A matrix instruction takes the weights rounded to the values' type.
        let weight_type = if are_like_halves(self.types) {
            self.types[2]
        } else {
            Type::F32
        };
        let top = scores.iter().map(|key| key.1).fold(f64::MIN, f64::max);
        for (_, score, error) in &mut scores {
            *score -= top;
            *error += (64.0 - 8.0 * *score) * U + f64::from(weight_type.roundoff());
        }
        // The logarithm of the total weight, with each score moved by `side` times its bound.
        let [least, exact, most] = [-1.0, 0.0, 1.0].map(|side| {
            let moved = || scores.iter().map(|(_, score, error)| score + side * error);
            let top = moved().fold(f64::MIN, f64::max);
            top + moved().map(|score| (score - top).exp()).sum::<f64>().ln()
        });
        let underflow = 2f64.powi(if weight_type == Type::F16 { -35 } else { -90 });
        let weight = |&(key, score, error): &(usize, f64, f64)| {
            let weight = (score - exact).exp();
            let (low, high) = (
                (score - error - most).exp(),
                (score + error - least).exp().min(1.0),
            );
            (key, weight, (high - weight).max(weight - low) + underflow)
        };
        let weights: Vec<_> = scores.iter().map(weight).collect();

        let values = from_line(self.value, self.key_head(at));
        let relative = 2.0 * bounds.dot(keys, self.types) + 4.0 * U;
        let column = |column: usize| {
            let terms = || {
                weights.iter().map(|&(key, weight, doubt)| {
                    (f64::from(values[key * width + column]), weight, doubt)
                })
            };
            let mean = terms().map(|(x, weight, _)| x * weight).sum::<f64>();
            // Whatever the weights are, the result is a mean of the values.
            let (mut moved, mut farthest, mut size, mut largest) = (0.0, 0f64, 0.0, 0f64);
            for (x, weight, doubt) in terms() {
                moved += doubt * (x - mean).abs();
                farthest = farthest.max((x - mean).abs());
                size += (weight + doubt) * x.abs();
                largest = largest.max(x.abs());
            }
            let rounding = relative * size.min(largest) + (keys as f64).powi(2) * UNDERFLOW;
            (mean, moved.min(farthest) + rounding)
        };
        (0..width).map(column).collect()
    }
}
