//! Matrix products and attention, and random uses of them.

use xpu_codegen::{AttentionOptions, Causal, DataType};

use super::{
    builder::{Builder, Extent, FLOATS, Host, Value, broadcast, sizes},
    cell::Cell,
    layers::below_largest,
    pointwise::epilogue,
    span::{Span, ULP},
    views::transposed,
};
use crate::{bounds::UNDERFLOW, data::index_of};

/// How many more products than elements of a tensor the interpreter will add up.
pub(super) const WORK: usize = 16;

/// A new operand of this shape, which is sometimes stored with two axes swapped.
fn stored<'g>(b: &mut Builder<'g>, dtype: DataType, shape: &[Extent<'g>]) -> Value<'g> {
    if b.dice.rng.bool() {
        return b.leaf(dtype, shape);
    }
    let axis = if b.dice.rng.bool() {
        shape.len() - 1
    } else {
        b.dice.rng.usize(1..shape.len())
    };
    let mut swapped = shape.to_vec();
    swapped.swap(axis - 1, axis);
    transposed(&b.leaf(dtype, &swapped), axis - 1, axis)
}

pub(super) fn matmul<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&FLOATS, 2..=5);
    let left = x.shape();
    let (&[m, k], batch) = left
        .split_last_chunk()
        .map(|(batch, matrix)| (matrix, batch))?;
    let mut right = b.smaller(batch);
    if batch.is_empty() && b.dice.one_in(4) {
        right.push(b.extent(3));
    }
    let batch = broadcast(batch, &right)?;
    let earlier = if b.dice.one_in(4) {
        b.earlier(|y| y.dtype == x.dtype && y.rank() == 2 && y.shape()[1] == k)
    } else {
        None
    };
    let n = earlier
        .as_ref()
        .map_or_else(|| b.extent(70), |y| y.shape()[0]);
    let with = |tail: &[Extent<'g>]| [&batch, tail].concat();
    if !b.fits(&with(&[m, n]), 1)
        || !b.fits(&with(&[m, n, k]), WORK)
        || (earlier.is_some() && batch.len() + 2 > left.len())
    {
        return None;
    }
    let y = earlier.map_or_else(
        || stored(b, x.dtype, &[right, vec![k, n]].concat()),
        |y| transposed(&y, 0, 1),
    );
    let product = Value::new(x.tensor.matmul(y.tensor), x.dtype, true, |run: usize| {
        let left = x.host[run].expand(&sizes(&with(&[m, k]), run));
        let right = y.host[run].expand(&sizes(&with(&[k, n]), run));
        let shape = sizes(&with(&[m, n]), run);
        let (m, n, k) = (m.at[run], n.at[run], k.at[run]);
        Host::from_fn(&shape, |i| {
            let term = |j: usize| {
                left.values[i / n * k + j]
                    .span()
                    .product(right.values[(i / n / m * k + j) * n + i % n].span())
            };
            Cell::Float(Span::dot((0..k).map(term)))
        })
    });
    epilogue(b, product)
}

/// The rows of one head of a `[batch, heads, rows, columns]` tensor, one after the other.
fn head(x: &Host, batch: usize, head: usize) -> &[Cell] {
    let len = x.dims[2] * x.dims[3];
    &x.values[(batch * x.dims[1] + head) * len..][..len]
}

/// One query's weights for its keys; `None` where they are unspecified.
fn weights(scores: &[Span], dtype: DataType) -> Option<Vec<Span>> {
    if scores
        .iter()
        .all(|score| *score == f64::NEG_INFINITY.into())
    {
        return Some(vec![0.0.into(); scores.len()]);
    }
    // A weight may be rounded before it is divided, and so may the terms of the divisor.
    let (relative, absolute) = match dtype {
        DataType::F16 => (2f64.powi(-10), 2f64.powi(-35)),
        DataType::Bf16 => (2f64.powi(-7), 2f64.powi(-90)),
        _ => (ULP, 2f64.powi(-90)),
    };
    // An online softmax subtracts the maximum in steps, and rounds each.
    let powers = below_largest(scores).map(|d| d.widen(4.0 * ULP, 0.0).call(f64::exp, 32.0));
    // The largest score adds 1.
    let total = Span::dot(powers.clone()).monotonic(|total| total.max(1.0 - 32.0 * ULP));
    let weight = |power: Span| power.over(total).widen(relative + 2.0 * ULP, absolute);
    let weights: Vec<Span> = powers.map(weight).collect();
    weights
        .iter()
        .all(|weight| weight.is_finite())
        .then_some(weights)
}

pub(super) fn attention<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let earlier = b.earlier(|x| x.dtype.is_float() && x.rank() == 4 && x.shape()[3].least() > 0);
    let q = earlier.unwrap_or_else(|| {
        let (dtype, depth) = (b.dice.pick(&FLOATS), b.dice.size(32));
        let shape = [
            b.extent(2),
            b.dice.pick(&[1, 2, 4]).into(),
            b.extent(20),
            depth.into(),
        ];
        stored(b, dtype, &shape)
    });
    let [batch, heads, queries, depth]: [Extent<'g>; 4] = q.shape().try_into().ok()?;
    let dtype = q.dtype;
    let groups = heads
        .dim
        .fixed()
        .filter(|&h| h > 0 && h % 2 == 0 && b.dice.rng.bool())
        .map_or(heads, |h| (h / 2).into());
    let (keys, width) = (
        b.extent(70),
        if b.dice.rng.bool() {
            depth
        } else {
            b.extent(20)
        },
    );
    let scores = [batch, heads, queries, keys];
    if [depth, width]
        .iter()
        .any(|&extent| !b.fits(&[&scores[..], &[extent]].concat(), WORK))
    {
        return None;
    }
    let [k, v] = [depth, width].map(|columns| stored(b, dtype, &[batch, groups, keys, columns]));
    let mask = b
        .dice
        .pick(&[None, Some(dtype), Some(DataType::Bool)])
        .map(|dtype| b.within(dtype, &scores));
    let (causal, scale) = (
        b.dice.one_in(3),
        b.dice.pick(&[None, None, Some(0.25), Some(-0.7)]),
    );
    let causal = causal.then(|| [Causal::TopLeft, Causal::BottomRight][width.at[0] % 2]);
    Some(q.attention([&k, &v], mask.as_ref(), causal, scale))
}

impl Value<'_> {
    pub(super) fn attention(
        &self,
        [k, v]: [&Self; 2],
        mask: Option<&Self>,
        causal: Option<Causal>,
        scale: Option<f32>,
    ) -> Self {
        let (queries, values, dtype) = (self.shape(), v.shape(), self.dtype);
        let [heads, depth] = [queries[1], queries[3]];
        let [groups, keys, width] = [values[1], values[2], values[3]];
        let scores = [queries[0], heads, queries[2], keys];
        let mut settings = causal
            .into_iter()
            .fold(AttentionOptions::new(), AttentionOptions::causal);
        settings = mask
            .iter()
            .fold(settings, |settings, mask| settings.mask(mask.tensor));
        settings = scale.into_iter().fold(settings, AttentionOptions::scale);

        Self::new(
            self.tensor.attention(k.tensor, v.tensor, &settings),
            dtype,
            false,
            |run: usize| {
                let (rows, mask) = (
                    sizes(&scores[..3], run),
                    mask.map(|mask| mask.host[run].expand(&sizes(&scores, run))),
                );
                let [heads, groups, depth, keys, width] =
                    [heads, groups, depth, keys, width].map(|extent| extent.at[run]);
                let scale = scale.map_or((depth as f64).powf(-0.5), f64::from);
                let mut values = Vec::new();
                for row in 0..rows.iter().product() {
                    let at = index_of(row, &rows);
                    let q = head(&self.host[run], at[0], at[1]);
                    let [k, v] =
                        [k, v].map(|x| head(&x.host[run], at[0], at[1] / (heads / groups)));
                    let score = |key: usize| {
                        let factor = Span::around(scale, 4.0 * ULP * scale.abs());
                        let term = |j: usize| {
                            q[at[2] * depth + j]
                                .span()
                                .product(k[key * depth + j].span())
                        };
                        let bias = match mask.as_ref().map(|mask| mask.values[row * keys + key]) {
                            Some(Cell::Float(bias)) => bias,
                            Some(Cell::Int(low, high)) => Span {
                                low: (low as f64).ln(),
                                high: (high as f64).ln(),
                                nan: false,
                            },
                            None => 0.0.into(),
                        };
                        let is_later = match causal {
                            None => false,
                            Some(Causal::TopLeft) => key > at[2],
                            Some(_) => key + rows[2] > at[2] + keys,
                        };
                        let hidden = if is_later { f64::NEG_INFINITY } else { 0.0 };
                        // The scale comes after the sum, which may overflow without it.
                        Span::dot((0..depth).map(term))
                            .product(factor)
                            .plus(bias)
                            .widen(2.0 * ULP, 0.0)
                            .plus(hidden.into())
                    };
                    let is_finite = [q, k, v]
                        .iter()
                        .all(|x| x.iter().all(|cell| cell.span().is_finite()));
                    let weights = weights(&(0..keys).map(score).collect::<Vec<_>>(), dtype)
                        .filter(|_| is_finite);
                    values.extend((0..width).map(|column| {
                        let output =
                            |weights: &Vec<Span>| {
                                Span::dot((0..keys).map(|key| {
                                    weights[key].product(v[key * width + column].span())
                                }))
                                .widen(0.0, (keys as f64).powi(2) * UNDERFLOW)
                            };
                        Cell::Float(weights.as_ref().map_or(Span::ANY, output))
                    }));
                }
                Host {
                    dims: [rows, vec![width]].concat(),
                    values,
                }
            },
        )
    }
}
