//! Tests of the whole runtime on the fake backend.

mod allocation;
mod failures;
mod growth;
mod ordering;
mod programs;
mod released_cache;
mod reserving;

pub(crate) use programs::config;

use std::ops::Deref;
use std::sync::{Arc, MutexGuard};

use crate::backend::fake::{Adapter, Machine, SharedMachine};
use crate::device::SharedContext;
use crate::sync::lock;
use crate::{Device, Kernel, Priority, Program, Stream};

/// A fake device, which fails the test if the runtime breaks a promise to its backend.
pub(crate) struct Fake {
    device: Option<Device>,
    machine: SharedMachine,
}

impl Fake {
    pub(crate) fn new(seed: u64) -> Self {
        Self::of(Adapter::new(seed))
    }

    pub(crate) fn of(adapter: Adapter) -> Self {
        let machine = adapter.machine.clone();
        Self {
            device: Some(Device::new(
                Arc::new(adapter),
                0,
                Some(0),
                SharedContext::new(Vec::new()),
            )),
            machine,
        }
    }

    pub(crate) fn machine(&self) -> MutexGuard<'_, Machine> {
        lock(&self.machine)
    }

    fn streams<const N: usize>(&self) -> [Stream; N] {
        std::array::from_fn(|_| self.dedicated_stream(Priority::Normal).unwrap())
    }

    fn program(&self) -> Program {
        // The include keeps this out of the user's disk cache.
        self.compile(&format!("#include <fake>\n{}", programs::SOURCE))
            .unwrap()
    }

    pub(crate) fn kernel(&self) -> Kernel {
        self.program().kernel("mix_bytes").unwrap()
    }

    /// Drops the device, and checks that everything went back to the backend.
    fn assert_no_leak(mut self) {
        self.device = None;
        let machine = self.machine();
        assert_eq!(
            (machine.allocated, machine.live_events, machine.queued()),
            (0, 0, 0)
        );
    }
}

impl Deref for Fake {
    type Target = Device;

    fn deref(&self) -> &Device {
        self.device.as_ref().unwrap()
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.device = None;
        if !std::thread::panicking() {
            assert_eq!(self.machine().violations, [""; 0]);
        }
    }
}
