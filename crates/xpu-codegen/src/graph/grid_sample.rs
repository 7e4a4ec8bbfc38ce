//! Interpolation at the positions that a tensor gives, which is spelt with gathers.

use super::dim::Dim;
use super::interpolation::{AXIS_LIMIT, DEFAULT_CUBIC_COEFFICIENT, Interpolation, total};
use super::tensor::{Tensor, product};
use crate::dtype::DataType::{F32, I32, I64};
use crate::error::ensure;

/// The offset of an element that is not there. No sum with real offsets, which are below 2^48, makes
/// it a position, so a gather gives zero.
const NOWHERE: i64 = -(1 << 56);

/// What [`Tensor::grid_sample`] finds beyond the ends of an axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Border {
    /// Zeros (or false).
    #[default]
    Zeros,
    /// Copies of the first and the last element.
    Edge,
    /// Mirror images without end, about the positions that -1 and 1 stand for.
    Reflect,
}

/// The options of [`Tensor::grid_sample`].
#[derive(Clone, Debug)]
pub struct GridSampleOptions {
    interpolation: Interpolation,
    border: Border,
    align_corners: bool,
}

impl GridSampleOptions {
    /// This interpolation, with zeros beyond the border and corners that are not aligned. `Nearest`
    /// rounds a tie to the even position, and `Cubic` has the coefficient -0.75.
    pub fn new(interpolation: Interpolation) -> Self {
        Self {
            interpolation,
            border: Border::default(),
            align_corners: false,
        }
    }

    /// What lies beyond the ends of each axis.
    #[must_use]
    pub fn border(mut self, border: Border) -> Self {
        self.border = border;
        self
    }

    /// Whether -1 and 1 stand for the first and the last element. By default they lie half a step
    /// further out, at the outer edges of those pixels.
    #[must_use]
    pub fn align_corners(mut self, align: bool) -> Self {
        self.align_corners = align;
        self
    }

    /// The elements that count for `coordinates` on an axis of `size` and `stride`.
    #[track_caller]
    fn taps<'g>(&self, coordinates: Tensor<'g>, size: Dim<'g>, stride: Dim<'g>) -> Vec<Tap<'g>> {
        let position = match self.align_corners {
            true => (coordinates + 1.0) * 0.5 * (size - 1),
            false => ((coordinates + 1.0) * size - 1.0) * 0.5,
        };
        // Still outside every axis, but its neighbours fit an `I32`.
        let position = position.clamp(-AXIS_LIMIT - 128, AXIS_LIMIT + 128);
        let Some(filter) = self.interpolation.filter(DEFAULT_CUBIC_COEFFICIENT) else {
            return vec![Tap {
                offset: self.offset(position.round().cast(I32), size, stride),
                weight: None,
            }];
        };
        let whole = position.floor();
        let mut taps = Vec::new();
        for (step, weight) in filter.taps(position - whole) {
            taps.push(Tap {
                offset: self.offset(whole.cast(I32) + step, size, stride),
                weight: Some(weight),
            });
        }
        taps
    }

    /// How far along in memory the element is that stands at an `I32` position, on or off the axis.
    #[track_caller]
    fn offset<'g>(&self, position: Tensor<'g>, size: Dim<'g>, stride: Dim<'g>) -> Tensor<'g> {
        let on_axis = match (self.border, self.align_corners) {
            (Border::Zeros, _) => {
                let offset = position.cast(I64) * stride;
                return position.is_position_below(size).select(offset, NOWHERE);
            }
            (Border::Edge, _) => position.clamp(0, size - 1),
            // For a size of 3: 0 1 2 1, and again. For a size of 1 it is `% 0`, which gives 0.
            (Border::Reflect, true) => {
                let period = position.number((size - 1) * 2, I32);
                let phase = position.abs() % period;
                phase.minimum(period - phase)
            }
            // For a size of 3: 0 1 2 2 1 0, and again.
            (Border::Reflect, false) => {
                let period = position.number(size * 2, I32);
                let phase = position.maximum(-1 - position) % period;
                phase.minimum(period - 1 - phase)
            }
        };
        on_axis.cast(I64) * stride
    }
}

/// One neighbour along one axis, for every point of the grid.
struct Tap<'g> {
    offset: Tensor<'g>,
    /// `None` if it is the only one.
    weight: Option<Tensor<'g>>,
}

/// Interpolates the flat `elements` along each of `axes`, counting their offsets from `start`.
#[track_caller]
fn interpolate<'g>(elements: Tensor<'g>, start: Tensor<'g>, axes: &[Vec<Tap<'g>>]) -> Tensor<'g> {
    let Some((taps, inner_axes)) = axes.split_first() else {
        return elements.gather(0, start);
    };
    let mut terms = Vec::new();
    for tap in taps {
        let value = interpolate(elements, start + tap.offset, inner_axes);
        terms.push(match tap.weight {
            Some(weight) => value.cast(F32) * weight,
            None => value,
        });
    }
    total(&terms)
}

impl Tensor<'_> {
    /// [Interpolates](Interpolation) this tensor of shape `[batch, channels, spatial..]`, with 1 to 3
    /// spatial axes, at the points of `grid`, as PyTorch's `grid_sample` does. But the nearest
    /// element is chosen before a border reflects it, so a tie outside the tensor may go the other way.
    ///
    /// `grid` holds floats of any type, in the shape `[batch, points.., coordinates]`, and the result is
    /// `[batch, channels, points..]`. A point has a coordinate for each spatial axis, the last axis
    /// first: `x`, then `y`, then `z`. Each runs from -1 to 1 over its axis, and is turned into a
    /// position in `f32`. No spatial axis may be empty, or have 2^30 elements or more.
    ///
    /// A coordinate that is NaN gives NaN, or with `Nearest` the position 0.
    ///
    /// ```
    /// # use xpu_codegen::{Border, DataType, Graph, GridSampleOptions, Interpolation};
    /// let graph = Graph::new();
    /// let frames = graph.input("frames", DataType::F32, [4, 3, 480, 640]);
    /// let grid = graph.input("grid", DataType::F32, [4, 240, 320, 2]);
    /// let options = GridSampleOptions::new(Interpolation::Linear).border(Border::Edge);
    /// let warped = frames.grid_sample(grid, &options);
    /// assert_eq!(warped.shape(), [4, 3, 240, 320].map(Into::into));
    /// ```
    #[track_caller]
    pub fn grid_sample(self, grid: Self, options: &GridSampleOptions) -> Self {
        let mut is_valid = false;
        let x = self.derive("grid_sample", |edit, x| {
            let grid = grid.node(edit)?;
            let (own, theirs, dtype) = (edit.shape(x), edit.shape(grid), edit.dtype(grid));
            ensure!(dtype.is_float(), "the grid is {dtype}, not floating-point");
            ensure!(
                (3..=5).contains(&own.len()),
                "needs [batch, channels] and 1 to 3 spatial axes, not {}",
                edit.show_shape(&own)
            );
            let spatial: Vec<usize> = (2..own.len()).collect();
            ensure!(
                matches!(&theirs[..], [batch, .., last] if *batch == own[0] && *last == spatial.len().into()),
                "the grid is {}, but for {} it must be [{}, .., {}]",
                edit.show_shape(&theirs),
                edit.show_shape(&own),
                edit.show(&own[0]),
                spatial.len()
            );
            options.interpolation.check(edit, x, &spatial)?;
            is_valid = true;
            Ok(x)
        });
        if !is_valid {
            return x;
        }
        let (shape, grid_shape) = (x.shape(), grid.shape());
        let (planes, spatial) = shape.split_at(2);
        let points = &grid_shape[1..grid_shape.len() - 1];
        // The points of an image serve all of its channels.
        let one = Dim::from(1);
        let of_points = [&[planes[0], one], points].concat();
        let of_planes = [planes, &vec![one; points.len()]].concat();
        let mut axes = Vec::new();
        for (axis, &size) in spatial.iter().enumerate() {
            let column = spatial.len() - 1 - axis;
            let coordinates = grid.slice(-1, column, column + 1).reshape(&of_points[..]);
            axes.push(options.taps(coordinates.cast(F32), size, product(&spatial[axis + 1..])));
        }
        let starts = x.positions(product(planes)).reshape(of_planes) * product(spatial);
        interpolate(x.reshape([product(&shape)]), starts, &axes).cast(x.data_type())
    }
}
