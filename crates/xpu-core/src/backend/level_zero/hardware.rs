//! What must be known of a device to use it.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use xpu_sys::level_zero::*;

use super::call::{Structure, call, chained_value, list, text};
use super::driver::{Driver, RELEASE_26_14};
use crate::backend::command::{Handle, Offsets, Timestamps};
use crate::backend::interface::Identity;
use crate::error::{Error, Result};
use crate::kinds::{Backend, DeviceType, MemoryKind};
use crate::properties::{IpVersion, Properties};
use crate::settings;

pub(super) const INTEL: u32 = 0x8086;

pub(super) struct Hardware {
    pub(super) driver: Arc<Driver>,
    pub(super) identity: Identity,
    /// Without the features that only extensions or OpenCL tell of.
    pub(super) basics: Properties,
    pub(super) module_flags: ze_device_module_flags_t,
    pub(super) memory_kinds: Vec<MemoryKind>,
    /// The largest allocation that needs no relaxed limit.
    pub(super) plain_allocation_limit: u64,
    /// The ordinal of the queue group that runs kernels.
    pub(super) compute_group: u32,
    pub(super) max_fill_pattern: usize,
    /// Whether an in-order list may ask the driver to run its copies on a copy engine.
    pub(super) offloads_copies: bool,
    /// The rate and width of event timestamps.
    pub(super) clock: Timestamps,
}

impl Hardware {
    /// # Safety
    /// `device` is one of the driver's.
    pub(super) unsafe fn examine(driver: Arc<Driver>, device: ze_device_handle_t) -> Result<Self> {
        let ze = driver.ze;
        // With this structure type the timer's resolution is an exact rate, not rounded nanoseconds.
        let in_hertz = driver.implements(ZE_API_VERSION_1_2);
        // SAFETY: the handle is valid, and each output is writable and has its type set.
        let (general, compute, module, access, memories, groups) = unsafe {
            (
                ze_device_properties_t::query(|to| {
                    if in_hertz {
                        to.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
                    }
                    call!(ze.zeDeviceGetProperties(device, to))
                })?,
                ze_device_compute_properties_t::query(|to| {
                    call!(ze.zeDeviceGetComputeProperties(device, to))
                })?,
                ze_device_module_properties_t::query(|to| {
                    call!(ze.zeDeviceGetModuleProperties(device, to))
                })?,
                ze_device_memory_access_properties_t::query(|to| {
                    call!(ze.zeDeviceGetMemoryAccessProperties(device, to))
                })?,
                list(ze_device_memory_properties_t::blank(), |count, to| {
                    call!(ze.zeDeviceGetMemoryProperties(device, count, to))
                })?,
                list(ze_command_queue_group_properties_t::blank(), |count, to| {
                    call!(ze.zeDeviceGetCommandQueueGroupProperties(device, count, to))
                })?,
            )
        };
        let (compute_group, group) = (0..)
            .zip(groups)
            .find(|(_, group)| group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0)
            .ok_or_else(|| Error::unsupported("it has no queue that runs kernels"))?;
        let memory_kinds: Vec<_> = [
            (MemoryKind::Device, access.deviceAllocCapabilities),
            (MemoryKind::Host, access.hostAllocCapabilities),
            (
                MemoryKind::Shared,
                access.sharedSingleDeviceAllocCapabilities,
            ),
        ]
        .into_iter()
        .filter_map(|(kind, can)| (can & ZE_MEMORY_ACCESS_CAP_FLAG_RW != 0).then_some(kind))
        .collect();
        if !memory_kinds.contains(&MemoryKind::Host) {
            return Err(Error::unsupported("it cannot reach host memory"));
        }

        let resolution = general.timerResolution.max(1) as f64;
        let clock = Timestamps {
            start: 0,
            end: 0,
            ns_per_tick: if in_hertz {
                1e9 / resolution
            } else {
                resolution
            },
            valid_bits: general.kernelTimestampValidBits,
        };
        let global_memory = memories
            .iter()
            .map(|memory| memory.totalSize)
            .fold(0, u64::saturating_add);
        let relaxed = driver.has(ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME);
        let basics = Properties {
            global_memory,
            max_allocation: general
                .maxMemAllocSize
                .max(if relaxed { global_memory } else { 0 }),
            timer_resolution_ns: Some(clock.ns_per_tick),
            ..basics(&driver, &general, &compute, &module)
        };
        // Earlier releases could miss a wait or a cache flush between the two engines.
        let offloads_copies = settings::copy_engine()?.unwrap_or(true)
            && driver.has(ZEX_INTEL_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_NAME)
            && driver.version >= RELEASE_26_14;
        Ok(Self {
            identity: Identity {
                backend: Backend::LevelZero,
                platform: driver.handle,
                handle: Handle(device.cast()),
                name: basics.name.clone(),
                device_type: basics.device_type,
                integrated: basics.integrated,
                uuid: basics.uuid,
            },
            driver,
            basics,
            module_flags: module.flags,
            memory_kinds,
            plain_allocation_limit: general.maxMemAllocSize,
            compute_group,
            max_fill_pattern: group.maxMemoryFillPatternSize,
            offloads_copies,
            clock,
        })
    }

    pub(super) fn raw(&self) -> ze_device_handle_t {
        self.identity.handle.0.cast()
    }

    /// Unless told otherwise, Intel's compiler addresses buffers with 32-bit offsets.
    pub(super) fn must_ask_for(&self, offsets: Offsets) -> bool {
        offsets == Offsets::Wide && self.basics.max_allocation > 1 << 32
    }

    /// The one value of `extension`'s structure, which chains to the general properties.
    pub(super) fn extension_value<T: Default>(
        &self,
        extension: &CStr,
        stype: ze_structure_type_t,
    ) -> Option<T> {
        let ze = self.driver.ze;
        let query = |next: *mut c_void| {
            let mut to = ze_device_properties_t {
                pNext: next,
                ..Structure::blank()
            };
            // SAFETY: both structures are writable, and the driver knows the chained one.
            unsafe { call!(ze.zeDeviceGetProperties(self.raw(), &mut to)) }
        };
        self.driver
            .has(extension)
            .then(|| chained_value(stype, query).ok())
            .flatten()
    }

    pub(super) fn ip_version(&self) -> Option<IpVersion> {
        self.extension_value(
            ZE_DEVICE_IP_VERSION_EXT_NAME,
            ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT,
        )
        .filter(|&version| version != 0)
        .map(IpVersion)
    }

    /// The IP version, as in `12.55.8`.
    pub(super) fn architecture(&self) -> Option<String> {
        self.ip_version().map(|version| version.to_string())
    }
}

fn basics(
    driver: &Driver,
    general: &ze_device_properties_t,
    compute: &ze_device_compute_properties_t,
    module: &ze_device_module_properties_t,
) -> Properties {
    let reported = |value: u32| (value != 0).then_some(value);
    let sub_slices = general
        .numSlices
        .saturating_mul(general.numSubslicesPerSlice);
    let eu_count = sub_slices.saturating_mul(general.numEUsPerSubslice);
    let axes = |values: [u32; 3]| values.map(|value| value as usize);
    let sub_group_sizes = compute
        .subGroupSizes
        .iter()
        .take(compute.numSubGroupSizes as usize);
    let (api, version) = (driver.api.0, driver.version);
    Properties {
        name: text(&general.name),
        device_type: match general.type_ {
            ZE_DEVICE_TYPE_GPU => DeviceType::Gpu,
            ZE_DEVICE_TYPE_CPU => DeviceType::Cpu,
            ZE_DEVICE_TYPE_FPGA | ZE_DEVICE_TYPE_MCA | ZE_DEVICE_TYPE_VPU => {
                DeviceType::Accelerator
            }
            _ => DeviceType::Other,
        },
        vendor: if general.vendorId == INTEL {
            "Intel(R) Corporation"
        } else {
            ""
        }
        .to_owned(),
        vendor_id: general.vendorId,
        platform: format!("Level Zero {}.{}", api >> 16, api & 0xffff),
        driver_version: format!(
            "{}.{}.{}",
            version >> 24,
            (version >> 16) & 0xff,
            version & 0xffff
        ),
        device_id: Some(general.deviceId),
        uuid: Some(general.uuid.id).filter(|uuid| *uuid != [0; 16]),
        integrated: Some(general.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0),
        compute_units: eu_count.max(1),
        eu_count: reported(eu_count),
        slices: reported(general.numSlices),
        sub_slices_per_slice: reported(general.numSubslicesPerSlice),
        eus_per_sub_slice: reported(general.numEUsPerSubslice),
        threads_per_eu: reported(general.numThreadsPerEU),
        simd_width: reported(general.physicalEUSimdWidth),
        clock_mhz: reported(general.coreClockRate),
        max_work_group_size: compute.maxTotalGroupSize as usize,
        max_work_item_sizes: axes([
            compute.maxGroupSizeX,
            compute.maxGroupSizeY,
            compute.maxGroupSizeZ,
        ]),
        max_group_counts: Some(axes([
            compute.maxGroupCountX,
            compute.maxGroupCountY,
            compute.maxGroupCountZ,
        ])),
        sub_group_sizes: sub_group_sizes.copied().collect(),
        max_argument_bytes: module.maxArgumentsSize as usize,
        local_memory: compute.maxSharedLocalMemory.into(),
        fp16: module.flags & ZE_DEVICE_MODULE_FLAG_FP16 != 0,
        fp64: module.flags & ZE_DEVICE_MODULE_FLAG_FP64 != 0,
        exact_division: module.fp32flags & ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT != 0,
        atomic64: module.flags & ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS != 0,
        spirv: module.spirvVersionSupported != 0,
        ..Properties::default()
    }
}
