//! The stream-ordered caching allocator.
//!
//! Each stream has its own pools. A block returns to its pool while work on that stream may still
//! use it, which is sound because the next owner starts after that work. Staging memory belongs to
//! no stream, and returns only when it is idle.
//!
//! The cache grows up to a [ceiling](bound). There, a request that its pool cannot serve takes an
//! unused segment from another stream, or else the segments that were used longest ago go back to
//! the driver. Both happen only on a miss, so a loop that has what it needs pays for neither.

mod books;
mod bound;
mod policy;
mod pool;
mod stats;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use books::{Books, PoolKey, Request, Unused};
use policy::Plan;
use pool::{Segment, Span};
pub use stats::{Gauge, MemoryStats};

use crate::backend::{self, Address, Space};
use crate::error::{Error, ErrorKind, Result};
use crate::fork;
use crate::kinds::MemoryKind;
use crate::order::Timeline;
use crate::properties::Properties;
use crate::sync::lock;

/// How an allocator gets back memory that is held outside it.
pub(crate) trait Reclaim {
    /// Waits for every stream, which lets go of the blocks that they hold for work in flight.
    fn synchronize(&self) -> Result<()>;
    /// Gives all memory that can be spared back to the driver.
    fn empty_cache(&self) -> Result<()>;
}

pub(crate) struct Allocator {
    device: Arc<dyn backend::Device>,
    largest_allocation: usize,
    global_memory: u64,
    caching: bool,
    books: Mutex<Books>,
    /// Held by whoever is making room under the ceiling, and taken before `books`. Without it, a
    /// second thread would find nothing to release while the first waits, and pass the ceiling.
    trimming: Mutex<()>,
}

/// A piece of a segment, which returns to its pool on drop.
pub(crate) struct Block {
    allocator: Arc<Allocator>,
    key: PoolKey,
    span: Span,
    requested: usize,
    rounded: usize,
    /// These change only under the allocator's lock.
    owned: AtomicBool,
    retired: AtomicBool,
    pub(crate) address: Address,
}

/// One stream's failure keeps only that stream's memory, and need not fail an allocation.
fn unless_lost(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::DeviceLost => return Err(error),
        Err(error) => tracing::warn!(%error, "could not release all of the cache"),
        Ok(()) => {}
    }
    Ok(())
}

/// Shared memory is left out, since it is meant to move.
fn is_on_device(space: Space) -> bool {
    use MemoryKind::{ClMem, Device, Svm};
    matches!(space, Space::Buffer(Device | Svm | ClMem))
}

impl Allocator {
    pub(crate) fn new(
        device: Arc<dyn backend::Device>,
        properties: &Properties,
        caching: bool,
    ) -> Arc<Self> {
        let largest_allocation = properties.max_allocation.min(1 << 62) as usize;
        Arc::new(Self {
            device,
            largest_allocation,
            global_memory: properties.global_memory,
            caching,
            books: Mutex::default(),
            trimming: Mutex::default(),
        })
    }

    /// `bytes` is not zero. On a shortage, the cache is emptied before the one retry.
    pub(crate) fn allocate(
        self: &Arc<Self>,
        space: Space,
        bytes: usize,
        timeline: Option<&Arc<Timeline>>,
        runtime: &dyn Reclaim,
    ) -> Result<Block> {
        if bytes > self.largest_allocation {
            let message = format!(
                "too large: the device allows {} bytes at most",
                self.largest_allocation
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let plan = Plan::new(space, bytes, self.largest_allocation, self.caching);
        let key = PoolKey {
            stream: timeline.map(|timeline| timeline.id()),
            space,
            class: plan.class,
        };
        let request = Request {
            key,
            timeline,
            plan,
            bytes,
            is_retry: false,
        };
        let cached = lock(&self.books).take(&request);
        let (span, address) = cached.map_or_else(|| self.miss(request, runtime), Ok)?;
        Ok(Block {
            allocator: self.clone(),
            key,
            span,
            requested: bytes,
            rounded: plan.block,
            owned: AtomicBool::new(true),
            retired: AtomicBool::new(false),
            address,
        })
    }

    #[cold]
    fn miss(&self, request: Request<'_>, runtime: &dyn Reclaim) -> Result<(Span, Address)> {
        match self.provide(&request, runtime) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let bytes = request.bytes;
                tracing::info!(bytes, %error, "releasing the cache to retry an allocation");
                lock(&self.books).stats.retries += 1;
                unless_lost(runtime.empty_cache())?;
                let plan = request.plan.frugal();
                self.provide(
                    &Request {
                        plan,
                        is_retry: true,
                        ..request
                    },
                    runtime,
                )
                .map_err(|error| self.with_sizes(error))
            }
            result => result,
        }
    }

    /// Finds the request's pool a segment, by the cheapest way that stays under the ceiling. The
    /// books are unlocked for each wait, so each round looks at them afresh.
    fn provide(&self, request: &Request<'_>, runtime: &dyn Reclaim) -> Result<(Span, Address)> {
        let (mut trimming, mut has_synchronized, mut wanted) = (None, false, None);
        loop {
            let mut books = lock(&self.books);
            if let Some(block) = books.take(request) {
                return Ok(block);
            }
            // Chosen once: the signs of a growing buffer may be released below.
            let size = *wanted.get_or_insert_with(|| books.segment_size(request));
            let excess = books.excess(request.plan.block, size);
            if excess > 0 && trimming.is_none() {
                books.crowded = self.caching;
                drop(books);
                trimming = Some(lock(&self.trimming));
            } else if books.crowded
                && let Some(unused) = books.remove_reusable(request, excess > 0)
            {
                drop(books);
                self.hand_over(unused, request)?;
            } else if excess > 0 && books.retired > 0 && !has_synchronized {
                drop(books);
                has_synchronized = true;
                unless_lost(runtime.synchronize())?;
            } else if excess > 0
                && let oldest = books.remove_oldest(excess)
                && !oldest.is_empty()
            {
                drop(books);
                unless_lost(self.free(oldest))?;
            } else {
                // Other threads may have used up the room for loose segments meanwhile.
                let size = size.min(books.bound.largest_segment(request.plan.block));
                self.grow(&mut books, request, size)?;
                if let Some(block) = books.take(request) {
                    return Ok(block);
                }
            }
        }
    }

    fn grow(&self, books: &mut Books, request: &Request<'_>, size: usize) -> Result<()> {
        let reserved = books.stats.reserved.current;
        if let Some(limit) = books.limit.filter(|&limit| reserved + size > limit) {
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("the limit is {limit} bytes"),
            ));
        }
        // A driver may take more than the device has, and move some to the host without a word.
        if !request.is_retry
            && is_on_device(request.key.space)
            && (books.reserved_in(is_on_device) + size) as u64 > self.global_memory
        {
            return Err(Error::new(ErrorKind::OutOfMemory, "the device is full"));
        }
        let memory = self.device.allocate(request.key.space, size)?;
        books.stats.reserved.add(size);
        books.stats.driver_allocations += 1;
        books.add(Unused {
            key: request.key,
            timeline: request.timeline.cloned(),
            segment: Segment::new(memory, size),
        });
        Ok(())
    }

    /// Moves a segment to the request's stream, which waits on the device for the work on it.
    fn hand_over(&self, mut unused: Unused, request: &Request<'_>) -> Result<()> {
        if let (Some(timeline), Some(pending)) = (request.timeline, unused.pending())
            && let Err(error) = timeline.order_after(&pending)
        {
            tracing::warn!(%error, "could not reuse another stream's memory");
            return unless_lost(self.free(vec![unused]));
        }
        unused.segment.last_use.seq = request.timeline.map_or(0, |owner| owner.submitted());
        lock(&self.books).add(Unused {
            key: request.key,
            timeline: request.timeline.cloned(),
            segment: unused.segment,
        });
        Ok(())
    }

    fn with_sizes(&self, error: Error) -> Error {
        if error.kind() != ErrorKind::OutOfMemory {
            return error;
        }
        let MemoryStats {
            allocated,
            reserved,
            ..
        } = self.stats();
        let (allocated, reserved) = (allocated.current, reserved.current);
        error.context(format_args!(
            "out of memory, with {allocated} bytes allocated and {reserved} reserved"
        ))
    }

    /// Gives every unused segment back to the driver, and starts the ceiling afresh.
    pub(crate) fn empty_cache(&self) -> Result<()> {
        let mut books = lock(&self.books);
        books.bound.forget_peak();
        books.crowded = false;
        drop(books);
        self.release(|_| true)
    }

    /// Gives back the segments of a closed stream, now and whenever their last block returns.
    pub(crate) fn orphan(&self, stream: u64) -> Result<()> {
        for (key, pool) in &mut lock(&self.books).pools {
            pool.orphaned |= key.stream == Some(stream);
        }
        self.release(|key| key.stream == Some(stream))
    }

    fn release(&self, chosen: impl Fn(&PoolKey) -> bool) -> Result<()> {
        let unused = lock(&self.books).remove_all(chosen);
        self.free(unused)
    }

    /// Gives segments back to the driver, each after the work that may still use it.
    fn free(&self, segments: Vec<Unused>) -> Result<()> {
        let mut outcome = Ok(());
        for unused in segments {
            match unused
                .pending()
                .map_or(Ok(()), |mark| mark.timeline.drain())
            {
                Ok(()) => {
                    let bytes = unused.segment.size;
                    drop(unused);
                    lock(&self.books).stats.reserved.remove(bytes);
                }
                // No wait is left that could ever confirm the work on it. Another thread may have
                // closed the stream just now, and confirmed it.
                Err(error)
                    if unused.timeline.iter().any(|owner| owner.is_closed())
                        && unused.pending().is_some() =>
                {
                    outcome = Err(error);
                    std::mem::forget(unused.segment);
                }
                // It stays in the pool of its poisoned stream, which hands nothing out.
                Err(error) => {
                    if !unused.timeline.iter().any(|owner| owner.is_abandoned()) {
                        outcome = Err(error);
                    }
                    lock(&self.books).add(unused);
                }
            }
        }
        outcome
    }

    pub(crate) fn stats(&self) -> MemoryStats {
        lock(&self.books).stats
    }

    pub(crate) fn reset_peaks(&self) {
        lock(&self.books).stats.reset_peaks();
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        lock(&self.books).limit
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        lock(&self.books).limit = limit;
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        for (_, pool) in lock(&self.books).pools.drain() {
            if pool
                .timeline
                .as_ref()
                .is_some_and(|timeline| !timeline.end().is_done())
            {
                std::mem::forget(pool);
            }
        }
    }
}

impl Block {
    pub(crate) fn size(&self) -> usize {
        self.span.size
    }

    /// The size of the driver's allocation that this is a part of.
    #[inline]
    pub(crate) fn segment_size(&self) -> usize {
        self.span.segment_size
    }

    /// The user has dropped the buffer, though something else may keep the block active.
    pub(crate) fn disown(&self) {
        if !fork::in_child() {
            self.disown_in(&mut lock(&self.allocator.books).stats);
        }
    }

    /// Only queued work needs the block now, so it no longer raises the ceiling. Call it once.
    pub(crate) fn retire(&self) {
        if !fork::in_child() {
            let mut books = lock(&self.allocator.books);
            self.disown_in(&mut books.stats);
            self.retired.store(true, Ordering::Relaxed);
            books.bound.remove(self.rounded);
            books.retired += 1;
        }
    }

    fn disown_in(&self, stats: &mut MemoryStats) {
        if self.owned.swap(false, Ordering::Relaxed) {
            stats.requested.remove(self.requested);
            stats.allocated.remove(self.span.size);
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if fork::in_child() {
            return std::mem::forget(self.allocator.clone());
        }
        let mut books = lock(&self.allocator.books);
        self.disown_in(&mut books.stats);
        match *self.retired.get_mut() {
            true => books.retired -= 1,
            false => books.bound.remove(self.rounded),
        }
        let is_orphaned = books.give_back(&self.key, self.span);
        if is_orphaned || !self.allocator.caching {
            drop(books);
            backend::release("a segment", || {
                self.allocator.release(|key| *key == self.key)
            });
        }
    }
}
