//! Reference results with error bounds, and the comparison against them.

use anyhow::{Context, Result, bail, ensure};

use crate::data::{Tensor, Type, index_of};

/// The largest relative error of one f32 rounding.
pub(crate) const ROUNDOFF: f32 = f32::EPSILON / 2.0;

/// A result in f32, and how far from it a right answer may lie before it is rounded for storage.
#[derive(Debug)]
pub(crate) struct Expected {
    pub(crate) value: Tensor,
    pub(crate) error: Tensor,
}

impl Expected {
    /// A result whose error follows from its value.
    pub(crate) fn new(value: Tensor, error: impl Fn(f32) -> f32) -> Self {
        Self {
            error: value.map(error),
            value,
        }
    }

    pub(crate) fn exact(value: Tensor) -> Self {
        Self::new(value, |_| 0.0)
    }

    /// Results in f64, each with its bound. Rounding them to f32 widens the bound to match.
    pub(crate) fn from_f64(dims: &[usize], results: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let narrow = |(exact, error): (f64, f64)| {
            // A result that may or may not overflow is an interval around the largest float.
            let may_be_finite = exact.abs() - error <= f32::MAX.into();
            let value = match may_be_finite {
                true => (exact as f32).clamp(f32::MIN, f32::MAX),
                false => exact as f32,
            };
            let rounding = (exact - f64::from(value)).abs();
            (
                value,
                if value.is_finite() {
                    (error + rounding) as f32
                } else {
                    0.0
                },
            )
        };
        let (values, errors): (Vec<_>, Vec<_>) = results.into_iter().map(narrow).unzip();
        let [value, error] = [values, errors].map(|values| Tensor {
            dims: dims.to_vec(),
            values,
        });
        Self { value, error }
    }

    /// Checks that libdnnl's result is the same function of the inputs as this one. That is a test
    /// of definitions, such as which padding an average counts, and not of accuracy.
    pub(crate) fn confirm(&self, libdnnl: &Tensor) -> Result<()> {
        let roughly = Self {
            value: self.value.clone(),
            error: self.value.zip(&self.error, |x, error| match x.is_finite() {
                true => error + 1e-4 * (1.0 + x.abs()),
                false => error,
            }),
        };
        let outcome = roughly.compare(&libdnnl.values, Type::F32);
        outcome.context("libdnnl disagrees with the host's reference")
    }

    /// Applies `f`, which gives its own error, and adds what it makes of the error so far.
    /// The ends of each interval stand for the whole of it, since intervals are tiny.
    pub(crate) fn then(self, f: impl Fn(&Tensor) -> Result<Self>) -> Result<Self> {
        let mut result = f(&self.value)?;
        if self.error.values.iter().all(|&error| error == 0.0) {
            return Ok(result);
        }
        let mut spread = self.error.map(|error| {
            if error.is_finite() {
                0.0
            } else {
                f32::INFINITY
            }
        });
        for sign in [-1.0, 1.0] {
            let moved = f(&self
                .value
                .zip(&self.error, |x, error| x + sign * error.min(f32::MAX)))?;
            let change = moved.value.zip(&result.value, |a, b| match (a - b).abs() {
                _ if same(a, b) => 0.0,
                change if change.is_nan() => f32::INFINITY,
                change => change,
            });
            // An end at which `f` has no bound, as where a power overflows, leaves none for the whole.
            let unbounded =
                (moved.error).map(|error| if error.is_infinite() { error } else { 0.0 });
            spread = spread.zip(&change, f32::max).zip(&unbounded, f32::max);
        }
        result.error = result.error.zip(&spread, |own, spread| own + spread);
        Ok(result)
    }

    /// Each element of `got` must be the rounding to `stored` of a value within the bound.
    pub(crate) fn compare(&self, got: &[f32], stored: Type) -> Result<()> {
        let count = self.value.values.len();
        ensure!(
            got.len() == count,
            "{} elements where {count} were expected",
            got.len()
        );
        let is_right = |i: usize| {
            let (got, value, error) = (got[i], self.value.values[i], self.error.values[i]);
            (stored.round(value - error) <= got && got <= stored.round(value + error))
                || same(got, stored.round(value))
                // The input's own error reaches past the edge of an operation's domain.
                || (error == f32::INFINITY && (got.is_nan() || !value.is_finite()))
        };
        let mut wrong = (0..count).filter(|&i| !is_right(i));
        let Some(first) = wrong.next() else {
            return Ok(());
        };
        bail!(
            "{} of {count} elements are wrong; at {:?}: got {:e}, expected {:e} ± {:.1e}",
            1 + wrong.count(),
            index_of(first, &self.value.dims),
            got[first],
            self.value.values[first],
            self.error.values[first],
        )
    }
}

/// Equal, or both NaN.
pub(crate) fn same(a: f32, b: f32) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(x: f32) -> Tensor {
        Tensor::from_fn(&[1], |_| x)
    }

    #[test]
    fn storage_must_round_to_nearest() {
        let expected = Expected::new(one(1.006), |x| 4.0 * ROUNDOFF * x);
        assert!(expected.compare(&[1.0078125], Type::Bf16).is_ok());
        assert!(expected.compare(&[1.0], Type::Bf16).is_err());
        assert!(expected.compare(&[f32::NAN], Type::Bf16).is_err());
        assert!(
            Expected::exact(one(300.0))
                .compare(&[127.0], Type::S8)
                .is_ok()
        );
        assert!(
            Expected::exact(one(f32::NAN))
                .compare(&[0.0], Type::F32)
                .is_err()
        );
    }

    #[test]
    fn only_a_result_at_the_limit_may_overflow() {
        let of = |x: f64| Expected::from_f64(&[1], [(x, 1e-6 * x)]);
        let [at_limit, beyond] = [1.0, 1.1].map(|share| of(share * f64::from(f32::MAX)));
        assert!(at_limit.compare(&[f32::INFINITY], Type::F32).is_ok());
        assert!(at_limit.compare(&[f32::MAX], Type::F32).is_ok());
        assert!(beyond.compare(&[f32::MAX], Type::F32).is_err());
        assert!(of(3e38).compare(&[f32::INFINITY], Type::F32).is_err());
    }

    #[test]
    fn only_a_value_at_a_step_may_fall_either_way() {
        let rounded =
            |x| Expected::new(one(x), |_| 1e-6).then(|x| Ok(Expected::exact(x.map(f32::round))));
        assert!(rounded(0.5).unwrap().compare(&[0.0], Type::F32).is_ok());
        assert!(rounded(0.51).unwrap().compare(&[0.0], Type::F32).is_err());
    }
}
