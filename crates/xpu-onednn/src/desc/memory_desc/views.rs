//! Descriptors for other views of the same memory: parts, permutations, reshapes and broadcasts.

use super::{Block, Dims, MemoryDesc, Unchecked};
use crate::error::{Error, Result, ensure};

impl MemoryDesc {
    /// The part of this tensor that has `dims` and starts at `origin`.
    ///
    /// # Errors
    /// The part is not inside the tensor, it cuts through a block, it starts in the middle of a
    /// byte, or the layout is `any`.
    pub fn sub_view(&self, dims: impl AsRef<[usize]>, origin: impl AsRef<[usize]>) -> Result<Self> {
        let (dims, origin) = (dims.as_ref(), origin.as_ref());
        let refuse = |why: &str| {
            Error::invalid(format!(
                "cannot view {dims:?} at {origin:?} of {self}: {why}"
            ))
        };
        if self.is_any() {
            return Err(refuse("it has no layout yet"));
        }
        if dims.len() != self.rank() || origin.len() != self.rank() {
            return Err(refuse("the ranks differ"));
        }
        let mut parts = Unchecked {
            dims: dims.into(),
            ..self.0.parts.clone()
        };
        for (axis, &whole) in self.dims().iter().enumerate() {
            let (start, block) = (origin[axis], self.block_size(axis));
            let end = start.saturating_add(dims[axis]);
            if end > whole {
                return Err(refuse(&format!("axis {axis} ends at {whole}")));
            }
            // If a view ended inside a block, the rest of that block would count as its padding,
            // and a primitive that writes the view would zero those neighbouring elements.
            if start % block != 0 || (end % block != 0 && end != whole) {
                return Err(refuse(&format!(
                    "axis {axis} is stored in blocks of {block}"
                )));
            }
            if !dims.contains(&0) {
                parts.offset += self.axis_offset(axis, start);
            }
        }
        if !parts.offset.is_multiple_of(parts.elements_per_byte()) {
            return Err(refuse("it would start in the middle of a byte"));
        }
        parts.finish()
    }

    /// The same elements with the axes reordered: axis `i` of the result is axis `axes[i]` of
    /// `self`, as in NumPy and PyTorch.
    ///
    /// # Errors
    /// `axes` does not name each axis once.
    pub fn permute(&self, axes: impl AsRef<[usize]>) -> Result<Self> {
        let axes = axes.as_ref();
        let inverse: Dims = (0..self.rank())
            .filter_map(|old| axes.iter().position(|&axis| axis == old))
            .collect();
        ensure!(
            axes.len() == self.rank() && inverse.len() == self.rank(),
            "cannot permute {self} by {axes:?}: name each axis once"
        );
        let moved = |block: &Block| Block {
            axis: inverse.get(block.axis).copied().unwrap_or(Block::UNUSED),
            size: block.size,
        };
        Unchecked {
            dims: axes.iter().map(|&axis| self.dims()[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides()[axis]).collect(),
            blocks: self.blocks().iter().map(moved).collect(),
            ..self.0.parts.clone()
        }
        .finish()
    }

    /// The same elements, in the same logical order, with other dimensions.
    ///
    /// # Errors
    /// The element counts differ, or the elements would have to move: axes that merge must be
    /// dense in each other, and a blocked axis must stay whole.
    pub fn reshape(&self, dims: impl AsRef<[usize]>) -> Result<Self> {
        let dims = dims.as_ref();
        let dense = Self::contiguous(dims, self.data_type())?;
        ensure!(
            dense.element_count() == self.element_count(),
            "cannot reshape {self} to {dims:?}: the element counts differ"
        );
        if self.is_any() {
            return Self::any(dims, self.data_type());
        }
        if self.is_empty() {
            return Ok(dense);
        }
        let parts = self.regroup(dims).ok_or_else(|| {
            Error::invalid(format!(
                "cannot reshape {self} to {dims:?} in place: reorder it first"
            ))
        })?;
        parts.finish()
    }

    /// Finds strides for `dims` that move no element, if there are any. From the innermost axis
    /// out, it pairs runs of old and new axes that hold equally many elements: `[6, 4]` to
    /// `[2, 3, 4]` pairs 4 with 4, and 6 with 2x3. A blocked axis must pair with one new axis of
    /// its size.
    fn regroup(&self, dims: &[usize]) -> Option<Unchecked> {
        let mut parts = self.0.parts.clone();
        parts.dims = dims.into();
        parts.strides = dims.iter().map(|_| 1).collect();
        let mut old_axes = (0..self.rank())
            .rev()
            .filter(|&axis| self.padded_dims()[axis] > 1);
        let mut new_axes = (0..dims.len()).rev();
        while let Some(old) = old_axes.next() {
            let (mut old_count, stride) = (self.dims()[old], self.strides()[old]);
            if self.block_size(old) > 1 {
                let new = new_axes.find(|&new| dims[new] > 1 || old_count == 1)?;
                (dims[new] == old_count).then_some(())?;
                parts.strides[new] = stride;
                for (block, was) in parts.blocks.iter_mut().zip(self.blocks()) {
                    block.axis = if was.axis == old { new } else { block.axis };
                }
                continue;
            }
            let mut new_count = 1;
            while new_count != old_count {
                if new_count < old_count {
                    let new = new_axes.next()?;
                    parts.strides[new] = stride.checked_mul(new_count)?;
                    new_count *= dims[new];
                } else {
                    let outer = old_axes.next()?;
                    let dense = Some(self.strides()[outer]) == stride.checked_mul(old_count);
                    (dense && self.block_size(outer) == 1).then_some(())?;
                    old_count *= self.dims()[outer];
                }
            }
        }
        Some(parts)
    }

    /// Repeats each axis of size 1 to fill `dims`, by a stride of 0.
    pub(crate) fn broadcast(&self, dims: &[usize]) -> Result<Self> {
        ensure!(
            self.rank() == dims.len()
                && self
                    .dims()
                    .iter()
                    .zip(dims)
                    .all(|(&own, &to)| own == to || own == 1),
            "{self} does not broadcast to {dims:?}: the ranks must be equal, and each dimension equal or 1"
        );
        let mut parts = Unchecked {
            dims: dims.into(),
            ..self.0.parts.clone()
        };
        for axis in (0..dims.len()).filter(|&axis| self.dims()[axis] != dims[axis]) {
            parts.strides[axis] = 0;
            // Keep the axis's blocks, since the other axes' offsets depend on their sizes, but stop
            // this axis from stepping through them.
            for block in parts.blocks.iter_mut().filter(|block| block.axis == axis) {
                block.axis = Block::UNUSED;
            }
        }
        parts.finish()
    }

    /// The one stride that steps through all of `axes` in row-major order, if there is one: 4 for
    /// the first two axes of a contiguous `[2, 3, 4]`. It is 0 if they hold a single element.
    pub(crate) fn merged_stride(&self, axes: std::ops::Range<usize>) -> Option<usize> {
        let mut stepped = axes.rev().filter(|&axis| self.dims()[axis] > 1).peekable();
        let stride = stepped.peek().map_or(0, |&axis| self.strides()[axis]);
        let mut expected = stride;
        for axis in stepped {
            (self.block_size(axis) == 1 && self.strides()[axis] == expected).then_some(())?;
            expected = expected.saturating_mul(self.dims()[axis]);
        }
        Some(stride)
    }
}
