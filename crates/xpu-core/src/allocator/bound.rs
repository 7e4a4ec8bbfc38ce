//! How much the allocator may reserve: three times the most that has been live at once.
//!
//! Unused segments can always go back to the driver, so the bound holds if the segments *in use*
//! stay within it. One small buffer keeps a whole segment in use, so they are of two sorts:
//!
//! - A *snug* segment is at most a quarter larger than its one block. Together these are at most
//!   5/4 of what is live, which is 5/12 of the bound.
//! - A *loose* segment holds a smaller block. These may fill the other 7/12. Past that, a block
//!   gets a snug segment even if there is a larger one in the cache.

const PEAKS: usize = 3;
/// Small programs need room for a few segments of the usual sizes.
const LEAST_CEILING: usize = 64 << 20;

/// The largest segment that is snug for a block.
pub(super) fn largest_snug(block: usize) -> usize {
    block + block / 4
}

/// Each method that takes a `block` answers as if that were live already.
#[derive(Default)]
pub(super) struct Bound {
    /// The bytes that buffers and graphs hold, rounded but without the slack of their blocks.
    live: usize,
    /// Apart from the statistics, whose peaks a user may reset at every step of a loop.
    peak: usize,
    /// The bytes of the loose segments.
    pub(super) loose: usize,
}

impl Bound {
    pub(super) fn add(&mut self, block: usize) {
        self.live += block;
        self.peak = self.peak.max(self.live);
    }

    pub(super) fn remove(&mut self, block: usize) {
        self.live -= block;
    }

    pub(super) fn forget_peak(&mut self) {
        self.peak = self.live;
    }

    /// The most that may be reserved.
    pub(super) fn ceiling(&self, block: usize) -> usize {
        let peak = self.peak.max(self.live + block);
        peak.saturating_mul(PEAKS).max(LEAST_CEILING)
    }

    /// The largest segment that `block` may go into, unless that is loose already.
    pub(super) fn largest_segment(&self, block: usize) -> usize {
        let room = (self.ceiling(block) / 12 * 7).saturating_sub(self.loose);
        room.max(largest_snug(block))
    }
}
