//! Counts what each thread allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy, Default)]
pub(super) struct HeapUse {
    pub allocations: usize,
    /// Of all those allocations together.
    pub bytes: usize,
    pub peak_bytes: usize,
    live_bytes: usize,
}

thread_local! {
    static USED: Cell<HeapUse> = const {
        Cell::new(HeapUse { allocations: 0, bytes: 0, peak_bytes: 0, live_bytes: 0 })
    };
}

/// What this thread has used since it last asked.
pub(super) fn take() -> HeapUse {
    USED.take()
}

struct CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut used = USED.get();
        used.allocations += 1;
        used.bytes += layout.size();
        used.live_bytes += layout.size();
        used.peak_bytes = used.peak_bytes.max(used.live_bytes);
        USED.set(used);
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let mut used = USED.get();
        // It may have been allocated before the count began, or by another thread.
        used.live_bytes = used.live_bytes.saturating_sub(layout.size());
        USED.set(used);
        // SAFETY: `alloc` took it from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}
