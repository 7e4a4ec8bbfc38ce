//! `--data`: the kinds of numbers that a primitive's inputs hold.

use std::{ops::RangeInclusive, str::FromStr};

use anyhow::{Error, Result, bail};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::data::Type;

/// A row, below, is the elements that one result is reduced from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Distribution {
    /// Small numbers of either sign, whose rounding errors mostly cancel.
    Uniform,
    /// One value in each row, so that every addition rounds the same way.
    Constant,
    /// A large mean in each row, with a small spread.
    Offset,
    /// Close to the largest magnitude, and at it.
    Huge,
    /// Close to the smallest.
    Tiny,
    /// Every magnitude side by side, as the lanes of one vector.
    Mixed,
    /// Whole numbers. A dividend is a multiple of its divisor.
    Whole,
}

/// The magnitudes that an operation takes any input in: all normal `f32`s.
pub(crate) const ANY_MAGNITUDE: RangeInclusive<f32> = f32::MIN_POSITIVE..=f32::MAX;

/// The magnitudes of which `terms` powers of `degree`, such as products of two, have a finite sum.
pub(crate) fn summable(terms: usize, degree: f32) -> RangeInclusive<f32> {
    let largest = f32::MAX / 2.0 / terms.max(1) as f32;
    f32::MIN_POSITIVE.powf(degree.recip())..=largest.powf(degree.recip())
}

impl FromStr for Distribution {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "uniform" => Self::Uniform,
            "constant" => Self::Constant,
            "offset" => Self::Offset,
            "huge" => Self::Huge,
            "tiny" => Self::Tiny,
            "mixed" => Self::Mixed,
            "whole" => Self::Whole,
            _ => bail!("it is not one of uniform, {}", Self::HARD.join(", ")),
        })
    }
}

impl Distribution {
    pub(crate) const HARD: [&str; 6] = ["constant", "offset", "huge", "tiny", "mixed", "whole"];

    /// A function from a row's number and a random `x` in -1..1 to an element of that row.
    pub(crate) fn sampler(
        self,
        data_type: Type,
        magnitudes: RangeInclusive<f32>,
        seed: u64,
    ) -> impl Fn(usize, f32) -> f32 {
        let smallest = magnitudes.start().max(data_type.smallest());
        let largest = magnitudes.end().min(-data_type.lowest());
        move |row, x| {
            let traits = xxh3_64_with_seed(&row.to_le_bytes(), seed);
            let choose = |byte: u32, from: &[f32]| {
                from[usize::from((traits >> (8 * byte)) as u8) % from.len()]
            };
            let sign = choose(0, &[1.0, -1.0]);
            let level = || {
                let size = choose(1, &[0.1, 1.0, 100.1, 1e4, 133_120.0, 1e15]).min(largest / 4.0);
                sign * size * (1.0 + (traits >> 40) as f32 / 2f32.powi(24))
            };
            match self {
                Self::Uniform => x,
                Self::Constant => level(),
                Self::Offset => {
                    let spread = choose(2, &[2e-7, 1e-5, 1e-3]).max(4.0 * data_type.roundoff());
                    level() * (1.0 + spread * x)
                }
                Self::Huge => {
                    let size = largest * (1.0 - choose(1, &[0.0, 0.01, 0.5, 1.0]) * x.abs());
                    size.copysign(choose(2, &[sign, x]))
                }
                Self::Tiny => {
                    let above = choose(1, &[1.0, 1e3, 1e6, 1e12]).min(0.01 / smallest);
                    (smallest * above * (1.0 + x.abs())).copysign(choose(2, &[sign, x]))
                }
                // The inner half of the range stays ordinary, and the outer spans the exponents.
                Self::Mixed if x.abs() < 0.5 => 8.0 * x,
                Self::Mixed => {
                    let (low, high) = (smallest.log2(), largest.log2());
                    let size = (low + (2.0 * x.abs() - 1.0) * (high - low)).exp2();
                    size.clamp(smallest, largest).copysign(x)
                }
                Self::Whole => (x * data_type.roundoff().recip().sqrt().min(200.0)).round(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hard_data_is_finite_and_reaches_the_limits() {
        for data_type in [Type::F32, Type::F16, Type::Bf16] {
            let sizes = |name: &str| -> Vec<f32> {
                let distribution: Distribution = name.parse().unwrap();
                let sample = distribution.sampler(data_type, ANY_MAGNITUDE, 1);
                let element = |i: usize| sample(i / 21, (i % 21) as f32 / 10.0 - 1.0);
                (0..2100)
                    .map(|i| data_type.round(element(i)).abs())
                    .collect()
            };
            for name in Distribution::HARD {
                assert!(sizes(name).iter().all(|x| x.is_finite()), "{name}");
            }
            assert!(sizes("huge").contains(&-data_type.lowest()));
            assert!(sizes("tiny").contains(&data_type.smallest()));
            let rows = sizes("constant");
            assert!(rows.chunks(21).all(|row| row.iter().all(|&x| x == row[0])));
        }
    }
}
