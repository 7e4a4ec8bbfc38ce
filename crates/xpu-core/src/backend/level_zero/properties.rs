//! The properties that a driver may or may not tell.

use std::ffi::c_void;

use xpu_sys::level_zero::*;

use super::call::{Structure, call, chained_value, check, list};
use super::extensions::{self, BF16, BLOCK_IO_2D, MATRIX};
use super::hardware::Hardware;
use super::twin;
use crate::error::Result;
use crate::properties::{PciAddress, Properties};

pub(super) fn read(hardware: &Hardware) -> Properties {
    let twin = twin::find(&hardware.identity).map(|twin| twin.properties());
    let has_xmx = matrix_instructions(hardware);
    let mut extensions = hardware.driver.extensions.clone();
    extensions.extend(extensions::reported(hardware));
    // The twin's word goes first, since it knows of extensions that are newer than this code.
    if let Some(twin) = &twin {
        let listed = twin.extensions.iter();
        extensions.extend(
            listed
                .filter(|name| extensions::is_kernel_feature(name))
                .cloned(),
        );
    } else {
        extensions.extend(extensions::inferred(hardware, has_xmx));
        extensions.extend(has_float_atomics(hardware).then(|| "cl_ext_float_atomics".to_owned()));
    }
    let architecture = hardware.architecture();
    let is_list_complete = twin.is_some() || architecture.is_some();
    let has = |name: &str| {
        let is_listed = extensions.contains(name);
        (is_listed || is_list_complete).then_some(is_listed)
    };

    // Slices times sub-slices times units overcounts on parts with some fused off.
    let eu_count = hardware
        .extension_value(ZE_EU_COUNT_EXT_NAME, ZE_STRUCTURE_TYPE_EU_COUNT_EXT)
        .filter(|&count| count != 0)
        .or(hardware.basics.eu_count);
    Properties {
        pci_address: pci_address(hardware),
        architecture: architecture.or(twin.and_then(|twin| twin.architecture)),
        compute_units: eu_count.unwrap_or(1),
        eu_count,
        cache_memory: cache_memory(hardware),
        bf16_conversion: has(BF16),
        matrix_instructions: has(MATRIX),
        block_io_2d: has(BLOCK_IO_2D),
        extensions,
        ..hardware.basics.clone()
    }
}

fn module_properties(hardware: &Hardware, next: *mut c_void) -> Result<()> {
    let ze = hardware.driver.ze;
    let mut to = ze_device_module_properties_t {
        pNext: next,
        ..Structure::blank()
    };
    // SAFETY: both structures are writable, and the driver knows the chained one.
    unsafe { call!(ze.zeDeviceGetModuleProperties(hardware.raw(), &mut to)) }
}

fn has_float_atomics(hardware: &Hardware) -> bool {
    let query = |to: &mut ze_float_atomic_ext_properties_t| {
        module_properties(hardware, std::ptr::from_mut(to).cast())
    };
    hardware.driver.has(ZE_FLOAT_ATOMICS_EXT_NAME)
        && Structure::query(query)
            .is_ok_and(|atomics| atomics.fp32Flags & ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_ADD != 0)
}

fn matrix_instructions(hardware: &Hardware) -> Option<bool> {
    hardware
        .driver
        .has(ZE_INTEL_DEVICE_MODULE_DP_PROPERTIES_EXP_NAME)
        .then_some(())?;
    let query = |next| module_properties(hardware, next);
    let flags: u32 =
        chained_value(ZE_STRUCTURE_INTEL_DEVICE_MODULE_DP_EXP_PROPERTIES, query).ok()?;
    Some(flags & ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS != 0)
}

fn pci_address(hardware: &Hardware) -> Option<PciAddress> {
    let driver = &hardware.driver;
    let get = driver
        .ze
        .zeDevicePciGetPropertiesExt
        .filter(|_| driver.has(ZE_PCI_PROPERTIES_EXT_NAME))?;
    let properties = ze_pci_ext_properties_t::query(|to| {
        // SAFETY: the device is valid, and the output is writable.
        check("zeDevicePciGetPropertiesExt", unsafe {
            get(hardware.raw(), to)
        })
    });
    let ze_pci_address_ext_t {
        domain,
        bus,
        device,
        function,
    } = properties.ok()?.address;
    Some(PciAddress {
        domain,
        bus,
        device,
        function,
    })
}

fn cache_memory(hardware: &Hardware) -> Option<u64> {
    let ze = hardware.driver.ze;
    let caches = list(ze_device_cache_properties_t::blank(), |count, to| {
        // SAFETY: `to` is null or has `count` elements.
        unsafe { call!(ze.zeDeviceGetCacheProperties(hardware.raw(), count, to)) }
    });
    caches
        .ok()?
        .iter()
        .map(|cache| cache.cacheSize as u64)
        .max()
        .filter(|&size| size != 0)
}
