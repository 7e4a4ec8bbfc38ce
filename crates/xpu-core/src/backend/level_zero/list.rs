//! A command list, immediate or regular, whose commands run in order.

use std::ptr::null_mut;
use std::sync::Arc;

use xpu_sys::level_zero::*;

use super::call::{Object, Structure, call};
use super::context::{Role, Scope};
use super::event::Event;
use super::filler::Filler;
use super::kernel::Kernel;
use super::signaller::Signaller;
use crate::backend::command::{Address, Handle, Rows, Transfer};
use crate::backend::interface::{Command, downcast};
use crate::error::Result;

/// # Safety
/// For each `unsafe` method: no other thread appends to the list meanwhile, and all that the call
/// names is of the list's context and stays alive until its work is complete.
pub(super) struct List {
    pub(super) object: Arc<Signaller>,
    /// Whether the driver keeps the order. Otherwise a barrier precedes each command.
    pub(super) is_in_order: bool,
    pub(super) filler: Arc<Filler>,
    pub(super) scope: Scope,
}

impl List {
    pub(super) fn immediate(
        scope: &Scope,
        filler: &Arc<Filler>,
        mut queue: ze_command_queue_desc_t,
    ) -> Result<Self> {
        let (ze, context, device) = scope.raw();
        // A loader without that entry point is too old to let the flag through.
        let is_in_order = scope
            .hardware
            .driver
            .since(ZE_API_VERSION_1_7, ze.zeCommandListHostSynchronize)
            .is_some();
        queue.flags |= if is_in_order {
            ZE_COMMAND_QUEUE_FLAG_IN_ORDER
        } else {
            0
        };
        // The driver keeps the list's order across the two engines.
        let offload = ValueProperties::<ze_bool_t> {
            stype: ZEX_INTEL_STRUCTURE_TYPE_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_PROPERTIES,
            pNext: null_mut(),
            value: 1,
        };
        if is_in_order && scope.hardware.offloads_copies {
            queue.pNext = (&raw const offload).cast();
        }
        let object = Object::create("zeCommandListDestroy", ze.zeCommandListDestroy, |list| {
            // SAFETY: the handles are valid, and the output is writable.
            unsafe { call!(ze.zeCommandListCreateImmediate(context, device, &queue, list)) }
        })?;
        Ok(Self {
            object: Arc::new(Signaller::own(object)),
            is_in_order,
            filler: filler.clone(),
            scope: scope.clone(),
        })
    }

    pub(super) fn regular(scope: &Scope, filler: &Arc<Filler>) -> Result<Self> {
        let (ze, context, device) = scope.raw();
        let is_in_order = scope
            .hardware
            .driver
            .since(ZE_API_VERSION_1_9, ze.zeCommandListIsImmediate)
            .is_some();
        let description = ze_command_list_desc_t {
            commandQueueGroupOrdinal: scope.hardware.compute_group,
            flags: if is_in_order {
                ZE_COMMAND_LIST_FLAG_IN_ORDER
            } else {
                0
            },
            ..Structure::blank()
        };
        let object = Object::create("zeCommandListDestroy", ze.zeCommandListDestroy, |list| {
            // SAFETY: the handles are valid, and the output is writable.
            unsafe { call!(ze.zeCommandListCreate(context, device, &description, list)) }
        })?;
        Ok(Self {
            object: Arc::new(Signaller::own(object)),
            is_in_order,
            filler: filler.clone(),
            scope: scope.clone(),
        })
    }

    /// No query tells whether a foreign list is in order, so it gets barriers.
    pub(super) fn foreign(scope: &Scope, filler: &Arc<Filler>, list: Handle) -> Self {
        Self {
            object: Arc::new(Signaller::foreign(list)),
            is_in_order: false,
            filler: filler.clone(),
            scope: scope.clone(),
        }
    }

    /// An event for this list to signal or await.
    pub(super) fn event(&self, role: Role) -> Result<Event> {
        Event::new(&self.scope, role, &self.object)
    }

    /// Signals `event`, if it is not null, after all earlier commands and before all later ones.
    pub(super) unsafe fn barrier(&self, event: ze_event_handle_t) -> Result<()> {
        let ze = self.scope.ze();
        // SAFETY: the caller's duty. With a wait list it would wait for that list alone.
        unsafe { call!(ze.zeCommandListAppendBarrier(self.object.raw(), event, 0, null_mut())) }
    }

    /// Makes the next command follow all earlier ones.
    pub(super) unsafe fn keep_order(&self) -> Result<()> {
        if self.is_in_order {
            return Ok(());
        }
        // SAFETY: the caller's duty.
        unsafe { self.barrier(null_mut()) }
    }

    pub(super) unsafe fn signal(&self) -> Result<Event> {
        let event = self.event(Role::Immediate)?;
        // SAFETY: the caller's duty.
        unsafe { self.barrier(event.raw()) }.map(|()| event)
    }

    pub(super) unsafe fn wait(&self, mut event: ze_event_handle_t) -> Result<()> {
        let ze = self.scope.ze();
        // SAFETY: the caller's duty.
        unsafe { call!(ze.zeCommandListAppendWaitOnEvents(self.object.raw(), 1, &mut event)) }
    }

    /// Appends `command`, which signals `event` if that is not null.
    pub(super) unsafe fn append(
        &self,
        command: Command<'_>,
        event: ze_event_handle_t,
    ) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe {
            self.keep_order()?;
            match command {
                Command::Launch(kernel) => self.launch(downcast(kernel)?, event),
                Command::Transfer(Transfer::Copy { src, dst, bytes }) => {
                    self.copy(src, dst, bytes, event)
                }
                Command::Transfer(Transfer::CopyRows { src, dst, rows }) => {
                    self.copy_rows(src, dst, rows, event)
                }
                Command::Transfer(Transfer::Fill {
                    dst,
                    pattern,
                    bytes,
                }) => match self.filler.bind(&self.scope, dst, pattern, bytes)? {
                    Some(kernel) => self.launch(&kernel, event),
                    None => self.fill(dst, pattern.shortest().bytes(), bytes, event),
                },
            }
        }
    }

    unsafe fn launch(&self, kernel: &Kernel, event: ze_event_handle_t) -> Result<()> {
        let (ze, list) = (self.scope.ze(), self.object.raw());
        let (kernel, groups) = (kernel.object.raw(), &kernel.groups);
        // SAFETY: the caller's duty. The driver copies the kernel's arguments.
        unsafe {
            call!(ze.zeCommandListAppendLaunchKernel(list, kernel, groups, event, 0, null_mut()))
        }
    }

    unsafe fn fill(
        &self,
        dst: Address,
        pattern: &[u8],
        bytes: usize,
        event: ze_event_handle_t,
    ) -> Result<()> {
        let (ze, list) = (self.scope.ze(), self.object.raw());
        // Intel's driver counts in 32 bits, unless the pattern is one byte.
        let step = if pattern.len() == 1 { bytes } else { 1 << 31 };
        for offset in (0..bytes).step_by(step) {
            let size = step.min(bytes - offset);
            let is_last = offset + size == bytes;
            // SAFETY: the caller's duty. The driver copies the pattern.
            unsafe {
                if is_last && offset > 0 {
                    self.keep_order()?;
                }
                call!(ze.zeCommandListAppendMemoryFill(
                    list,
                    dst.add(offset).pointer(),
                    pattern.as_ptr().cast(),
                    pattern.len(),
                    size,
                    if is_last { event } else { null_mut() },
                    0,
                    null_mut()
                ))?;
            }
        }
        Ok(())
    }

    unsafe fn copy(
        &self,
        src: Address,
        dst: Address,
        bytes: usize,
        event: ze_event_handle_t,
    ) -> Result<()> {
        let (ze, list) = (self.scope.ze(), self.object.raw());
        let (src, dst) = (src.pointer(), dst.pointer());
        // SAFETY: the caller's duty.
        unsafe {
            call!(ze.zeCommandListAppendMemoryCopy(list, dst, src, bytes, event, 0, null_mut()))
        }
    }

    unsafe fn copy_rows(
        &self,
        src: Address,
        dst: Address,
        rows: Rows,
        event: ze_event_handle_t,
    ) -> Result<()> {
        let (ze, list) = (self.scope.ze(), self.object.raw());
        let step = rows_per_call(rows);
        for first in (0..rows.count).step_by(step) {
            let count = step.min(rows.count - first);
            let (src, dst) = (
                src.add(first * rows.src_pitch),
                dst.add(first * rows.dst_pitch),
            );
            let is_last = first + count == rows.count;
            let event = if is_last { event } else { null_mut() };
            // SAFETY: the caller's duty. With more than one row, every size fits 32 bits.
            unsafe {
                if is_last && first > 0 {
                    self.keep_order()?;
                }
                if count == 1 {
                    self.copy(src, dst, rows.width, event)?;
                    continue;
                }
                let region = ze_copy_region_t {
                    width: rows.width as u32,
                    height: count as u32,
                    ..Default::default()
                };
                call!(ze.zeCommandListAppendMemoryCopyRegion(
                    list,
                    dst.pointer(),
                    &region,
                    rows.dst_pitch as u32,
                    0,
                    src.pointer(),
                    &region,
                    rows.src_pitch as u32,
                    0,
                    event,
                    0,
                    null_mut(),
                ))?;
            }
        }
        Ok(())
    }
}

/// Regions are described in 32 bits, and Intel's driver computes their extent in 32 bits too.
fn rows_per_call(rows: Rows) -> usize {
    (u32::MAX as usize / rows.src_pitch.max(rows.dst_pitch)).max(1)
}
