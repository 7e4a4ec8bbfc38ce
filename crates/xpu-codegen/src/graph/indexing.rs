//! Look-ups at the positions that a tensor gives, made of `gather` on flattened axes.

use super::dim::Dim;
use super::recorder::{Edit, resolve_axis};
use super::tensor::{Operand, Tensor, product};
use crate::dtype::DataType;
use crate::error::{Error, Result, ensure};
use crate::size::{Size, Sizes};

/// The shape of `indices`, which must be integers.
pub(super) fn shape_of_indices(edit: &Edit<'_>, indices: Tensor<'_>) -> Result<Sizes> {
    let indices = indices.node(edit)?;
    let dtype = edit.dtype(indices);
    ensure!(dtype.is_integer(), "the indices are {dtype}, not integers");
    Ok(edit.shape(indices))
}

/// The size of the last axis of `indices`, which holds a position on each of up to `axes` axes.
pub(super) fn coordinate_count(edit: &Edit<'_>, indices: &[Size], axes: usize) -> Result<usize> {
    let count = indices.last().and_then(Size::as_fixed);
    let count = count.filter(|count| (1..=axes as i64).contains(count));
    count.map(|count| count as usize).ok_or_else(|| {
        Error::graph(format!(
            "the indices are {}, but their last axis needs a fixed size in 1..={axes}",
            edit.show_shape(indices)
        ))
    })
}

impl<'g> Tensor<'g> {
    /// Looks positions up along an axis, with separate indices for each position on the others, as
    /// NumPy's `take_along_axis` does: on axis 1 of a matrix, `result[i][j]` is
    /// `self[i][indices[i][j]]`.
    ///
    /// `indices` are integers of this tensor's rank, and the other axes of the two broadcast. An
    /// index that is negative or past the end reads nothing and gives zero (or false).
    #[track_caller]
    pub fn take_along_axis(self, axis: isize, indices: Self) -> Self {
        let mut along = None;
        let x = self.derive("take_along_axis", |edit, x| {
            let (own, theirs) = (edit.shape(x), shape_of_indices(edit, indices)?);
            let axis = resolve_axis(axis, own.len())?;
            let mut others = own.to_vec();
            others[axis] = Size::ONE;
            ensure!(
                own.len() == theirs.len() && edit.broadcast(&others, &theirs).is_ok(),
                "shapes {} and {} differ in rank, or do not broadcast outside axis {axis}",
                edit.show_shape(&own),
                edit.show_shape(&theirs)
            );
            along = Some(axis);
            Ok(x)
        });
        let Some(axis) = along else { return x };
        let shape = x.shape();
        let flat = indices.flatten_along(axis, &shape, &shape);
        x.reshape([product(&shape)]).gather(0, flat)
    }

    /// Looks positions up on several axes at once. The last axis of the integers in `indices` has a
    /// fixed size, and holds a position on that many axes of this tensor: in a matrix, `[[0, 1]]` finds
    /// the element `self[0][1]`, and `[[1]]` the row `self[1]`.
    ///
    /// Those axes follow the first `batch_axes`, which both tensors have and which broadcast. The
    /// result has the axes of `indices` but the last, and then this tensor's remaining ones. A position
    /// that is negative or past the end of its axis reads nothing and gives zero (or false).
    ///
    /// ```
    /// # use xpu_codegen::{DataType, Graph};
    /// let graph = Graph::new();
    /// let images = graph.input("images", DataType::F32, [8, 480, 640, 3]);
    /// let points = graph.input("points", DataType::I32, [8, 17, 2]);
    /// let colours = images.gather_nd(points, 1);
    /// assert_eq!(colours.shape(), [8.into(), 17.into(), 3.into()]);
    /// ```
    #[track_caller]
    pub fn gather_nd(self, indices: Self, batch_axes: usize) -> Self {
        let mut indexed = None;
        let x = self.derive("gather_nd", |edit, x| {
            let (own, theirs) = (edit.shape(x), shape_of_indices(edit, indices)?);
            ensure!(
                batch_axes < own.len().min(theirs.len())
                    && (edit.broadcast(&own[..batch_axes], &theirs[..batch_axes])).is_ok(),
                "shapes {} and {} do not both have more than {batch_axes} axes, or do not broadcast \
                 on that many",
                edit.show_shape(&own),
                edit.show_shape(&theirs)
            );
            indexed = Some(batch_axes + coordinate_count(edit, &theirs, own.len() - batch_axes)?);
            Ok(x)
        });
        let Some(indexed) = indexed else { return x };
        let flat = indices.flatten_coordinates(batch_axes, &x.shape()[..indexed]);
        x.merge_leading_axes(indexed).gather(0, flat)
    }

    /// These indices into one axis of `shape` as row-major positions in all of it, or -1 where they
    /// are out of range. The other axes count up to their `extents`.
    #[track_caller]
    pub(super) fn flatten_along(self, axis: usize, shape: &[Dim<'g>], extents: &[Dim<'g>]) -> Self {
        let indices = self.cast(DataType::I64);
        let mut flat = indices * product(&shape[axis + 1..]);
        for other in (0..shape.len()).filter(|&other| other != axis) {
            let positions = self.positions(extents[other]).on_axis(other, shape.len());
            flat = flat + positions * product(&shape[other + 1..]);
        }
        indices.is_position_below(shape[axis]).select(flat, -1)
    }

    /// The row-major positions in `shape` that these indices give, or -1 where one is out of range.
    /// Their last axis has a coordinate for each axis after the first `batch_axes`.
    #[track_caller]
    pub(super) fn flatten_coordinates(self, batch_axes: usize, shape: &[Dim<'g>]) -> Self {
        let (indices, rank) = (self.cast(DataType::I64), self.rank() - 1);
        let mut flat = self.number(0, DataType::I64);
        let mut is_inside = self.number(true, DataType::Bool);
        for (axis, &size) in shape.iter().enumerate() {
            let positions = match axis.checked_sub(batch_axes) {
                None => self.positions(size).on_axis(axis, rank),
                Some(column) => {
                    let positions = indices.slice(-1, column, column + 1).squeeze(-1);
                    is_inside = is_inside & positions.is_position_below(size);
                    positions
                }
            };
            flat = flat * size + positions;
        }
        is_inside.select(flat, -1)
    }

    /// The first `count` axes as one.
    #[track_caller]
    pub(super) fn merge_leading_axes(self, count: usize) -> Self {
        let shape = self.shape();
        // The result of a failed operation has no axes.
        let (merged, rest) = shape.split_at(count.min(shape.len()));
        self.reshape([&[product(merged)], rest].concat())
    }

    /// A scalar in this tensor's graph.
    #[track_caller]
    pub(super) fn number(self, value: impl Into<Operand<'g>>, dtype: DataType) -> Self {
        let value = value.into();
        Self::record(self.recorder, "full", |edit| value.node(edit, dtype))
    }

    #[track_caller]
    pub(super) fn is_position_below(self, size: Dim<'g>) -> Self {
        self.ge(0) & self.lt(size)
    }

    /// A vector as a tensor of `rank` axes, all of size 1 but `axis`.
    #[track_caller]
    pub(super) fn on_axis(self, axis: usize, rank: usize) -> Self {
        let mut shape = vec![Dim::from(1); rank];
        shape[axis] = self.dim(0);
        self.reshape(shape)
    }
}
