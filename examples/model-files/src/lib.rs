//! Downloads and reads the examples' models. Nothing here touches a device.

#[cfg(feature = "hub")]
mod hub;
pub mod stand_in;
mod weights;

#[cfg(feature = "hub")]
pub use hub::{download, download_if_present};
pub use safetensors::Dtype;
pub use weights::{StoredTensor, Weights, damaged, read};
