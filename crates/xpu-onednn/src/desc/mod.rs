//! Plain values that describe tensors and operations. Nothing here touches a device.

pub(crate) mod data_type;
pub(crate) mod float_bits;
mod memory_desc;
pub(crate) mod ops;
pub(crate) mod post_ops;
pub(crate) mod window;

pub(crate) use memory_desc::{Dims, MAX_BLOCKS, shape_text};
pub use memory_desc::{MAX_RANK, MemoryDesc};
