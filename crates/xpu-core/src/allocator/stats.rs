//! The allocator's statistics.

/// A number of bytes now, and the most that it has been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gauge {
    /// The bytes now.
    pub current: usize,
    /// The most since the start, or since the peaks were reset.
    pub peak: usize,
}

impl Gauge {
    pub(super) fn add(&mut self, bytes: usize) {
        self.current += bytes;
        self.peak = self.peak.max(self.current);
    }

    pub(super) fn remove(&mut self, bytes: usize) {
        self.current -= bytes;
    }
}

/// What a caching allocator holds: `requested <= allocated <= active <= reserved`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// What the live buffers asked for.
    pub requested: Gauge,
    /// The blocks of the live buffers, after rounding.
    pub allocated: Gauge,
    /// Those, and the blocks of dropped buffers that a graph or a transfer still needs.
    pub active: Gauge,
    /// All that is held from the driver, the cache included. It grows to no more than three times
    /// the most that buffers and graphs have held at once, or 64 MiB if that is more.
    pub reserved: Gauge,
    /// Allocations made by the driver.
    pub driver_allocations: u64,
    /// Times that the cache was released to try an allocation again.
    pub retries: u64,
}

impl MemoryStats {
    pub(super) fn reset_peaks(&mut self) {
        for gauge in [
            &mut self.requested,
            &mut self.allocated,
            &mut self.active,
            &mut self.reserved,
        ] {
            gauge.peak = gauge.current;
        }
    }
}
