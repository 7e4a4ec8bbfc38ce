//! Look-ups and additions at the positions that a tensor gives, made of `gather` and `scatter`.

use super::dim::Dim;
use super::order::require_i32_positions;
use super::recorder::resolve_axis;
use super::tensor::{Tensor, product};
use crate::dtype::DataType;
use crate::error::ensure;
use crate::size::Size;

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
            let indices = indices.node(edit)?;
            let dtype = edit.dtype(indices);
            ensure!(dtype.is_integer(), "the indices are {dtype}, not integers");
            let (own, theirs) = (edit.shape(x), edit.shape(indices));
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
        let (shape, indices) = (x.shape(), indices.cast(DataType::I64));
        let mut flat = indices * product(&shape[axis + 1..]);
        for other in (0..shape.len()).filter(|&other| other != axis) {
            let positions = x.positions(shape[other]).on_axis(other, shape.len());
            flat = flat + positions * product(&shape[other + 1..]);
        }
        let flat = indices.is_position_below(shape[axis]).select(flat, -1);
        x.reshape([product(&shape)]).gather(0, flat)
    }

    /// [`scatter`](Self::scatter) that adds `values` to the elements, for floats and integers. All
    /// values with equal indices are added, and an index that is negative or past the end adds
    /// nothing. On a [state](crate::Graph::update) it happens in place.
    ///
    /// The values for one element add up as in [`cumsum`](Self::cumsum), in the row-major order of
    /// their indices. Their sum is added to the element, which is rounded once. There are no atomics,
    /// so every run gives the same bits. The axis and the indices have fewer than 2^31 elements.
    ///
    /// ```
    /// # use xpu_codegen::{DataType, Graph};
    /// let graph = Graph::new();
    /// let tokens = graph.input("tokens", DataType::I32, [graph.symbol("count")]);
    /// let (zeros, one) = (graph.full(0, DataType::I32, [256]), graph.full(1, DataType::I32, ()));
    /// graph.output("histogram", zeros.scatter_add(0, tokens, one));
    /// graph.check()?;
    /// # Ok::<(), xpu_codegen::Error>(())
    /// ```
    #[track_caller]
    pub fn scatter_add(self, axis: isize, indices: Self, values: Self) -> Self {
        const NAME: &str = "scatter_add";
        let mut along = None;
        let x = self.derive(NAME, |edit, x| {
            let (indices, values) = (indices.node(edit)?, values.node(edit)?);
            let dtype = edit.dtype(indices);
            ensure!(dtype.is_integer(), "the indices are {dtype}, not integers");
            let (dtype, whole) = (edit.common_dtype(&[x, values])?, edit.shape(x));
            ensure!(
                dtype != DataType::Bool,
                "is not defined for bool; cast first"
            );
            let axis = resolve_axis(axis, whole.len())?;
            require_i32_positions(edit, &whole[axis])?;
            let region = [&whole[..axis], &edit.shape(indices), &whole[axis + 1..]].concat();
            edit.check_expands(&edit.shape(values), &region)?;
            along = Some(axis);
            Ok(x)
        });
        let Some(along) = along else { return x };
        let (whole, own) = (x.shape(), indices.shape());
        let region = |indices: &[Dim<'g>]| [&whole[..along], indices, &whole[along + 1..]].concat();
        let count = product(&own);
        let values = values.expand(region(&own)).reshape(region(&[count]));
        let indices = indices.reshape([count]);
        if count.fixed() == Some(1) {
            return x.scatter(axis, indices, x.gather(axis, indices) + values);
        }
        let indices = indices.cast(DataType::I64);
        let indices = indices.is_position_below(whole[along]).select(indices, -1);
        let indices = indices.cast(DataType::I32);

        // Sorted, equal indices form a segment. The last of its running sums is its total, and that
        // is the one that a scatter lets win.
        let order = indices.first_in_order(NAME, 0, None);
        let sorted = indices.gather(0, order);
        let restarts = sorted.ne(sorted.gather(0, x.positions(count) - 1));
        let restarts = restarts.on_axis(along, whole.len());
        let dtype = x.data_type();
        let wide = if dtype.is_float() {
            DataType::F32
        } else {
            dtype
        };
        let terms = values.gather(axis, order).cast(wide);
        let sums = terms.segmented_cumsum(NAME, axis, Some(restarts));
        let totals = x.gather(axis, sorted).cast(wide) + sums;
        x.scatter(axis, sorted, totals.cast(dtype))
    }

    #[track_caller]
    fn is_position_below(self, size: Dim<'g>) -> Self {
        self.ge(0) & self.lt(size)
    }

    /// A vector as a tensor of `rank` axes, all of size 1 but `axis`.
    #[track_caller]
    fn on_axis(self, axis: usize, rank: usize) -> Self {
        let mut shape = vec![Dim::from(1); rank];
        shape[axis] = self.dim(0);
        self.reshape(shape)
    }
}
