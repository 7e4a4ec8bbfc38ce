//! Reads a device's properties.

use std::collections::BTreeSet;

use xpu_sys::opencl::{CL_DEVICE_SUB_GROUP_SIZES_INTEL, device as cl, platform};

use super::context::Hardware;
use super::info::{self, DeviceInfo};
use crate::kinds::DeviceType;
use crate::properties::{IpVersion, PciAddress, Properties};

pub(super) fn read(hardware: &Hardware) -> Properties {
    let identity = &hardware.identity;
    let device = DeviceInfo(identity.handle);
    let has = |extension: &str| hardware.extensions.contains(extension);
    let intel_gpu =
        identity.device_type == DeviceType::Gpu && has("cl_intel_device_attribute_query");
    let intel = |name| intel_gpu.then(|| device.value::<u32>(name).ok()).flatten();
    let global_memory = device.value(cl::CL_DEVICE_GLOBAL_MEM_SIZE).unwrap_or(0);
    let item_sizes = device
        .list(cl::CL_DEVICE_MAX_WORK_ITEM_SIZES)
        .unwrap_or_default();
    let compute_units = device.value(cl::CL_DEVICE_MAX_COMPUTE_UNITS).unwrap_or(1);
    let platform_name =
        platform::get_platform_data(identity.platform.0, platform::CL_PLATFORM_NAME);

    Properties {
        name: identity.name.clone(),
        device_type: identity.device_type,
        vendor: device.text(cl::CL_DEVICE_VENDOR).unwrap_or_default(),
        vendor_id: device.value(cl::CL_DEVICE_VENDOR_ID).unwrap_or(0),
        platform: info::text(platform_name).unwrap_or_default(),
        driver_version: device.text(cl::CL_DRIVER_VERSION).unwrap_or_default(),
        device_id: intel(cl::CL_DEVICE_ID_INTEL),
        uuid: identity.uuid,
        pci_address: has("cl_khr_pci_bus_info")
            .then(|| pci_address(device))
            .flatten(),
        integrated: identity.integrated,
        architecture: intel(cl::CL_DEVICE_IP_VERSION_INTEL)
            .map(|version| IpVersion(version).to_string())
            .or_else(|| compute_capability(device, &hardware.extensions)),
        compute_units,
        eu_count: intel_gpu.then_some(compute_units),
        slices: intel(cl::CL_DEVICE_NUM_SLICES_INTEL),
        sub_slices_per_slice: intel(cl::CL_DEVICE_NUM_SUB_SLICES_PER_SLICE_INTEL),
        eus_per_sub_slice: intel(cl::CL_DEVICE_NUM_EUS_PER_SUB_SLICE_INTEL),
        threads_per_eu: intel(cl::CL_DEVICE_NUM_THREADS_PER_EU_INTEL),
        simd_width: device.value(cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT).ok(),
        clock_mhz: device
            .value(cl::CL_DEVICE_MAX_CLOCK_FREQUENCY)
            .ok()
            .filter(|&mhz| mhz != 0),
        max_work_group_size: device.value(cl::CL_DEVICE_MAX_WORK_GROUP_SIZE).unwrap_or(1),
        max_work_item_sizes: std::array::from_fn(|axis| *item_sizes.get(axis).unwrap_or(&1)),
        max_group_counts: None,
        sub_group_sizes: has("cl_intel_required_subgroup_size")
            .then(|| device.list::<usize>(CL_DEVICE_SUB_GROUP_SIZES_INTEL).ok())
            .flatten()
            .map_or_else(Vec::new, |sizes| {
                sizes.iter().map(|&size| size as u32).collect()
            }),
        max_argument_bytes: device.value(cl::CL_DEVICE_MAX_PARAMETER_SIZE).unwrap_or(0),
        global_memory,
        local_memory: device.value(cl::CL_DEVICE_LOCAL_MEM_SIZE).unwrap_or(0),
        cache_memory: device.value(cl::CL_DEVICE_GLOBAL_MEM_CACHE_SIZE).ok(),
        max_allocation: if hardware.workarounds.large_allocations_opt_in {
            global_memory
        } else {
            hardware.plain_allocation_limit
        },
        base_alignment: Some(hardware.sub_buffer_alignment),
        timer_resolution_ns: device
            .value::<usize>(cl::CL_DEVICE_PROFILING_TIMER_RESOLUTION)
            .ok()
            .map(|ns| ns as f64),
        fp16: has("cl_khr_fp16"),
        fp64: has("cl_khr_fp64"),
        exact_division: device
            .value::<u64>(cl::CL_DEVICE_SINGLE_FP_CONFIG)
            .is_ok_and(|config| config & cl::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0),
        atomic64: has("cl_khr_int64_base_atomics"),
        spirv: hardware.spirv,
        bf16_conversion: Some(has("cl_intel_bfloat16_conversions")),
        matrix_instructions: Some(has("cl_intel_subgroup_matrix_multiply_accumulate")),
        block_io_2d: Some(has("cl_intel_subgroup_2d_block_io")),
        extensions: hardware.extensions.clone(),
    }
}

fn pci_address(info: DeviceInfo) -> Option<PciAddress> {
    let [domain, bus, device, function] = info.value(cl::CL_DEVICE_PCI_BUS_INFO_KHR).ok()?;
    Some(PciAddress {
        domain,
        bus,
        device,
        function,
    })
}

fn compute_capability(info: DeviceInfo, extensions: &BTreeSet<String>) -> Option<String> {
    extensions.get("cl_nv_device_attribute_query")?;
    let major: u32 = info.value(cl::CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV).ok()?;
    let minor: u32 = info.value(cl::CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV).ok()?;
    Some(format!("sm_{major}{minor}"))
}
