//! A stream's queue: an immediate command list.

use std::ptr::{self, null_mut};
use std::sync::{Arc, Mutex, MutexGuard};

use xpu_sys::level_zero::*;

use super::call::{Structure, check};
use super::context::{Role, Scope};
use super::event::Event;
use super::filler::Filler;
use super::graph::Graph;
use super::list::List;
use super::recording::Recording;
use crate::backend::command::{Address, Handle};
use crate::backend::interface::{self, Command, Event as _, downcast};
use crate::error::{Error, Result};
use crate::kinds::{MemoryKind, Priority};
use crate::sync::lock;

pub(super) struct Queue {
    list: List,
    priority: Priority,
    /// Counts them, and guards the list: `finish` uses it without the stream's submit lock.
    appends: Mutex<u64>,
    /// Events of `finish` whose wait failed. The device may still signal them.
    unconfirmed: Mutex<Vec<Event>>,
}

impl Queue {
    pub(super) fn new(scope: &Scope, filler: &Arc<Filler>, priority: Priority) -> Result<Self> {
        let list = List::immediate(scope, filler, description(scope, priority))?;
        Ok(Self {
            list,
            priority,
            appends: Mutex::new(0),
            unconfirmed: Mutex::default(),
        })
    }

    /// Drivers before version 1.9 cannot say what a list is, and are taken on trust.
    ///
    /// # Safety
    /// `handle` is a command list, and outlives the result.
    pub(super) unsafe fn adopt(
        scope: &Scope,
        filler: &Arc<Filler>,
        handle: Handle,
    ) -> Result<Self> {
        let (ze, context, device) = scope.raw();
        let queries = (
            ze.zeCommandListIsImmediate,
            ze.zeCommandListGetDeviceHandle,
            ze.zeCommandListGetContextHandle,
        );
        if let (Some(get_immediate), Some(get_device), Some(get_context)) = queries
            && scope.hardware.driver.implements(ZE_API_VERSION_1_9)
        {
            let (list, mut immediate, mut its_device, mut its_context) =
                (handle.0.cast(), 0, null_mut(), null_mut());
            // SAFETY: the list is valid, and the outputs are writable.
            unsafe {
                check(
                    "zeCommandListIsImmediate",
                    get_immediate(list, &mut immediate),
                )?;
                check(
                    "zeCommandListGetDeviceHandle",
                    get_device(list, &mut its_device),
                )?;
                check(
                    "zeCommandListGetContextHandle",
                    get_context(list, &mut its_context),
                )?;
            }
            if immediate == 0 {
                return Err(Error::invalid("the command list is not an immediate one"));
            } else if its_device != device {
                return Err(Error::invalid("the command list belongs to another device"));
            } else if its_context != context {
                return Err(Error::invalid(
                    "the command list belongs to another context; adopt that with Device::with_raw_context",
                ));
            }
        }
        Ok(Self {
            list: List::foreign(scope, filler, handle),
            priority: Priority::Normal,
            appends: Mutex::new(0),
            unconfirmed: Mutex::default(),
        })
    }

    fn begin_append(&self) -> MutexGuard<'_, u64> {
        let mut appends = lock(&self.appends);
        *appends += 1;
        appends
    }

    /// Has the driver wait for the list. Once that is idle, the driver prints its kernels' output
    /// and tidies it up, without a lock of its own. Returns false if the driver cannot or the time
    /// runs out.
    fn synchronize(&self, _alone: &MutexGuard<'_, u64>, timeout: u64) -> Result<bool> {
        let (ze, driver) = (self.list.scope.ze(), &self.list.scope.hardware.driver);
        let Some(synchronize) = driver.since(ZE_API_VERSION_1_6, ze.zeCommandListHostSynchronize)
        else {
            return Ok(false);
        };
        // SAFETY: the list is immediate, and the lock is held.
        match unsafe { synchronize(self.list.object.raw(), timeout) } {
            ZE_RESULT_NOT_READY => Ok(false),
            status => check("zeCommandListHostSynchronize", status).map(|()| true),
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.list.object.let_go(self.list.scope.ze());
    }
}

fn description(scope: &Scope, priority: Priority) -> ze_command_queue_desc_t {
    ze_command_queue_desc_t {
        ordinal: scope.hardware.compute_group,
        mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
        priority: match priority {
            Priority::Low => ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_LOW,
            Priority::Normal => ZE_COMMAND_QUEUE_PRIORITY_NORMAL,
            Priority::High => ZE_COMMAND_QUEUE_PRIORITY_PRIORITY_HIGH,
        },
        ..Structure::blank()
    }
}

impl interface::Queue for Queue {
    fn handle(&self) -> Handle {
        self.list.object.handle()
    }

    unsafe fn enqueue(
        &self,
        command: Command<'_>,
        timed: bool,
    ) -> Result<Option<Box<dyn interface::Event>>> {
        let event = timed
            .then(|| self.list.event(Role::Immediate))
            .transpose()?;
        let _appending = self.begin_append();
        // SAFETY: the lock is held; the rest is the caller's duty.
        unsafe {
            self.list
                .append(command, event.as_ref().map_or(null_mut(), Event::raw))
        }?;
        Ok(event.map(|event| Box::new(event) as _))
    }

    /// The driver is never given pageable memory: it could not be made to let go after a failed
    /// wait. Host memory needs no driver, and neither does shared memory that never moves.
    fn copies_directly(&self, kind: MemoryKind) -> bool {
        let is_integrated = self.list.scope.hardware.identity.integrated == Some(true);
        kind == MemoryKind::Host || kind == MemoryKind::Shared && is_integrated
    }

    unsafe fn copy_blocking(&self, src: Address, dst: Address, bytes: usize) -> Result<()> {
        self.finish()?;
        // SAFETY: both ends are host memory of `bytes` bytes, and the stream is idle and locked.
        unsafe {
            ptr::copy_nonoverlapping::<u8>(src.pointer().cast(), dst.pointer().cast(), bytes)
        };
        Ok(())
    }

    unsafe fn signal(&self) -> Result<Box<dyn interface::Event>> {
        let _appending = self.begin_append();
        // SAFETY: the lock is held.
        Ok(Box::new(unsafe { self.list.signal() }?))
    }

    unsafe fn wait(&self, event: &dyn interface::Event) -> Result<()> {
        let _appending = self.begin_append();
        // SAFETY: the lock is held; the rest is the caller's duty.
        unsafe { self.list.wait(event.handle().0.cast()) }
    }

    unsafe fn lend(&self, foreign: &mut dyn FnMut()) -> Result<()> {
        let _appending = self.begin_append();
        // SAFETY: the lock is held.
        unsafe { self.list.keep_order() }.map(|()| foreign())
    }

    unsafe fn record(&self, commands: &[Command<'_>]) -> Result<Option<Box<dyn interface::Graph>>> {
        let queue = description(&self.list.scope, self.priority);
        // SAFETY: the caller's duty.
        let first = unsafe { Recording::new(&self.list, queue, commands.iter().copied()) }?;
        Ok(Some(Box::new(Graph::new(first))))
    }

    unsafe fn replay(
        &self,
        graph: &dyn interface::Graph,
        commands: &mut dyn Iterator<Item = Command<'_>>,
    ) -> Result<bool> {
        let queue = description(&self.list.scope, self.priority);
        let _appending = self.begin_append();
        // SAFETY: the lock is held; the rest is the caller's duty.
        unsafe { downcast::<Graph>(graph)?.replay(&self.list, queue, commands) }
    }

    /// The long wait is for an event, so that other threads can append meanwhile.
    fn finish(&self) -> Result<()> {
        let appends = self.begin_append();
        if self.synchronize(&appends, 0)? {
            return Ok(());
        }
        // SAFETY: the lock is held, and the event lives until it is complete.
        let (event, position) = (unsafe { self.list.signal() }?, *appends);
        drop(appends);
        event
            .wait()
            .inspect_err(|_| lock(&self.unconfirmed).push(event))?;
        let appends = lock(&self.appends);
        let timeout = if *appends == position { u64::MAX } else { 0 };
        self.synchronize(&appends, timeout).map(drop)
    }
}
