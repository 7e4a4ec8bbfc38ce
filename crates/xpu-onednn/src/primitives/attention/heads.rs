//! The run-time arguments of the attention kernels.

use bytemuck::{Pod, Zeroable};

use super::shapes::{AttentionProblem, Causal};
use crate::desc::MemoryDesc;
use crate::framework::{Planned, Tensor, require};
use crate::kernels::gemm::extent_as_u32;

/// Kernels that keep scores in registers scale them after hiding some with -inf, so a negative scale
/// would make those the highest, and one that is flushed to zero would make them NaN.
const MIN_SCALE: f32 = 1e-30;
/// They also multiply the scale by log2(e), which must not overflow.
const MAX_SCALE: f32 = 1e38;

/// `Heads` of `heads.cl`. Strides are in elements, along (batch, head, row, column).
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Heads {
    /// The strides of the query, the key and the value, whose columns are contiguous.
    pub inputs: [[u64; 3]; 3],
    pub mask: [u64; 4],
    pub dst: [u64; 4],
    pub heads: u32,
    pub heads_per_key: u32,
    pub queries: u32,
    /// The most that a sequence has.
    pub keys: u32,
    pub depth: u32,
    pub value_depth: u32,
    /// In such a sequence, query `i` sees the keys up to `i + diagonal`.
    diagonal: i32,
    pub scale: f32,
    shrink: f32,
    stretch: f32,
}

impl Heads {
    pub(super) fn new(
        problem: &AttentionProblem,
        inputs: &[Tensor; 3],
        mask: Option<&Tensor>,
        dst: &Tensor,
    ) -> Planned<Self> {
        let (query, value) = (problem.query.dims(), problem.value.dims());
        let (queries, keys) = (extent_as_u32(query[2])?, extent_as_u32(problem.capacity())?);
        let stretch = stretch_for(problem.scale());
        Ok(Self {
            inputs: inputs.each_ref().map(|input| strides(&input.desc)),
            mask: mask.map_or([0; 4], |mask| strides(&mask.desc)),
            dst: strides(&dst.desc),
            heads: extent_as_u32(query[1])?,
            heads_per_key: extent_as_u32(query[1] / value[1])?,
            queries,
            keys,
            depth: extent_as_u32(query[3])?,
            value_depth: extent_as_u32(value[3])?,
            diagonal: match problem.causal {
                None => keys as i32,
                Some(Causal::TopLeft) => 0,
                Some(Causal::BottomRight) => keys as i32 - queries as i32,
            },
            scale: problem.scale(),
            shrink: stretch.recip(),
            stretch,
        })
    }

    /// Whether the first query does not see the last key.
    pub(super) fn is_causal(&self) -> bool {
        i64::from(self.diagonal) + 1 < i64::from(self.keys)
    }

    /// The larger depth, for a kernel that keeps its scores and up to `limit` columns of results in
    /// registers. It refuses what such a kernel cannot run.
    pub(super) fn whole_depth(&self, limit: usize) -> Planned<usize> {
        let depth = self.depth.max(self.value_depth) as usize;
        require!(depth <= limit, "a depth is more than {limit}");
        require!(
            (MIN_SCALE..=MAX_SCALE).contains(&self.scale),
            "the scale is not between {MIN_SCALE:e} and {MAX_SCALE:e}"
        );
        Ok(depth)
    }

    /// With one query, as in decoding, a tile would have one row. So the heads that share a key head
    /// are treated as the queries of one head, which fills more rows and reads the KV cache once.
    pub(super) fn turn_heads_into_queries(&mut self, problem: &AttentionProblem) {
        // With a top-left mask or a window, the keys that a row sees depend on its number, so a head
        // that moved to another row would see other keys.
        if self.queries != 1 || problem.causal == Some(Causal::TopLeft) || problem.window.is_some()
        {
            return;
        }
        for strides in [&mut self.inputs[0][..], &mut self.mask, &mut self.dst] {
            strides[2] = strides[1];
            strides[1] *= u64::from(self.heads_per_key);
        }
        self.heads /= self.heads_per_key;
        self.queries = std::mem::replace(&mut self.heads_per_key, 1);
    }
}

/// A power of two that leaves `scale` and 1 at most 1/2 when it divides them, so that a scaled score
/// plus a mask is finite. It stops at 2^100, beyond which an ordinary mask would underflow.
fn stretch_for(scale: f32) -> f32 {
    let above = (2.0 * scale.abs()).clamp(2.0, 2f32.powi(100));
    (above.ceil() as u128).next_power_of_two() as f32
}

/// The strides of the first `N` axes, with 0 where an axis broadcasts.
pub(super) fn strides<const N: usize>(desc: &MemoryDesc) -> [u64; N] {
    std::array::from_fn(|axis| {
        if desc.dims()[axis] > 1 {
            desc.strides()[axis] as u64
        } else {
            0
        }
    })
}
