//! What Intel's drivers offer beyond the headers that the bindings come from.

#![allow(nonstandard_style)]

use std::ffi::{CStr, c_void};

use super::generated::{ze_module_format_t, ze_structure_type_t};

/// OpenCL C source, whose size counts a trailing NUL. It is outside the specification.
pub const ZE_MODULE_FORMAT_OCLC: ze_module_format_t = ze_module_format_t(3);

/// An extension structure that holds one value.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ValueProperties<T> {
    /// Says which value.
    pub stype: ze_structure_type_t,
    /// The next structure of the chain.
    pub pNext: *mut c_void,
    /// The driver's answer, or the caller's request.
    pub value: T,
}

/// The extension behind [`ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES`].
pub const ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME: &CStr =
    c"ZE_extension_device_usablemem_size_properties";
/// Free bytes as a `u64`, chained to `ze_device_properties_t`.
pub const ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES: ze_structure_type_t =
    ze_structure_type_t(0x0002_0041);

/// The extension behind [`ZE_STRUCTURE_INTEL_DEVICE_MODULE_DP_EXP_PROPERTIES`].
pub const ZE_INTEL_DEVICE_MODULE_DP_PROPERTIES_EXP_NAME: &CStr =
    c"ZE_intel_experimental_device_module_dp_properties";
/// Dot-product flags as a `u32`, chained to `ze_device_module_properties_t`.
pub const ZE_STRUCTURE_INTEL_DEVICE_MODULE_DP_EXP_PROPERTIES: ze_structure_type_t =
    ze_structure_type_t(0x0003_0013);
/// The device has matrix instructions.
pub const ZE_INTEL_DEVICE_MODULE_EXP_FLAG_DPAS: u32 = 1 << 1;

/// The extension behind [`ZE_INTEL_DEVICE_BLOCK_ARRAY_EXP_PROPERTIES`].
pub const ZE_INTEL_DEVICE_BLOCK_ARRAY_EXP_NAME: &CStr =
    c"ZE_intel_experimental_device_block_array_properties";
/// 2D block flags as a `u32`, chained to `ze_device_properties_t`.
pub const ZE_INTEL_DEVICE_BLOCK_ARRAY_EXP_PROPERTIES: ze_structure_type_t =
    ze_structure_type_t(0x0003_0007);
/// The device has 2D block stores.
pub const ZE_INTEL_DEVICE_EXP_FLAG_2D_BLOCK_STORE: u32 = 1;
/// The device has 2D block loads.
pub const ZE_INTEL_DEVICE_EXP_FLAG_2D_BLOCK_LOAD: u32 = 1 << 1;

/// The extension behind [`ZEX_INTEL_STRUCTURE_TYPE_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_PROPERTIES`].
pub const ZEX_INTEL_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_NAME: &CStr =
    c"ZEX_intel_experimental_queue_copy_operations_offload_hint";
/// Whether a compute list may run its copies on a copy engine, as a `ze_bool_t` that the caller
/// sets, chained to `ze_command_queue_desc_t`.
pub const ZEX_INTEL_STRUCTURE_TYPE_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_PROPERTIES:
    ze_structure_type_t = ze_structure_type_t(0x0003_001b);
