//! OpenCL, through the ICD loader.
//!
//! Queries and constructors are `opencl3`'s flat functions. Its wrapper types are left out: they
//! panic in `Drop` and create an event per call. Calls on the hot path go through [`Api`], and
//! extensions, which differ by platform, through [`Usm`] and [`CommandBuffers`].
//!
//! ```
//! use xpu_sys::opencl::{Api, platform};
//!
//! match Api::get() {
//!     Ok(_) => println!("{:?}", platform::get_platform_ids()),
//!     Err(error) => println!("{error}"),
//! }
//! ```

mod api;
mod constants;
#[cfg(unix)]
mod environment;
mod extensions;
mod status;
mod table;

pub use api::Api;
pub use constants::*;
pub use extensions::{CommandBuffers, Usm};
pub use opencl3::context::context;
pub use opencl3::platform::platform;
pub use opencl3::{command_queue, device, error_codes, event, kernel, memory, program, types};
pub use status::Status;
