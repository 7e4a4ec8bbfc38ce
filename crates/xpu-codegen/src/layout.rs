//! Strided views of a buffer, which is how a library call sees its tensors.

use crate::size::{Size, row_major_strides};

/// Element `[i, j]` lies at `offset + i * strides[0] + j * strides[1]`, counted in elements. The
/// stride of a broadcast axis is 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub dims: Vec<Size>,
    pub strides: Vec<Size>,
    pub offset: Size,
}

impl Layout {
    pub(crate) fn row_major(shape: &[Size]) -> Self {
        Self {
            dims: shape.to_vec(),
            strides: row_major_strides(shape),
            offset: Size::ZERO,
        }
    }

    /// The view of these axes alone, at index 0 of the others.
    pub(crate) fn keep_axes(&self, axes: std::ops::Range<usize>) -> Self {
        Self {
            dims: self.dims[axes.clone()].into(),
            strides: self.strides[axes].into(),
            offset: self.offset.clone(),
        }
    }

    /// Gives each broadcast axis size 1, which is how oneDNN is told to broadcast.
    pub(crate) fn shrink_broadcast_axes(&mut self) {
        for (dim, stride) in self.dims.iter_mut().zip(&mut self.strides) {
            if stride.is(0) {
                (*dim, *stride) = (Size::ONE, Size::ONE);
            }
        }
    }

    /// The elements that it reaches, counting one that is broadcast only once.
    pub(crate) fn distinct_elements(&self) -> Size {
        let axes = self.dims.iter().zip(&self.strides);
        Size::product(axes.filter(|(_, stride)| !stride.is(0)).map(|(dim, _)| dim))
    }
}
