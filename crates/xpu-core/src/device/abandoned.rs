//! Streams that were dropped while their waits failed. What they hold may still be in use, and is
//! freed once a later wait succeeds.

use std::sync::{Arc, Mutex};

use crate::allocator::Allocator;
use crate::order::Timeline;
use crate::sync::lock;
use crate::{backend, fork};

pub(super) struct Abandoned {
    timelines: Mutex<Vec<Arc<Timeline>>>,
    allocator: Arc<Allocator>,
}

impl Abandoned {
    pub(super) fn new(allocator: Arc<Allocator>) -> Arc<Self> {
        Arc::new(Self {
            timelines: Mutex::default(),
            allocator,
        })
    }

    /// The queue of `timeline` must be ours, since it is used again.
    pub(super) fn keep(&self, timeline: Arc<Timeline>) {
        timeline.abandon();
        lock(&self.timelines).push(timeline);
    }

    /// Tries again to close each.
    pub(super) fn close(&self) {
        let timelines = std::mem::take(&mut *lock(&self.timelines));
        for timeline in timelines {
            match timeline.close() {
                Ok(()) => {
                    backend::release("a stream's memory", || self.allocator.orphan(timeline.id()));
                }
                Err(_) => self.keep(timeline),
            }
        }
    }
}

impl Drop for Abandoned {
    fn drop(&mut self) {
        if !fork::in_child() {
            self.close();
            lock(&self.timelines).iter().for_each(|it| it.leak());
        }
    }
}
