//! The OpenCL backend.

mod adapter;
mod context;
mod device;
mod event;
mod graph;
mod info;
mod kernel;
mod memory;
mod objects;
mod program;
mod properties;
mod queue;
mod status;
mod sub_buffer;
mod svm;
mod transfer;
mod workarounds;

pub(super) use adapter::discover;
