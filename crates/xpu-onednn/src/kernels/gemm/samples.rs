//! Made-up data for checking and timing kernels.

use half::{bf16, f16};
use xpu_core::Priority;

use super::loader::Loader;
use crate::desc::MemoryDesc;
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

/// A dense memory of a float type, whose element at each offset is `value` of that.
pub(crate) fn upload(
    stream: &Stream,
    desc: &MemoryDesc,
    value: impl Fn(usize) -> f32,
) -> Result<Memory<'static>> {
    let values = (0..desc.element_count()).map(value);
    match Loader::of(desc)? {
        Loader::F16 => Memory::from_slice(stream, desc, &Vec::from_iter(values.map(f16::from_f32))),
        Loader::Bf16 => {
            Memory::from_slice(stream, desc, &Vec::from_iter(values.map(bf16::from_f32)))
        }
        Loader::F32 => Memory::from_slice(stream, desc, &Vec::from_iter(values)),
    }
}

/// The elements of such a memory, in the order of their offsets.
pub(crate) fn download(stream: &Stream, memory: &Memory<'_>) -> Result<Vec<f32>> {
    Ok(match Loader::of(memory.desc())? {
        Loader::F16 => (memory.to_vec(stream)?.into_iter())
            .map(f16::to_f32)
            .collect(),
        Loader::Bf16 => (memory.to_vec(stream)?.into_iter())
            .map(bf16::to_f32)
            .collect(),
        Loader::F32 => memory.to_vec(stream)?,
    })
}

/// `value` as a memory of this type would hold it.
pub(super) fn rounded(loader: Loader, value: f32) -> f32 {
    match loader {
        Loader::F16 => f16::from_f32(value).to_f32(),
        Loader::Bf16 => bf16::from_f32(value).to_f32(),
        Loader::F32 => value,
    }
}
