//! Interval arithmetic on floats: every value that a conforming device may compute.

/// The largest relative error of one unit in the last place of an `f32`.
pub(super) const ULP: f64 = f32::EPSILON as f64;
/// The largest relative error of one rounding, which the documentation calls u.
pub(super) const ROUNDING: f64 = ULP / 2.0;
pub(super) const TINY: f64 = f32::MIN_POSITIVE as f64;
pub(super) const HUGE: f64 = f32::MAX as f64;

/// Between these, every function here is monotonic in each operand. The last three are the
/// minima of SiLU and of both GELUs.
const TURNS: [f64; 11] = [
    -HUGE,
    -1.0,
    -TINY,
    -0.0,
    0.0,
    TINY,
    1.0,
    HUGE,
    -1.278_464_5,
    -0.751_791_5,
    -0.752_461_4,
];

/// The numbers from `low` to `high`, where -0 is below 0, and perhaps NaN.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Span {
    pub(super) low: f64,
    pub(super) high: f64,
    pub(super) nan: bool,
}

impl From<f64> for Span {
    fn from(x: f64) -> Self {
        if x.is_nan() {
            Self::NAN
        } else {
            Self {
                low: x,
                high: x,
                nan: false,
            }
        }
    }
}

impl Span {
    pub(super) const NAN: Self = Self {
        low: f64::INFINITY,
        high: f64::NEG_INFINITY,
        nan: true,
    };
    pub(super) const ANY: Self = Self {
        low: f64::NEG_INFINITY,
        high: f64::INFINITY,
        nan: true,
    };
    pub(super) const ZEROS: Self = Self {
        low: -0.0,
        high: 0.0,
        nan: false,
    };

    /// The numbers within `error` of `x`.
    pub(super) fn around(x: f64, error: f64) -> Self {
        if x.is_finite() {
            Self {
                low: x - error,
                high: x + error,
                nan: false,
            }
        } else {
            x.into()
        }
    }

    pub(super) fn is_nan(self) -> bool {
        self.low > self.high
    }

    pub(super) fn is_finite(self) -> bool {
        !self.nan && self.low.is_finite() && self.high.is_finite()
    }

    pub(super) fn magnitude(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    pub(super) fn hull(self, other: Self) -> Self {
        Self {
            low: std::cmp::min_by(self.low, other.low, f64::total_cmp),
            high: std::cmp::max_by(self.high, other.high, f64::total_cmp),
            nan: self.nan || other.nan,
        }
    }

    /// Applies a function that never decreases.
    pub(super) fn monotonic(self, f: impl Fn(f64) -> f64) -> Self {
        if self.is_nan() {
            self
        } else {
            Self {
                low: f(self.low),
                high: f(self.high),
                ..self
            }
        }
    }

    /// Allows for a relative and an absolute error.
    pub(super) fn widen(self, relative: f64, absolute: f64) -> Self {
        self.map(|x| Self::around(x, relative * x.abs() + absolute))
    }

    /// Leaves the sign of a zero open.
    pub(super) fn either_zero(self) -> Self {
        if self.low == 0.0 || self.high == 0.0 {
            self.hull(Self::ZEROS)
        } else {
            self
        }
    }

    /// Rounds to `f32`, on a device that may flush subnormals.
    pub(super) fn single(self) -> Self {
        let rounded = self.monotonic(|x| f64::from(x as f32));
        let subnormal = |x: f64| x != 0.0 && x.abs() < TINY;
        if subnormal(rounded.low) || subnormal(rounded.high) {
            rounded.hull(Self::ZEROS)
        } else {
            rounded
        }
    }

    /// The values at which a function takes its extremes.
    fn samples(self) -> impl Iterator<Item = f64> {
        let is_point = self.low.to_bits() == self.high.to_bits();
        let ends = [self.low, self.high].into_iter().take(if self.is_nan() {
            0
        } else {
            2 - usize::from(is_point)
        });
        let turns = TURNS[..if is_point { 0 } else { TURNS.len() }]
            .iter()
            .copied();
        let inside =
            turns.filter(move |x| self.low.total_cmp(x).is_lt() && x.total_cmp(&self.high).is_lt());
        ends.chain(inside).chain(self.nan.then_some(f64::NAN))
    }

    /// Applies a function that is monotonic between the [`TURNS`].
    pub(super) fn map(self, f: impl Fn(f64) -> Self) -> Self {
        self.samples()
            .map(f)
            .reduce(Self::hull)
            .unwrap_or(Self::NAN)
    }

    pub(super) fn zip(self, other: Self, f: impl Fn(f64, f64) -> Self) -> Self {
        self.map(|a| other.map(|b| f(a, b)))
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.zip(other, |a, b| (a + b).into()).single()
    }

    pub(super) fn minus(self, other: Self) -> Self {
        self.zip(other, |a, b| (a - b).into()).single()
    }

    /// The exact product, which two `f32` values have in `f64`.
    pub(super) fn product(self, other: Self) -> Self {
        self.zip(other, |a, b| (a * b).into())
    }

    pub(super) fn times(self, other: Self) -> Self {
        self.product(other).single()
    }

    pub(super) fn over(self, other: Self) -> Self {
        self.zip(other, |a, b| (a / b).into()).single()
    }

    /// A library function that is within `ulps` of `f`.
    pub(super) fn call(self, f: impl Fn(f64) -> f64, ulps: f64) -> Self {
        self.map(|x| Self::around(f(x), ulps * ULP * f(x).abs()).either_zero())
            .single()
    }

    /// A generated kernel's sum of `terms`, each of which occurs `repeats` times.
    pub(super) fn sum(terms: impl IntoIterator<Item = Self>, repeats: usize) -> Self {
        Self::add_up(terms, repeats as f64, sum_error)
    }

    /// A library call's sum of products.
    pub(super) fn dot(terms: impl IntoIterator<Item = Self>) -> Self {
        // A whole ulp for each term, since matrix units truncate.
        Self::add_up(terms, 1.0, |count| count * ULP)
    }

    fn add_up(terms: impl IntoIterator<Item = Self>, repeats: f64, error: fn(f64) -> f64) -> Self {
        let mut adder = Adder::new();
        terms.into_iter().for_each(|term| adder.add(term));
        adder.total(repeats, error)
    }
}

/// An `f32` sum in any order.
#[derive(Clone)]
pub(super) struct Adder {
    exact: Span,
    magnitude: f64,
    count: f64,
    /// Whether a term may be plus infinity, and minus infinity.
    infinities: [bool; 2],
    /// Every term is a whole multiple of this; 0 once a term is uncertain.
    grain: f64,
}

impl Adder {
    pub(super) fn new() -> Self {
        Self {
            exact: 0.0.into(),
            magnitude: 0.0,
            count: 0.0,
            infinities: [false; 2],
            grain: f64::INFINITY,
        }
    }

    pub(super) fn add(&mut self, term: Span) {
        let (low, high) = (self.exact.low + term.low, self.exact.high + term.high);
        if self.exact.is_nan() || term.is_nan() || (low.is_nan() && high.is_nan()) {
            self.exact = Span::NAN;
            return;
        }
        self.infinities[0] |= term.high == f64::INFINITY;
        self.infinities[1] |= term.low == f64::NEG_INFINITY;
        // A certain infinity stays, unless it meets its opposite, which gives NaN.
        self.exact = Span {
            low: if low.is_nan() { high } else { low },
            high: if high.is_nan() { low } else { high },
            nan: self.exact.nan || term.nan || self.infinities == [true; 2],
        };
        let finite = |x: f64| if x.is_finite() { x.abs() } else { 0.0 };
        self.magnitude += finite(term.low).max(finite(term.high));
        self.grain = self.grain.min(if term.low == term.high {
            lowest_bit(term.low)
        } else {
            0.0
        });
        self.count += 1.0;
    }

    /// The sum, if each term occurs `repeats` times. For a number of terms, `error` gives the largest
    /// error as a share of their total magnitude.
    pub(super) fn total(&self, repeats: f64, error: fn(f64) -> f64) -> Span {
        if self.exact.is_nan() {
            return Span::NAN;
        }
        let total = self.exact.monotonic(|total| total * repeats);
        let (magnitude, count) = (self.magnitude * repeats, self.count * repeats);
        if magnitude * (1.0 + error(count)) > HUGE {
            return Span::ANY;
        }
        // Then no partial sum is ever rounded.
        let is_exact = self.grain >= TINY && magnitude <= self.grain / ULP;
        let error = if is_exact {
            0.0
        } else {
            error(count) * magnitude + count * TINY
        };
        total.widen(0.0, error).either_zero().single()
    }
}

/// The documented error of a running sum of `count` terms, as a share of their total magnitude.
pub(super) fn cumsum_error(count: f64) -> f64 {
    count.min(200.0) * ROUNDING
}

/// The documented error of a generated sum of `count` terms, as a share of their total magnitude.
pub(super) fn sum_error(count: f64) -> f64 {
    count.min(160.0) * ROUNDING
}

/// The weight of the lowest set bit; infinity for 0 and infinities, which no sum rounds.
fn lowest_bit(x: f64) -> f64 {
    if x == 0.0 || x.is_infinite() {
        return f64::INFINITY;
    }
    let power = f64::from_bits(x.to_bits() & (0x7ff << 52));
    power * f64::EPSILON * (1u64 << x.to_bits().trailing_zeros().min(52)) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_of_coarse_numbers_are_exact_and_others_are_not() {
        let sum = |terms: &[f64]| Span::sum(terms.iter().map(|&x| x.into()), 1);
        assert_eq!(sum(&[0.25, -3.0, 1024.0]), 1021.25.into());
        let lossy = sum(&[16_777_216.0, 1.0, -16_777_216.0]);
        assert!(lossy.low <= 0.0 && 1.0 <= lossy.high);
        assert_eq!(sum(&[f64::INFINITY, 1.0]), f64::INFINITY.into());
        assert!(sum(&[f64::INFINITY, 1.0, f64::NEG_INFINITY]).is_nan());
    }

    #[test]
    fn the_error_of_a_sum_stops_growing_with_its_length() {
        let sum = Span::sum([0.1f32.into()].map(|x: f64| x.into()), 50_000_000);
        assert!(4_999_950.0 < sum.low && sum.high < 5_000_050.0, "{sum:?}");
    }

    #[test]
    fn poles_and_turns_inside_an_interval_are_found() {
        let across = Span {
            low: -2.0,
            high: 3.0,
            nan: false,
        };
        assert_eq!(
            Span::from(1.0).over(across),
            Span {
                nan: false,
                ..Span::ANY
            }
        );
        assert_eq!(
            across.map(|x| (x * x).into()),
            Span {
                low: 0.0,
                high: 9.0,
                nan: false
            }
        );
        assert!(across.times(f64::INFINITY.into()).nan);
    }
}
