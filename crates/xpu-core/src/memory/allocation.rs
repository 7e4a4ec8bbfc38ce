//! The memory behind a buffer and its views.

use std::sync::Arc;

use crate::allocator::Block;
use crate::backend::{self, Address, Offsets, Space};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::fork;
use crate::kinds::MemoryKind;
use crate::order::{Timeline, Usage};

pub(crate) struct Allocation {
    pub(crate) address: Address,
    pub(crate) kind: MemoryKind,
    pub(crate) usage: Usage,
    origin: Origin,
    pub(crate) device: Device,
}

enum Origin {
    /// A block, and the stream to whose pool it returns.
    Pooled(Block, Arc<Timeline>),
    Adopted,
    Empty,
}

impl Allocation {
    pub(crate) fn new(
        device: &Device,
        timeline: &Arc<Timeline>,
        kind: MemoryKind,
        bytes: usize,
    ) -> Result<Arc<Self>> {
        timeline.check()?;
        // A stream that only allocates still signals and waits for the streams that do the work.
        timeline.throttle()?;
        if !device.memory_kinds().contains(&kind) {
            let kinds = device.memory_kinds();
            return Err(Error::unsupported(format!(
                "the device has no {kind:?} memory, only {kinds:?}"
            )));
        }
        let space = Space::Buffer(kind);
        let (address, origin) = if bytes == 0 {
            (Address::new(space, std::ptr::null_mut()), Origin::Empty)
        } else {
            let runtime = device.runtime()?;
            let block = runtime
                .allocator
                .allocate(space, bytes, Some(timeline), runtime)?;
            (block.address, Origin::Pooled(block, timeline.clone()))
        };
        Ok(Arc::new(Self {
            address,
            kind,
            usage: Usage::new(timeline),
            origin,
            device: device.clone(),
        }))
    }

    pub(crate) fn adopt(
        device: &Device,
        timeline: &Arc<Timeline>,
        kind: MemoryKind,
        address: Address,
    ) -> Result<Arc<Self>> {
        // A fresh position stands for foreign work on the queue, which we have not counted.
        drop(timeline.begin()?);
        let usage = Usage::new(timeline);
        Ok(Arc::new(Self {
            address,
            kind,
            usage,
            origin: Origin::Adopted,
            device: device.clone(),
        }))
    }

    /// The driver describes the rest of its own allocation to a kernel, so that is the size that
    /// counts, however small the buffer. It is unknown for adopted memory.
    #[inline]
    pub(crate) fn needs_wide_offsets(&self) -> bool {
        match &self.origin {
            Origin::Pooled(block, _) => block.segment_size() as u64 > Offsets::NARROW_LIMIT,
            Origin::Adopted => true,
            Origin::Empty => false,
        }
    }

    pub(crate) fn disown(&self) {
        if let Origin::Pooled(block, _) = &self.origin {
            block.disown();
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if fork::in_child() {
            return;
        }
        let pending = self.usage.pending();
        match std::mem::replace(&mut self.origin, Origin::Empty) {
            Origin::Pooled(block, owner) => {
                // If the pool's stream is closed or a driver call fails, the users keep the block.
                if pending
                    .0
                    .iter()
                    .try_for_each(|mark| owner.order_after(mark))
                    .is_err()
                {
                    block.retire();
                    pending.retire(Arc::new(block));
                }
            }
            // The owner may free the memory as soon as this returns.
            Origin::Adopted => backend::release("adopted memory", || {
                // A poisoned stream gives no event, but may still be drained.
                let waits = pending.0.iter();
                waits
                    .map(|mark| mark.wait().or_else(|_| mark.timeline.drain()))
                    .fold(Ok(()), Result::and)
            }),
            Origin::Empty => {}
        }
    }
}
