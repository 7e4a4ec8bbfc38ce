//! Finds the Level Zero devices.

use std::collections::HashSet;
use std::sync::Arc;

use xpu_sys::level_zero::{Loader, ze_device_properties_t};

use super::call::{Object, Structure, call};
use super::context::{Context, Scope};
use super::device::Device;
use super::driver::{self, Driver};
use super::hardware::Hardware;
use super::properties;
use crate::backend::command::Handle;
use crate::backend::interface::{self, Discovery, Identity, downcast_context};
use crate::error::Result;
use crate::kinds::MemoryKind;
use crate::properties::Properties;

const LIKELY_CAUSES: &str = "there may be no Intel GPU, no permission to open /dev/dri/renderD*, \
    or a driver that is missing or too old for the GPU";

pub(in crate::backend) fn discover() -> Discovery {
    let mut found = Discovery::default();
    if let Err(problem) = discover_drivers(&mut found) {
        found.problems.push(problem);
    }
    found
}

fn discover_drivers(found: &mut Discovery) -> Result<(), String> {
    let ze = Loader::get().map_err(|error| error.to_string())?;
    let handles = driver::start(ze).map_err(|error| format!("{error}; {LIKELY_CAUSES}"))?;
    let (mut seen_handles, mut seen_devices) = (HashSet::new(), HashSet::new());
    for handle in handles
        .into_iter()
        .filter(|&handle| seen_handles.insert(handle))
    {
        // SAFETY: the handle came from `start`.
        let outcome = unsafe { Driver::examine(ze, handle) }
            .and_then(|driver| discover_devices(&Arc::new(driver), &mut seen_devices, found));
        found
            .problems
            .extend(outcome.err().map(|error| format!("a driver: {error}")));
    }
    if found.adapters.is_empty() && found.problems.is_empty() {
        return Err(format!("the loader found no device; {LIKELY_CAUSES}"));
    }
    Ok(())
}

/// The loader may give one driver a handle for each way of starting it. Intel's driver also has a
/// handle for each family of GPU, all with one UUID. So only a device can be told to be a repeat.
#[derive(PartialEq, Eq, Hash)]
struct DeviceKey {
    driver: ([u8; 16], u32),
    position: usize,
    /// It tells families apart where the UUID is all zeros.
    device_id: u32,
    uuid: [u8; 16],
}

fn discover_devices(
    driver: &Arc<Driver>,
    seen: &mut HashSet<DeviceKey>,
    found: &mut Discovery,
) -> Result<()> {
    let ze = driver.ze;
    for (position, device) in driver.devices()?.into_iter().enumerate() {
        // SAFETY: the device is the driver's, and the output is writable.
        let mut examine_if_new = || unsafe {
            let about =
                ze_device_properties_t::query(|to| call!(ze.zeDeviceGetProperties(device, to)))?;
            let is_new = seen.insert(DeviceKey {
                driver: (driver.uuid, driver.version),
                position,
                device_id: about.deviceId,
                uuid: about.uuid.id,
            });
            is_new
                .then(|| Hardware::examine(driver.clone(), device))
                .transpose()
        };
        match examine_if_new() {
            Ok(Some(hardware)) => found.adapters.push(Arc::new(Adapter(Arc::new(hardware)))),
            Ok(None) => {}
            Err(error) => found.problems.push(format!("device {position}: {error}")),
        }
    }
    Ok(())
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

    fn shares_context(&self) -> bool {
        true
    }

    /// A context covers every device of its driver.
    fn create_context(&self, _devices: &[Handle]) -> Result<Arc<dyn interface::Context>> {
        Ok(Arc::new(Context::new(&self.0.driver)?))
    }

    unsafe fn adopt_context(&self, context: Handle) -> Result<Arc<dyn interface::Context>> {
        Ok(Arc::new(Context::around(
            self.0.driver.ze,
            Object::borrow(context),
        )))
    }

    fn open(&self, context: Arc<dyn interface::Context>) -> Result<Arc<dyn interface::Device>> {
        let scope = Scope {
            hardware: self.0.clone(),
            context: downcast_context(context)?,
        };
        Ok(Arc::new(Device::new(scope)))
    }
}
