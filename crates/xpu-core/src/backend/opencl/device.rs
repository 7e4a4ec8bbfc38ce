//! An opened OpenCL device.

use std::sync::Arc;

use super::context::Scope;
use super::event::Event;
use super::memory::Heap;
use super::program::Program;
use super::queue::Queue;
use super::transfer::Mover;
use crate::backend::command::{Handle, Offsets, Pattern, Source, Space};
use crate::backend::interface;
use crate::error::Result;
use crate::kinds::{MemoryKind, Priority};

pub(super) struct Device {
    scope: Scope,
    heap: Arc<Heap>,
    mover: Arc<Mover>,
}

impl Device {
    pub(super) fn new(scope: Scope) -> Self {
        Self {
            heap: Arc::new(Heap::new(scope.clone())),
            mover: Arc::new(Mover::new(scope.clone())),
            scope,
        }
    }
}

impl interface::Device for Device {
    fn allocate(&self, space: Space, bytes: usize) -> Result<Box<dyn interface::Memory>> {
        Ok(Box::new(self.heap.allocate(space, bytes)?))
    }

    unsafe fn kind_of(&self, pointer: Handle) -> Result<MemoryKind> {
        self.heap.kind_of(pointer)
    }

    fn free_memory(&self) -> Option<u64> {
        None
    }

    fn max_fill_pattern(&self) -> usize {
        Pattern::MAX
    }

    fn create_queue(&self, priority: Priority) -> Result<Arc<dyn interface::Queue>> {
        Ok(Arc::new(Queue::new(
            self.scope.clone(),
            self.mover.clone(),
            priority,
        )?))
    }

    unsafe fn adopt_queue(&self, queue: Handle) -> Result<Arc<dyn interface::Queue>> {
        // SAFETY: the caller's duty.
        Ok(Arc::new(unsafe {
            Queue::adopt(self.scope.clone(), self.mover.clone(), queue)
        }?))
    }

    unsafe fn adopt_event(&self, event: Handle) -> Result<Box<dyn interface::Event>> {
        // SAFETY: the caller's duty.
        Ok(Box::new(unsafe { Event::adopt(&self.scope, event) }?))
    }

    fn has_narrow_offsets(&self) -> bool {
        let hardware = &self.scope.hardware;
        // With a higher limit of its own, the driver builds everything for it.
        hardware.workarounds.large_allocations_opt_in && hardware.plain_allocation_limit <= 1 << 32
    }

    fn build(
        &self,
        source: Source<'_>,
        options: &str,
        offsets: Offsets,
    ) -> Result<Box<dyn interface::Program>> {
        Ok(Box::new(Program::build(
            &self.scope,
            source,
            options,
            offsets,
        )?))
    }
}
