//! A backend for tests, which delays and reorders whatever is not ordered.

mod machine;
mod objects;

use std::sync::{Arc, Mutex};

pub(crate) use machine::Machine;

use super::command::Handle;
use super::interface::{self, Identity};
use crate::error::Result;
use crate::kinds::{Backend, DeviceType, MemoryKind};
use crate::properties::Properties;
use crate::sync::unique_id;

pub(crate) type SharedMachine = Arc<Mutex<Machine>>;

pub(crate) struct Adapter {
    pub(crate) identity: Identity,
    pub(crate) driver_version: String,
    pub(crate) shares_context: bool,
    pub(crate) machine: SharedMachine,
}

pub(crate) fn handle(number: u64) -> Handle {
    Handle(std::ptr::without_provenance_mut(number as usize))
}

impl Adapter {
    /// A discrete GPU with a platform of its own. `seed` decides the order of its work.
    pub(crate) fn new(seed: u64) -> Self {
        let identity = Identity {
            backend: Backend::OpenCl,
            platform: handle(unique_id()),
            handle: handle(unique_id()),
            name: "Fake".to_owned(),
            device_type: DeviceType::Gpu,
            integrated: Some(false),
            uuid: None,
        };
        let machine = Machine {
            random: fastrand::Rng::with_seed(seed),
            ..Machine::default()
        };
        Self {
            identity,
            driver_version: "1".to_owned(),
            shares_context: true,
            machine: Arc::new(Mutex::new(machine)),
        }
    }
}

struct Context(Handle);

impl interface::Context for Context {
    fn handle(&self) -> Handle {
        self.0
    }
}

impl interface::Adapter for Adapter {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn properties(&self) -> Properties {
        Properties {
            name: self.identity.name.clone(),
            driver_version: self.driver_version.clone(),
            spirv: true,
            exact_division: true,
            max_allocation: 1 << 30,
            global_memory: 1 << 32,
            max_work_group_size: 256,
            max_work_item_sizes: [256; 3],
            ..Properties::default()
        }
    }

    fn memory_kinds(&self) -> &[MemoryKind] {
        &[
            MemoryKind::Device,
            MemoryKind::Svm,
            MemoryKind::ClMem,
            MemoryKind::Host,
            MemoryKind::Shared,
        ]
    }

    fn shares_context(&self) -> bool {
        self.shares_context
    }

    fn create_context(&self, _devices: &[Handle]) -> Result<Arc<dyn interface::Context>> {
        Ok(Arc::new(Context(handle(unique_id()))))
    }

    unsafe fn adopt_context(&self, context: Handle) -> Result<Arc<dyn interface::Context>> {
        Ok(Arc::new(Context(context)))
    }

    fn open(&self, _context: Arc<dyn interface::Context>) -> Result<Arc<dyn interface::Device>> {
        Ok(Arc::new(objects::Device(self.machine.clone())))
    }
}
