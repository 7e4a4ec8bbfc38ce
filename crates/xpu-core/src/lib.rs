//! A safe runtime for Intel GPUs and any OpenCL device, directly on Level Zero and OpenCL.
//!
//! The driver is found at run time, so nothing but a Rust toolchain is needed to build.
//!
//! ```
//! use xpu_core::{Device, Grid};
//!
//! let device = Device::current()?;
//! let stream = device.current_stream()?;
//! let source = "kernel void twice(global float *x, uint n) {
//!     size_t i = get_global_id(0);
//!     if (i < n) x[i] *= 2;
//! }";
//! let twice = device.compile(source)?.kernel("twice")?;
//!
//! let mut x = stream.upload(&[1.0f32, 2.0, 3.0])?;
//! // SAFETY: the arguments match the kernel's, and it stays below `n`.
//! unsafe { stream.launch(&twice, Grid::linear(3), (&mut x, 3u32))? };
//! assert_eq!(stream.download(&x)?, [2.0, 4.0, 6.0]);
//! # Ok::<(), xpu_core::Error>(())
//! ```
//!
//! A [`Device`] compiles [`Program`]s and hands out [`Stream`]s. A stream allocates [`Buffer`]s and
//! runs every copy, fill and launch, in order. Passing `&buffer` declares a read and `&mut buffer` a
//! write, and from that, streams wait for each other where they must. Safe code cannot cause a use
//! after free, a data race or a read of uninitialised memory, on the host or on the device.
//!
//! # Features
//!
//! - `spirv-validation` runs `spirv-val` on each SPIR-V module before it is built.

mod allocator;
mod backend;
mod device;
mod error;
mod event;
mod fork;
mod future;
mod kinds;
mod memory;
mod order;
mod profiler;
mod program;
mod properties;
mod settings;
mod stream;
mod sync;
#[cfg(test)]
mod tests;

// `tests/programs.rs` is also compiled outside the crate.
#[cfg(test)]
extern crate self as xpu_core;

pub use allocator::{Gauge, MemoryStats};
pub use bytemuck::{self, Pod};
pub use device::{Context, Device, DeviceGuard, MemoryInfo, Survey, survey};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use future::EventFuture;
pub use kinds::{Access, Backend, DeviceType, MemoryKind, Priority};
pub use memory::{AsView, AsViewMut, Buffer, CastError, PinnedBuffer, RawMemory, View, ViewMut};
pub use profiler::{Span, SpanKind};
pub use program::{
    ArgList, BuildOptions, Grid, Kernel, KernelArg, KernelArgs, Local, Program, cache_dir,
    check_spirv, is_spirv,
};
pub use properties::{PciAddress, Properties};
pub use stream::{
    Graph, Mapping, MappingMut, Rect, Stream, StreamCache, StreamGuard, Transfer, TransferError,
    WeakStream, chrome_trace,
};
