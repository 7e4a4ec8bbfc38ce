//! What a pooling's builder collects.

use crate::desc::window::Window;
use crate::desc::{Dims, MemoryDesc};

/// What pooling takes from each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PoolingOp {
    /// The maximum, or NaN if there is one. A window that holds only padding gives the lowest
    /// finite value of the source's type.
    Max,
    /// The average, with padding counted as zeros.
    AverageIncludePadding,
    /// The average of what is not padding, or 0 if all is.
    AverageExcludePadding,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct PoolingProblem {
    pub op: PoolingOp,
    pub src: MemoryDesc,
    pub dst: MemoryDesc,
    /// The window's size along each spatial axis.
    pub kernel: Dims,
    pub window: Window,
}
