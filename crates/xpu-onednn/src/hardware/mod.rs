//! What kernels need to know about a device, for this crate and for `xpu-codegen`.
//!
//! Only this folder asks who made a device. Other code asks what the device can do.

mod architecture;
pub(crate) mod hopper;
mod quirks;

pub use architecture::{Architecture, MatrixUnit, Processor, Shuffles, XeThread};
pub use quirks::{Quirk, Quirks};
