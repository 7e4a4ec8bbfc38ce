//! The weights with which `resize` and `grid_sample` read between elements.

use super::recorder::Edit;
use super::tensor::Tensor;
use crate::error::{Result, ensure};
use crate::id::GraphNodeId;
use crate::size::Size;

/// The `a` of Keys's cubic convolution that PyTorch and OpenCV use.
pub(super) const DEFAULT_CUBIC_COEFFICIENT: f32 = -0.75;

/// Below this, the product of two sizes fits an `I64` with bits to spare, and twice a size an `I32`.
pub(super) const AXIS_LIMIT: i64 = 1 << 30;

/// How a value is found at a position between the elements of an axis.
///
/// `Linear` and `Cubic` take floats, compute in `f32` and round once. An infinite or NaN element may
/// make a result NaN even where its weight is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// One of the two neighbours, for any type.
    Nearest,
    /// The straight line between the two neighbours.
    Linear,
    /// Keys's cubic convolution of the four nearest elements. It may overshoot them.
    Cubic,
}

impl Interpolation {
    /// Requires that `x` suits it, and that these axes of it can be interpolated.
    pub(super) fn check(self, edit: &mut Edit<'_>, x: GraphNodeId, axes: &[usize]) -> Result<()> {
        let (dtype, shape) = (edit.dtype(x), edit.shape(x));
        ensure!(
            self == Self::Nearest || dtype.is_float(),
            "{self:?} interpolation needs a floating-point tensor, not {dtype}"
        );
        for &axis in axes {
            edit.require(&Size::ONE, &shape[axis], |_| {
                format!("axis {axis} is empty")
            })?;
            require_within_limit(edit, &shape[axis])?;
        }
        Ok(())
    }

    /// `None` for `Nearest`, which weighs nothing.
    pub(super) fn filter(self, cubic_coefficient: f32) -> Option<Filter> {
        match self {
            Self::Nearest => None,
            Self::Linear => Some(Filter::Triangle),
            Self::Cubic => Some(Filter::Keys(cubic_coefficient)),
        }
    }
}

pub(super) fn require_within_limit(edit: &mut Edit<'_>, size: &Size) -> Result<()> {
    edit.require(size, &Size::fixed(AXIS_LIMIT - 1), |edit| {
        format!("an axis has {} elements, not under 2^30", edit.show(size))
    })
}

/// An element's weight, as a function of its distance from the position that is wanted.
#[derive(Clone, Copy)]
pub(super) enum Filter {
    Triangle,
    /// With its coefficient.
    Keys(f32),
}

impl Filter {
    /// The distance from which on the weight is 0.
    pub(super) fn radius(self) -> usize {
        match self {
            Self::Triangle => 1,
            Self::Keys(_) => 2,
        }
    }

    /// The weight at any distance that is not negative.
    #[track_caller]
    pub(super) fn weight(self, distance: Tensor<'_>) -> Tensor<'_> {
        match self {
            Self::Triangle => (1.0 - distance).relu(),
            Self::Keys(a) => {
                let outer = outer_cubic(a, distance.minimum(2.0) - 1.0);
                distance.le(1.0).select(inner_cubic(a, distance), outer)
            }
        }
    }

    /// For a position that is `fraction` past an element, the elements that count: how far each is
    /// from that one, and its weight.
    #[track_caller]
    pub(super) fn taps(self, fraction: Tensor<'_>) -> Vec<(i32, Tensor<'_>)> {
        let rest = 1.0 - fraction;
        match self {
            Self::Triangle => vec![(0, rest), (1, fraction)],
            Self::Keys(a) => vec![
                (-1, outer_cubic(a, fraction)),
                (0, inner_cubic(a, fraction)),
                (1, inner_cubic(a, rest)),
                (2, outer_cubic(a, rest)),
            ],
        }
    }
}

/// Keys's weight at a distance up to 1. Both pieces are written as products, so that they are exactly
/// 0 at whole distances and keep their digits near them.
#[track_caller]
fn inner_cubic(a: f32, distance: Tensor<'_>) -> Tensor<'_> {
    (1.0 - distance) * (1.0 + distance - distance.square() * (a + 2.0))
}

/// Keys's weight at a distance of `1 + excess`, up to 2.
#[track_caller]
fn outer_cubic(a: f32, excess: Tensor<'_>) -> Tensor<'_> {
    excess * (1.0 - excess).square() * a
}

/// The sum of at least one term.
#[track_caller]
pub(super) fn total<'g>(terms: &[Tensor<'g>]) -> Tensor<'g> {
    let mut sum = terms[0];
    for &term in &terms[1..] {
        sum = sum + term;
    }
    sum
}
