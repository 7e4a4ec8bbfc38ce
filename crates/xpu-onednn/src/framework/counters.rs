//! Counters through which a kernel's work-groups learn which of them ends last.
//!
//! Clearing them for each launch would cost as much as the launch that they save. So every kernel
//! leaves them at 0, and a stream, whose launches never overlap, uses the same ones for all.

use std::sync::LazyLock;

use xpu_core::{AsView, Buffer, Priority, Stream, StreamCache, View};

use crate::error::Result;

/// Enough for most launches, so that a stream seldom needs more.
const FEWEST: usize = 1024;

static IDLE: LazyLock<StreamCache<Counters>> = LazyLock::new(StreamCache::new);

pub(super) struct Counters(Buffer<u32>);

impl Counters {
    /// At least `count`, which are 0 by the time that the stream's next launch starts.
    pub(super) fn borrow(stream: &Stream, count: usize) -> Result<Self> {
        if let Some(idle) = IDLE.take(stream).filter(|idle| idle.0.len() >= count) {
            return Ok(idle);
        }
        let device = stream.device();
        // A capture would repeat the fill at each replay, so another stream does that.
        let filler = match stream.is_capturing() {
            true => device.dedicated_stream(Priority::Normal)?,
            false => stream.clone(),
        };
        let count = count.next_power_of_two().max(FEWEST);
        Ok(Self(filler.zeros_in(device.quickest_memory_kind(), count)?))
    }

    pub(super) fn view(&self) -> View<'_, u32> {
        self.0.as_view()
    }

    /// Keeps them for the stream's later launches.
    pub(super) fn give_back(self, stream: &Stream) {
        IDLE.put(stream, self);
    }
}
