//! Contexts, and the raw handles of devices.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use super::handle::{Device, SharedContext};
use super::survey::survey;
use crate::backend::{self, Handle};
use crate::error::{Error, Result};

/// The driver's scope for memory, events and programs.
///
/// The selected devices of one platform share a context, so their streams can wait for each
/// other's events without blocking the host. Every other device has its own, and so does each
/// device of AMD's driver, which would keep a shared context's memory on the host.
#[derive(Clone)]
pub struct Context(Arc<dyn backend::Context>);

impl Context {
    /// The `ze_context_handle_t` or `cl_context`, which is valid while this handle lives.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.handle().0
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        self.as_raw() == other.as_raw()
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(&self.as_raw()).finish()
    }
}

impl Device {
    /// The device's context, which is created on first use.
    ///
    /// # Errors
    /// The driver cannot create it.
    pub fn context(&self) -> Result<Context> {
        self.attempt("create a context", || {
            self.raw_context().cloned().map(Context)
        })
    }

    /// The `ze_device_handle_t` or `cl_device_id`.
    pub fn as_raw(&self) -> *mut c_void {
        self.identity().handle.0
    }

    /// The `ze_driver_handle_t` or `cl_platform_id`.
    pub fn raw_platform(&self) -> *mut c_void {
        self.identity().platform.0
    }

    /// The device whose [`Device::as_raw`] is `device`.
    ///
    /// # Errors
    /// No device has that handle: it is a sub-device, or the selector excludes it.
    pub fn from_raw(device: *mut c_void) -> Result<Self> {
        let found = survey()
            .devices()
            .iter()
            .find(|known| known.as_raw() == device);
        found
            .cloned()
            .ok_or_else(|| Error::invalid(format!("no device has the handle {device:?}")))
    }

    /// The same hardware within a context that someone else created.
    ///
    /// The result has its own streams and allocator, and is not equal to `self`. Keep it and clone
    /// it: a second call gives yet another device.
    ///
    /// # Errors
    /// The context does not include this device.
    ///
    /// # Safety
    /// `context` is a valid context of this device's backend. It stays so until the result and
    /// everything made from it are dropped. A future that is dropped while pending keeps its event
    /// until that event, or a later one of its stream, has been awaited to the end.
    pub unsafe fn with_raw_context(&self, context: *mut c_void) -> Result<Self> {
        self.attempt("adopt a context", || {
            // SAFETY: the caller's duty.
            let context = unsafe { self.0.adapter.adopt_context(Handle::non_null(context)?) }?;
            Ok(Self::new(
                self.0.adapter.clone(),
                self.global_index(),
                None,
                SharedContext::adopted(context),
            ))
        })
    }
}
