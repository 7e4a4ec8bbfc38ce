//! What a resampling's builder collects.

use crate::desc::MemoryDesc;
use crate::desc::post_ops::PostOps;

/// How a [`Resampling`](crate::Resampling) finds a value between the source's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ResamplingOp {
    /// The nearest element, or the later of two that are equally near.
    Nearest,
    /// Linear interpolation along each axis. An element whose weight is 0 is not read.
    Linear,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct ResamplingProblem {
    pub op: ResamplingOp,
    pub src: MemoryDesc,
    pub dst: MemoryDesc,
    pub post_ops: PostOps,
}
