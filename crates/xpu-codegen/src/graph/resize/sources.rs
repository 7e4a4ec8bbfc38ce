//! Where on the original axis each result of `resize` lies.
//!
//! Positions are ratios of integers. In `f32`, one that is exactly between two elements could land on
//! either side, and on a long axis few digits would be left for the fraction.

use super::options::{Coordinates, ResizeOptions, Rounding};
use crate::dtype::DataType::{F32, I64};
use crate::graph::dim::Dim;
use crate::graph::tensor::Tensor;

/// The position `whole + rest / unit` of each result, where `0 <= rest < unit`.
#[derive(Clone, Copy)]
pub(super) struct Sources<'g> {
    /// An `I64` vector. It may lie outside the axis.
    pub whole: Tensor<'g>,
    rest: Tensor<'g>,
    unit: Tensor<'g>,
    /// For a crop, which positions are on the axis.
    pub is_inside: Option<Tensor<'g>>,
}

impl<'g> Sources<'g> {
    /// For an axis of `size` that gets `len` elements. `x` is any tensor of the graph.
    #[track_caller]
    pub(super) fn new(x: Tensor<'g>, size: Dim<'g>, len: Dim<'g>, options: &ResizeOptions) -> Self {
        let i = x.positions(len);
        let (size, len) = (x.number(size, I64), x.number(len, I64));
        // The scale is `results / elements`.
        let (results, elements) = match options.scale_as_ratio() {
            Some([results, elements]) => (x.number(results, I64), x.number(elements, I64)),
            None => (len, size),
        };
        let half_pixel = (2 * i + 1) * elements - results;
        let (numerator, denominator) = match options.coordinates {
            Coordinates::HalfPixel => (half_pixel, 2 * results),
            Coordinates::HalfPixelSymmetric => {
                (half_pixel + (size * results - len * elements), 2 * results)
            }
            Coordinates::PytorchHalfPixel => (len.eq(1).select(0, half_pixel), 2 * results),
            Coordinates::AlignCorners => (i * (size - 1), (len - 1).maximum(1)),
            Coordinates::Asymmetric => (i * elements, results),
            Coordinates::Crop { start, end, .. } => return Self::crop(i, size, len, [start, end]),
        };
        // Division rounds towards zero, which for a negative position is up.
        let rounded_down = numerator
            .lt(0)
            .select(numerator - (denominator - 1), numerator);
        let whole = rounded_down / denominator;
        Self {
            whole,
            rest: numerator - whole * denominator,
            unit: denominator,
            is_inside: None,
        }
    }

    #[track_caller]
    fn crop(i: Tensor<'g>, size: Tensor<'g>, len: Tensor<'g>, [start, end]: [f32; 2]) -> Self {
        // A single result is the middle one of three.
        let is_single = len.eq(1);
        let (i, steps) = (is_single.select(1, i), is_single.select(2, len - 1));
        let [done, left, steps, last] = [i, steps - i, steps, size - 1].map(|n| n.cast(F32));
        // Both ends are weighted, so that a result that is meant to lie on the axis's end stays inside.
        let stretch = left * start + done * end;
        let position = stretch * last / steps;
        let whole = position.floor();
        Self {
            whole: whole.cast(I64),
            rest: position - whole,
            unit: i.number(1, F32),
            is_inside: Some(stretch.ge(0) & stretch.le(steps) | last.eq(0)),
        }
    }

    /// How far each position is past [`whole`](Self::whole), as `F32`.
    #[track_caller]
    pub(super) fn fraction(self) -> Tensor<'g> {
        self.rest.cast(F32) / self.unit.cast(F32)
    }

    #[track_caller]
    pub(super) fn rounded(self, rounding: Rounding) -> Tensor<'g> {
        let goes_up = match rounding {
            Rounding::HalfDown => (self.rest * 2).gt(self.unit),
            Rounding::HalfUp => (self.rest * 2).ge(self.unit),
            Rounding::Down => return self.whole,
            Rounding::Up => self.rest.gt(0),
        };
        self.whole + goes_up.cast(I64)
    }
}
