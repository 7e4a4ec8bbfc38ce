//! Operations that move elements without changing them.

use super::dim::{Axes, Dim, Shape};
use super::node::GraphOp;
use super::recorder::{Edit, resolve_axis};
use super::tensor::Tensor;
use crate::error::{Result, ensure};
use crate::id::GraphNodeId;
use crate::size::Size;

fn permute(edit: &mut Edit<'_>, x: GraphNodeId, order: Vec<usize>) -> Result<GraphNodeId> {
    let from = edit.shape(x);
    let shape: Vec<Size> = order.iter().map(|&axis| from[axis].clone()).collect();
    edit.push(GraphOp::Permute(order), &[x], edit.dtype(x), shape)
}

/// Views, for any type. They become index arithmetic in the kernels that read them.
impl<'g> Tensor<'g> {
    /// The same elements, in row-major order, in a shape of as many elements.
    #[track_caller]
    pub fn reshape(self, shape: impl Into<Shape<'g>>) -> Self {
        let shape = shape.into();
        self.derive("reshape", |edit, x| {
            let (from, to) = (edit.shape(x), shape.sizes(edit)?);
            ensure!(
                Size::product(&*from) == Size::product(&to),
                "shapes {} and {} differ in their number of elements",
                edit.show_shape(&from),
                edit.show_shape(&to)
            );
            edit.push(GraphOp::Reshape, &[x], edit.dtype(x), to)
        })
    }

    /// Inserts an axis of size 1, which becomes axis `axis` of the result.
    #[track_caller]
    pub fn unsqueeze(self, axis: isize) -> Self {
        self.derive("unsqueeze", |edit, x| {
            let mut shape = edit.shape(x).to_vec();
            shape.insert(resolve_axis(axis, shape.len() + 1)?, Size::ONE);
            edit.push(GraphOp::Reshape, &[x], edit.dtype(x), shape)
        })
    }

    /// Removes an axis of size 1.
    #[track_caller]
    pub fn squeeze(self, axis: isize) -> Self {
        self.derive("squeeze", |edit, x| {
            let mut shape = edit.shape(x).to_vec();
            let size = shape.remove(resolve_axis(axis, shape.len())?);
            ensure!(
                size.is(1),
                "axis {axis} has size {}, not 1",
                edit.show(&size)
            );
            edit.push(GraphOp::Reshape, &[x], edit.dtype(x), shape)
        })
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this tensor.
    #[track_caller]
    pub fn permute(self, order: impl Into<Axes>) -> Self {
        let order = order.into();
        self.derive("permute", |edit, x| {
            let rank = edit.shape(x).len();
            let order = order.resolve(rank)?;
            ensure!(
                order.len() == rank,
                "{order:?} does not name all {rank} axes"
            );
            permute(edit, x, order)
        })
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(self, a: isize, b: isize) -> Self {
        self.derive("transpose", |edit, x| {
            let rank = edit.shape(x).len();
            let mut order: Vec<usize> = (0..rank).collect();
            order.swap(resolve_axis(a, rank)?, resolve_axis(b, rank)?);
            permute(edit, x, order)
        })
    }

    /// Broadcasts to `shape`, repeating axes of size 1 and adding leading ones.
    #[track_caller]
    pub fn expand(self, shape: impl Into<Shape<'g>>) -> Self {
        let shape = shape.into();
        self.derive("expand", |edit, x| {
            let to = shape.sizes(edit)?;
            edit.check_expands(&edit.shape(x), &to)?;
            edit.push(GraphOp::Expand, &[x], edit.dtype(x), to)
        })
    }

    /// Positions `start..end` of an axis, where `start <= end <= size`. Nothing is clamped: with
    /// symbolic sizes, a run that breaks this is refused.
    #[track_caller]
    pub fn slice(self, axis: isize, start: impl Into<Dim<'g>>, end: impl Into<Dim<'g>>) -> Self {
        self.slice_step(axis, start, end, 1)
    }

    /// Every `step`th position of a [`slice`](Self::slice), from `start`.
    #[track_caller]
    pub fn slice_step(
        self,
        axis: isize,
        start: impl Into<Dim<'g>>,
        end: impl Into<Dim<'g>>,
        step: usize,
    ) -> Self {
        let (start, end) = (start.into(), end.into());
        self.derive("slice", |edit, x| {
            let mut shape = edit.shape(x).to_vec();
            let axis = resolve_axis(axis, shape.len())?;
            let (start, end, size) = (start.size(edit)?, end.size(edit)?, &shape[axis]);
            ensure!(step > 0, "the step is 0");
            let message = |edit: &Edit<'_>| {
                let [start, end, size] = [&start, &end, size].map(|size| edit.show(size));
                format!("{start}..{end} is not a range within axis {axis}, of size {size}")
            };
            edit.require(&start, &end, message)?;
            edit.require(&end, size, message)?;
            shape[axis] = edit.quotient(&(&(&end - &start) + &(step - 1).into()), step)?;
            edit.push(
                GraphOp::Slice { axis, start, step },
                &[x],
                edit.dtype(x),
                shape,
            )
        })
    }

    /// Looks positions up along an axis, as NumPy's `take` does: the axis is replaced by the axes
    /// of `indices`, which have any integer type.
    ///
    /// An index that is negative or past the end reads nothing and gives zero (or false).
    #[track_caller]
    pub fn gather(self, axis: isize, indices: Self) -> Self {
        self.derive("gather", |edit, x| {
            let indices = indices.node(edit)?;
            let dtype = edit.dtype(indices);
            ensure!(dtype.is_integer(), "the indices are {dtype}, not integers");
            let mut shape = edit.shape(x).to_vec();
            let axis = resolve_axis(axis, shape.len())?;
            shape.splice(axis..=axis, edit.shape(indices).iter().cloned());
            edit.push(
                GraphOp::Gather { axis },
                &[x, indices],
                edit.dtype(x),
                shape,
            )
        })
    }
}

pub(super) fn concat(
    edit: &mut Edit<'_>,
    parts: &[Tensor<'_>],
    axis: isize,
) -> Result<GraphNodeId> {
    let parts = parts
        .iter()
        .map(|part| part.node(edit))
        .collect::<Result<Vec<_>>>()?;
    ensure!(!parts.is_empty(), "needs at least one tensor");
    let dtype = edit.common_dtype(&parts)?;
    let first = edit.shape(parts[0]);
    let axis = resolve_axis(axis, first.len())?;
    let shapes: Vec<_> = parts.iter().map(|&part| edit.shape(part)).collect();
    for other in &shapes[1..] {
        ensure!(
            other.len() == first.len()
                && (0..first.len()).all(|i| i == axis || other[i] == first[i]),
            "shapes {} and {} differ outside axis {axis}",
            edit.show_shape(&first),
            edit.show_shape(other)
        );
    }
    let mut shape = first.to_vec();
    shape[axis] = Size::sum(shapes.iter().map(|shape| &shape[axis]));
    edit.push(GraphOp::Concat { axis }, &parts, dtype, shape)
}
