//! The bounds on sums of `docs/primitives.md`, relative to the sum of the terms' magnitudes.

use crate::{data::Type, distribution::Distribution};

/// The largest relative error of one f32 rounding: `u` in the docs.
pub(crate) const U: f64 = f32::EPSILON as f64 / 2.0;
/// The absolute error that each term may add by underflowing: 2^-120.
pub(crate) const UNDERFLOW: f64 = 64.0 * f32::MIN_POSITIVE as f64;

/// The bounds for one kind of data.
#[derive(Clone, Copy)]
pub(crate) struct Bounds(pub(crate) Distribution);

impl Bounds {
    /// `S(n)`: a sum in a reduction, a softmax, a norm or an average pooling.
    pub(crate) fn sum(self, terms: usize) -> f64 {
        self.tightened((terms + 2).min(64), terms)
    }

    /// `D(n)`: a dot product of factors of these types.
    pub(crate) fn dot(self, terms: usize, factors: &[Type]) -> f64 {
        let (weight, longest) = match are_like_halves(factors) {
            true => (2, 32_768),
            false => (1, 4096),
        };
        let roundings = if terms <= longest { terms + 2 } else { 640 };
        self.tightened(weight * roundings, terms)
    }

    /// The same for quantised weights, whose offset and value round once each. A matrix instruction
    /// takes them in the source's type.
    pub(crate) fn quantized_dot(self, terms: usize, src: Type) -> f64 {
        self.dot(terms, &[src]) + 2.0 * U
    }

    /// The bound on a sum of errors, from the sum of their own bounds and of the squares of those. On
    /// uniform data their signs are random, and five times the root is over eight standard deviations.
    pub(crate) fn independent_errors(self, [sum, squares]: [f64; 2]) -> f64 {
        match self.0 == Distribution::Uniform {
            true => sum.min(5.0 * squares.sqrt()),
            false => sum,
        }
    }

    /// A product of `terms` factors, relative to itself.
    pub(crate) fn product(self, terms: usize) -> f64 {
        self.tightened(terms + 2, 4 * terms)
    }

    /// The roundings of uniform data add up like a random walk. The worst case, which is linear in
    /// `terms`, would hide a missing term, so such data is held to the smaller of the two.
    fn tightened(self, worst_roundings: usize, terms: usize) -> f64 {
        let walk = 2.0 * ((terms as f64).sqrt() + 2.0);
        let is_random = self.0 == Distribution::Uniform;
        U * (worst_roundings as f64).min(if is_random { walk } else { f64::INFINITY })
    }
}

/// Whether all are f16 or all are bf16, so that a matrix instruction may multiply them.
pub(crate) fn are_like_halves(types: &[Type]) -> bool {
    [Type::F16, Type::Bf16]
        .iter()
        .any(|half| types.iter().all(|each| each == half))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_missing_term_of_thousands_is_caught() {
        // Uniform factors have products of 1/4 on average.
        let error = Bounds(Distribution::Uniform).dot(4096, &[Type::Bf16; 2]) * 4096.0 / 4.0;
        assert!(error < 0.01, "{error}");
    }

    #[test]
    fn no_bound_grows_with_a_long_sum() {
        let bounds = Bounds(Distribution::Constant);
        assert!(bounds.dot(1 << 29, &[Type::F32; 2]) < 4e-5);
        assert!(bounds.sum(1 << 29) < 4e-6);
    }
}
