//! Scatters that combine values with the elements, or that index several axes. All are made of
//! `scatter`.

use xpu_onednn::ScanOp;

use super::dim::Dim;
use super::indexing::{coordinate_count, shape_of_indices};
use super::order::require_i32_positions;
use super::recorder::resolve_axis;
use super::scan::{Scanner, check_operation};
use super::tensor::{Tensor, product};
use crate::dtype::DataType;
use crate::error::ensure;

/// What [`Tensor::scatter_with`], [`Tensor::scatter_nd`] and [`Tensor::scatter_along_axis`] make of
/// an element and the values that are sent to it.
///
/// Every run gives the same bits, and floats are rounded once. Except with `Replace`, the indexed
/// axes together have fewer than 2^31 elements, and there are fewer than 2^31 indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// The last of the values in row-major order, for any type.
    Replace,
    /// The sum of the element and the values, for floats and integers. The values add up first, as in
    /// [`Tensor::cumsum`], in the row-major order of their indices.
    Add,
    /// Their product, as accurate as [`Tensor::cumprod`], for floats and integers.
    Multiply,
    /// The smallest of them, for any type; NaN if any is.
    Min,
    /// The largest of them, for any type; NaN if any is.
    Max,
}

impl Combine {
    /// The operation that scans the values for one element, if more than the last one counts.
    fn scan_operation(self) -> Option<ScanOp> {
        match self {
            Self::Replace => None,
            Self::Add => Some(ScanOp::Sum),
            Self::Multiply => Some(ScanOp::Product),
            Self::Min => Some(ScanOp::Min),
            Self::Max => Some(ScanOp::Max),
        }
    }

    #[track_caller]
    fn apply<'g>(self, element: Tensor<'g>, value: Tensor<'g>) -> Tensor<'g> {
        match self {
            Self::Replace => value,
            Self::Add => element + value,
            Self::Multiply => element * value,
            Self::Min => element.minimum(value),
            Self::Max => element.maximum(value),
        }
    }
}

impl<'g> Tensor<'g> {
    /// [`scatter`](Self::scatter) that combines `values` with the elements. All values with equal
    /// indices count, and an index that is negative or past the end writes nothing. On a
    /// [state](crate::Graph::update) it happens in place.
    ///
    /// ```
    /// # use xpu_codegen::{Combine, DataType, Graph};
    /// let graph = Graph::new();
    /// let tokens = graph.input("tokens", DataType::I32, [graph.symbol("count")]);
    /// let (zeros, one) = (graph.full(0, DataType::I32, [256]), graph.full(1, DataType::I32, ()));
    /// graph.output("histogram", zeros.scatter_with(0, tokens, one, Combine::Add));
    /// graph.check()?;
    /// # Ok::<(), xpu_codegen::Error>(())
    /// ```
    #[track_caller]
    pub fn scatter_with(self, axis: isize, indices: Self, values: Self, combine: Combine) -> Self {
        self.scatter_combining("scatter_with", axis, indices, values, combine)
    }

    /// The inverse of [`gather_nd`](Self::gather_nd) without batch axes: this tensor, with `values`
    /// combined into the elements or slices that `indices` give. `values` broadcasts to the shape that
    /// `self.gather_nd(indices, 0)` has.
    ///
    /// A position that is negative or past the end of its axis writes nothing. On a
    /// [state](crate::Graph::update) it happens in place.
    ///
    /// ```
    /// # use xpu_codegen::{Combine, DataType, Graph};
    /// let graph = Graph::new();
    /// let count = graph.symbol("points");
    /// let pixels = graph.input("pixels", DataType::I32, (count, 2));
    /// let depths = graph.input("depths", DataType::F32, [count]);
    /// let far = graph.full(f32::INFINITY, DataType::F32, [480, 640]);
    /// graph.output("nearest", far.scatter_nd(pixels, depths, Combine::Min));
    /// graph.check()?;
    /// # Ok::<(), xpu_codegen::Error>(())
    /// ```
    #[track_caller]
    pub fn scatter_nd(self, indices: Self, values: Self, combine: Combine) -> Self {
        const NAME: &str = "scatter_nd";
        let mut indexed = None;
        let x = self.derive(NAME, |edit, x| {
            let theirs = shape_of_indices(edit, indices)?;
            indexed = Some(coordinate_count(edit, &theirs, edit.shape(x).len())?);
            Ok(x)
        });
        let Some(indexed) = indexed else { return x };
        let shape = x.shape();
        let flat = indices.flatten_coordinates(0, &shape[..indexed]);
        (x.merge_leading_axes(indexed))
            .scatter_combining(NAME, 0, flat, values, combine)
            .reshape(shape)
    }

    /// The inverse of [`take_along_axis`](Self::take_along_axis), as PyTorch's `scatter`: on axis 1 of
    /// a matrix, `values[i][j]` is combined into `self[i][indices[i][j]]`.
    ///
    /// `indices` are integers of this tensor's rank, and `values` broadcasts to their shape. On the
    /// other axes they may be shorter than this tensor, whose further positions then stay as they are.
    /// An index that is negative or past the end writes nothing. For the limits of [`Combine`], every
    /// axis counts as indexed. On a [state](crate::Graph::update) it happens in place.
    #[track_caller]
    pub fn scatter_along_axis(
        self,
        axis: isize,
        indices: Self,
        values: Self,
        combine: Combine,
    ) -> Self {
        const NAME: &str = "scatter_along_axis";
        let mut along = None;
        let x = self.derive(NAME, |edit, x| {
            let (own, theirs) = (edit.shape(x), shape_of_indices(edit, indices)?);
            let axis = resolve_axis(axis, own.len())?;
            let [shape, indices] = [&own, &theirs].map(|shape| edit.show_shape(shape));
            ensure!(
                own.len() == theirs.len(),
                "shapes {shape} and {indices} differ in rank"
            );
            for other in (0..own.len()).filter(|&other| other != axis) {
                edit.require(&theirs[other], &own[other], |_| {
                    format!(
                        "the indices are {indices}, which is longer than {shape} on axis {other}"
                    )
                })?;
            }
            along = Some(axis);
            Ok(x)
        });
        let Some(axis) = along else { return x };
        let shape = x.shape();
        let flat = indices.flatten_along(axis, &shape, &indices.shape());
        (x.reshape([product(&shape)]))
            .scatter_combining(NAME, 0, flat, values, combine)
            .reshape(shape)
    }

    /// [`scatter_with`](Self::scatter_with), whose errors name the operation `name`.
    #[track_caller]
    fn scatter_combining(
        self,
        name: &'static str,
        axis: isize,
        indices: Self,
        values: Self,
        combine: Combine,
    ) -> Self {
        let mut along = None;
        let x = self.derive(name, |edit, x| {
            let (own, values) = (shape_of_indices(edit, indices)?, values.node(edit)?);
            let (dtype, whole) = (edit.common_dtype(&[x, values])?, edit.shape(x));
            let axis = resolve_axis(axis, whole.len())?;
            if let Some(op) = combine.scan_operation() {
                check_operation(op, dtype)?;
                require_i32_positions(edit, &whole[axis])?;
            }
            let region = [&whole[..axis], &own, &whole[axis + 1..]].concat();
            edit.check_expands(&edit.shape(values), &region)?;
            along = Some(axis);
            Ok(x)
        });
        let Some(along) = along else { return x };
        let Some(op) = combine.scan_operation() else {
            return x.scatter(axis, indices, values);
        };
        let (whole, own) = (x.shape(), indices.shape());
        let region = |indices: &[Dim<'g>]| [&whole[..along], indices, &whole[along + 1..]].concat();
        let count = product(&own);
        let values = values.expand(region(&own)).reshape(region(&[count]));
        let indices = indices.reshape([count]);
        if count.fixed() == Some(1) {
            let combined = combine.apply(x.gather(axis, indices), values);
            return x.scatter(axis, indices, combined);
        }
        let indices = indices.cast(DataType::I64);
        let indices = indices.is_position_below(whole[along]).select(indices, -1);
        let indices = indices.cast(DataType::I32);

        // Sorted, equal indices form a segment. The last result of its scan is its total, and that
        // is the one that a scatter lets win.
        let order = indices.first_in_order(name, 0, None);
        let sorted = indices.gather(0, order);
        let restarts = sorted.ne(sorted.gather(0, x.positions(count) - 1));
        let segments = Scanner::along(name, axis).restarting(restarts.on_axis(along, whole.len()));
        let dtype = x.data_type();
        let wide = if dtype.is_float() {
            DataType::F32
        } else {
            dtype
        };
        let scanned = segments.of(op, values.gather(axis, order).cast(wide));
        let totals = combine.apply(x.gather(axis, sorted).cast(wide), scanned);
        x.scatter(axis, sorted, totals.cast(dtype))
    }
}
