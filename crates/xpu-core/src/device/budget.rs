//! A device's memory: how much there is, what the allocator holds, and its limit.

use super::handle::Device;
use super::runtime::Runtime;
use crate::allocator::{MemoryStats, Reclaim};
use crate::error::Result;

/// How much global memory a device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// Bytes in all.
    pub total: u64,
    /// Bytes that are not allocated.
    pub free: u64,
    /// Whether `free` comes from the driver. Most do not tell, and then it is an upper bound: the
    /// total less what this device's allocator has reserved.
    pub free_is_exact: bool,
}

impl Device {
    /// The total and the free memory.
    ///
    /// # Errors
    /// The device cannot be opened.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.attempt("query memory", || {
            let (runtime, total) = (self.runtime()?, self.properties().global_memory);
            let unreserved =
                total.saturating_sub(runtime.allocator.stats().reserved.current as u64);
            let reported = runtime.raw.free_memory();
            Ok(MemoryInfo {
                total,
                free: reported.unwrap_or(unreserved),
                free_is_exact: reported.is_some(),
            })
        })
    }

    /// Statistics of the allocator behind every [`Buffer`](crate::Buffer) of this device.
    pub fn memory_stats(&self) -> MemoryStats {
        self.opened()
            .map(|runtime| runtime.allocator.stats())
            .unwrap_or_default()
    }

    /// Statistics of the pinned pool, behind [`PinnedBuffer`](crate::PinnedBuffer)s and staging.
    pub fn pinned_stats(&self) -> MemoryStats {
        self.opened()
            .map(|runtime| runtime.pinned.stats())
            .unwrap_or_default()
    }

    /// Sets each peak in both sets of statistics to its current value.
    pub fn reset_peak_stats(&self) {
        if let Some(runtime) = self.opened() {
            runtime.allocator.reset_peaks();
            runtime.pinned.reset_peaks();
        }
    }

    /// The most bytes that the allocator may reserve, if that is limited.
    pub fn memory_limit(&self) -> Option<usize> {
        self.opened()?.allocator.limit()
    }

    /// Limits the bytes that the allocator reserves from now on. Past the limit, an allocation
    /// releases the cache, tries once more, and then fails with
    /// [`ErrorKind::OutOfMemory`](crate::ErrorKind::OutOfMemory).
    ///
    /// # Errors
    /// The device cannot be opened.
    pub fn set_memory_limit(&self, bytes: Option<usize>) -> Result<()> {
        self.attempt("set the memory limit", || {
            self.runtime()
                .map(|runtime| runtime.allocator.set_limit(bytes))
        })
    }

    /// Waits for the device, and gives all unused memory back to the driver, that in every
    /// [`StreamCache`](crate::StreamCache) included.
    ///
    /// # Errors
    /// A wait failed. Memory that may still be in use is kept.
    pub fn empty_cache(&self) -> Result<()> {
        self.attempt("empty the cache", || {
            self.opened().map_or(Ok(()), Runtime::empty_cache)
        })
    }
}
