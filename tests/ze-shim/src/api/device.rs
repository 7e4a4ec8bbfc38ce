//! Devices and their properties.

use xpu_sys::level_zero::*;

use super::driver;
use crate::argument::{Array, Count, Out, Tagged, text};
use crate::engine::{self, TICKS_PER_SECOND};
use crate::objects::Handle;
use crate::opencl;
use crate::outcome::{Outcome, rule};
use crate::settings::SETTINGS;

const FIRST: usize = 0x1000;
pub(crate) const MAX_GROUP_SIZE: u32 = 1024;
pub(crate) const LOCAL_MEMORY: usize = 64 << 10;
pub(crate) const SPIRV_MINOR_VERSION: u32 = 4;

pub(crate) struct QueueGroup {
    pub(crate) compute: bool,
    pub(crate) max_pattern: usize,
    pub(crate) queues: u32,
}

/// The copy engine comes first, since nothing promises that ordinal 0 computes.
pub(crate) const QUEUE_GROUPS: [QueueGroup; 2] = [
    QueueGroup {
        compute: false,
        max_pattern: 1,
        queues: 1,
    },
    QueueGroup {
        compute: true,
        max_pattern: 16,
        queues: 2,
    },
];

fn index(device: Handle) -> Outcome<usize> {
    let index = device.0.wrapping_sub(FIRST);
    rule!(index < SETTINGS.devices.len(), "{device} is not a device");
    Ok(index)
}

pub(crate) fn of_driver(driver: usize) -> Vec<Handle> {
    let devices = SETTINGS.devices.iter().enumerate();
    devices
        .filter(|(_, device)| device.driver == driver)
        .map(|(index, _)| Handle(FIRST + index))
        .collect()
}

pub(crate) fn zeDeviceGet(
    driver: Handle,
    count: Count<u32>,
    out: Array<ze_device_handle_t>,
) -> Outcome {
    let devices: Vec<_> = of_driver(driver::index(driver)?)
        .into_iter()
        .map(Handle::raw)
        .collect();
    count.give(out, &devices)
}

pub(crate) fn zeDeviceGetSubDevices(
    device: Handle,
    count: Count<u32>,
    out: Array<ze_device_handle_t>,
) -> Outcome {
    index(device)?;
    count.give(out, &[])
}

pub(crate) fn zeDeviceGetProperties(
    device: Handle,
    mut out: Tagged<ze_device_properties_t>,
) -> Outcome {
    let index = index(device)?;
    let integrated = SETTINGS.devices[index].integrated;
    let kind = if integrated { "integrated" } else { "discrete" };
    let mut uuid = *b"ze-shim device 0";
    uuid[15] += index as u8;
    if SETTINGS.twin == Some(index) {
        uuid = opencl::device_uuid();
    }
    *out = ze_device_properties_t {
        stype: out.stype,
        pNext: out.pNext,
        type_: ZE_DEVICE_TYPE_GPU,
        vendorId: 0x8086,
        deviceId: 0xff00 + u32::from(integrated),
        flags: if integrated {
            ZE_DEVICE_PROPERTY_FLAG_INTEGRATED
        } else {
            0
        },
        subdeviceId: 0,
        coreClockRate: 1000,
        maxMemAllocSize: SETTINGS.max_allocation as u64,
        maxHardwareContexts: 1024,
        maxCommandQueuePriority: 0,
        numThreadsPerEU: 8,
        physicalEUSimdWidth: 8,
        numEUsPerSubslice: 8,
        numSubslicesPerSlice: 2,
        numSlices: 1,
        timerResolution: match out.stype {
            ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 => TICKS_PER_SECOND,
            _ => 1_000_000_000 / TICKS_PER_SECOND,
        },
        timestampValidBits: SETTINGS.timestamp_bits,
        kernelTimestampValidBits: SETTINGS.timestamp_bits,
        uuid: ze_device_uuid_t { id: uuid },
        name: text(format!("ze-shim {kind} {index}").as_bytes()),
    };
    if let Some(mut count) = out.extension::<ze_eu_count_ext_t>() {
        count.numTotalEUs = 16;
    }
    if driver::has_extension(ZE_DEVICE_IP_VERSION_EXT_NAME)
        && let Some(mut version) = out.extension::<ze_device_ip_version_ext_t>()
    {
        // 12.0.0: a generation without matrix units or 2D block loads, which the CPU lacks too.
        version.ipVersion = 12 << 22;
    }
    Ok(())
}

pub(crate) fn zeDeviceGetComputeProperties(
    device: Handle,
    mut out: Tagged<ze_device_compute_properties_t>,
) -> Outcome {
    index(device)?;
    *out = ze_device_compute_properties_t {
        stype: out.stype,
        pNext: out.pNext,
        maxTotalGroupSize: MAX_GROUP_SIZE,
        maxGroupSizeX: MAX_GROUP_SIZE,
        maxGroupSizeY: MAX_GROUP_SIZE,
        maxGroupSizeZ: MAX_GROUP_SIZE,
        maxGroupCountX: u32::MAX,
        maxGroupCountY: u32::MAX,
        maxGroupCountZ: u32::MAX,
        maxSharedLocalMemory: LOCAL_MEMORY as u32,
        numSubGroupSizes: 3,
        subGroupSizes: [8, 16, 32, 0, 0, 0, 0, 0],
    };
    Ok(())
}

pub(crate) fn zeDeviceGetModuleProperties(
    device: Handle,
    mut out: Tagged<ze_device_module_properties_t>,
) -> Outcome {
    index(device)?;
    let float = ZE_DEVICE_FP_FLAG_INF_NAN | ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST;
    let fp64 = if SETTINGS.fp64 {
        ZE_DEVICE_MODULE_FLAG_FP64
    } else {
        0
    };
    *out = ze_device_module_properties_t {
        stype: out.stype,
        pNext: out.pNext,
        spirvVersionSupported: 1 << 16 | SPIRV_MINOR_VERSION,
        flags: ZE_DEVICE_MODULE_FLAG_FP16 | fp64,
        fp16flags: float,
        fp32flags: float | ZE_DEVICE_FP_FLAG_DENORM,
        fp64flags: if SETTINGS.fp64 {
            float | ZE_DEVICE_FP_FLAG_DENORM
        } else {
            0
        },
        maxArgumentsSize: 2048,
        printfBufferSize: 1 << 20,
        nativeKernelSupported: ze_native_kernel_uuid_t::default(),
    };
    Ok(())
}

pub(crate) fn zeDeviceGetCommandQueueGroupProperties(
    device: Handle,
    count: Count<u32>,
    out: Array<ze_command_queue_group_properties_t>,
) -> Outcome {
    index(device)?;
    count.describe(out, QUEUE_GROUPS.len(), |ordinal, out| {
        let group = &QUEUE_GROUPS[ordinal];
        let compute = if group.compute {
            ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE
        } else {
            0
        };
        out.flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY | compute;
        out.maxMemoryFillPatternSize = group.max_pattern;
        out.numQueues = group.queues;
    })
}

pub(crate) fn zeDeviceGetMemoryProperties(
    device: Handle,
    count: Count<u32>,
    out: Array<ze_device_memory_properties_t>,
) -> Outcome {
    index(device)?;
    count.describe(out, 1, |_, out| {
        (out.flags, out.maxClockRate, out.maxBusWidth) = (0, 0, 64);
        out.totalSize = SETTINGS.memory as u64;
        out.name = text(b"DDR");
    })
}

pub(crate) fn zeDeviceGetMemoryAccessProperties(
    device: Handle,
    mut out: Tagged<ze_device_memory_access_properties_t>,
) -> Outcome {
    index(device)?;
    let access = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
    out.hostAllocCapabilities = access;
    out.deviceAllocCapabilities = access;
    out.sharedSingleDeviceAllocCapabilities = access;
    out.sharedCrossDeviceAllocCapabilities = 0;
    out.sharedSystemAllocCapabilities = 0;
    Ok(())
}

pub(crate) fn zeDeviceGetCacheProperties(
    device: Handle,
    count: Count<u32>,
    out: Array<ze_device_cache_properties_t>,
) -> Outcome {
    index(device)?;
    count.describe(out, 1, |_, out| (out.flags, out.cacheSize) = (0, 4 << 20))
}

pub(crate) fn zeDevicePciGetPropertiesExt(
    device: Handle,
    mut out: Tagged<ze_pci_ext_properties_t>,
) -> Outcome {
    let bus = 3 + index(device)? as u32;
    out.address = ze_pci_address_ext_t {
        domain: 0,
        bus,
        device: 0,
        function: 0,
    };
    out.maxSpeed = ze_pci_speed_ext_t {
        genVersion: -1,
        width: -1,
        maxBandwidth: -1,
    };
    Ok(())
}

pub(crate) fn zeDeviceCanAccessPeer(device: Handle, peer: Handle, out: Out<ze_bool_t>) -> Outcome {
    out.give((index(device)? == index(peer)? || SETTINGS.peers).into())
}

pub(crate) fn zeDeviceGetStatus(device: Handle) -> Outcome {
    index(device).map(drop)
}

pub(crate) fn zeDeviceGetGlobalTimestamps(
    device: Handle,
    host: Out<u64>,
    ticks: Out<u64>,
) -> Outcome {
    index(device)?;
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is a `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut now) };
    host.give(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)?;
    ticks.give(engine::ticks())
}
