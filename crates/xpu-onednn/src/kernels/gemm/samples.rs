//! Made-up data for checking and timing kernels.

use half::{bf16, f16};
use xpu_core::Priority;

use super::loader::Loader;
use crate::desc::MemoryDesc;
use crate::desc::data_type::{DataType, Element};
use crate::error::Result;
use crate::framework::Target;
use crate::runtime::engine::Engine;
use crate::runtime::memory::Memory;
use crate::runtime::stream::Stream;

/// The target's engine, and a stream of its own. The caller's may be recording a graph, and so would
/// run nothing.
pub(crate) fn engine_and_stream(target: &Target) -> Result<(Engine, Stream)> {
    let stream = Stream::of(&target.device.dedicated_stream(Priority::Normal)?);
    Ok((stream.engine().with_dispatch(target.dispatch), stream))
}

/// Element `index` of the tensor `seed`: an integer from -7 to 8. Every type holds those exactly, and
/// every order of summation gives the same sum of their products.
pub(crate) fn small_integer(seed: u32, index: usize) -> f32 {
    let mixed = (index as u32 ^ seed << 28).wrapping_mul(0x9e37_79b9);
    ((mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 28) as f32 - 7.0
}

/// A dense memory, whose element at each offset is `value` of that.
pub(crate) fn upload(
    stream: &Stream,
    desc: &MemoryDesc,
    value: impl Fn(usize) -> f32,
) -> Result<Memory<'static>> {
    let values = (0..desc.element_count()).map(value);
    match desc.data_type() {
        DataType::F32 => upload_all(stream, desc, values),
        DataType::F16 => upload_all(stream, desc, values.map(f16::from_f32)),
        DataType::Bf16 => upload_all(stream, desc, values.map(bf16::from_f32)),
        DataType::I32 => upload_all(stream, desc, values.map(|x| x as i32)),
        DataType::I8 => upload_all(stream, desc, values.map(|x| x as i8)),
        DataType::U8 => upload_all(stream, desc, values.map(|x| x as u8)),
        DataType::I4 | DataType::U4 => {
            let nibbles = Vec::from_iter(values.map(|x| x as i8 as u8 & 15));
            let byte = |pair: &[u8]| pair[0] | pair.get(1).map_or(0, |odd| odd << 4);
            upload_all(stream, desc, nibbles.chunks(2).map(byte))
        }
    }
}

fn upload_all<T: Element>(
    stream: &Stream,
    desc: &MemoryDesc,
    values: impl Iterator<Item = T>,
) -> Result<Memory<'static>> {
    Memory::from_slice(stream, desc, &Vec::from_iter(values))
}

/// The elements of a dense memory of a float type, in the order of their offsets.
pub(crate) fn download(stream: &Stream, memory: &Memory<'_>) -> Result<Vec<f32>> {
    Ok(match Loader::of(memory.desc())? {
        Loader::F16 => (memory.to_vec(stream)?.into_iter())
            .map(f16::to_f32)
            .collect(),
        Loader::Bf16 => (memory.to_vec(stream)?.into_iter())
            .map(bf16::to_f32)
            .collect(),
        Loader::F32 | Loader::Quantized(_) => memory.to_vec(stream)?,
    })
}

/// `value` as a memory of this type would hold it.
pub(super) fn rounded(loader: Loader, value: f32) -> f32 {
    match loader {
        Loader::F16 => f16::from_f32(value).to_f32(),
        Loader::Bf16 => bf16::from_f32(value).to_f32(),
        Loader::F32 | Loader::Quantized(_) => value,
    }
}
