//! Allocates and frees unified shared memory.

use std::ptr::{null, null_mut};

use xpu_sys::level_zero::*;

use super::call::{Structure, call};
use super::context::Scope;
use crate::backend::command::{Address, Handle, Space};
use crate::backend::interface::{self, release};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::MemoryKind;

pub(super) struct Memory {
    address: Address,
    scope: Scope,
}

impl Memory {
    pub(super) fn allocate(scope: &Scope, space: Space, bytes: usize) -> Result<Self> {
        let (ze, context, device) = scope.raw();
        let relaxed = ze_relaxed_allocation_limits_exp_desc_t {
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
            ..Structure::blank()
        };
        let is_large = bytes as u64 > scope.hardware.plain_allocation_limit;
        let next = if is_large {
            (&raw const relaxed).cast()
        } else {
            null()
        };
        let on_device = ze_device_mem_alloc_desc_t {
            pNext: next,
            ..Structure::blank()
        };
        let on_host = ze_host_mem_alloc_desc_t {
            pNext: next,
            ..Structure::blank()
        };
        let (alignment, mut base) = (Address::BASE_ALIGNMENT, null_mut());
        // SAFETY: the handles are valid, and the descriptions outlive the call.
        unsafe {
            match space {
                Space::Buffer(MemoryKind::Device) => {
                    call!(
                        ze.zeMemAllocDevice(
                            context, &on_device, bytes, alignment, device, &mut base
                        )
                    )
                }
                Space::Buffer(MemoryKind::Shared) => call!(ze.zeMemAllocShared(
                    context,
                    &on_device,
                    &Structure::blank(),
                    bytes,
                    alignment,
                    device,
                    &mut base,
                )),
                Space::Buffer(MemoryKind::Host) | Space::Staging => {
                    call!(ze.zeMemAllocHost(context, &on_host, bytes, alignment, &mut base))
                }
                Space::Buffer(kind) => Err(Error::unsupported(format!(
                    "Level Zero has no {kind:?} memory"
                ))),
            }
        }?;
        let memory = Self {
            address: Address::new(space, base),
            scope: scope.clone(),
        };
        // Intel's driver looks only at the size of one request, and finds the memory at its first
        // use. A shortage would then fail some command, where nothing can release the cache.
        if space == Space::Buffer(MemoryKind::Device) {
            // SAFETY: this is the whole allocation.
            match unsafe { call!(ze.zeContextMakeMemoryResident(context, device, base, bytes)) } {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => return Err(error),
                // The memory works without this, and a lost device shows again at the next call.
                Err(error) => tracing::debug!(%error, "could not make memory resident"),
                Ok(()) => {}
            }
        }
        Ok(memory)
    }
}

pub(super) fn kind_of(scope: &Scope, pointer: Handle) -> Result<MemoryKind> {
    let (ze, context, _) = scope.raw();
    let properties = ze_memory_allocation_properties_t::query(|to| {
        // SAFETY: the query takes any pointer.
        unsafe { call!(ze.zeMemGetAllocProperties(context, pointer.0, to, null_mut())) }
    })?;
    match properties.type_ {
        ZE_MEMORY_TYPE_DEVICE => Ok(MemoryKind::Device),
        ZE_MEMORY_TYPE_HOST => Ok(MemoryKind::Host),
        ZE_MEMORY_TYPE_SHARED => Ok(MemoryKind::Shared),
        _ => Err(Error::invalid(format!(
            "{:p} is in no allocation of this context",
            pointer.0
        ))),
    }
}

impl interface::Memory for Memory {
    fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let (ze, context, _) = self.scope.raw();
        // SAFETY: this owns the allocation, and the work on it is complete.
        release("memory", || unsafe {
            call!(ze.zeMemFree(context, self.address.base.0))
        });
    }
}
