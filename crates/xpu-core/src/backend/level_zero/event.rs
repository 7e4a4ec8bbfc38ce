//! A Level Zero event.

use std::mem;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use xpu_sys::level_zero::*;

use super::call::{Object, call, check};
use super::context::{EventObject, Role, Scope};
use super::signaller::Signaller;
use crate::backend::command::{Handle, Timestamps};
use crate::backend::interface;
use crate::error::{Error, Result};
use crate::fork;

pub(super) struct Event {
    object: EventObject,
    /// `None` if it is foreign.
    origin: Option<(Role, Arc<Signaller>)>,
    scope: Scope,
}

impl Event {
    /// `list` is the only immediate list that will signal it.
    pub(super) fn new(scope: &Scope, role: Role, list: &Arc<Signaller>) -> Result<Self> {
        let object = scope.context.take_event(role)?;
        list.add(object.handle());
        Ok(Self {
            object,
            origin: Some((role, list.clone())),
            scope: scope.clone(),
        })
    }

    /// # Safety
    /// `event` is a host-visible event of the scope's context, and outlives the result.
    pub(super) unsafe fn adopt(scope: &Scope, event: Handle) -> Self {
        Self {
            object: Object::borrow(event),
            origin: None,
            scope: scope.clone(),
        }
    }

    pub(super) fn raw(&self) -> ze_event_handle_t {
        self.object.raw()
    }

    /// Whether it is complete within `timeout`.
    pub(super) fn wait_for(&self, timeout: Duration) -> Result<bool> {
        let ns = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
        // SAFETY: the event is valid and host-visible.
        match unsafe { (self.scope.ze().zeEventHostSynchronize)(self.raw(), ns) } {
            ZE_RESULT_NOT_READY => Ok(false),
            status => check("zeEventHostSynchronize", status).map(|()| true),
        }
    }

    /// # Safety
    /// No command that is still to finish signals or awaits the event.
    pub(super) unsafe fn reset(&self) -> Result<()> {
        let ze = self.scope.ze();
        // SAFETY: the caller's duty.
        unsafe { call!(ze.zeEventHostReset(self.raw())) }
    }
}

impl interface::Event for Event {
    fn handle(&self) -> Handle {
        self.object.handle()
    }

    fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is valid and host-visible.
        match unsafe { (self.scope.ze().zeEventQueryStatus)(self.raw()) } {
            ZE_RESULT_NOT_READY => Ok(false),
            status => check("zeEventQueryStatus", status).map(|()| true),
        }
    }

    fn wait(&self) -> Result<()> {
        let ze = self.scope.ze();
        // SAFETY: the event is valid and host-visible.
        unsafe { call!(ze.zeEventHostSynchronize(self.raw(), u64::MAX)) }
    }

    fn timestamps(&self) -> Result<Timestamps> {
        if self.origin.is_none() {
            return Err(Error::unsupported(
                "a foreign Level Zero event has no known timestamps",
            ));
        }
        let (ze, mut times) = (self.scope.ze(), ze_kernel_timestamp_result_t::default());
        // SAFETY: the event's pool records timestamps.
        unsafe { call!(ze.zeEventQueryKernelTimestamp(self.raw(), &mut times)) }?;
        // The other clock stops while the context is switched out, so queues do not share it.
        let ze_kernel_timestamp_data_t {
            kernelStart: start,
            kernelEnd: end,
        } = times.global;
        Ok(Timestamps {
            start,
            end,
            ..self.scope.hardware.clock
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Some((role, list)) = &self.origin
            && !fork::in_child()
        {
            let object = mem::replace(&mut self.object, Object::borrow(Handle(null_mut())));
            list.remove(object.handle(), || {
                self.scope.context.recycle_event(*role, object)
            });
        }
    }
}
