//! How a sequence's keys are split among work-groups.

use bytemuck::{Pod, Zeroable};

use super::kernels::DecodeKernel;
use crate::framework::Planned;
use crate::kernels::gemm::{Divisor, extent_as_u32};
use crate::primitives::attention::shapes::AttentionProblem;

/// More would keep the merge waiting for longer than they save.
const MAX_WANTED_PARTS: usize = 64;

/// `Split` of `parts.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Split {
    tiles: Divisor,
    key_heads: Divisor,
    most_parts: Divisor,
    heads_per_key: Divisor,
    wanted_parts: Divisor,
    granule: u32,
    shortest: u32,
    longest: u32,
    unsplit: u32,
    unused: u32,
}

impl Split {
    /// Only `most_parts` depends on the capacity, and nothing on the batch. So a sequence is summed
    /// in the same order, and has the same results, in any batch and in any cache.
    pub(super) fn new(problem: &AttentionProblem, kernel: &DecodeKernel) -> Planned<Self> {
        let (query, key_heads) = (problem.query.dims(), problem.key.dims()[1]);
        let (heads_per_key, queries) = (query[1] / key_heads, query[2]);
        let tiles = (heads_per_key * queries).div_ceil(kernel.rows);
        let wanted =
            (kernel.groups_to_fill_device / (key_heads * tiles)).clamp(1, MAX_WANTED_PARTS);
        let in_windows =
            (problem.window).map_or(usize::MAX, |keys| keys.saturating_add(queries - 1));
        let keys = extent_as_u32(problem.capacity())?.min(in_windows.min(1 << 30) as u32) as usize;
        let (shortest, longest) = (*kernel.part_keys.start(), *kernel.part_keys.end());
        // Merging two of the shortest parts takes longer than one work-group does for both.
        let unsplit = 2 * shortest;
        let most = match keys <= unsplit {
            true => 1,
            false => (wanted.min(keys.div_ceil(shortest))).max(keys.div_ceil(longest)),
        };
        Ok(Self {
            tiles: Divisor::new(tiles)?,
            key_heads: Divisor::new(key_heads)?,
            most_parts: Divisor::new(most)?,
            heads_per_key: Divisor::new(heads_per_key)?,
            wanted_parts: Divisor::new(wanted)?,
            granule: kernel.granule as u32,
            shortest: shortest as u32,
            longest: longest as u32,
            unsplit: unsplit as u32,
            unused: 0,
        })
    }

    /// The most parts that any length gives.
    pub(super) fn most_parts(&self) -> usize {
        self.most_parts.value()
    }

    /// The tiles of rows, each of which has a work-group for every part.
    pub(super) fn tiles_for_each_sequence(&self) -> usize {
        self.tiles.value() * self.key_heads.value()
    }
}
