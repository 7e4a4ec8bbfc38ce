//! Streams, and every operation that runs on one.

mod allocate;
mod cache;
mod copy;
mod current;
mod fill;
mod graph;
mod handle;
mod host;
mod interop;
mod mapping;
mod pending;
mod profile;
mod recorder;
mod submit;

pub use cache::StreamCache;
pub use copy::Rect;
pub use current::StreamGuard;
pub use graph::Graph;
pub use handle::{Stream, WeakStream};
pub use mapping::{Mapping, MappingMut};
pub use pending::{Transfer, TransferError};
pub use profile::chrome_trace;
