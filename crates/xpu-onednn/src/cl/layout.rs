//! A descriptor as the structs of `layout.cl`, which general kernels index by.

use bytemuck::{Pod, Zeroable};

use crate::desc::{MAX_BLOCKS, MAX_RANK, MemoryDesc};

/// `Shape` of `layout.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Shape {
    dims: [u64; MAX_RANK],
    count: u64,
    rank: u64,
}

impl Shape {
    pub(crate) fn new(dims: &[usize]) -> Self {
        let count = dims.iter().product::<usize>() as u64;
        Self {
            dims: widen(dims),
            count,
            rank: dims.len() as u64,
        }
    }
}

/// `Layout` of `layout.cl`. It has no offset, because `Launch` adds that to the kernel's pointer.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Layout {
    strides: [u64; MAX_RANK],
    block_sizes: [u16; MAX_BLOCKS],
    block_axes: [u8; MAX_BLOCKS],
    blocks: u32,
    /// A type code of `types.cl`.
    pub data_type: u32,
}

impl Layout {
    pub(crate) fn of(desc: &MemoryDesc) -> Self {
        let mut layout = Self {
            strides: widen(desc.strides()),
            blocks: desc.blocks().len() as u32,
            data_type: desc.data_type().code(),
            ..Self::zeroed()
        };
        for (index, block) in desc.blocks().iter().rev().enumerate() {
            layout.block_sizes[index] = block.size as u16;
            layout.block_axes[index] = block.axis as u8;
        }
        layout
    }
}

/// The values as `ulong`s, with zeros after them.
pub(crate) fn widen<const N: usize>(values: &[usize]) -> [u64; N] {
    std::array::from_fn(|index| values.get(index).map_or(0, |&value| value as u64))
}
