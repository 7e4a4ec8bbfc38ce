//! A command list's handle, which the events that it signals share.
//!
//! An event of Intel's driver points at the immediate list that signalled it, until the host has
//! waited for that very event or reset it. From release 26.18 either call writes through the pointer,
//! so the list must outlive the first of them.

use std::collections::HashSet;
use std::sync::Mutex;

use xpu_sys::level_zero::*;

use super::call::{Object, call};
use crate::backend::command::Handle;
use crate::backend::interface::release;
use crate::sync::lock;

/// An event may be marked a moment after its list is seen to be idle.
const PATIENCE_NS: u64 = 1_000_000_000;

pub(super) struct Signaller {
    list: Object<_ze_command_list_handle_t>,
    /// The live events of a foreign list, which sharing its handle does not keep alive.
    foreign_events: Option<Mutex<HashSet<Handle>>>,
}

impl Signaller {
    pub(super) fn own(list: Object<_ze_command_list_handle_t>) -> Self {
        Self {
            list,
            foreign_events: None,
        }
    }

    pub(super) fn foreign(list: Handle) -> Self {
        Self {
            list: Object::borrow(list),
            foreign_events: Some(Mutex::default()),
        }
    }

    pub(super) fn handle(&self) -> Handle {
        self.list.handle()
    }

    pub(super) fn raw(&self) -> ze_command_list_handle_t {
        self.list.raw()
    }

    pub(super) fn add(&self, event: Handle) {
        if let Some(events) = &self.foreign_events {
            lock(events).insert(event);
        }
    }

    /// Runs `reset` either wholly before [`Self::let_go`], or after it.
    pub(super) fn remove(&self, event: Handle, reset: impl FnOnce()) {
        let mut events = self.foreign_events.as_ref().map(lock);
        reset();
        if let Some(events) = &mut events {
            events.remove(&event);
        }
    }

    /// Makes it safe for the owner of an idle foreign list to destroy it.
    pub(super) fn let_go(&self, ze: &Loader) {
        let Some(events) = &self.foreign_events else {
            return;
        };
        release("a list's events", || {
            // SAFETY: an event leaves the set before it is recycled, and the set stays locked.
            let wait = |event: Handle| unsafe {
                call!(ze.zeEventHostSynchronize(event.0.cast(), PATIENCE_NS))
            };
            lock(events).drain().map(wait).fold(Ok(()), Result::and)
        });
    }
}
