//! Lengthens an axis at both ends.

use super::dim::Dim;
use super::node::GraphOp;
use super::recorder::resolve_axis;
use super::tensor::{Operand, Tensor};
use super::views::concat;
use crate::size::Size;

/// Padding, for any type. Like views, it becomes index arithmetic in the kernels that read it. To pad
/// several axes, pad one after the other.
impl<'g> Tensor<'g> {
    /// Adds `before` positions at the start of an axis and `after` at its end, which hold `value`.
    /// That is a number, or a tensor of this type that broadcasts to both borders.
    ///
    /// ```
    /// # use xpu_codegen::{DataType, Graph};
    /// let graph = Graph::new();
    /// let image = graph.input("image", DataType::F32, [3, 32, 32]);
    /// let padded = image.pad(1, 0, 1, 0.0).pad(2, 2, 3, 0.0);
    /// assert_eq!([padded.dim(1).fixed(), padded.dim(2).fixed()], [Some(33), Some(37)]);
    /// ```
    #[track_caller]
    pub fn pad(
        self,
        axis: isize,
        before: impl Into<Dim<'g>>,
        after: impl Into<Dim<'g>>,
        value: impl Into<Operand<'g>>,
    ) -> Self {
        let (widths, value) = ([before.into(), after.into()], value.into());
        let borders = Self::record_several(self.recorder, "pad", |edit| {
            let x = self.node(edit)?;
            let value = value.node(edit, edit.dtype(x))?;
            let (dtype, mut shape) = (edit.common_dtype(&[x, value])?, edit.shape(x).to_vec());
            let axis = resolve_axis(axis, shape.len())?;
            let mut borders = [x; 2];
            for (border, width) in borders.iter_mut().zip(widths) {
                shape[axis] = width.size(edit)?;
                edit.check_expands(&edit.shape(value), &shape)?;
                *border = edit.push(GraphOp::Expand, &[value], dtype, shape.clone())?;
            }
            Ok(borders)
        });
        self.between("pad", borders, axis)
    }

    /// [`pad`](Self::pad) with copies of the first and the last element: `[1, 2, 3]` with 2 before
    /// and 1 after gives `[1, 1, 1, 2, 3, 3]`. The axis must not be empty.
    #[track_caller]
    pub fn pad_edge(
        self,
        axis: isize,
        before: impl Into<Dim<'g>>,
        after: impl Into<Dim<'g>>,
    ) -> Self {
        let x = self.longer_than("pad_edge", axis, [Dim::from(0); 2]);
        let size = x.dim(axis);
        let (first, last) = (x.slice(axis, 0, 1), x.slice(axis, size - 1, size));
        x.pad(axis, before, 0, first).pad(axis, 0, after, last)
    }

    /// [`pad`](Self::pad) with the mirror image about the first and the last element: `[1, 2, 3]`
    /// with 2 before and 1 after gives `[3, 2, 1, 2, 3, 2]`. Each must be less than the axis's size.
    #[track_caller]
    pub fn pad_reflect(
        self,
        axis: isize,
        before: impl Into<Dim<'g>>,
        after: impl Into<Dim<'g>>,
    ) -> Self {
        let (before, after) = (before.into(), after.into());
        let x = self.longer_than("pad_reflect", axis, [before, after]);
        let start = x.gather(axis, -x.positions(before) + before);
        let end = x.gather(axis, -x.positions(after) + x.dim(axis) - 2);
        x.between("pad_reflect", [start, end], axis)
    }

    /// This tensor, whose axis must be longer than each of `widths`.
    #[track_caller]
    fn longer_than(self, name: &'static str, axis: isize, widths: [Dim<'g>; 2]) -> Self {
        self.derive(name, |edit, x| {
            let shape = edit.shape(x);
            let axis = resolve_axis(axis, shape.len())?;
            for width in widths {
                let needed = &width.size(edit)? + &Size::ONE;
                edit.require(&needed, &shape[axis], |edit| {
                    let [size, needed] = [&shape[axis], &needed].map(|size| edit.show(size));
                    format!("axis {axis} has size {size}, but needs at least {needed}")
                })?;
            }
            Ok(x)
        })
    }

    #[track_caller]
    fn between(self, name: &'static str, [start, end]: [Self; 2], axis: isize) -> Self {
        Self::record(self.recorder, name, |edit| {
            concat(edit, &[start, self, end], axis)
        })
    }
}
