//! A matrix product, as a primitive describes it to the kernels.

use bytemuck::Zeroable;

use super::geometry::{Batch, Divisor, Geometry, Windows, extent_as_u32};
use super::loader::Loader;
use super::operand::Factor;
use super::quantized::Scaling;
use crate::framework::{Planned, Tensor};
use crate::kernels::epilogue::Epilogue;
use crate::runtime::program::Defines;

/// `dst = epilogue(a * b)`, for each batch.
pub(crate) struct Gemm {
    /// `[m, n, k]`: A is m by k, and B is k by n.
    pub extents: [usize; 3],
    pub batch: Batch,
    pub a: Factor,
    pub b: Factor,
    /// There if `b` is quantised.
    pub scaling: Option<Scaling>,
    /// Makes `a` the windows of a convolution's source, with this many spatial axes.
    pub windows: Option<(Windows, usize)>,
    pub dst: Destination,
}

impl Gemm {
    pub(super) fn loaders(&self) -> [Loader; 2] {
        [self.a.loader, self.b.loader]
    }

    /// The stride between A's lines, unless they are windows that have none.
    pub(super) fn pitch_of_a(&self) -> Option<u64> {
        match &self.windows {
            Some((windows, _)) => windows.pitch_as_matrix(self.extents[0], self.extents[2]),
            None => Some(self.a.pitch as u64),
        }
    }

    /// 0 for a matmul.
    pub(super) fn spatial_axes(&self) -> usize {
        self.windows.map_or(0, |(_, axes)| axes)
    }
}

/// Where results go, and the post-ops that they pass through first. Strides are in elements.
pub(crate) struct Destination {
    pub tensor: Tensor,
    pub row_stride: usize,
    pub column_stride: usize,
    /// For a convolution, whose rows are pixels: how many make an image, and the images' stride.
    pub images: Option<(usize, usize)>,
    /// Whether this product is the transpose of the primitive's, so that the epilogue must swap its
    /// rows and columns.
    pub transposed: bool,
    pub epilogue: Epilogue,
}

impl Destination {
    /// Rows of `columns` contiguous results, with no post-ops.
    pub(crate) fn row_major(tensor: Tensor, columns: usize) -> Self {
        Self {
            tensor,
            row_stride: columns,
            column_stride: 1,
            images: None,
            transposed: false,
            epilogue: Epilogue::default(),
        }
    }

    pub(super) fn is_column_major(&self) -> bool {
        self.row_stride == 1 && self.column_stride > 1
    }

    /// The epilogue's coordinate that a product's rows run along, or else its columns.
    pub(super) fn epilogue_axis(&self, of_rows: bool) -> usize {
        let rows_are_last = self.images.is_some() || self.transposed;
        if of_rows == rows_are_last { 2 } else { 1 }
    }

    /// Adds every setting of `cl/output.cl` except `WIDTH`. `spatial_axes` is 0 for a matmul.
    pub(crate) fn define(
        &self,
        defines: Defines,
        spatial_axes: usize,
        aligned_vectors: bool,
    ) -> Defines {
        // One spatial axis is run as two, with a height of 1.
        let windows = if spatial_axes == 0 {
            0
        } else {
            spatial_axes.max(2)
        };
        self.epilogue
            .define(defines)
            .data_type("DST_TYPE", self.tensor.desc.data_type())
            .flag("DST_VECTORS", aligned_vectors)
            .flag("TRANSPOSED", self.transposed)
            .set("WINDOWS", windows)
    }

    /// A geometry that has the destination's fields and the extents, for one batch and one split.
    pub(crate) fn geometry(&self, [m, n, k]: [usize; 3]) -> Planned<Geometry> {
        let (pixels, image_stride) = self.images.unwrap_or((m, 0));
        Ok(Geometry {
            dst_row: self.row_stride as u64,
            dst_column: self.column_stride as u64,
            dst_image: image_stride as u64,
            pixels: Divisor::new(pixels)?,
            m: extent_as_u32(m)?,
            n: extent_as_u32(n)?,
            k: extent_as_u32(k)?,
            batch: [Divisor::ONE; 2],
            splits: Divisor::ONE,
            ..Geometry::zeroed()
        })
    }
}
