//! The settings of `resize`.

use crate::error::{Result, ensure};
use crate::graph::interpolation::{DEFAULT_CUBIC_COEFFICIENT, Interpolation};

/// The largest scale, and the reciprocal of the smallest.
const MAX_SCALE: f32 = (1 << 20) as f32;

/// Where on an axis of `size` elements [`Tensor::resize`](crate::Tensor::resize) looks for result `i`
/// of `len`. Element `j` lies at `j`, and `scale` is [`ResizeOptions::scale`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Coordinates {
    /// `(i + 0.5) / scale - 0.5`: elements are cells, and the first of both axes start together.
    #[default]
    HalfPixel,
    /// `HalfPixel` plus `(size - len / scale) / 2`, so that the middles of both axes meet.
    HalfPixelSymmetric,
    /// `HalfPixel`, but 0 if `len` is 1.
    PytorchHalfPixel,
    /// `i * (size - 1) / (len - 1)`, or 0 if `len` is 1: the first elements meet, and so do the last.
    AlignCorners,
    /// `i / scale`.
    Asymmetric,
    /// Even steps from `start * (size - 1)` to `end * (size - 1)`, or their middle if `len` is 1. These
    /// positions are computed in `f32`, and all others exactly.
    Crop {
        /// Where the first result lies: 0 is the first element, and 1 the last.
        start: f32,
        /// Where the last result lies. It may be less than `start`.
        end: f32,
        /// The result wherever the position is before the first element or past the last. It is
        /// [cast](crate::Tensor::cast) to the tensor's type.
        outside: f32,
    },
}

/// Which neighbour [`Interpolation::Nearest`] takes in [`Tensor::resize`](crate::Tensor::resize).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// The nearer one, and at a tie the earlier.
    #[default]
    HalfDown,
    /// The nearer one, and at a tie the later.
    HalfUp,
    /// The one at or before the position.
    Down,
    /// The one at or after the position.
    Up,
}

/// The options of [`Tensor::resize`](crate::Tensor::resize).
#[derive(Clone, Debug)]
pub struct ResizeOptions {
    pub(super) interpolation: Interpolation,
    pub(super) coordinates: Coordinates,
    pub(super) rounding: Rounding,
    pub(super) scale: Option<f32>,
    pub(super) cubic_coefficient: f32,
    pub(super) exclude_outside: bool,
    pub(super) antialias: bool,
}

impl ResizeOptions {
    /// This interpolation at [half-pixel](Coordinates::HalfPixel) coordinates, without antialiasing.
    pub fn new(interpolation: Interpolation) -> Self {
        Self {
            interpolation,
            coordinates: Coordinates::default(),
            rounding: Rounding::default(),
            scale: None,
            cubic_coefficient: DEFAULT_CUBIC_COEFFICIENT,
            exclude_outside: false,
            antialias: false,
        }
    }

    /// Where each result lies on the original axis.
    #[must_use]
    pub fn coordinates(mut self, coordinates: Coordinates) -> Self {
        self.coordinates = coordinates;
        self
    }

    /// Which neighbour `Nearest` takes. The other interpolations ignore it.
    #[must_use]
    pub fn rounding(mut self, rounding: Rounding) -> Self {
        self.rounding = rounding;
        self
    }

    /// The results for each element, from 2^-20 to 2^20, as [`Coordinates`] and antialiasing use it.
    /// The default is exactly `len / size`. Give it if `len` was rounded from `size * scale`.
    ///
    /// It stands for a simple fraction that rounds to it, so `1.0 / 3.0` takes exactly every third
    /// element, though that `f32` is a little more than a third.
    #[must_use]
    pub fn scale(mut self, scale: f32) -> Self {
        self.scale = Some(scale);
        self
    }

    /// The coefficient `a` of `Cubic`. The default is -0.75, as in PyTorch; Pillow has -0.5.
    #[must_use]
    pub fn cubic_coefficient(mut self, coefficient: f32) -> Self {
        self.cubic_coefficient = coefficient;
        self
    }

    /// Whether `Linear` and `Cubic` leave out what lies beyond the ends of the axis, and scale the
    /// other weights to a sum of 1. If none is left, the result is 0. By default the first and the
    /// last element repeat there.
    #[must_use]
    pub fn exclude_outside(mut self, exclude: bool) -> Self {
        self.exclude_outside = exclude;
        self
    }

    /// Whether a scale below 1 widens the filter of `Linear` or `Cubic` by `1 / scale`, so that every
    /// element counts. The weights are scaled to a sum of 1. It needs a fixed `len` or a
    /// [`scale`](Self::scale).
    #[must_use]
    pub fn antialias(mut self, antialias: bool) -> Self {
        self.antialias = antialias;
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        if let Some(scale) = self.scale {
            ensure!(
                (1.0 / MAX_SCALE..=MAX_SCALE).contains(&scale),
                "the scale {scale} is not in 2^-20..=2^20"
            );
        }
        if let Coordinates::Crop { start, end, .. } = self.coordinates {
            ensure!(
                start.is_finite() && end.is_finite(),
                "the crop from {start} to {end} is not finite"
            );
        }
        ensure!(
            self.cubic_coefficient.is_finite(),
            "the cubic coefficient is {}",
            self.cubic_coefficient
        );
        ensure!(
            !self.antialias || self.interpolation != Interpolation::Nearest,
            "antialiasing needs Linear or Cubic interpolation"
        );
        Ok(())
    }

    /// The scale, if it is given, as a numerator and a denominator: the first convergent of its
    /// continued fraction that rounds to it. They are below 2^24 and 2^44.
    pub(super) fn scale_as_ratio(&self) -> Option<[i64; 2]> {
        let scale = self.scale?;
        let (mut numerator, mut denominator) = (scale, 1);
        while numerator.fract() != 0.0 {
            (numerator, denominator) = (2.0 * numerator, 2 * denominator);
        }
        let mut rest = [numerator as i64, denominator];
        let (mut earlier, mut ratio) = ([0, 1], [1, 0]);
        while rest[1] != 0 && (ratio[0] as f64 / ratio[1] as f64) as f32 != scale {
            let term = rest[0] / rest[1];
            rest = [rest[1], rest[0] % rest[1]];
            (earlier, ratio) = (ratio, [0, 1].map(|at| term * ratio[at] + earlier[at]));
        }
        Some(ratio)
    }
}
