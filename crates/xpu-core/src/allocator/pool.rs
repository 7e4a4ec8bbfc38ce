//! Splits segments into blocks by best fit, and merges them again. It only keeps the books.

use std::collections::BTreeSet;
use std::ops::Range;

use super::bound::largest_snug;

/// Names a block while it is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    node: usize,
    is_loose: bool,
    pub(super) offset: usize,
    pub(super) size: usize,
    pub(super) segment_size: usize,
}

/// Which free blocks may serve a request.
#[derive(Clone, Copy)]
pub(super) struct Fit {
    pub(super) size: usize,
    pub(super) largest: usize,
    /// A larger segment serves only if it is loose already.
    pub(super) largest_segment: usize,
    /// What must remain of a larger block for a split to be worth it.
    pub(super) smallest_rest: usize,
}

/// When a block last returned to a segment.
#[derive(Clone, Copy, Default)]
pub(super) struct LastUse {
    /// By the allocator's count of returns.
    pub(super) time: u64,
    /// The position on the pool's stream after which no work uses its free blocks.
    pub(super) seq: u64,
}

/// One allocation of the driver.
pub(super) struct Segment<M> {
    memory: M,
    pub(super) size: usize,
    pub(super) last_use: LastUse,
    /// The taken blocks for which it is not snug.
    loose_blocks: usize,
}

impl<M> Segment<M> {
    pub(super) fn new(memory: M, size: usize) -> Self {
        Self {
            memory,
            size,
            last_use: LastUse::default(),
            loose_blocks: 0,
        }
    }
}

#[derive(Clone, Copy)]
struct Node {
    segment: usize,
    offset: usize,
    size: usize,
    free: bool,
    before: Option<usize>,
    after: Option<usize>,
}

pub(super) struct Pool<M> {
    segments: Vec<Option<Segment<M>>>,
    spare_segments: Vec<usize>,
    nodes: Vec<Node>,
    spare_nodes: Vec<usize>,
    /// The size and index of each free node.
    free: BTreeSet<(usize, usize)>,
    /// Of all segments.
    bytes: usize,
}

impl<M> Default for Pool<M> {
    fn default() -> Self {
        Self {
            segments: Vec::new(),
            spare_segments: Vec::new(),
            nodes: Vec::new(),
            spare_nodes: Vec::new(),
            free: BTreeSet::new(),
            bytes: 0,
        }
    }
}

impl<M> Pool<M> {
    pub(super) fn is_empty(&self) -> bool {
        self.segments.len() == self.spare_segments.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn add_segment(&mut self, segment: Segment<M>) {
        self.bytes += segment.size;
        let slot = self.spare_segments.pop().unwrap_or_else(|| {
            self.segments.push(None);
            self.segments.len() - 1
        });
        self.insert(Node {
            segment: slot,
            offset: 0,
            size: segment.size,
            free: true,
            before: None,
            after: None,
        });
        self.segments[slot] = Some(segment);
    }

    /// The smallest free block that fits. If its segment becomes loose, `loose_bytes` counts that.
    pub(super) fn take(&mut self, fit: Fit, loose_bytes: &mut usize) -> Option<(Span, &M)> {
        let (size, smallest_rest) = (fit.size, fit.smallest_rest);
        let may_serve =
            |segment: &Segment<M>| segment.size <= fit.largest_segment || segment.loose_blocks > 0;
        let &(found, index) = self
            .free
            .range((size, 0)..=(fit.largest, usize::MAX))
            .find(|&&(_, index)| self.segment_of(index).is_some_and(may_serve))?;
        self.free.remove(&(found, index));
        let node = self.nodes[index];
        if found - size >= smallest_rest {
            let rest = Node {
                offset: node.offset + size,
                size: found - size,
                before: Some(index),
                ..node
            };
            let rest = self.insert(rest);
            if let Some(after) = node.after {
                self.nodes[after].before = Some(rest);
            }
            self.nodes[index].after = Some(rest);
            self.nodes[index].size = size;
        }
        self.nodes[index].free = false;
        let segment = self.segments[node.segment].as_mut()?;
        let is_loose = segment.size > largest_snug(size);
        if is_loose {
            if segment.loose_blocks == 0 {
                *loose_bytes += segment.size;
            }
            segment.loose_blocks += 1;
        }
        let span = Span {
            node: index,
            is_loose,
            offset: node.offset,
            size: self.nodes[index].size,
            segment_size: segment.size,
        };
        Some((span, &segment.memory))
    }

    pub(super) fn give_back(&mut self, span: Span, now: LastUse, loose_bytes: &mut usize) {
        if let Some(segment) = &mut self.segments[self.nodes[span.node].segment] {
            segment.last_use = now;
            if span.is_loose {
                segment.loose_blocks -= 1;
                if segment.loose_blocks == 0 {
                    *loose_bytes -= segment.size;
                }
            }
        }
        let mut index = span.node;
        if let Some(after) = self.nodes[index]
            .after
            .filter(|&after| self.nodes[after].free)
        {
            self.free.remove(&(self.nodes[after].size, after));
            self.absorb(index, after);
        }
        if let Some(before) = self.nodes[index]
            .before
            .filter(|&before| self.nodes[before].free)
        {
            self.free.remove(&(self.nodes[before].size, before));
            self.absorb(before, index);
            index = before;
        }
        self.nodes[index].free = true;
        self.free.insert((self.nodes[index].size, index));
    }

    /// The segments of these sizes of which no block is taken, smallest first, each with an id.
    pub(super) fn unused(&self, sizes: Range<usize>) -> impl Iterator<Item = (usize, &Segment<M>)> {
        let free = self.free.range((sizes.start, 0)..(sizes.end, 0));
        free.filter_map(|&(size, index)| {
            let segment = self.segment_of(index)?;
            (segment.size == size).then_some((index, segment))
        })
    }

    /// `id` is from [`Self::unused`], and no block has been taken since.
    pub(super) fn remove_unused(&mut self, id: usize) -> Option<Segment<M>> {
        let Node { segment, size, .. } = self.nodes[id];
        self.free.remove(&(size, id));
        self.bytes -= size;
        self.spare_nodes.push(id);
        self.spare_segments.push(segment);
        self.segments[segment].take()
    }

    fn segment_of(&self, node: usize) -> Option<&Segment<M>> {
        self.segments[self.nodes[node].segment].as_ref()
    }

    fn insert(&mut self, node: Node) -> usize {
        let index = self.spare_nodes.pop().unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        });
        self.nodes[index] = node;
        self.free.insert((node.size, index));
        index
    }

    fn absorb(&mut self, first: usize, second: usize) {
        let Node { size, after, .. } = self.nodes[second];
        self.nodes[first].size += size;
        self.nodes[first].after = after;
        if let Some(after) = after {
            self.nodes[after].before = Some(first);
        }
        self.spare_nodes.push(second);
    }
}
