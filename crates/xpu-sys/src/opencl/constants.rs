//! Extension constants that `opencl3` does not export.
#![allow(missing_docs, reason = "the OpenCL registry defines these")]

pub const CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL: u32 = 0x4190;
pub const CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL: u32 = 0x4191;
pub const CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL: u32 = 0x4192;
pub const CL_DEVICE_SUB_GROUP_SIZES_INTEL: u32 = 0x4108;
pub const CL_KERNEL_SPILL_MEM_SIZE_INTEL: u32 = 0x4109;
pub const CL_MEM_ALLOC_TYPE_INTEL: u32 = 0x419A;
pub const CL_MEM_TYPE_HOST_INTEL: u32 = 0x4197;
pub const CL_MEM_TYPE_DEVICE_INTEL: u32 = 0x4198;
pub const CL_MEM_TYPE_SHARED_INTEL: u32 = 0x4199;
pub const CL_MEM_FLAGS_INTEL: u64 = 0x10001;
pub const CL_MEM_ALLOW_UNRESTRICTED_SIZE_INTEL: u64 = 1 << 23;

pub const CL_QUEUE_PRIORITY_KHR: u64 = 0x1096;
pub const CL_QUEUE_PRIORITY_HIGH_KHR: u64 = 1 << 0;
pub const CL_QUEUE_PRIORITY_MED_KHR: u64 = 1 << 1;
pub const CL_QUEUE_PRIORITY_LOW_KHR: u64 = 1 << 2;
