//! What an opened device owns: its allocators and its streams.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::abandoned::Abandoned;
use super::spares::Spares;
use crate::allocator::{Allocator, Block, Reclaim};
use crate::backend::{self, Handle, Queue, Space};
use crate::error::Result;
use crate::fork;
use crate::kinds::Priority;
use crate::order::{Health, Timeline};
use crate::profiler::Profiler;
use crate::properties::Properties;
use crate::settings;
use crate::sync::lock;

const POOL_SIZE: usize = 32;

/// The ownership of a stream. When the last one drops, the stream finishes and closes; usage
/// records keep only its timeline.
pub(crate) struct Lease {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) priority: Priority,
    pub(crate) handle: Handle,
    pub(crate) profiler: Profiler,
    pub(crate) spares: Arc<Spares>,
    allocator: Arc<Allocator>,
    /// `None` for an adopted queue, whose owner may destroy it after the drop.
    abandoned: Option<Arc<Abandoned>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if fork::in_child() {
            return;
        }
        if let Err(error) = self.timeline.close() {
            tracing::warn!(%error, "could not release a stream");
            match &self.abandoned {
                Some(abandoned) => abandoned.keep(self.timeline.clone()),
                None => self.timeline.leak(),
            }
        }
        backend::release("a stream's memory", || {
            let id = self.timeline.id();
            self.spares.discard(|stream| stream == id);
            self.allocator.orphan(id)
        });
    }
}

#[derive(Default)]
struct StreamPool {
    slots: [Mutex<Option<Arc<Lease>>>; POOL_SIZE],
    handed_out: AtomicUsize,
}

pub(crate) struct Runtime {
    pub(crate) raw: Arc<dyn backend::Device>,
    pub(crate) allocator: Arc<Allocator>,
    pub(crate) pinned: Arc<Allocator>,
    spares: Arc<Spares>,
    health: Arc<Health>,
    pools: [StreamPool; 3],
    timelines: Mutex<Vec<Weak<Timeline>>>,
    abandoned: Arc<Abandoned>,
}

impl Runtime {
    pub(super) fn new(
        raw: Arc<dyn backend::Device>,
        health: Arc<Health>,
        properties: &Properties,
    ) -> Result<Self> {
        let caching = settings::switch("XPU_ALLOCATOR_CACHE")?.unwrap_or(true);
        let allocator = Allocator::new(raw.clone(), properties, caching);
        Ok(Self {
            abandoned: Abandoned::new(allocator.clone()),
            allocator,
            pinned: Allocator::new(raw.clone(), properties, true),
            raw,
            spares: Arc::default(),
            health,
            pools: Default::default(),
            timelines: Mutex::default(),
        })
    }

    fn lease(&self, queue: Arc<dyn Queue>, priority: Priority, is_ours: bool) -> Arc<Lease> {
        let handle = queue.handle();
        let timeline = Timeline::new(self.health.clone(), Some(queue));
        let mut timelines = lock(&self.timelines);
        timelines.retain(|timeline| timeline.strong_count() > 0);
        timelines.push(Arc::downgrade(&timeline));
        let allocator = self.allocator.clone();
        Arc::new(Lease {
            timeline,
            priority,
            handle,
            profiler: Profiler::default(),
            spares: self.spares.clone(),
            allocator,
            abandoned: is_ours.then(|| self.abandoned.clone()),
        })
    }

    pub(crate) fn adopted(&self, queue: Arc<dyn Queue>) -> Arc<Lease> {
        self.lease(queue, Priority::Normal, false)
    }

    pub(crate) fn dedicated(&self, priority: Priority) -> Result<Arc<Lease>> {
        Ok(self.lease(self.raw.create_queue(priority)?, priority, true))
    }

    /// The stream that is current until a thread chooses another.
    pub(crate) fn default_stream(&self) -> Result<Arc<Lease>> {
        self.pooled(Priority::Normal, 0)
    }

    /// Starts after the default stream, so that the first streams asked for run beside it.
    pub(crate) fn next_stream(&self, priority: Priority) -> Result<Arc<Lease>> {
        let turn = self.pools[priority as usize]
            .handed_out
            .fetch_add(1, Ordering::Relaxed);
        self.pooled(priority, (turn + 1) % POOL_SIZE)
    }

    /// A poisoned stream leaves the pool, so that one failure does not spoil its slot for good.
    fn pooled(&self, priority: Priority, slot: usize) -> Result<Arc<Lease>> {
        let mut slot = lock(&self.pools[priority as usize].slots[slot]);
        if let Some(lease) = slot.as_ref().filter(|lease| lease.timeline.check().is_ok()) {
            return Ok(lease.clone());
        }
        let lease = self.dedicated(priority)?;
        let poisoned = slot.replace(lease.clone());
        drop(slot);
        drop(poisoned);
        Ok(lease)
    }

    /// Pinned host memory that no command is using.
    pub(crate) fn staging(&self, bytes: usize) -> Result<Arc<Block>> {
        self.pinned
            .allocate(Space::Staging, bytes, None, self)
            .map(Arc::new)
    }
}

impl Reclaim for Runtime {
    /// Waits for every stream even if one fails, and reports the first failure.
    fn synchronize(&self) -> Result<()> {
        self.abandoned.close();
        let timelines: Vec<_> = lock(&self.timelines)
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        timelines
            .iter()
            .filter(|timeline| !timeline.is_closed() && !timeline.is_abandoned())
            .map(|timeline| timeline.drain())
            .fold(Ok(()), Result::and)
    }

    /// Waiting first lets go of the blocks that streams hold for work in flight.
    fn empty_cache(&self) -> Result<()> {
        self.spares.discard(|_| true);
        self.synchronize()
            .and(self.allocator.empty_cache())
            .and(self.pinned.empty_cache())
    }
}
