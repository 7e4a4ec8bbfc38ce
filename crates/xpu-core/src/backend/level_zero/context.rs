//! A Level Zero context, and the events that its devices share.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use xpu_sys::level_zero::*;

use super::call::{Object, Structure, call};
use super::driver::Driver;
use super::hardware::Hardware;
use crate::backend::command::Handle;
use crate::backend::interface;
use crate::error::Result;
use crate::sync::lock;

const EVENTS_PER_POOL: u32 = 256;

pub(super) type EventObject = Object<_ze_event_handle_t>;

/// Events for the two roles are kept apart. From Xe2 on, Intel's driver turns an event that an
/// in-order immediate list signals first into a position of that list. No reset undoes that, and a
/// regular list cannot wait for such an event.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// Only immediate lists name it.
    Immediate,
    /// A regular list names it before any list signals it.
    Regular,
}

pub(super) struct Context {
    events: Mutex<Events>,
    object: Object<_ze_context_handle_t>,
    ze: &'static Loader,
}

#[derive(Default)]
struct Events {
    /// Reset, and waited for by nothing. By [`Role`].
    spare: [Vec<EventObject>; 2],
    pools: Vec<Object<_ze_event_pool_handle_t>>,
    /// The places in the last pool that have never held an event.
    unused: u32,
}

impl Context {
    pub(super) fn new(driver: &Driver) -> Result<Self> {
        let ze = driver.ze;
        let object = Object::create("zeContextDestroy", ze.zeContextDestroy, |context| {
            // SAFETY: the driver is valid, and the output is writable.
            unsafe { call!(ze.zeContextCreate(driver.raw(), &Structure::blank(), context)) }
        });
        Ok(Self::around(ze, object?))
    }

    pub(super) fn around(ze: &'static Loader, object: Object<_ze_context_handle_t>) -> Self {
        Self {
            events: Mutex::default(),
            object,
            ze,
        }
    }

    /// An event that is not signalled, that the host can wait for, and that records times.
    pub(super) fn take_event(&self, role: Role) -> Result<EventObject> {
        let ze = self.ze;
        // Held throughout, since one pool's events must not be created at once.
        let mut events = lock(&self.events);
        if let Some(event) = events.spare[role as usize].pop() {
            return Ok(event);
        }
        if events.unused == 0 {
            events.pools.push(self.create_pool()?);
            events.unused = EVENTS_PER_POOL;
        }
        let pool = events.pools.last().map_or(null_mut(), Object::raw);
        let description = ze_event_desc_t {
            index: EVENTS_PER_POOL - events.unused,
            signal: ZE_EVENT_SCOPE_FLAG_HOST,
            wait: ZE_EVENT_SCOPE_FLAG_HOST,
            ..Structure::blank()
        };
        let event = Object::create("zeEventDestroy", ze.zeEventDestroy, |event| {
            // SAFETY: the pool is valid, and has no event at this index.
            unsafe { call!(ze.zeEventCreate(pool, &description, event)) }
        })?;
        events.unused -= 1;
        Ok(event)
    }

    /// Takes back an event that the device is done with. It is reset at once, while the list that
    /// signalled it is still there.
    pub(super) fn recycle_event(&self, role: Role, event: EventObject) {
        let ze = self.ze;
        // SAFETY: nothing uses the event any more.
        let reset = || unsafe { call!(ze.zeEventHostReset(event.raw())) };
        // Its place in the pool is never used again if it is destroyed, hence the second try.
        let outcome = reset().or_else(|_| reset());
        let mut events = lock(&self.events);
        match outcome {
            Ok(()) => events.spare[role as usize].push(event),
            Err(error) => {
                tracing::warn!(%error, "could not reset an event");
                drop(event);
            }
        }
    }

    fn create_pool(&self) -> Result<Object<_ze_event_pool_handle_t>> {
        let (ze, context) = (self.ze, self.object.raw());
        let description = ze_event_pool_desc_t {
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE | ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP,
            count: EVENTS_PER_POOL,
            ..Structure::blank()
        };
        Object::create("zeEventPoolDestroy", ze.zeEventPoolDestroy, |pool| {
            // SAFETY: the context is valid. Without a list, every device sees the pool.
            unsafe { call!(ze.zeEventPoolCreate(context, &description, 0, null_mut(), pool)) }
        })
    }
}

impl interface::Context for Context {
    fn handle(&self) -> Handle {
        self.object.handle()
    }
}

/// A device in a context: what every object needs, and keeps alive.
#[derive(Clone)]
pub(super) struct Scope {
    pub(super) hardware: Arc<Hardware>,
    pub(super) context: Arc<Context>,
}

impl Scope {
    pub(super) fn ze(&self) -> &'static Loader {
        self.context.ze
    }

    pub(super) fn raw(&self) -> (&'static Loader, ze_context_handle_t, ze_device_handle_t) {
        (self.ze(), self.context.object.raw(), self.hardware.raw())
    }
}
