//! Decides how work-items share a row.

use super::RowMode;
use crate::desc::MemoryDesc;
use crate::framework::{Planned, Target, require, suitable};
use crate::hardware::Shuffles;

/// Up to this length, a row that is read twice is still in the core's own cache the second time.
const LONGEST_CACHED_ROW: usize = 24 << 10;
/// The work-items that have all of a core's registers between them, and the elements of a row that
/// each can then keep, of its 128 registers.
const CORE_GROUP: usize = 512;
const CORE_GROUP_ELEMENTS: usize = 104;
/// Each multiple of so many elements is another build.
const CORE_GROUP_STEP: usize = 8;
/// The longest row, in bytes, of which a core's cache holds two.
const HALF_A_CACHE: usize = 112 << 10;

/// What a primitive does with its rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowUse {
    /// It needs few registers beside the row, whose length may differ with each input of a model.
    Softmax,
    /// It also loads a scale and a shift. A model has few lengths, so each is worth a build.
    Norm,
}

/// The division of one row, or of one piece of it.
pub(super) struct Share {
    /// The lanes of a chunk.
    pub width: usize,
    /// How many chunks each work-item keeps in registers.
    pub held: Option<usize>,
    /// The size of a work-group, if it is larger than usual.
    pub large_group: Option<usize>,
}

impl Share {
    pub(super) fn new(
        target: &Target,
        mode: RowMode,
        row_use: RowUse,
        [dst, src]: [&MemoryDesc; 2],
        length: usize,
    ) -> Planned<Self> {
        // Both tensors are accessed 16 bytes at a time, if such vectors divide the row.
        let wide = target.width_for([dst.data_type(), src.data_type()]);
        let width = match length.is_multiple_of(wide) {
            true => wide,
            false => target.width(),
        };
        let share = |held, large_group| Self {
            width,
            held,
            large_group,
        };
        if mode == RowMode::Streaming {
            // The fewer rows a core has at once, the more of each is in its cache for the next pass.
            let is_long = length * src.data_type().size_in_bytes() > HALF_A_CACHE;
            return Ok(share(
                None,
                large_group(target, if is_long { 1024 } else { 512 }),
            ));
        }
        require!(target.is_gpu(), "a CPU keeps the row in its cache");
        // A row that is shifted to whole vectors gets longer.
        let shifted = length
            + if length.is_multiple_of(wide) {
                0
            } else {
                wide - 1
            };
        let fills_a_core = row_use == RowUse::Softmax
            && target.architecture.spare_registers
            && length > LONGEST_CACHED_ROW
            && shifted <= CORE_GROUP * CORE_GROUP_ELEMENTS;
        if let Some(group) = large_group(target, CORE_GROUP).filter(|_| fills_a_core) {
            let elements = shifted.div_ceil(group).next_multiple_of(CORE_GROUP_STEP);
            return Ok(Self {
                width: wide,
                ..share(Some(elements / wide), Some(group))
            });
        }
        let chunks = length.div_ceil(width);
        let mut held = suitable(
            usual_held(target, chunks, width),
            "a row does not fit in registers",
        )?;
        if row_use == RowUse::Norm && width > target.width() {
            held = exactly_held(target, chunks, width, held);
        }
        Ok(share(Some(held), None))
    }

    /// Whether its kernels take so long to build that a program should have only the one that is used.
    pub(super) fn is_slow_to_build(&self, target: &Target) -> bool {
        self.width > target.width() || self.fills_a_core()
    }

    /// Whether one row takes all the registers of a core. Its team is then the whole work-group.
    pub(super) fn fills_a_core(&self) -> bool {
        self.held.is_some() && self.large_group.is_some()
    }
}

/// How many chunks of each member of a core's group lie inside every row that shares a build with this.
pub(super) fn full_chunks(length: usize, group: usize, width: usize) -> usize {
    (length - 1) / (CORE_GROUP_STEP * group) * CORE_GROUP_STEP / width
}

/// Every value is another build, so there are at most three. The smallest covers most rows: 256
/// work-items x 4 chunks x 4 lanes are 4,096 elements.
fn usual_held(target: &Target, chunks: usize, width: usize) -> Option<usize> {
    let architecture = &target.architecture;
    let most = architecture.register_vectors * target.width() / width;
    // Some GPUs have no room for four chunks of eight lanes.
    let fewest = match has_registers_for(target, 4 * width) {
        true => 4,
        false => 2,
    };
    [fewest, most / 2, most]
        .into_iter()
        .filter(|&held| has_registers_for(target, held * width))
        .find(|held| chunks <= held * architecture.gpu_group_size)
}

/// Rows of 16-bit elements arrive so fast that work on empty chunks past their end would slow them. So
/// a work-item holds just as many chunks as it needs. More of them share the cost of a team's
/// reductions, but beyond six, their registers leave a core too few teams.
fn exactly_held(target: &Target, chunks: usize, width: usize, usual: usize) -> usize {
    let most = match has_registers_for(target, 6 * width) {
        true => usual.max(6),
        false => usual,
    };
    let team = chunks.div_ceil(most).next_power_of_two();
    chunks.div_ceil(team).max(2)
}

/// Whether a work-item can keep so many elements. They may have a quarter of its registers, since
/// each also has an address, and a norm loads as much again of its scale and its shift.
fn has_registers_for(target: &Target, elements: usize) -> bool {
    let architecture = &target.architecture;
    architecture.xe_thread.is_none_or(|thread| {
        // Without shuffles the compiler chooses the sub-group, and takes its smallest if it must.
        let sub_group = architecture.shuffles.map_or(thread.lanes, Shuffles::lanes);
        elements <= thread.floats_for_an_item(sub_group) / 4
    })
}

/// `size`, if a work-group can be so large. Two rounds of shuffles reduce a sub-group of sub-groups.
fn large_group(target: &Target, size: usize) -> Option<usize> {
    let architecture = &target.architecture;
    let most = architecture.shuffles?.lanes().pow(2);
    (target.is_gpu() && size <= most.min(architecture.max_group_size)).then_some(size)
}
