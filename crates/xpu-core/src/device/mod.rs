//! Devices: finding and selecting them, and what each owns once it is opened.

mod abandoned;
mod budget;
mod context;
mod current;
mod handle;
mod runtime;
mod selector;
mod spares;
mod survey;
#[cfg(test)]
mod tests;

pub use budget::MemoryInfo;
pub use context::Context;
pub use current::DeviceGuard;
pub use handle::Device;
pub(crate) use handle::DeviceState;
#[cfg(test)]
pub(crate) use handle::SharedContext;
pub(crate) use runtime::Lease;
pub(crate) use spares::Keeper;
pub use survey::{Survey, survey};
