//! The allocator's state, and the choices that it makes under its lock. Nothing here waits.

use std::collections::HashMap;
use std::sync::Arc;

use super::bound::{Bound, largest_snug};
use super::policy::{Class, Plan};
use super::pool::{Fit, LastUse, Pool, Segment, Span};
use super::stats::MemoryStats;
use crate::backend::{Address, Memory, Space};
use crate::order::{Mark, Timeline};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct PoolKey {
    pub(super) stream: Option<u64>,
    pub(super) space: Space,
    pub(super) class: Class,
}

/// What is wanted, and from which pool.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub(super) key: PoolKey,
    pub(super) timeline: Option<&'a Arc<Timeline>>,
    pub(super) plan: Plan,
    pub(super) bytes: usize,
    /// The cache has just been emptied for it.
    pub(super) is_retry: bool,
}

pub(super) struct StreamPool {
    pub(super) timeline: Option<Arc<Timeline>>,
    /// Its stream is gone, so nothing will be taken from it again.
    pub(super) orphaned: bool,
    blocks: Pool<Box<dyn Memory>>,
}

impl StreamPool {
    /// After a failed wait, nobody knows whether its unused segments are idle.
    fn is_healthy(&self) -> bool {
        self.timeline.iter().all(|owner| owner.check().is_ok())
    }

    fn is_busy_with(&self, last_use: LastUse) -> bool {
        let timeline = self.timeline.as_ref();
        timeline.is_some_and(|owner| !owner.has_reached(last_use.seq))
    }
}

/// A segment without blocks that has left its pool. It still counts as reserved.
pub(super) struct Unused {
    pub(super) key: PoolKey,
    pub(super) timeline: Option<Arc<Timeline>>,
    pub(super) segment: Segment<Box<dyn Memory>>,
}

impl Unused {
    /// The queued work that may still use it.
    pub(super) fn pending(&self) -> Option<Mark> {
        let (timeline, seq) = (self.timeline.clone()?, self.segment.last_use.seq);
        Some(Mark { timeline, seq }).filter(|mark| !mark.is_done())
    }
}

/// An unused segment that is still in its pool.
struct Candidate {
    key: PoolKey,
    id: usize,
    size: usize,
    last_used: u64,
}

impl Candidate {
    fn is_small(&self) -> bool {
        self.key.class == Class::Small
    }
}

#[derive(Default)]
pub(super) struct Books {
    pub(super) pools: HashMap<PoolKey, StreamPool>,
    pub(super) stats: MemoryStats,
    pub(super) limit: Option<usize>,
    pub(super) bound: Bound,
    /// The cache has reached its ceiling, so a poor fit is now preferred to a new segment.
    pub(super) crowded: bool,
    /// The blocks that only queued work keeps.
    pub(super) retired: usize,
    /// Counts the blocks that return, to tell which segment was used longest ago.
    clock: u64,
}

impl Books {
    /// A block from the request's own pool.
    #[inline]
    pub(super) fn take(&mut self, request: &Request<'_>) -> Option<(Span, Address)> {
        let fit = self.fit(&request.plan);
        let pool = &mut self.pools.get_mut(&request.key)?.blocks;
        let (span, memory) = pool.take(fit, &mut self.bound.loose)?;
        self.bound.add(request.plan.block);
        self.stats.requested.add(request.bytes);
        self.stats.allocated.add(span.size);
        self.stats.active.add(span.size);
        Some((span, memory.address().add(span.offset)))
    }

    /// Returns whether the pool's stream is gone.
    #[inline]
    pub(super) fn give_back(&mut self, key: &PoolKey, span: Span) -> bool {
        self.stats.active.remove(span.size);
        self.clock += 1;
        self.pools.get_mut(key).is_some_and(|pool| {
            let last_use = LastUse {
                time: self.clock,
                seq: pool.timeline.as_ref().map_or(0, |owner| owner.submitted()),
            };
            pool.blocks.give_back(span, last_use, &mut self.bound.loose);
            pool.orphaned
        })
    }

    #[inline]
    fn fit(&self, plan: &Plan) -> Fit {
        let largest_segment = self.bound.largest_segment(plan.block);
        Fit {
            size: plan.block,
            largest: match self.crowded {
                true => plan.largest.max(largest_segment),
                false => plan.largest,
            },
            largest_segment,
            smallest_rest: plan.smallest_rest,
        }
    }

    /// The size of a new segment for the request.
    pub(super) fn segment_size(&self, request: &Request<'_>) -> usize {
        let plan = &request.plan;
        let is_affordable = plan.segment <= self.bound.largest_segment(plan.block)
            && self.excess(plan.block, plan.segment) == 0;
        let usual = match is_affordable || plan.segment <= largest_snug(plan.block) {
            true => plan.segment,
            false => plan.block,
        };
        // An unused segment that is just too small is the sign of a buffer that keeps growing, as a
        // KV cache does. Under a limit, room to grow might be what another buffer then lacks.
        let just_too_small = plan.block - plan.block / 8..plan.block;
        let pool = self.pools.get(&request.key);
        let is_growing =
            pool.is_some_and(|pool| pool.blocks.unused(just_too_small).next().is_some());
        match is_growing && self.limit.is_none() {
            true => usual.max(plan.growing_segment),
            false => usual,
        }
    }

    /// How far a new segment for `block` would pass the ceiling.
    pub(super) fn excess(&self, block: usize, segment: usize) -> usize {
        (self.stats.reserved.current + segment).saturating_sub(self.bound.ceiling(block))
    }

    /// The bytes of all segments in the `chosen` spaces.
    pub(super) fn reserved_in(&self, chosen: impl Fn(Space) -> bool) -> usize {
        let pools = self.pools.iter().filter(|(key, _)| chosen(key.space));
        pools.map(|(_, pool)| pool.blocks.bytes()).sum()
    }

    pub(super) fn add(&mut self, unused: Unused) {
        let pool = self.pools.entry(unused.key).or_insert_with(|| StreamPool {
            timeline: unused.timeline,
            orphaned: false,
            blocks: Pool::default(),
        });
        pool.blocks.add_segment(unused.segment);
    }

    /// Removes another stream's segment that could serve the request. One whose work is complete
    /// comes first, then a snug or small one, then the one that was used longest ago.
    pub(super) fn remove_reusable(
        &mut self,
        request: &Request<'_>,
        even_if_busy: bool,
    ) -> Option<Unused> {
        let (own, fit) = (request.key, self.fit(&request.plan));
        let is_peer = |key: &PoolKey| {
            key.stream != own.stream && (key.space, key.class) == (own.space, own.class)
        };
        let peers = self.pools.iter();
        let (_, key, id) = peers
            .filter(|(key, pool)| is_peer(key) && pool.is_healthy())
            .filter_map(|(key, pool)| {
                let sizes = fit.size..fit.largest_segment + 1;
                let (id, segment) = pool.blocks.unused(sizes).next()?;
                let is_busy = pool.is_busy_with(segment.last_use);
                let size = segment.size.max(largest_snug(fit.size));
                let rank = (is_busy, size, segment.last_use.time);
                (even_if_busy || !is_busy).then_some((rank, *key, id))
            })
            .min_by_key(|&(rank, ..)| rank)?;
        self.remove(key, id)
    }

    /// Removes the unused segments that were used longest ago, `bytes` of them if there are.
    pub(super) fn remove_oldest(&mut self, bytes: usize) -> Vec<Unused> {
        let mut candidates = self.list_unused(|_, pool| pool.is_healthy());
        // No large segment can stand in for those of the small pools, so a few of them go last.
        let reserved = self.stats.reserved.current;
        let small = candidates.iter().filter(|it| it.is_small());
        let are_few = small.map(|it| it.size).sum::<usize>() <= reserved / 16;
        candidates.sort_unstable_by_key(|it| (are_few && it.is_small(), it.last_used));
        // A little more, or a cache of many tiny segments would be searched for each request.
        let ample = bytes + reserved / 64;
        let (mut count, mut total) = (0, 0);
        for &Candidate { size, .. } in &candidates {
            if total >= bytes && total + size > ample {
                break;
            }
            (count, total) = (count + 1, total + size);
        }
        // Where a large one makes room enough, small ones stay for a loop's next round.
        candidates.truncate(count);
        candidates.sort_by_key(|it| it.size);
        let mut removed = Vec::new();
        for Candidate { key, id, size, .. } in candidates {
            match total - size >= ample {
                true => total -= size,
                false => removed.extend(self.remove(key, id)),
            }
        }
        removed
    }

    /// Removes every unused segment of the `chosen` pools.
    pub(super) fn remove_all(&mut self, chosen: impl Fn(&PoolKey) -> bool) -> Vec<Unused> {
        let unused = self.list_unused(|key, _| chosen(key)).into_iter();
        unused.filter_map(|it| self.remove(it.key, it.id)).collect()
    }

    fn list_unused(&self, chosen: impl Fn(&PoolKey, &StreamPool) -> bool) -> Vec<Candidate> {
        let pools = self.pools.iter().filter(|(key, pool)| chosen(key, pool));
        pools
            .flat_map(|(key, pool)| {
                let unused = pool.blocks.unused(0..usize::MAX);
                unused.map(|(id, segment)| Candidate {
                    key: *key,
                    id,
                    size: segment.size,
                    last_used: segment.last_use.time,
                })
            })
            .collect()
    }

    fn remove(&mut self, key: PoolKey, id: usize) -> Option<Unused> {
        let pool = self.pools.get_mut(&key)?;
        let (segment, timeline) = (pool.blocks.remove_unused(id)?, pool.timeline.clone());
        if pool.blocks.is_empty() {
            self.pools.remove(&key);
        }
        Some(Unused {
            key,
            timeline,
            segment,
        })
    }
}
