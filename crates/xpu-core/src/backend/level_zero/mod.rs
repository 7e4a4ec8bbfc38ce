//! The Level Zero backend.

mod adapter;
mod call;
mod compiler;
mod context;
mod device;
mod driver;
mod event;
mod extensions;
mod fill_kernel;
mod filler;
mod graph;
mod hardware;
mod kernel;
mod list;
mod memory;
mod module;
mod ocloc;
mod properties;
mod queue;
mod recording;
mod signaller;
mod twin;

pub(super) use adapter::discover;
