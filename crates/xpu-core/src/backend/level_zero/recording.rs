//! A graph's commands in a regular command list, which runs in a stream's order.

use std::ptr::null_mut;
use std::time::Duration;

use xpu_sys::level_zero::*;

use super::call::{Object, call, check};
use super::context::{Role, Scope};
use super::event::Event;
use super::list::List;
use crate::backend::interface::{Command, Event as _};
use crate::error::{ErrorKind, Result};
use crate::fork;

type AppendLists = unsafe extern "C" fn(
    ze_command_list_handle_t,
    u32,
    *mut ze_command_list_handle_t,
    ze_event_handle_t,
    u32,
    *mut ze_event_handle_t,
) -> ze_result_t;

pub(super) struct Recording {
    list: List,
    route: Route,
    /// Signalled once the stream has passed the list.
    done: Event,
    state: State,
}

enum Route {
    /// The driver appends the list to the stream's own.
    Append(AppendLists),
    Splice(Splice),
}

/// The list runs on a command queue, and two events put it in the stream's order: it waits for
/// `begin`, which the stream signals, and signals `end`, which the stream awaits.
struct Splice {
    queue: Object<_ze_command_queue_handle_t>,
    begin: Event,
    end: Event,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    /// A run has been started, and not yet seen to be over.
    Running,
    /// A run failed halfway, so nothing tells when the list and its events are free again.
    Broken,
}

impl Recording {
    /// # Safety
    /// The kernels are bound, and all that `commands` name outlives the recording.
    pub(super) unsafe fn new<'a>(
        stream: &List,
        queue: ze_command_queue_desc_t,
        commands: impl Iterator<Item = Command<'a>>,
    ) -> Result<Self> {
        let scope = &stream.scope;
        let (ze, driver) = (scope.ze(), &scope.hardware.driver);
        let append = ze.zeCommandListImmediateAppendCommandListsExp.filter(|_| {
            stream.is_in_order && driver.has(ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME)
        });
        let recording = Self {
            route: match append {
                Some(append) => Route::Append(append),
                None => Route::Splice(Splice::new(stream, queue)?),
            },
            list: List::regular(scope, &stream.filler)?,
            done: stream.event(Role::Immediate)?,
            state: State::Idle,
        };
        let list = &recording.list;
        // SAFETY: no other thread knows the list; the rest is the caller's duty.
        unsafe {
            if let Route::Splice(splice) = &recording.route {
                list.wait(splice.begin.raw())?;
            }
            for command in commands {
                list.append(command, null_mut())?;
            }
            match &recording.route {
                Route::Splice(splice) => list.barrier(splice.end.raw())?,
                Route::Append(_) => list.keep_order()?,
            }
            call!(ze.zeCommandListClose(list.object.raw()))?;
        }
        Ok(recording)
    }

    pub(super) fn is_broken(&self) -> bool {
        self.state == State::Broken
    }

    /// Whether it may run again, after waiting up to `patience` for its last run.
    pub(super) fn is_idle_within(&mut self, patience: Duration) -> Result<bool> {
        if self.state == State::Running
            && (self.done.is_complete()? || !patience.is_zero() && self.done.wait_for(patience)?)
        {
            if let Route::Splice(splice) = &self.route {
                splice.wait_for_queue(&self.list.scope)?;
            }
            self.state = State::Idle;
        }
        Ok(self.state == State::Idle)
    }

    /// # Safety
    /// It is idle and was made for `stream`, which no other thread appends to meanwhile. It outlives
    /// that stream's work so far.
    pub(super) unsafe fn run(&mut self, stream: &List) -> Result<()> {
        // SAFETY: no command is left that names the event.
        unsafe { self.done.reset() }?;
        self.state = State::Broken;
        let (mut list, done) = (self.list.object.raw(), self.done.raw());
        // SAFETY: the caller's duty.
        unsafe {
            match &self.route {
                Route::Append(append) => check(
                    "zeCommandListImmediateAppendCommandListsExp",
                    append(stream.object.raw(), 1, &mut list, done, 0, null_mut()),
                )?,
                Route::Splice(splice) => {
                    splice.run(list, stream)?;
                    stream.barrier(done)?;
                }
            }
        }
        self.state = State::Running;
        Ok(())
    }
}

impl Splice {
    fn new(stream: &List, queue: ze_command_queue_desc_t) -> Result<Self> {
        let (ze, context, device) = stream.scope.raw();
        Ok(Self {
            queue: Object::create(
                "zeCommandQueueDestroy",
                ze.zeCommandQueueDestroy,
                |created| {
                    // SAFETY: the handles are valid, and the output is writable.
                    unsafe { call!(ze.zeCommandQueueCreate(context, device, &queue, created)) }
                },
            )?,
            begin: stream.event(Role::Regular)?,
            end: stream.event(Role::Regular)?,
        })
    }

    /// # Safety
    /// As [`Recording::run`].
    unsafe fn run(&self, mut list: ze_command_list_handle_t, stream: &List) -> Result<()> {
        let (ze, queue) = (stream.scope.ze(), self.queue.raw());
        // SAFETY: no command is left that names the events; the rest is the caller's duty. Each
        // wait is submitted after its signal, so nothing deadlocks if both share an engine.
        unsafe {
            self.begin.reset()?;
            self.end.reset()?;
            stream.barrier(self.begin.raw())?;
            call!(ze.zeCommandQueueExecuteCommandLists(queue, 1, &mut list, null_mut()))?;
            stream.wait(self.end.raw()).or_else(|error| {
                // The list now runs apart from the stream. If it cannot be waited for either, only
                // giving up on the device keeps its memory from being freed.
                self.wait_for_queue(&stream.scope)
                    .map_err(|error| error.with_kind(ErrorKind::DeviceLost))?;
                Err(error)
            })
        }
    }

    fn wait_for_queue(&self, scope: &Scope) -> Result<()> {
        let ze = scope.ze();
        // SAFETY: the queue is valid.
        unsafe { call!(ze.zeCommandQueueSynchronize(self.queue.raw(), u64::MAX)) }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // The stream has passed `end`, but the queue may not have let go of the list yet.
        let Route::Splice(splice) = &mut self.route else {
            return;
        };
        if fork::in_child() || self.state == State::Idle {
            return;
        }
        // A passing failure should not cost a leak, hence the second try.
        let wait = || splice.wait_for_queue(&self.list.scope);
        if let Err(error) = wait().or_else(|_| wait()) {
            tracing::warn!(%error, "leaking a graph");
            splice.queue.leak();
            std::mem::forget(self.list.object.clone());
            std::mem::forget((self.list.filler.clone(), self.list.scope.clone()));
        }
    }
}
