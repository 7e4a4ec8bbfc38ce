//! Allocates and frees each kind of memory.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use xpu_sys::opencl::error_codes::{CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES};
use xpu_sys::opencl::{self as sys, Status, command_queue, memory as cl};

use super::context::Scope;
use super::event::Event;
use super::objects::{BufferObject, QueueObject};
use super::status::{Outcome, failure};
use super::svm::Svm;
use crate::backend::command::{Address, Handle, Space};
use crate::backend::interface::{self, Event as _, release};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::MemoryKind;
use crate::sync::TryOnce;

pub(super) struct Heap {
    scope: Scope,
    /// Maps staging buffers without waiting behind any stream's work.
    mapping_queue: TryOnce<QueueObject>,
}

pub(super) struct Memory {
    heap: Arc<Heap>,
    address: Address,
    origin: Origin,
}

enum Origin {
    Usm,
    Svm(#[expect(dead_code, reason = "held for its drop")] Arc<Svm>),
    Buffer(#[expect(dead_code, reason = "held for its drop")] BufferObject),
    Mapped(BufferObject),
}

impl Heap {
    pub(super) fn new(scope: Scope) -> Self {
        Self {
            scope,
            mapping_queue: TryOnce::default(),
        }
    }

    pub(super) fn allocate(self: &Arc<Self>, space: Space, bytes: usize) -> Result<Memory> {
        let (base, origin) = match space {
            Space::Buffer(MemoryKind::ClMem) => {
                let buffer = self.buffer(0, bytes)?;
                (buffer.0.0, Origin::Buffer(buffer))
            }
            Space::Buffer(MemoryKind::Svm) => {
                let flags = cl::CL_MEM_READ_WRITE | self.size_flag(bytes);
                let svm = Svm::allocate(&self.scope, flags, bytes)?;
                (svm.pointer.0, Origin::Svm(svm))
            }
            Space::Buffer(kind) => (self.usm(kind, bytes)?, Origin::Usm),
            Space::Staging if self.has(MemoryKind::Host) => {
                (self.usm(MemoryKind::Host, bytes)?, Origin::Usm)
            }
            // Without USM, drivers pin the memory of such a buffer while it is mapped.
            Space::Staging => {
                let buffer = self.buffer(cl::CL_MEM_ALLOC_HOST_PTR, bytes)?;
                (self.map(&buffer, bytes)?, Origin::Mapped(buffer))
            }
        };
        Ok(Memory {
            heap: self.clone(),
            address: Address::new(space, base),
            origin,
        })
    }

    pub(super) fn kind_of(&self, pointer: Handle) -> Result<MemoryKind> {
        let mut kind = 0u32;
        if self.has(MemoryKind::Device) {
            // SAFETY: the query takes any pointer, and writes four bytes.
            unsafe {
                self.scope.hardware.usm.clGetMemAllocInfoINTEL(
                    self.scope.context(),
                    pointer.0,
                    sys::CL_MEM_ALLOC_TYPE_INTEL,
                    size_of_val(&kind),
                    (&raw mut kind).cast(),
                    null_mut(),
                )
            }
            .of("clGetMemAllocInfoINTEL")?;
        }
        match kind {
            sys::CL_MEM_TYPE_DEVICE_INTEL => Ok(MemoryKind::Device),
            sys::CL_MEM_TYPE_HOST_INTEL => Ok(MemoryKind::Host),
            sys::CL_MEM_TYPE_SHARED_INTEL => Ok(MemoryKind::Shared),
            _ if self.has(MemoryKind::Svm) => Ok(MemoryKind::Svm),
            _ => Err(Error::invalid(
                "the pointer is neither USM nor SVM of this context",
            )),
        }
    }

    fn has(&self, kind: MemoryKind) -> bool {
        self.scope.hardware.memory_kinds.contains(&kind)
    }

    fn size_flag(&self, bytes: usize) -> u64 {
        let oversized = bytes as u64 > self.scope.hardware.plain_allocation_limit;
        let allowed = self.scope.hardware.workarounds.large_allocations_opt_in;
        if oversized && allowed {
            sys::CL_MEM_ALLOW_UNRESTRICTED_SIZE_INTEL
        } else {
            0
        }
    }

    fn buffer(&self, flags: u64, bytes: usize) -> Result<BufferObject> {
        let flags = flags | cl::CL_MEM_READ_WRITE | self.size_flag(bytes);
        // SAFETY: the context is alive, and no host pointer is given.
        let buffer = unsafe { cl::create_buffer(self.scope.context(), flags, bytes, null_mut()) };
        Ok(BufferObject(Handle(
            buffer.map_err(|status| shortage("clCreateBuffer", status))?,
        )))
    }

    fn usm(&self, kind: MemoryKind, bytes: usize) -> Result<*mut c_void> {
        let (usm, context, device) = (
            &self.scope.hardware.usm,
            self.scope.context(),
            self.scope.device(),
        );
        let list = [sys::CL_MEM_FLAGS_INTEL, self.size_flag(bytes), 0];
        let properties = if list[1] == 0 { null() } else { list.as_ptr() };
        let mut status = Status(CL_MEM_OBJECT_ALLOCATION_FAILURE);
        // SAFETY: the device has this kind, and the list ends in zero.
        let (call, pointer) = unsafe {
            match kind {
                MemoryKind::Host => (
                    "clHostMemAllocINTEL",
                    usm.clHostMemAllocINTEL(context, properties, bytes, 0, &mut status),
                ),
                MemoryKind::Shared => (
                    "clSharedMemAllocINTEL",
                    usm.clSharedMemAllocINTEL(context, device, properties, bytes, 0, &mut status),
                ),
                _ => (
                    "clDeviceMemAllocINTEL",
                    usm.clDeviceMemAllocINTEL(context, device, properties, bytes, 0, &mut status),
                ),
            }
        };
        if pointer.is_null() {
            Err(shortage(call, status.0))
        } else {
            Ok(pointer)
        }
    }

    fn mapping_queue(&self) -> Result<*mut c_void> {
        let queue = self.mapping_queue.get_or_try(|| {
            // SAFETY: the device is in the context.
            unsafe {
                command_queue::create_command_queue(self.scope.context(), self.scope.device(), 0)
            }
            .of("clCreateCommandQueue")
            .map(|queue| QueueObject(Handle(queue)))
        })?;
        Ok(queue.0.0)
    }

    fn map(&self, buffer: &BufferObject, bytes: usize) -> Result<*mut c_void> {
        let (queue, flags) = (self.mapping_queue()?, cl::CL_MAP_READ | cl::CL_MAP_WRITE);
        let mut pointer = null_mut();
        // SAFETY: the range is the whole buffer, and the call blocks.
        let event = unsafe {
            command_queue::enqueue_map_buffer(
                queue,
                buffer.0.0,
                cl::CL_TRUE,
                flags,
                0,
                bytes,
                &mut pointer,
                0,
                null(),
            )
        };
        drop(Event::new(
            event.map_err(|status| shortage("clEnqueueMapBuffer", status))?,
        ));
        Ok(pointer)
    }
}

/// From an allocation, `CL_OUT_OF_RESOURCES` means memory.
fn shortage(call: &str, status: i32) -> Error {
    let error = failure(call, status);
    if status == CL_OUT_OF_RESOURCES {
        error.with_kind(ErrorKind::OutOfMemory)
    } else {
        error
    }
}

impl interface::Memory for Memory {
    fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let (scope, pointer) = (&self.heap.scope, self.address.base.0);
        // SAFETY: each arm undoes the allocation, and no command uses the memory any more.
        release("memory", || unsafe {
            match &self.origin {
                Origin::Usm => scope
                    .hardware
                    .usm
                    .clMemFreeINTEL(scope.context(), pointer)
                    .of("clMemFreeINTEL"),
                Origin::Svm(_) | Origin::Buffer(_) => Ok(()),
                Origin::Mapped(buffer) => {
                    let queue = self.heap.mapping_queue()?;
                    command_queue::enqueue_unmap_mem_object(queue, buffer.0.0, pointer, 0, null())
                        .of("clEnqueueUnmapMemObject")
                        .and_then(|event| Event::new(event).wait())
                }
            }
        });
    }
}
