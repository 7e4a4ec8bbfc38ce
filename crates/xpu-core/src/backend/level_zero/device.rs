//! An opened Level Zero device.

use std::sync::Arc;

use xpu_sys::level_zero::*;

use super::call::call;
use super::compiler::Compiler;
use super::context::Scope;
use super::driver::RELEASE_26_14;
use super::event::Event;
use super::filler::Filler;
use super::kernel::Kernel;
use super::memory::{self, Memory};
use super::module::Module;
use super::queue::Queue;
use crate::backend::command::{Handle, Offsets, Pattern, Source, Space};
use crate::backend::interface;
use crate::error::Result;
use crate::kinds::{MemoryKind, Priority};

pub(super) struct Device {
    scope: Scope,
    compiler: Compiler,
    filler: Arc<Filler>,
}

impl Device {
    pub(super) fn new(scope: Scope) -> Self {
        Self {
            scope,
            compiler: Compiler::default(),
            filler: Arc::default(),
        }
    }
}

impl interface::Device for Device {
    fn allocate(&self, space: Space, bytes: usize) -> Result<Box<dyn interface::Memory>> {
        Ok(Box::new(Memory::allocate(&self.scope, space, bytes)?))
    }

    unsafe fn kind_of(&self, pointer: Handle) -> Result<MemoryKind> {
        memory::kind_of(&self.scope, pointer)
    }

    fn free_memory(&self) -> Option<u64> {
        self.scope.hardware.extension_value(
            ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME,
            ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES,
        )
    }

    fn reaches(&self, owner: Handle, kind: MemoryKind) -> Result<bool> {
        // Old releases answer by trying a copy, without a lock, and may lose the device over it.
        if kind != MemoryKind::Device || self.scope.hardware.driver.version < RELEASE_26_14 {
            return Ok(kind == MemoryKind::Host);
        }
        let ((ze, _, device), mut is_peer) = (self.scope.raw(), 0);
        // SAFETY: both devices are the driver's, and the output is writable.
        unsafe { call!(ze.zeDeviceCanAccessPeer(device, owner.0.cast(), &mut is_peer)) }?;
        Ok(is_peer != 0)
    }

    fn max_fill_pattern(&self) -> usize {
        self.scope.hardware.max_fill_pattern.min(Pattern::MAX)
    }

    fn create_queue(&self, priority: Priority) -> Result<Arc<dyn interface::Queue>> {
        Ok(Arc::new(Queue::new(&self.scope, &self.filler, priority)?))
    }

    unsafe fn adopt_queue(&self, queue: Handle) -> Result<Arc<dyn interface::Queue>> {
        // SAFETY: the caller's duty.
        Ok(Arc::new(unsafe {
            Queue::adopt(&self.scope, &self.filler, queue)
        }?))
    }

    unsafe fn adopt_event(&self, event: Handle) -> Result<Box<dyn interface::Event>> {
        // SAFETY: the caller's duty.
        Ok(Box::new(unsafe { Event::adopt(&self.scope, event) }))
    }

    fn has_narrow_offsets(&self) -> bool {
        let hardware = &self.scope.hardware;
        // With a higher limit of its own, the driver builds everything for it.
        hardware.must_ask_for(Offsets::Wide) && hardware.plain_allocation_limit <= 1 << 32
    }

    fn build(
        &self,
        source: Source<'_>,
        options: &str,
        offsets: Offsets,
    ) -> Result<Box<dyn interface::Program>> {
        let scope = &self.scope;
        let module = match source {
            Source::OpenClC(text) => self.compiler.compile(scope, text, options, offsets),
            Source::SpirV(module, constants) => Module::create(
                scope,
                ZE_MODULE_FORMAT_IL_SPIRV,
                module,
                options,
                offsets,
                constants,
            ),
            Source::Native(binary) => {
                Module::create(scope, ZE_MODULE_FORMAT_NATIVE, binary, "", offsets, &[])
            }
        };
        Ok(Box::new(Program(Arc::new(module?))))
    }
}

struct Program(Arc<Module>);

impl interface::Program for Program {
    fn handle(&self) -> Handle {
        self.0.object.handle()
    }

    fn kernel_names(&self) -> Result<Vec<String>> {
        self.0.kernel_names()
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn interface::Kernel>> {
        Ok(Box::new(Kernel::new(self.0.clone(), name)?))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        self.0.binary()
    }

    fn checks_arguments(&self) -> bool {
        false
    }

    fn build_log(&self) -> String {
        self.0.log.clone()
    }
}
