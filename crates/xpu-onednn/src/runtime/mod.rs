//! oneDNN's runtime objects on top of `xpu-core`: engines, streams, memory objects and kernels.

pub(crate) mod args;
pub(crate) mod binaries;
pub(crate) mod engine;
pub(crate) mod environment;
pub(crate) mod extensions;
pub(crate) mod mapping;
pub(crate) mod memory;
pub(crate) mod program;
pub(crate) mod stream;
pub(crate) mod sync;
pub(crate) mod transfer;
pub(crate) mod verbose;
