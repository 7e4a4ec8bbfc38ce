//! What fusion hands to the planner.

use super::body::Body;
use super::product_launch::Products;
use crate::id::NodeId;
use crate::layout::Layout;
use crate::lower::node::Call;

/// The operations that become one launch.
#[derive(Debug)]
pub(crate) struct Group {
    pub work: GroupWork,
    /// The tensors in memory, in the order of the kernel's buffers or of the call's layouts.
    pub reads: Vec<NodeId>,
    pub writes: Vec<NodeId>,
    /// The tensors whose buffers it updates. It runs after all that write or read them.
    pub overwrites: Vec<NodeId>,
    /// The nodes that a generated kernel computes, operands first. Empty for a call.
    pub fused: Vec<NodeId>,
    /// It depends on constants only, and runs once.
    pub setup: bool,
}

#[derive(Debug)]
pub(crate) enum GroupWork {
    Kernel(Body),
    Products(Products),
    Call {
        call: Call,
        /// How the library views each tensor that the group reads, and each that it writes.
        operands: Vec<Layout>,
        results: Vec<Layout>,
    },
}
