//! A queue with its submit lock and sequence numbers.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::clock::Reading;
use super::health::Health;
use crate::backend::{Event, Queue};
use crate::error::{Error, ErrorKind, Result};
use crate::fork;
use crate::sync::{lock, unique_id};

/// The load between two checkpoints. A command weighs one.
const CHECKPOINT_LOAD: usize = 4096;
/// Held memory weighs one for this many bytes, which makes a checkpoint every 64 MiB.
const BYTES_PER_LOAD: usize = 16 << 10;
/// The host waits when it is more checkpoints than this ahead of the device.
const OPEN_CHECKPOINTS: usize = 2;
/// A wait that took this long is taken to have ended when the work did.
const LONG_WAIT: Duration = Duration::from_millis(100);

/// Something that is dropped once the work before it is complete.
pub(crate) type Held = Arc<dyn Send + Sync>;

/// A driver's event, which completes with everything up to `seq`.
pub(crate) struct Signal {
    pub(crate) event: Box<dyn Event>,
    pub(crate) seq: u64,
    /// As in [`Reading`].
    pending: Mutex<Instant>,
    complete: OnceLock<Instant>,
}

impl Signal {
    pub(crate) fn new(event: Box<dyn Event>, seq: u64) -> Arc<Self> {
        Arc::new(Self {
            event,
            seq,
            pending: Mutex::new(Instant::now()),
            complete: OnceLock::new(),
        })
    }

    fn note_pending(&self) {
        *lock(&self.pending) = Instant::now();
    }

    /// The timeline has reached this signal. A driver may mark the event itself a moment later.
    pub(crate) fn read(&self) -> Result<Reading> {
        self.event.wait()?;
        Ok(Reading {
            times: self.event.timestamps()?,
            pending: *lock(&self.pending),
            complete: *self.complete.get_or_init(Instant::now),
        })
    }
}

/// A position on a timeline.
#[derive(Clone)]
pub(crate) struct Mark {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) seq: u64,
}

impl Mark {
    pub(crate) fn is_done(&self) -> bool {
        self.timeline.has_reached(self.seq)
    }

    /// Blocks the host.
    pub(crate) fn wait(&self) -> Result<()> {
        let signal = self.timeline.signal_covering(self.seq)?;
        signal.map_or(Ok(()), |signal| self.timeline.wait(&signal))
    }
}

/// The latest use of something on each of several timelines.
#[derive(Default)]
pub(crate) struct Marks(pub(crate) SmallVec<[Mark; 2]>);

impl Marks {
    #[inline]
    pub(crate) fn note(&mut self, submission: &Submission<'_>) {
        let Submission { timeline, seq, .. } = *submission;
        match self
            .0
            .iter_mut()
            .find(|mark| Arc::ptr_eq(&mark.timeline, timeline))
        {
            Some(mark) => mark.seq = seq,
            None => {
                self.0.retain(|mark| !mark.is_done());
                self.0.push(Mark {
                    timeline: timeline.clone(),
                    seq,
                });
            }
        }
    }

    /// Drops `held` once every mark is passed.
    pub(crate) fn retire(&self, held: Held) {
        for mark in &self.0 {
            mark.timeline.hold_until(mark.seq, held.clone());
        }
    }
}

pub(crate) struct Timeline {
    id: u64,
    health: Arc<Health>,
    /// Written under the submit lock.
    submitted: AtomicU64,
    completed: AtomicU64,
    /// Written under the submit lock.
    load: AtomicUsize,
    poison: OnceLock<Error>,
    abandoned: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` once closed.
    queue: Option<Arc<dyn Queue>>,
    /// In order of sequence number.
    held: VecDeque<(u64, Held)>,
    /// How far along each other timeline this one has waited.
    waited: HashMap<u64, (Weak<Timeline>, u64)>,
    /// Serves everyone who waits for earlier work.
    last_signal: Weak<Signal>,
    checkpoints: VecDeque<Arc<Signal>>,
}

/// The submit lock, and the sequence number of what is enqueued under it.
pub(crate) struct Submission<'a> {
    pub(crate) timeline: &'a Arc<Timeline>,
    pub(crate) seq: u64,
    state: MutexGuard<'a, State>,
}

impl Timeline {
    /// Without a queue, the timeline only follows an adopted event.
    pub(crate) fn new(health: Arc<Health>, queue: Option<Arc<dyn Queue>>) -> Arc<Self> {
        Arc::new(Self {
            id: unique_id(),
            health,
            submitted: AtomicU64::new(0),
            completed: AtomicU64::new(0),
            load: AtomicUsize::new(0),
            poison: OnceLock::new(),
            abandoned: AtomicBool::new(false),
            state: Mutex::new(State {
                queue,
                ..State::default()
            }),
        })
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// The position after everything submitted so far.
    pub(crate) fn end(self: &Arc<Self>) -> Mark {
        Mark {
            timeline: self.clone(),
            seq: self.submitted(),
        }
    }

    /// The sequence number of the last submission.
    pub(crate) fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    pub(crate) fn has_reached(&self, seq: u64) -> bool {
        self.completed.load(Acquire) >= seq
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.health.check()?;
        self.poison.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    #[inline]
    pub(crate) fn begin(self: &Arc<Self>) -> Result<Submission<'_>> {
        self.check()?;
        let state = lock(&self.state);
        if state.queue.is_none() {
            return Err(closed());
        }
        let seq = self.submitted.load(Relaxed) + 1;
        self.submitted.store(seq, Release);
        let submission = Submission {
            timeline: self,
            seq,
            state,
        };
        submission.weigh(1);
        Ok(submission)
    }

    /// Keeps the host from running arbitrarily far ahead, which bounds the memory that the driver
    /// and this timeline hold for work in flight. Call it without a lock.
    #[inline]
    pub(crate) fn throttle(self: &Arc<Self>) -> Result<()> {
        if self.load.load(Relaxed) < CHECKPOINT_LOAD {
            Ok(())
        } else {
            self.checkpoint()
        }
    }

    #[cold]
    fn checkpoint(self: &Arc<Self>) -> Result<()> {
        let mut submission = self.begin()?;
        if self.load.swap(0, Relaxed) >= CHECKPOINT_LOAD {
            let signal = submission.signal()?;
            submission.state.checkpoints.push_back(signal);
        }
        let checkpoints = &submission.state.checkpoints;
        let overdue = checkpoints.iter().rev().nth(OPEN_CHECKPOINTS).cloned();
        drop(submission);
        overdue.map_or(Ok(()), |signal| self.wait(&signal))
    }

    /// A signal at or after `seq`, unless that is known to be complete.
    fn signal_covering(self: &Arc<Self>, seq: u64) -> Result<Option<Arc<Signal>>> {
        if self.has_reached(seq) {
            return Ok(None);
        }
        let last = self
            .check()
            .map(|()| lock(&self.state).last_signal.upgrade());
        if let Some(signal) = last.ok().flatten().filter(|signal| signal.seq >= seq) {
            return Ok(Some(signal));
        }
        match self.begin() {
            Ok(mut submission) => submission.signal().map(Some),
            // It was closed meanwhile.
            Err(_) if self.has_reached(seq) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Makes later work here wait, on the device, for `mark`.
    pub(crate) fn order_after(self: &Arc<Self>, mark: &Mark) -> Result<()> {
        if Arc::ptr_eq(self, &mark.timeline)
            || lock(&self.state).has_waited(&mark.timeline, mark.seq)
        {
            return Ok(());
        }
        let signal = mark.timeline.signal_covering(mark.seq)?;
        signal.map_or(Ok(()), |signal| {
            self.order_after_signal(&mark.timeline, &signal)
        })
    }

    pub(crate) fn order_after_signal(
        self: &Arc<Self>,
        other: &Arc<Self>,
        signal: &Arc<Signal>,
    ) -> Result<()> {
        let mut submission = self.begin()?;
        if !submission.follows(other, signal.seq) {
            submission.hold(signal.clone(), 0);
            // SAFETY: the lock is held, and the event is kept until this wait is over.
            let waiting = unsafe { submission.queue()?.wait(&*signal.event) };
            self.health.observe(waiting)?;
            submission.state.note_wait(other, signal.seq);
        }
        Ok(())
    }

    /// Blocks the host until one of this timeline's signals is complete.
    pub(crate) fn wait(&self, signal: &Signal) -> Result<()> {
        if !self.has_reached(signal.seq) {
            self.check()?;
            let start = Instant::now();
            self.confirm(signal.event.wait())?;
            if start.elapsed() > LONG_WAIT {
                signal.note_pending();
            }
            self.advance(signal.seq);
        }
        Ok(())
    }

    pub(crate) fn poll(&self, signal: &Signal) -> Result<bool> {
        if !self.has_reached(signal.seq) {
            self.check()?;
            if !self.confirm(signal.event.is_complete())? {
                signal.note_pending();
                return Ok(false);
            }
            self.advance(signal.seq);
        }
        Ok(true)
    }

    /// Waits for everything so far, even if poisoned: only that can release what is held.
    pub(crate) fn drain(&self) -> Result<()> {
        self.health.check()?;
        let (queue, seq) = {
            let state = lock(&self.state);
            (state.queue.clone(), self.submitted.load(Relaxed))
        };
        let start = Instant::now();
        match queue {
            Some(queue) => self.confirm(queue.finish())?,
            None if self.has_reached(seq) => {}
            None => return Err(self.poison.get().cloned().unwrap_or_else(closed)),
        }
        if start.elapsed() > LONG_WAIT {
            let last = lock(&self.state).last_signal.upgrade();
            if let Some(signal) = last.filter(|signal| signal.seq == seq) {
                signal.note_pending();
            }
        }
        self.advance(seq);
        Ok(())
    }

    /// Waits for all work and gives the queue back. If that fails, the caller must keep the timeline
    /// for another try, or [`leak`](Self::leak) it.
    pub(crate) fn close(&self) -> Result<()> {
        // Other threads can still add signals and waits, hence the loop.
        loop {
            // A passing failure should not cost a leak, hence the second try.
            self.drain().or_else(|_| self.drain())?;
            let mut state = lock(&self.state);
            if self.has_reached(self.submitted.load(Relaxed)) {
                let finished = std::mem::take(&mut *state);
                drop(state);
                // Another thread may still be in `drain`, and the owner of an adopted queue may
                // destroy it as soon as this returns.
                while finished
                    .queue
                    .as_ref()
                    .is_some_and(|queue| Arc::strong_count(queue) > 1)
                {
                    std::thread::yield_now();
                }
                return Ok(());
            }
        }
    }

    /// Closes without a wait, and so never frees the queue or what is held.
    pub(crate) fn leak(&self) {
        std::mem::forget(std::mem::take(&mut *lock(&self.state)));
    }

    /// Its stream is gone, though it could not be closed.
    pub(crate) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    /// Its failures are then reported to nobody, or they would fail the device's calls for good.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    pub(crate) fn is_closed(&self) -> bool {
        lock(&self.state).queue.is_none()
    }

    /// Drops `held` once `seq` is complete, and never if that cannot be confirmed.
    pub(crate) fn hold_until(&self, seq: u64, held: Held) {
        if fork::in_child() {
            return std::mem::forget(held);
        }
        let mut state = lock(&self.state);
        if self.has_reached(seq) {
            drop(state);
        } else if state.queue.is_some() {
            let position = state.held.partition_point(|&(other, _)| other <= seq);
            state.held.insert(position, (seq, held));
        } else {
            std::mem::forget(held);
        }
    }

    /// After a failed wait, nobody knows what is still running.
    fn confirm<T>(&self, result: Result<T>) -> Result<T> {
        self.health.observe(result).inspect_err(|error| {
            self.poison.get_or_init(|| {
                let error = error.clone().with_kind(ErrorKind::Poisoned);
                error.context("the stream is poisoned by an earlier failure")
            });
        })
    }

    fn advance(&self, seq: u64) {
        self.completed.fetch_max(seq, AcqRel);
        let mut state = lock(&self.state);
        let passed = state.held.partition_point(|&(other, _)| other <= seq);
        let held: Vec<_> = state.held.drain(..passed).collect();
        let passed = state
            .checkpoints
            .partition_point(|signal| signal.seq <= seq);
        let checkpoints: Vec<_> = state.checkpoints.drain(..passed).collect();
        if self.submitted.load(Relaxed) == seq {
            self.load.store(0, Relaxed);
        }
        // Their drops take other locks.
        drop(state);
        drop((held, checkpoints));
    }
}

impl State {
    fn has_waited(&self, other: &Timeline, seq: u64) -> bool {
        other.has_reached(seq)
            || self
                .waited
                .get(&other.id)
                .is_some_and(|&(_, waited)| waited >= seq)
    }

    fn note_wait(&mut self, other: &Arc<Timeline>, seq: u64) {
        let wait = (Arc::downgrade(other), seq);
        if self.waited.insert(other.id, wait).is_none() {
            self.waited.retain(|_, (other, _)| other.strong_count() > 0);
        }
    }
}

impl Submission<'_> {
    #[inline]
    pub(crate) fn queue(&self) -> Result<&dyn Queue> {
        self.state.queue.as_deref().ok_or_else(closed)
    }

    /// Whether what is enqueued now runs after position `seq` of `other`.
    #[inline]
    pub(crate) fn follows(&self, other: &Timeline, seq: u64) -> bool {
        std::ptr::eq(other, &**self.timeline) || self.state.has_waited(other, seq)
    }

    /// Keeps `held`, which pins `bytes` of memory, until this submission is complete.
    pub(crate) fn hold(&mut self, held: Held, bytes: usize) {
        self.state.held.push_back((self.seq, held));
        self.weigh(bytes / BYTES_PER_LOAD);
    }

    /// Counts `commands` more towards the next checkpoint.
    pub(crate) fn weigh(&self, commands: usize) {
        let load = &self.timeline.load;
        load.store(load.load(Relaxed) + commands, Relaxed);
    }

    /// Ends the submission with an event. Nothing may be enqueued under it afterwards.
    pub(crate) fn signal(&mut self) -> Result<Arc<Signal>> {
        // SAFETY: the lock is held, and `keep` holds the event until it is complete.
        let event = self
            .timeline
            .health
            .observe(unsafe { self.queue()?.signal() })?;
        let signal = self.keep(event);
        self.state.last_signal = Arc::downgrade(&signal);
        Ok(signal)
    }

    pub(crate) fn keep(&mut self, event: Box<dyn Event>) -> Arc<Signal> {
        let signal = Signal::new(event, self.seq);
        self.hold(signal.clone(), 0);
        signal
    }
}

fn closed() -> Error {
    Error::new(
        ErrorKind::Poisoned,
        "the stream was dropped before its work could be confirmed",
    )
}

#[cfg(test)]
impl Timeline {
    pub(crate) fn remembered_waits(&self) -> usize {
        lock(&self.state).waited.len()
    }
}
