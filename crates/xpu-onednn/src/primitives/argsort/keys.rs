//! The Rust side of `keys.cl`.

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::cl::Loops;
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::framework::{Plan, Planned, Tensor};
use crate::primitives::lines::Lines;

pub(super) const KEYS: &str = include_str!("keys.cl");

/// The struct of the same name in `keys.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sorting {
    starts: Loops,
    src_stride: u64,
    dst_stride: u64,
    pub lines: u32,
    pub length: u32,
    pub kept: u32,
    element_bytes: u32,
    infinity: u32,
    flip: u32,
}

impl Sorting {
    pub(super) fn new(lines: &Lines, descending: bool) -> Self {
        const SIGN: u32 = 1 << 31;
        let (src, dst) = (&lines.inputs[0], &lines.dst);
        let data_type = src.desc.data_type();
        let (infinity, flip) = match data_type {
            DataType::F32 | DataType::Bf16 => (f32::INFINITY.to_bits(), 0),
            DataType::F16 => (u32::from(f16::INFINITY.to_bits()) << 16, 0),
            DataType::I32 | DataType::I8 | DataType::I4 => (0, SIGN),
            DataType::U8 | DataType::U4 => (0, 0),
        };
        Self {
            starts: lines.starts,
            src_stride: lines.stride(src),
            dst_stride: lines.stride(dst),
            lines: lines.count as u32,
            length: lines.length(src) as u32,
            kept: lines.length(dst) as u32,
            element_bytes: data_type.size_in_bytes() as u32,
            infinity,
            flip: if descending { !flip } else { flip },
        }
    }
}

/// Scratch memory for `rows` rows of `keys` keys.
pub(super) fn key_scratch(plan: &mut Plan, rows: usize, keys: usize) -> Planned<Tensor> {
    let desc = MemoryDesc::contiguous([rows, keys, size_of::<u64>()], DataType::U8)?;
    Ok(plan.scratch(&desc))
}
