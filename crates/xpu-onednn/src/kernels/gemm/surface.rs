//! The rules for a matrix that 2D block I/O accesses: `cl_intel_subgroup_2d_block_io` leaves
//! anything else undefined.

use crate::framework::{Alignment, Plan, Planned, Target, Tensor, require};

/// The most bytes in a line or between two, and the most lines.
const MAX_EXTENT: u64 = 1 << 24;
const MIN_WIDTH_BYTES: u64 = 64;

/// A batch of matrices with contiguous lines, as `Surface` of `xmx/built_ins.cl` will see each.
/// All sizes are in elements.
pub(crate) struct Surface<'a> {
    pub tensor: &'a Tensor,
    pub width: usize,
    pub height: usize,
    /// From one line to the next.
    pub pitch: u64,
    /// The strides from one matrix to another.
    pub starts: &'a [u64],
}

impl Surface<'_> {
    /// Refuses matrices that break a rule. Otherwise the plan depends on their memory being aligned.
    pub(crate) fn check(&self, plan: &mut Plan, target: &Target) -> Planned<()> {
        let data_type = self.tensor.desc.data_type();
        let bytes = |elements: u64| elements.saturating_mul(data_type.size_in_bytes() as u64);
        let (width, pitch) = (bytes(self.width as u64), bytes(self.pitch));
        require!(
            data_type.is_float(),
            "2D blocks are not built for {data_type}"
        );
        require!(
            (MIN_WIDTH_BYTES..=MAX_EXTENT).contains(&width) && width.is_multiple_of(4),
            "2D blocks cannot have lines of {width} bytes"
        );
        require!(
            (1..=MAX_EXTENT).contains(&(self.height as u64)),
            "2D blocks cannot have {} lines",
            self.height
        );
        require!(
            self.height == 1 || (width..=MAX_EXTENT).contains(&pitch) && pitch.is_multiple_of(16),
            "2D blocks cannot have lines that are {pitch} bytes apart"
        );
        let keeps_alignment =
            |&stride: &u64| bytes(stride).is_multiple_of(Alignment::CACHE_LINE as u64);
        require!(
            self.starts.iter().all(keeps_alignment)
                && plan.assume_aligned(self.tensor, target.aligned.to_cache_lines()),
            "2D blocks need each matrix to start at a multiple of 64 bytes"
        );
        Ok(())
    }
}
