//! How a request is rounded, and what segment it comes from.

use super::bound::largest_snug;
use crate::backend::Space;
use crate::kinds::MemoryKind;

const MIB: usize = 1 << 20;
const GRANULE: usize = 512;

/// Small and large blocks have separate pools, so that small ones do not pin large segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Small,
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub(super) class: Class,
    pub(super) block: usize,
    /// The largest cached block that may serve while the cache has room to grow.
    pub(super) largest: usize,
    /// What must remain of a larger block for a split to be worth it.
    pub(super) smallest_rest: usize,
    /// What to ask of the driver if no cached block serves.
    pub(super) segment: usize,
    /// What to ask for a buffer that keeps growing, so that not every step needs the driver.
    pub(super) growing_segment: usize,
}

impl Plan {
    /// `bytes` is at most `largest_allocation`, which is at most `isize::MAX`.
    pub(super) fn new(
        space: Space,
        bytes: usize,
        largest_allocation: usize,
        caching: bool,
    ) -> Self {
        let granule = if caching { GRANULE } else { 1 };
        let block = bytes.next_multiple_of(granule).min(largest_allocation);
        let class = if block <= MIB {
            Class::Small
        } else {
            Class::Large
        };
        let roomy = largest_snug(block).min(largest_allocation);
        let whole = Self {
            class,
            block,
            largest: largest_snug(block),
            smallest_rest: usize::MAX,
            segment: block,
            growing_segment: roomy - roomy % GRANULE,
        };
        if !caching {
            return Self {
                largest: block,
                ..whole.frugal()
            };
        }
        // A part of a `cl_mem` is no kernel argument, and shared memory migrates as a whole.
        if matches!(space, Space::Buffer(MemoryKind::ClMem | MemoryKind::Shared)) {
            return whole;
        }
        let (smallest_rest, segment) = match class {
            Class::Small => (GRANULE, 2 * MIB),
            Class::Large if block < 10 * MIB => (MIB + 1, 20 * MIB),
            Class::Large => (MIB + 1, block.next_multiple_of(2 * MIB)),
        };
        Self {
            class,
            block,
            largest: usize::MAX,
            smallest_rest,
            segment: segment.min(largest_allocation),
            growing_segment: roomy - roomy % (2 * MIB),
        }
    }

    /// The same, asking the driver for no more than is needed.
    pub(super) fn frugal(self) -> Self {
        Self {
            segment: self.block,
            growing_segment: self.block,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_the_documented_steps() {
        let plan = |bytes| {
            let plan = Plan::new(Space::Buffer(MemoryKind::Device), bytes, 1 << 40, true);
            (plan.block, plan.segment)
        };
        assert_eq!(plan(1), (512, 2 * MIB));
        assert_eq!(plan(MIB), (MIB, 2 * MIB));
        assert_eq!(plan(MIB + 1), (MIB + 512, 20 * MIB));
        assert_eq!(plan(10 * MIB), (10 * MIB, 10 * MIB));
        assert_eq!(plan(10 * MIB + 1), (10 * MIB + 512, 12 * MIB));
        assert_eq!(Plan::new(Space::Staging, 3000, 1 << 40, true).block, 3072);
    }

    #[test]
    fn rounding_never_passes_the_largest_allocation() {
        let plan = Plan::new(
            Space::Buffer(MemoryKind::Svm),
            11 * MIB + 1,
            11 * MIB + 7,
            true,
        );
        assert_eq!((plan.block, plan.segment), (11 * MIB + 7, 11 * MIB + 7));
    }
}
