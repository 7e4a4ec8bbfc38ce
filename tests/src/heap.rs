//! Counts heap allocations and their bytes: this program's, and not the driver's.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    /// Signed, since a thread may free what another allocated.
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
    static PEAK_BYTES: Cell<isize> = const { Cell::new(0) };
}

/// The `#[global_allocator]` of a suite that calls [`heap_allocations`] or [`heap_peak`].
#[derive(Debug)]
pub struct CountingHeap;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get().wrapping_add_unsigned(layout.size()));
        PEAK_BYTES.set(PEAK_BYTES.get().max(LIVE_BYTES.get()));
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get().wrapping_sub_unsigned(layout.size()));
        // SAFETY: `alloc` took it from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// How many allocations this thread has made.
///
/// # Panics
/// If nothing counts them, since a test for none could then not fail.
pub fn heap_allocations() -> usize {
    let count = ALLOCATIONS.get();
    assert!(count > 0, "CountingHeap is not the global allocator");
    count
}

/// Runs `work`, and also returns the most bytes that this thread held beyond those it began with.
///
/// # Panics
/// As [`heap_allocations`].
pub fn heap_peak<T>(work: impl FnOnce() -> T) -> (T, usize) {
    heap_allocations();
    let before = LIVE_BYTES.get();
    PEAK_BYTES.set(before);
    (work(), PEAK_BYTES.get().abs_diff(before))
}
