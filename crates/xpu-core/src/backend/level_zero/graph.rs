//! Graphs as regular command lists.
//!
//! A list must not be submitted while it runs, since the driver rewrites its end each time. So a
//! graph that is replayed back to back is recorded several times, and the recordings take turns.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use xpu_sys::level_zero::ze_command_queue_desc_t;

use super::list::List;
use super::recording::Recording;
use crate::backend::interface::{self, Command};
use crate::error::{ErrorKind, Result};
use crate::sync::lock;

/// Two would keep the device busy. The others cover a host thread that wakes late.
const MOST_RECORDINGS: usize = 4;
/// How long a replay waits for a recording. The stream may be waiting for something that the host
/// does only later, so the wait must end.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Graph(Mutex<Turns>);

struct Turns {
    /// In the order in which they last ran.
    recordings: VecDeque<Recording>,
    /// The last replay waited in vain, so the next one only looks.
    is_stalled: bool,
}

impl interface::Graph for Graph {}

impl Graph {
    pub(super) fn new(first: Recording) -> Self {
        Self(Mutex::new(Turns {
            recordings: [first].into(),
            is_stalled: false,
        }))
    }

    /// Declines if every recording stays in use.
    ///
    /// # Safety
    /// The graph was recorded from `commands` for `stream`, which no other thread appends to
    /// meanwhile. It outlives that stream's work so far.
    pub(super) unsafe fn replay<'a>(
        &self,
        stream: &List,
        queue: ze_command_queue_desc_t,
        commands: impl Iterator<Item = Command<'a>>,
    ) -> Result<bool> {
        let Turns {
            recordings,
            is_stalled,
        } = &mut *lock(&self.0);
        let may_grow = recordings.len() < MOST_RECORDINGS;
        let patience = if may_grow || *is_stalled {
            Duration::ZERO
        } else {
            PATIENCE
        };
        let mut free = recordings.iter().position(|known| !known.is_broken());
        if let Some(oldest) = free
            && !recordings[oldest].is_idle_within(patience)?
        {
            free = None;
        }
        *is_stalled = free.is_none() && !may_grow;
        let recording = match free.and_then(|oldest| recordings.remove(oldest)) {
            Some(recording) => recording,
            None if *is_stalled => return Ok(false),
            // SAFETY: the caller's duty.
            None => match unsafe { Recording::new(stream, queue, commands) } {
                Ok(recording) => recording,
                Err(error) if error.kind() == ErrorKind::DeviceLost => return Err(error),
                Err(error) => {
                    tracing::warn!(%error, "could not record a graph again, so a loop replays it");
                    return Ok(false);
                }
            },
        };
        // SAFETY: the recording is idle, and is kept even if its run fails; the rest is the caller's duty.
        unsafe { recordings.push_back_mut(recording).run(stream) }.map(|()| true)
    }
}
