//! Device op overrides: the text that the PyTorch wrappers splice in for a kind of device.
//!
//! `xpu` is built in. [`register`] adds others, for [`Wrapper::device`](crate::Wrapper::device) to
//! name.

mod device;
mod xpu;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

pub use device::DeviceOpOverrides;
pub use xpu::Xpu;

use crate::error::{Error, ErrorKind, Result};

type SharedOverrides = Arc<dyn DeviceOpOverrides>;

static REGISTRY: LazyLock<RwLock<BTreeMap<String, SharedOverrides>>> = LazyLock::new(|| {
    RwLock::new(BTreeMap::from([(
        "xpu".into(),
        Arc::new(Xpu) as SharedOverrides,
    )]))
});

/// Registers the overrides for a `torch.device` type, for the whole process. The last one wins.
pub fn register(device: &str, overrides: impl DeviceOpOverrides + 'static) {
    let mut registry = REGISTRY.write().unwrap_or_else(PoisonError::into_inner);
    let replaced = registry.insert(device.into(), Arc::new(overrides));
    // The old value's `Drop` is the user's, and may use the registry.
    drop(registry);
    drop(replaced);
}

/// The overrides registered for a `torch.device` type.
///
/// # Errors
///
/// If there are none. The message lists the names that have some.
pub fn get(device: &str) -> Result<Arc<dyn DeviceOpOverrides>> {
    let registry = REGISTRY.read().unwrap_or_else(PoisonError::into_inner);
    registry.get(device).cloned().ok_or_else(|| {
        let known: Vec<_> = registry.keys().collect();
        let message =
            format!("no device op overrides are registered for {device:?}, only for {known:?}");
        Error::new(ErrorKind::Unsupported, message)
    })
}
