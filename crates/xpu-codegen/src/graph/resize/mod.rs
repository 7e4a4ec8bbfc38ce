//! Changes the length of an axis by interpolation, which is spelt with gathers.

mod options;
mod sources;

pub use options::{Coordinates, ResizeOptions, Rounding};
use sources::Sources;

use super::dim::Dim;
use super::interpolation::{Filter, Interpolation, require_within_limit, total};
use super::recorder::{Edit, MAX_RANK, resolve_axis};
use super::tensor::{Tensor, product};
use crate::dtype::DataType::{F32, I64};
use crate::error::{Result, ensure};
use crate::size::Size;

/// The most elements that the results may span, in the units of a scale's denominator. Positions are
/// counted in those, and must fit an `I64`.
const MAX_SCALED_SPAN: i64 = 1 << 60;

impl<'g> Tensor<'g> {
    /// Stretches or shrinks an axis to `len` elements. Each result is
    /// [interpolated](Interpolation) at the position that the [`Coordinates`] give it, and beyond the
    /// ends of the axis its first and last element repeat. To resize an image, resize one axis after
    /// the other.
    ///
    /// The axis must not be empty, and it and `len` are below 2^30. If the result only repeats each
    /// element a whole number of times, it is a view.
    ///
    /// ```
    /// # use xpu_codegen::{DataType, Graph, Interpolation, ResizeOptions};
    /// let graph = Graph::new();
    /// let (height, width) = (graph.symbol("height"), graph.symbol("width"));
    /// let photo = graph.input("photo", DataType::F32, (3, height, width));
    /// let smooth = ResizeOptions::new(Interpolation::Linear).antialias(true);
    /// graph.output("thumbnail", photo.resize(1, 224, &smooth).resize(2, 224, &smooth));
    /// graph.check()?;
    /// # Ok::<(), xpu_codegen::Error>(())
    /// ```
    #[track_caller]
    pub fn resize(self, axis: isize, len: impl Into<Dim<'g>>, options: &ResizeOptions) -> Self {
        let (len, mut checked) = (len.into(), None);
        let x = self.derive("resize", |edit, x| {
            let (shape, len) = (edit.shape(x), len.size(edit)?);
            let axis = resolve_axis(axis, shape.len())?;
            options.interpolation.check(edit, x, &[axis])?;
            check_length(edit, &len, options)?;
            checked = Some((axis, only_repeats(&shape[axis], &len, options)));
            Ok(x)
        });
        let Some((axis, copies)) = checked else {
            return x;
        };
        let resizing = Resizing {
            x,
            axis,
            shape: x.shape(),
            len,
            options,
        };
        match copies {
            Some(copies) if copies.is(1) => x,
            Some(copies) if x.rank() < MAX_RANK => {
                resizing.repeated(Dim::record(x.recorder, "resize", |_| Ok(copies)))
            }
            Some(_) | None => resizing.interpolated(),
        }
    }
}

fn check_length(edit: &mut Edit<'_>, len: &Size, options: &ResizeOptions) -> Result<()> {
    options.check()?;
    require_within_limit(edit, len)?;
    match options.scale_as_ratio() {
        Some([_, denominator]) if denominator > 1 << 30 => {
            edit.require(len, &Size::fixed(MAX_SCALED_SPAN / denominator), |edit| {
                format!(
                    "{} results are too many for so small a scale",
                    edit.show(len)
                )
            })?;
        }
        Some(_) => {}
        None => ensure!(
            !options.antialias || len.as_fixed().is_some(),
            "antialiasing needs a fixed length or a scale, but the length is {}",
            edit.show(len)
        ),
    }
    Ok(())
}

/// How many times each element comes, if that is all that resizing does.
fn only_repeats(size: &Size, len: &Size, options: &ResizeOptions) -> Option<Size> {
    let copies = len.divide(size)?;
    let is_own_scale =
        |[numerator, denominator]: [i64; 2]| denominator == 1 && copies.is(numerator);
    let finds_own_element = match (options.coordinates, options.rounding) {
        (Coordinates::Crop { .. }, _) => false,
        _ if copies.is(1) => true,
        _ if options.interpolation != Interpolation::Nearest => false,
        (Coordinates::AlignCorners, _) => false,
        // The copies lie from their element up to the next, so with two the second is at a tie.
        (Coordinates::Asymmetric, rounding) => {
            rounding == Rounding::Down || (rounding == Rounding::HalfDown && copies.is(2))
        }
        // They lie around their element, less than half a step away.
        (
            Coordinates::HalfPixel
            | Coordinates::HalfPixelSymmetric
            | Coordinates::PytorchHalfPixel,
            rounding,
        ) => matches!(rounding, Rounding::HalfDown | Rounding::HalfUp),
    };
    (finds_own_element && options.scale_as_ratio().is_none_or(is_own_scale)).then_some(copies)
}

/// The operands of one `resize`, after they have been checked.
struct Resizing<'g, 'a> {
    x: Tensor<'g>,
    axis: usize,
    shape: Vec<Dim<'g>>,
    len: Dim<'g>,
    options: &'a ResizeOptions,
}

impl<'g> Resizing<'g, '_> {
    fn size(&self) -> Dim<'g> {
        self.shape[self.axis]
    }

    /// The shape, with these sizes in place of the axis.
    fn shape_with(&self, sizes: &[Dim<'g>]) -> Vec<Dim<'g>> {
        [
            &self.shape[..self.axis],
            sizes,
            &self.shape[self.axis + 1..],
        ]
        .concat()
    }

    #[track_caller]
    fn repeated(&self, copies: Dim<'g>) -> Tensor<'g> {
        (self.x.unsqueeze(self.axis as isize + 1))
            .expand(self.shape_with(&[self.size(), copies]))
            .reshape(self.shape_with(&[self.len]))
    }

    #[track_caller]
    fn interpolated(&self) -> Tensor<'g> {
        let (options, dtype) = (self.options, self.x.data_type());
        let sources = Sources::new(self.x, self.size(), self.len, options);
        let result = match options.interpolation.filter(options.cubic_coefficient) {
            None => self.elements_at(sources.rounded(options.rounding)),
            Some(filter) => match self.widened_radius(filter) {
                None => self.filtered(filter, sources).cast(dtype),
                Some(radius) => self.antialiased(filter, radius, sources).cast(dtype),
            },
        };
        match (options.coordinates, sources.is_inside) {
            (Coordinates::Crop { outside, .. }, Some(is_inside)) => {
                let outside = self.x.number(outside, F32).cast(dtype);
                self.along_axis(is_inside).select(result, outside)
            }
            _ => result,
        }
    }

    #[track_caller]
    fn along_axis(&self, vector: Tensor<'g>) -> Tensor<'g> {
        vector.on_axis(self.axis, self.shape.len())
    }

    #[track_caller]
    fn clamped(&self, positions: Tensor<'g>) -> Tensor<'g> {
        positions.clamp(0, self.size() - 1)
    }

    #[track_caller]
    fn elements_at(&self, positions: Tensor<'g>) -> Tensor<'g> {
        self.x.gather(self.axis as isize, self.clamped(positions))
    }

    /// `weights`, with 0 at those of the `positions` that are excluded.
    #[track_caller]
    fn counted(&self, weights: Tensor<'g>, positions: Tensor<'g>) -> Tensor<'g> {
        match self.options.exclude_outside {
            true => positions.is_position_below(self.size()).select(weights, 0),
            false => weights,
        }
    }

    /// A gather for each of the filter's few taps, so that all of it is pointwise and fuses.
    #[track_caller]
    fn filtered(&self, filter: Filter, sources: Sources<'g>) -> Tensor<'g> {
        let (mut terms, mut weights) = (Vec::new(), Vec::new());
        for (offset, weight) in filter.taps(sources.fraction()) {
            let positions = sources.whole + offset;
            let weight = self.counted(weight, positions);
            terms.push(self.elements_at(positions).cast(F32) * self.along_axis(weight));
            weights.push(weight);
        }
        match self.options.exclude_outside {
            true => total(&terms) * self.along_axis(reciprocal_or_zero(total(&weights))),
            false => total(&terms),
        }
    }

    /// At least how many elements an antialiasing filter reaches on each side. `None` if the filter
    /// is known to keep its width.
    #[track_caller]
    fn widened_radius(&self, filter: Filter) -> Option<Dim<'g>> {
        if !self.options.antialias {
            return None;
        }
        let radius = filter.radius();
        let widened = |results: usize, elements: usize| {
            (results < elements).then(|| Dim::from((radius * elements).div_ceil(results)))
        };
        if let Some([results, elements]) = self.options.scale_as_ratio() {
            return widened(results as usize, elements as usize);
        }
        let len = self.len.fixed().filter(|&len| len > 0)?;
        match self.size().fixed() {
            Some(size) => widened(len, size),
            // Sizes have no maximum, so this sum stands for the larger of the two radii.
            None => Some(self.size() * radius / len + radius),
        }
    }

    /// A widened filter may have thousands of taps, so they are an axis, which is summed.
    #[track_caller]
    fn antialiased(&self, filter: Filter, radius: Dim<'g>, sources: Sources<'g>) -> Tensor<'g> {
        let x = self.x;
        let scale = match self.options.scale {
            Some(scale) => x.number(scale, F32),
            None => (x.number(self.len, F32) / self.size()).minimum(1),
        };
        let offsets = x.positions(radius * 2) + 1 - x.number(radius, I64);
        let positions = sources.whole.unsqueeze(1) + offsets;
        let distances = (offsets.cast(F32) - sources.fraction().unsqueeze(1)).abs() * scale;
        let weights = self.counted(filter.weight(distances), positions);
        let weights = weights * reciprocal_or_zero(weights.sum_keepdim(1));
        // With the other axes merged, there is room for that of the taps at any rank.
        let (outer, inner) = (&self.shape[..self.axis], &self.shape[self.axis + 1..]);
        let lines = x.reshape([product(outer), self.size(), product(inner)]);
        let terms = lines.gather(1, self.clamped(positions)).cast(F32) * weights.unsqueeze(2);
        terms.sum(2).reshape(self.shape_with(&[self.len]))
    }
}

#[track_caller]
fn reciprocal_or_zero(x: Tensor<'_>) -> Tensor<'_> {
    x.eq(0).select(0, 1.0 / x)
}
