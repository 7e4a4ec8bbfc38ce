//! Softmaxes and norms, and random uses of them.
//!
//! The functions of a row take `repeats`: the real row is the given one that many times over.

use xpu_codegen::DataType;

use super::{
    builder::{Builder, FLOATS, Host, Value},
    cell::Cell,
    reductions::extreme,
    span::{HUGE, ROUNDING, Span, TINY, ULP, sum_error},
    views::map_lines,
};

/// Replaces each row along `axis` with what `f` makes of it.
pub(super) fn map_rows(x: &Host, axis: usize, f: impl Fn(&[Span]) -> Vec<Span>) -> Host {
    map_lines(x, axis, x.dims[axis], |_, line| {
        let row: Vec<Span> = line.iter().map(|cell| cell.span()).collect();
        let results = if row.is_empty() { row } else { f(&row) };
        results.into_iter().map(Cell::Float).collect()
    })
}

/// Each element less the largest.
pub(super) fn below_largest(row: &[Span]) -> impl Iterator<Item = Span> + Clone {
    let max = extreme(row.iter().map(|&x| Cell::Float(x)), DataType::F32, true).span();
    let below = move |x: &Span| x.minus(max).monotonic(|d| d.min(0.0));
    row.iter().map(below)
}

pub(super) fn softmax_row(row: &[Span], repeats: usize, log: bool) -> Vec<Span> {
    let (below, exp) = (below_largest(row), |d: Span| d.call(f64::exp, 3.0));
    // The largest element adds 1.
    let total = Span::sum(below.clone().map(exp), repeats);
    let total = total.monotonic(|total| total.max(1.0 - 3.0 * ULP));
    let element = |d: Span| match log {
        true => d.minus(total.call(f64::ln, 3.0)),
        false => exp(d).over(total).widen(ULP, TINY),
    };
    below.map(element).collect()
}

pub(super) fn softmax<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&FLOATS, 1..=6);
    let ((axis, written), log) = (b.axis(x.rank())?, b.dice.one_in(3));
    let tensor = if log {
        x.tensor.log_softmax(written)
    } else {
        x.tensor.softmax(written)
    };
    let of_row = |row: &[Span]| softmax_row(row, 1, log);
    Some(Value::new(tensor, x.dtype, false, |run| {
        map_rows(&x.host[run], axis, of_row)
    }))
}

/// An RMS norm, before its scale.
pub(super) fn rms_row(row: &[Span], repeats: usize, epsilon: f32) -> Vec<Span> {
    let squares = row.iter().map(|x| x.map(|x| (x * x).into()).single());
    let share = Span::from(1.0).over(Cell::from((row.len() * repeats) as i64).span());
    let factor = Span::sum(squares, repeats)
        .times(share)
        .monotonic(|mean| mean.max(0.0))
        .plus(f64::from(epsilon).into())
        .call(|v| 1.0 / v.sqrt(), 2.0);
    row.iter().map(|x| x.times(factor)).collect()
}

/// A layer norm, before its scale and shift. Following its steps with intervals would admit
/// anything for a large mean, so this is the exact result, within the documented bound.
pub(super) fn standardised_row(row: &[Span], repeats: usize, epsilon: f32) -> Vec<Span> {
    if row
        .iter()
        .any(|x| x.is_nan() || (x.low == x.high && x.low.is_infinite()))
    {
        return vec![Span::NAN; row.len()];
    }
    if !row.iter().all(|x| x.is_finite()) {
        return vec![Span::ANY; row.len()];
    }
    let mean = |f: &dyn Fn(&Span) -> f64| row.iter().map(f).sum::<f64>() / row.len() as f64;
    let radius = |x: &Span| (x.high - x.low) / 2.0;
    let from_first = |x: &Span| x.low - row[0].low + radius(x);
    let offset = mean(&from_first);
    let deviation = |x: &Span| from_first(x) - offset;
    let variance = mean(&|x| deviation(x).powi(2));
    // Uncertain elements move the mean, and the root of the variance, by no more than this.
    let doubt = mean(&|x| radius(x).powi(2)).sqrt();
    let count = (row.len() * repeats) as f64;
    if variance == 0.0 && doubt == 0.0 {
        return vec![Span::ZEROS; row.len()];
    }
    if 4.0 * count * (variance.sqrt() + doubt).powi(2) > HUGE {
        return vec![Span::ANY; row.len()];
    }
    let root = (variance + f64::from(epsilon)).sqrt();
    let least_root = (root - doubt).max(f64::from(epsilon).sqrt());
    let element = |x: &Span| {
        let y = deviation(x) / root;
        let bound = 4.0 * sum_error(count) + 16.0 * ROUNDING;
        Span::around(y, (radius(x) + doubt * (1.0 + y.abs())) / least_root)
            .widen(bound, bound)
            .single()
    };
    row.iter().map(element).collect()
}

pub(super) fn norm<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let x = b.operand(&FLOATS, 1..=6);
    let [scale, shift] = [(); 2].map(|()| b.within(x.dtype, &x.shape()));
    let (centred, epsilon) = (b.dice.rng.bool(), b.dice.pick(&[1e-12f32, 1e-5, 0.25]));
    Some(x.norm(&scale, centred.then_some(&shift), epsilon))
}

impl Value<'_> {
    /// A layer norm or, without `shift`, an RMS norm.
    pub(super) fn norm(&self, scale: &Self, shift: Option<&Self>, epsilon: f32) -> Self {
        let tensor = match shift {
            Some(shift) => self.tensor.layer_norm(scale.tensor, shift.tensor, epsilon),
            None => self.tensor.rms_norm(scale.tensor, epsilon),
        };
        let normalise = |row: &[Span]| match shift {
            Some(_) => standardised_row(row, 1, epsilon),
            None => rms_row(row, 1, epsilon),
        };
        Self::new(tensor, self.dtype, false, |run| {
            let y = map_rows(&self.host[run], self.rank() - 1, normalise);
            let y = y.zip(&scale.host[run].expand(&y.dims), |y, scale| {
                Cell::Float(y.span().times(scale.span()))
            });
            match shift {
                Some(shift) => y.zip(&shift.host[run].expand(&y.dims), |y, shift| {
                    Cell::Float(y.span().plus(shift.span()))
                }),
                None => y,
            }
        })
    }
}
