//! Memory descriptors: the shape, type and layout of a tensor.

mod tag;
mod text;
mod views;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::desc::data_type::DataType;
use crate::error::{Error, Result, ensure};
use tag::Tag;
pub(crate) use text::shape_text;

/// The most dimensions that a descriptor can have.
pub const MAX_RANK: usize = 12;
/// The most inner blocks that a format tag can have.
pub(crate) const MAX_BLOCKS: usize = 8;

pub(crate) type Dims = SmallVec<[usize; 6]>;

/// An inner block: `size` neighbours along `axis` are stored together. The `16c` of `nChw16c` is
/// a block of size 16 along axis 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Block {
    pub axis: usize,
    pub size: usize,
}

impl Block {
    /// The `axis` of a block whose axis was broadcast. No index steps through such a block, but it
    /// still takes up room. Users never see such a descriptor.
    pub(crate) const UNUSED: usize = MAX_RANK;
}

/// The shape, data type and layout of a tensor. Cheap to clone.
///
/// ```
/// use xpu_onednn::{DataType, MemoryDesc};
///
/// let image = MemoryDesc::new([1, 3, 4, 4], DataType::F32, "nChw8c")?;
/// assert_eq!(image.padded_dims(), [1, 8, 4, 4]);
/// assert_eq!(image.size_in_bytes(), 8 * 4 * 4 * 4);
/// assert_eq!(image.offset_of(&[0, 2, 0, 1]), Some(10));
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
#[derive(Clone)]
pub struct MemoryDesc(Arc<Checked>);

/// The fields that define a descriptor. [`finish`](Self::finish) checks that its size is
/// addressable.
#[derive(Clone)]
struct Unchecked {
    data_type: DataType,
    dims: Dims,
    /// In elements. Along a blocked axis, the stride is from one block to the next.
    strides: Dims,
    /// Outer to inner.
    blocks: SmallVec<[Block; 2]>,
    offset: usize,
    any: bool,
}

/// A checked descriptor, with what is worth computing only once.
struct Checked {
    parts: Unchecked,
    padded_dims: Dims,
    size_in_bytes: usize,
    /// Kept so that a look-up in the primitive cache hashes one word per descriptor.
    hash: u64,
}

impl Unchecked {
    fn new(dims: &[usize], data_type: DataType) -> Result<Self> {
        let rank = dims.len();
        ensure!(
            (1..=MAX_RANK).contains(&rank),
            "a descriptor has 1 to {MAX_RANK} dimensions, not {rank}"
        );
        Ok(Self {
            data_type,
            dims: dims.into(),
            strides: smallvec![0; rank],
            blocks: SmallVec::new(),
            offset: 0,
            any: false,
        })
    }

    fn block_size(&self, axis: usize) -> usize {
        self.blocks
            .iter()
            .filter(|block| block.axis == axis)
            .map(|block| block.size)
            .product()
    }

    /// The elements in all inner blocks together: 256 for `16i16o`.
    fn block_volume(&self) -> usize {
        self.blocks.iter().map(|block| block.size).product()
    }

    /// 2 for a 4-bit type, and 1 for any other.
    fn elements_per_byte(&self) -> usize {
        if self.data_type.is_packed() { 2 } else { 1 }
    }

    fn too_large(&self) -> Error {
        let (dims, data_type) = (&self.dims, self.data_type);
        Error::invalid(format!(
            "a {data_type} tensor of {dims:?} is too large to address"
        ))
    }

    /// The strides that affect an offset, and so count in comparisons. That of an axis of size 1,
    /// or of a single block, is only ever multiplied by 0: `ab` and `ba` are the same 1x4 layout.
    fn used_strides(&self) -> impl Iterator<Item = usize> {
        let used = |&axis: &usize| self.dims[axis] > self.block_size(axis);
        (0..self.dims.len())
            .filter(used)
            .map(|axis| self.strides[axis])
    }

    /// The padded dimensions and the size in bytes, unless they overflow.
    fn measure(&self) -> Option<(Dims, usize)> {
        let mut padded_dims = Dims::new();
        let mut volume = self.data_type.size_in_bytes();
        let mut end = self.offset.checked_add(self.block_volume())?;
        for (axis, (&dim, &stride)) in self.dims.iter().zip(&self.strides).enumerate() {
            let block = self.block_size(axis);
            let padded = dim.checked_next_multiple_of(block)?;
            // Count 0 as 1. Otherwise `[0, huge, huge]` would pass, and code that multiplies only
            // some of the dimensions would overflow.
            volume = volume.checked_mul(padded.max(1))?;
            end = end.checked_add(stride.checked_mul((padded / block).saturating_sub(1))?)?;
            padded_dims.push(padded);
        }
        let size = end.checked_mul(self.data_type.size_in_bytes())?;
        isize::try_from(size.max(volume)).ok()?;
        let size = size.div_ceil(self.elements_per_byte());
        Some((
            padded_dims,
            if self.any || self.dims.contains(&0) {
                0
            } else {
                size
            },
        ))
    }

    fn finish(self) -> Result<MemoryDesc> {
        let (padded_dims, size_in_bytes) = self.measure().ok_or_else(|| self.too_large())?;
        let mut hasher = DefaultHasher::new();
        (
            self.data_type,
            &self.dims,
            &self.blocks,
            self.offset,
            self.any,
        )
            .hash(&mut hasher);
        self.used_strides()
            .for_each(|stride| stride.hash(&mut hasher));
        let hash = hasher.finish();
        Ok(MemoryDesc(Arc::new(Checked {
            parts: self,
            padded_dims,
            size_in_bytes,
            hash,
        })))
    }

    /// Gives the descriptor the dense strides and the blocks of `tag`.
    fn laid_out(mut self, tag: Tag) -> Result<MemoryDesc> {
        self.blocks = tag.blocks;
        let mut stride = self.block_volume();
        for &axis in tag.order.iter().rev() {
            self.strides[axis] = stride;
            let count = self.dims[axis].div_ceil(self.block_size(axis)).max(1);
            stride = stride.checked_mul(count).ok_or_else(|| self.too_large())?;
        }
        self.finish()
    }
}

impl MemoryDesc {
    /// A dense layout, named by a format tag.
    ///
    /// Letters run outer to inner, and a capital is blocked and padded to its block: `ab`,
    /// `acdb`, `aBcd16b`. oneDNN's aliases (`nhwc`, `nChw16c`, `gOIhw16i16o`), benchdnn's tags
    /// for any rank (`abx`, `axb`, `aBx8b`) and `any` work too.
    ///
    /// # Errors
    /// The tag is malformed or of another rank, or the tensor is too large to address.
    pub fn new(dims: impl AsRef<[usize]>, data_type: DataType, tag: &str) -> Result<Self> {
        if tag.trim().eq_ignore_ascii_case("any") {
            return Self::any(dims, data_type);
        }
        let parts = Unchecked::new(dims.as_ref(), data_type)?;
        let tag = Tag::parse(tag, parts.dims.len())?;
        parts.laid_out(tag)
    }

    /// A dense row-major layout: the tag `abc...` of this rank.
    ///
    /// # Errors
    /// The rank is not 1 to [`MAX_RANK`], or the tensor is too large to address.
    pub fn contiguous(dims: impl AsRef<[usize]>, data_type: DataType) -> Result<Self> {
        let parts = Unchecked::new(dims.as_ref(), data_type)?;
        let tag = Tag {
            order: (0..parts.dims.len()).collect(),
            blocks: SmallVec::new(),
        };
        parts.laid_out(tag)
    }

    /// A layout with explicit strides, in elements. A stride of 0 broadcasts an input.
    ///
    /// # Errors
    /// The strides overlap or are not one per dimension, or the tensor is too large to address.
    pub fn strided(
        dims: impl AsRef<[usize]>,
        data_type: DataType,
        strides: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let (dims, strides) = (dims.as_ref(), strides.as_ref());
        let parts = Unchecked::new(dims, data_type)?;
        let (rank, given) = (dims.len(), strides.len());
        ensure!(rank == given, "{dims:?} needs {rank} strides, not {given}");
        let desc = Unchecked {
            strides: strides.into(),
            ..parts
        }
        .finish()?;
        if desc.is_empty() {
            return Ok(desc);
        }
        // From the innermost axis out, each stride must pass the last offset of the axes inside.
        let mut reach = 0;
        for axis in desc.axis_order().into_iter().rev() {
            if dims[axis] > 1 && strides[axis] > 0 {
                ensure!(
                    strides[axis] > reach,
                    "strides {strides:?} overlap for {dims:?}: axis {axis} needs at least {}",
                    reach + 1
                );
                reach += (dims[axis] - 1) * strides[axis];
            }
        }
        Ok(desc)
    }

    /// Leaves the layout to the primitive, which then reports its choice.
    ///
    /// # Errors
    /// The rank is not 1 to [`MAX_RANK`], or the tensor is too large to address.
    pub fn any(dims: impl AsRef<[usize]>, data_type: DataType) -> Result<Self> {
        Unchecked {
            any: true,
            ..Unchecked::new(dims.as_ref(), data_type)?
        }
        .finish()
    }

    /// The logical dimensions.
    pub fn dims(&self) -> &[usize] {
        &self.0.parts.dims
    }

    /// The dimensions, each rounded up to its block.
    pub fn padded_dims(&self) -> &[usize] {
        &self.0.padded_dims
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.dims().len()
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.0.parts.data_type
    }

    /// The step along each axis, in elements; along a blocked axis, from block to block.
    pub fn strides(&self) -> &[usize] {
        &self.0.parts.strides
    }

    /// Where the first element lies, in elements: 0 except in a [sub-view](Self::sub_view).
    pub fn offset(&self) -> usize {
        self.0.parts.offset
    }

    /// The same in bytes. A view of 4-bit elements always starts at a whole byte.
    pub(crate) fn offset_in_bytes(&self) -> usize {
        self.offset() * self.data_type().size_in_bytes() / self.0.parts.elements_per_byte()
    }

    /// The number of logical elements.
    pub fn element_count(&self) -> usize {
        self.dims().iter().product()
    }

    /// Whether a dimension is 0. Such a tensor takes no memory and no work.
    pub fn is_empty(&self) -> bool {
        self.dims().contains(&0)
    }

    /// The storage needed: from the start of memory to the end of the last element or padding.
    /// 0 for `any`.
    pub fn size_in_bytes(&self) -> usize {
        self.0.size_in_bytes
    }

    /// Whether the layout is left to the primitive.
    pub fn is_any(&self) -> bool {
        self.0.parts.any
    }

    /// Whether strides alone describe the layout: it is neither blocked nor `any`.
    pub fn is_plain(&self) -> bool {
        !self.is_any() && self.blocks().is_empty()
    }

    /// Where the element at `index` lies, in elements from the start of memory. `None` for `any`,
    /// or outside the padded dimensions.
    pub fn offset_of(&self, index: &[usize]) -> Option<usize> {
        let inside = index.len() == self.rank()
            && index
                .iter()
                .zip(self.padded_dims())
                .all(|(at, dim)| at < dim);
        let steps = index
            .iter()
            .enumerate()
            .map(|(axis, &at)| self.axis_offset(axis, at));
        (inside && !self.is_any()).then(|| self.offset() + steps.sum::<usize>())
    }

    /// What position `at` along `axis` adds to an element's offset.
    pub(crate) fn axis_offset(&self, axis: usize, mut at: usize) -> usize {
        let (mut offset, mut step) = (0, 1);
        for block in self.blocks().iter().rev() {
            if block.axis == axis {
                offset += at % block.size * step;
                at /= block.size;
            }
            step *= block.size;
        }
        offset + at * self.strides()[axis]
    }

    pub(crate) fn blocks(&self) -> &[Block] {
        &self.0.parts.blocks
    }

    /// The product of the blocks along `axis`: 1 if it is not blocked.
    pub(crate) fn block_size(&self, axis: usize) -> usize {
        self.0.parts.block_size(axis)
    }

    /// The axes from the outermost in memory to the innermost.
    pub(crate) fn axis_order(&self) -> Dims {
        let mut order: Dims = (0..self.rank()).collect();
        // An axis of size 1, or of a single block, has the same stride as the axis just outside it.
        // In such a tie, the axis with more than one step is the outer one.
        let steps = |axis: usize| self.dims()[axis] > self.block_size(axis);
        order.sort_by_key(|&axis| std::cmp::Reverse((self.strides()[axis], steps(axis))));
        order
    }

    /// Whether several indices share an element, so that the tensor cannot be written.
    pub(crate) fn repeats_elements(&self) -> bool {
        !self.is_empty() && self.0.parts.used_strides().any(|stride| stride == 0)
    }

    /// Resolves `any` to the dense layout of `tag`. Any other descriptor stays as it is.
    pub(crate) fn or_tag(&self, tag: &str) -> Result<Self> {
        if self.is_any() {
            Self::new(self.dims(), self.data_type(), tag)
        } else {
            Ok(self.clone())
        }
    }

    /// Resolves `any` to a dense layout with the axis order and blocks of `model`, or to row-major
    /// if `model` is broadcast or of another rank. Any other descriptor stays as it is.
    pub(crate) fn or_like(&self, model: &Self) -> Result<Self> {
        if !self.is_any() || model.rank() != self.rank() || model.repeats_elements() {
            return self.or_tag("abx");
        }
        Unchecked::new(self.dims(), self.data_type())?.laid_out(model.tag())
    }

    fn tag(&self) -> Tag {
        Tag {
            order: self.axis_order(),
            blocks: self.blocks().into(),
        }
    }
}

impl PartialEq for MemoryDesc {
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&self.0.parts, &other.0.parts);
        Arc::ptr_eq(&self.0, &other.0)
            || (a.data_type, a.offset, a.any) == (b.data_type, b.offset, b.any)
                && (&a.dims, &a.blocks) == (&b.dims, &b.blocks)
                && (a.strides == b.strides || a.used_strides().eq(b.used_strides()))
    }
}

impl Eq for MemoryDesc {}

impl Hash for MemoryDesc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

#[cfg(test)]
mod tests;
