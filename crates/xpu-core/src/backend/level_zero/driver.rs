//! Starts the Level Zero drivers.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::ptr::{null, null_mut};

use xpu_sys::level_zero::*;

use super::call::{Structure, call, check, list, text};
use crate::backend::command::Handle;
use crate::error::Result;

/// Intel's version 1.3.37833.
pub(super) const RELEASE_26_14: u32 = 0x0103_0000 + 37833;

pub(super) struct Driver {
    pub(super) ze: &'static Loader,
    pub(super) handle: Handle,
    /// The version of the specification that the driver implements.
    pub(super) api: ze_api_version_t,
    pub(super) version: u32,
    pub(super) uuid: [u8; 16],
    pub(super) extensions: BTreeSet<String>,
}

/// The handles of all GPU drivers, perhaps with repeats.
///
/// `zeInitDrivers` passes over drivers older than itself, and `zeInit` is deprecated, so a machine
/// with an old and a new driver needs both.
pub(super) fn start(ze: &Loader) -> Result<Vec<ze_driver_handle_t>> {
    let new = ze.zeInitDrivers.and_then(|init| {
        let drivers = list(null_mut(), |count, drivers| {
            let mut types = ze_init_driver_type_desc_t::blank();
            types.flags = ZE_INIT_DRIVER_TYPE_FLAG_GPU;
            // SAFETY: `drivers` is null or has `count` elements.
            check("zeInitDrivers", unsafe { init(count, drivers, &mut types) })
        });
        drivers.ok().filter(|drivers| !drivers.is_empty())
    });
    // SAFETY: the flag is valid, and `drivers` is null or has `count` elements.
    let old = unsafe {
        call!(ze.zeInit(ZE_INIT_FLAG_GPU_ONLY)).and_then(|()| {
            list(null_mut(), |count, drivers| {
                call!(ze.zeDriverGet(count, drivers))
            })
        })
    };
    match new {
        Some(new) => Ok([new, old.unwrap_or_default()].concat()),
        None => old,
    }
}

impl Driver {
    /// # Safety
    /// `driver` came from [`start`].
    pub(super) unsafe fn examine(ze: &'static Loader, driver: ze_driver_handle_t) -> Result<Self> {
        let mut api = ZE_API_VERSION_1_0;
        // SAFETY: the handle is valid, and each output is writable.
        let (properties, extensions) = unsafe {
            call!(ze.zeDriverGetApiVersion(driver, &mut api))?;
            (
                ze_driver_properties_t::query(|to| call!(ze.zeDriverGetProperties(driver, to)))?,
                list(ze_driver_extension_properties_t::default(), |count, to| {
                    call!(ze.zeDriverGetExtensionProperties(driver, count, to))
                })?,
            )
        };
        Ok(Self {
            ze,
            handle: Handle(driver.cast()),
            api,
            version: properties.driverVersion,
            uuid: properties.uuid.id,
            extensions: extensions
                .iter()
                .map(|extension| text(&extension.name))
                .collect(),
        })
    }

    pub(super) fn raw(&self) -> ze_driver_handle_t {
        self.handle.0.cast()
    }

    pub(super) fn devices(&self) -> Result<Vec<ze_device_handle_t>> {
        let ze = self.ze;
        // SAFETY: `devices` is null or has `count` elements.
        list(null_mut(), |count, devices| unsafe {
            call!(ze.zeDeviceGet(self.raw(), count, devices))
        })
    }

    /// The driver's own words for this thread's last failure, if it has any.
    pub(super) fn last_error(&self) -> Option<String> {
        let describe = self.since(ZE_API_VERSION_1_6, self.ze.zeDriverGetLastErrorDescription)?;
        let mut text = null();
        // SAFETY: the output is writable, and gets a C string that lasts until this thread's next call.
        unsafe {
            let is_given = describe(self.raw(), &mut text) == ZE_RESULT_SUCCESS && !text.is_null();
            is_given.then(|| CStr::from_ptr(text).to_string_lossy().trim().to_owned())
        }
    }

    pub(super) fn implements(&self, version: ze_api_version_t) -> bool {
        self.api.0 >= version.0
    }

    /// An entry point from `version` on, if both the loader and the driver have it.
    pub(super) fn since<F>(&self, version: ze_api_version_t, entry: Option<F>) -> Option<F> {
        entry.filter(|_| self.implements(version))
    }

    pub(super) fn has(&self, extension: &CStr) -> bool {
        extension
            .to_str()
            .is_ok_and(|name| self.extensions.contains(name))
    }
}
