//! The OpenCL C headers that kernels share, and the Rust side of their structs.
//!
//! There is no `#include`. A `Source` lists the headers that it needs, in this order, and then its
//! own files. Each header opens by saying which others, and which defines, it expects.

mod layout;
mod nest;

pub(crate) use layout::{Layout, Shape, widen};
pub(crate) use nest::{Level, Loops, Nest};

/// Every source starts with this.
pub(crate) const TYPES: &str = concat!(include_str!("prelude.cl"), include_str!("types.cl"));
pub(crate) const PAIRS: &str = include_str!("pairs.cl");
pub(crate) const PACKED: &str = include_str!("packed.cl");
pub(crate) const LAYOUT: &str = include_str!("layout.cl");
pub(crate) const LOOPS: &str = include_str!("loops.cl");
pub(crate) const MATHS: &str = include_str!("maths.cl");
pub(crate) const POST_OPS: &str = include_str!("post_ops.cl");
pub(crate) const TEAM: &str = include_str!("team.cl");
pub(crate) const SUM: &str = include_str!("sum.cl");

/// The code of `U16` in `types.cl`, which is no `DataType`: it copies 16 bits unchanged.
pub(crate) const U16_CODE: u32 = 6;

/// A power of two that keeps a sum of `terms` finite values, each multiplied by it, below half the
/// largest float. Multiplying by a power of two does not round.
pub(crate) fn shrink_for_sum_of(terms: f32) -> f32 {
    0.5 / (terms as u64).clamp(1, 1 << 62).next_power_of_two() as f32
}

#[cfg(test)]
mod tests;
