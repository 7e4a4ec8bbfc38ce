//! Finds the OpenCL devices.

use std::sync::Arc;

use xpu_sys::opencl::error_codes::CL_PLATFORM_NOT_FOUND_KHR;
use xpu_sys::opencl::{self as sys, Api, CommandBuffers, Usm, device as cl, platform};

use super::context::{Context, Hardware, Scope};
use super::device::Device;
use super::info::{self, DeviceInfo};
use super::properties;
use super::status::{Outcome, failure};
use super::workarounds::{self, Maker, Workarounds};
use crate::backend::command::Handle;
use crate::backend::interface::{self, Discovery, Identity, downcast_context};
use crate::error::{Error, Result};
use crate::kinds::{Backend, MemoryKind};
use crate::properties::Properties;
use crate::settings;

pub(in crate::backend) fn discover() -> Discovery {
    let mut found = Discovery::default();
    match platforms() {
        Ok((api, platforms)) => {
            for platform in platforms {
                discover_platform(api, platform, &mut found);
            }
        }
        Err(problem) => found.problems.push(problem),
    }
    found
}

fn platforms() -> Result<(&'static Api, Vec<Handle>), String> {
    let api = Api::get().map_err(|error| error.to_string())?;
    match platform::get_platform_ids() {
        Ok(ids) if !ids.is_empty() => Ok((api, ids.into_iter().map(Handle).collect())),
        Ok(_) | Err(CL_PLATFORM_NOT_FOUND_KHR) => Err("the loader found no platform".to_owned()),
        Err(status) => Err(failure("clGetPlatformIDs", status).to_string()),
    }
}

fn discover_platform(api: &'static Api, platform: Handle, found: &mut Discovery) {
    let name = info::text(platform::get_platform_data(
        platform.0,
        platform::CL_PLATFORM_NAME,
    ))
    .unwrap_or_else(|_| "a platform".to_owned());
    match cl::get_device_ids(platform.0, cl::CL_DEVICE_TYPE_ALL).of("clGetDeviceIDs") {
        Ok(ids) if ids.is_empty() => found.problems.push(format!("{name} has no device")),
        Ok(ids) => {
            for (position, id) in ids.into_iter().enumerate() {
                match examine(api, platform, &name, Handle(id)) {
                    Ok(hardware) => found.adapters.push(Arc::new(Adapter(Arc::new(hardware)))),
                    Err(error) => found
                        .problems
                        .push(format!("device {position} of {name}: {error}")),
                }
            }
        }
        Err(error) => found.problems.push(format!("{name}: {error}")),
    }
}

fn examine(
    api: &'static Api,
    platform: Handle,
    platform_name: &str,
    handle: Handle,
) -> Result<Hardware> {
    const QUERY: &str = "clGetDeviceInfo";
    let info = DeviceInfo(handle);
    let version = info.text(cl::CL_DEVICE_VERSION).of(QUERY)?;
    if version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1") {
        return Err(Error::unsupported(format!(
            "it has {version}, and 1.2 is needed"
        )));
    }
    if info.value::<u32>(cl::CL_DEVICE_AVAILABLE).of(QUERY)? == 0 {
        return Err(Error::unsupported("the driver reports it as unavailable"));
    }
    let modern = !version.starts_with("OpenCL 1.");
    let extensions = info.extensions().of(QUERY)?;
    let has = |extension: &str| extensions.contains(extension);
    let device_type = workarounds::device_type(info.value(cl::CL_DEVICE_TYPE).of(QUERY)?);
    let identity = Identity {
        backend: Backend::OpenCl,
        platform,
        handle,
        name: info.text(cl::CL_DEVICE_NAME).of(QUERY)?,
        device_type,
        integrated: info
            .value::<u32>(cl::CL_DEVICE_HOST_UNIFIED_MEMORY)
            .ok()
            .map(|flag| flag != 0),
        uuid: has("cl_khr_device_uuid")
            .then(|| info.value(cl::CL_DEVICE_UUID_KHR).ok())
            .flatten(),
    };
    let alignment_bits: u32 = info.value(cl::CL_DEVICE_MEM_BASE_ADDR_ALIGN).of(QUERY)?;
    let maker = Maker {
        platform: platform_name,
        vendor_id: info.value(cl::CL_DEVICE_VENDOR_ID).unwrap_or(0),
        device_type,
    };
    let global_memory = info.value(cl::CL_DEVICE_GLOBAL_MEM_SIZE).unwrap_or(0);
    let workarounds = Workarounds::of(maker, global_memory);
    let use_command_buffers = settings::command_buffers()?
        .unwrap_or(!workarounds.command_buffers_leak)
        && has("cl_khr_command_buffer")
        && command_buffers_are_final(info);
    Ok(Hardware {
        identity,
        api,
        // SAFETY: the platform is valid, and `memory_kinds` guards the calls.
        usm: unsafe { Usm::of(api, platform.0) },
        command_buffers: use_command_buffers
            // SAFETY: the platform is valid, and the device lists the extension.
            .then(|| unsafe { CommandBuffers::of(api, platform.0) }),
        memory_kinds: memory_kinds(info, has("cl_intel_unified_shared_memory"), modern),
        spirv: modern
            && info
                .text(cl::CL_DEVICE_IL_VERSION)
                .is_ok_and(|il| il.contains("SPIR-V")),
        plain_allocation_limit: info.value(cl::CL_DEVICE_MAX_MEM_ALLOC_SIZE).of(QUERY)?,
        sub_buffer_alignment: (alignment_bits as usize / 8).max(1),
        workarounds,
        extensions,
    })
}

/// The provisional versions of `cl_khr_command_buffer` differ in their signatures and rules.
fn command_buffers_are_final(info: DeviceInfo) -> bool {
    const NAME: &[u8] = b"cl_khr_command_buffer\0";
    // Each entry is a version, whose top ten bits are the major number, and a 64-byte name.
    let entries = info.list::<[u32; 17]>(cl::CL_DEVICE_EXTENSIONS_WITH_VERSION);
    entries
        .unwrap_or_default()
        .iter()
        .any(|entry| entry[0] >> 22 >= 1 && bytemuck::cast_slice(&entry[1..]).starts_with(NAME))
}

fn memory_kinds(info: DeviceInfo, usm: bool, modern: bool) -> Vec<MemoryKind> {
    let capable = |name| {
        info.value::<u64>(name)
            .is_ok_and(|capabilities| capabilities != 0)
    };
    [
        (
            MemoryKind::Device,
            usm && capable(sys::CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL),
        ),
        (
            MemoryKind::Svm,
            modern && capable(cl::CL_DEVICE_SVM_CAPABILITIES),
        ),
        (MemoryKind::ClMem, true),
        (
            MemoryKind::Host,
            usm && capable(sys::CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL),
        ),
        (
            MemoryKind::Shared,
            usm && capable(sys::CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL),
        ),
    ]
    .into_iter()
    .filter_map(|(kind, present)| present.then_some(kind))
    .collect()
}

struct Adapter(Arc<Hardware>);

impl interface::Adapter for Adapter {
    fn identity(&self) -> &Identity {
        &self.0.identity
    }

    fn properties(&self) -> Properties {
        properties::read(&self.0)
    }

    fn memory_kinds(&self) -> &[MemoryKind] {
        &self.0.memory_kinds
    }

    fn quickest_memory_kind(&self) -> MemoryKind {
        match self.memory_kinds().first() {
            Some(&default) if !self.0.workarounds.slow_pointer_arguments => default,
            _ => MemoryKind::ClMem,
        }
    }

    fn shares_context(&self) -> bool {
        !self.0.workarounds.shared_context_uses_host_memory
    }

    fn create_context(&self, devices: &[Handle]) -> Result<Arc<dyn interface::Context>> {
        Ok(Arc::new(Context::new(devices)?))
    }

    unsafe fn adopt_context(&self, context: Handle) -> Result<Arc<dyn interface::Context>> {
        // SAFETY: the caller's duty.
        Ok(Arc::new(unsafe {
            Context::adopt(context, self.0.identity.handle)
        }?))
    }

    fn open(&self, context: Arc<dyn interface::Context>) -> Result<Arc<dyn interface::Device>> {
        let scope = Scope {
            hardware: self.0.clone(),
            context: downcast_context(context)?,
        };
        Ok(Arc::new(Device::new(scope)))
    }
}
