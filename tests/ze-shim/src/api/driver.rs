//! Initialisation and drivers.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Once;

use xpu_sys::level_zero::*;

use crate::argument::{Array, Count, Out, Tagged, text};
use crate::control;
use crate::objects::Handle;
use crate::outcome::{Outcome, require, rule};
use crate::settings::SETTINGS;

const FIRST: usize = 0x100;

/// Each with the minor version that introduced it.
const EXTENSIONS: [(&CStr, u32); 8] = [
    (ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME, 1),
    (ZE_SUBGROUPS_EXT_NAME, 2),
    (ZE_EU_COUNT_EXT_NAME, 3),
    (ZE_PCI_PROPERTIES_EXT_NAME, 3),
    (ZE_DEVICE_IP_VERSION_EXT_NAME, 5),
    (ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME, 5),
    (ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME, 9),
    (ZEX_INTEL_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_NAME, 9),
];

static INITIALISED: Once = Once::new();

pub(crate) fn has_extension(name: &CStr) -> bool {
    EXTENSIONS
        .iter()
        .any(|&(known, since)| known == name && since <= SETTINGS.api)
}

fn total() -> usize {
    SETTINGS
        .devices
        .last()
        .map_or(0, |device| device.driver + 1)
}

pub(crate) fn index(driver: Handle) -> Outcome<usize> {
    let index = driver.0.wrapping_sub(FIRST);
    rule!(index < total(), "{driver} is not a driver");
    Ok(index)
}

pub(crate) fn zeInit(flags: u32) -> Outcome {
    require(
        flags == 0 || flags & ZE_INIT_FLAG_GPU_ONLY != 0,
        ZE_RESULT_ERROR_UNINITIALIZED,
    )?;
    INITIALISED.call_once(control::stop_at_exit);
    Ok(())
}

pub(crate) fn zeInitDrivers(
    count: Count<u32>,
    drivers: Array<ze_driver_handle_t>,
    desc: Tagged<ze_init_driver_type_desc_t>,
) -> Outcome {
    if desc.flags & ZE_INIT_DRIVER_TYPE_FLAG_GPU == 0 {
        return count.give(drivers, &[]);
    }
    zeInit(0)?;
    zeDriverGet(count, drivers)
}

pub(crate) fn zeDriverGet(count: Count<u32>, drivers: Array<ze_driver_handle_t>) -> Outcome {
    require(INITIALISED.is_completed(), ZE_RESULT_ERROR_UNINITIALIZED)?;
    let handles: Vec<_> = (0..total())
        .map(|index| Handle(FIRST + index).raw())
        .collect();
    count.give(drivers, &handles)
}

pub(crate) fn zeDriverGetApiVersion(driver: Handle, version: Out<ze_api_version_t>) -> Outcome {
    index(driver)?;
    version.give(ze_api_version_t(1 << 16 | SETTINGS.api))
}

pub(crate) fn zeDriverGetProperties(
    driver: Handle,
    mut out: Tagged<ze_driver_properties_t>,
) -> Outcome {
    index(driver)?;
    // Intel's driver has a handle for each family of GPU, and they all have one UUID.
    out.uuid.id = *b"ze-shim driver 0";
    // Settings that change what a module may contain count as another version of the driver.
    let version = 1 << 24 | SETTINGS.api << 16 | u32::from(SETTINGS.fp64);
    out.driverVersion = SETTINGS.version.unwrap_or(version);
    Ok(())
}

pub(crate) fn zeDriverGetExtensionProperties(
    driver: Handle,
    count: Count<u32>,
    out: Array<ze_driver_extension_properties_t>,
) -> Outcome {
    index(driver)?;
    let extensions: Vec<_> = (EXTENSIONS.iter().filter(|(name, _)| has_extension(name)))
        .map(|(name, _)| ze_driver_extension_properties_t {
            name: text(name.to_bytes()),
            version: 1 << 16,
        })
        .collect();
    count.give(out, &extensions)
}

pub(crate) fn zeDriverGetExtensionFunctionAddress(
    driver: Handle,
    _name: Array<c_char>,
    _function: Out<*mut c_void>,
) -> Outcome {
    index(driver)?;
    Err(ZE_RESULT_ERROR_INVALID_ARGUMENT.into())
}

pub(crate) fn zeDriverGetLastErrorDescription(driver: Handle, out: Out<*const c_char>) -> Outcome {
    index(driver)?;
    out.give(c"".as_ptr())
}
