//! Launches and the memory that they use: the fourth stage's data. None of it needs a device.

use xpu_onednn::hardware::Quirks;

use super::schedule::ScheduledKernel;
use crate::dtype::{DataType, Literal};
use crate::fuse::body::Layout;
use crate::graph::node::{Constant, Port};
use crate::id::{ConstantId, FoldedId, IdVec, InputId, KernelId, NodeId, OutputId, ScratchId};
use crate::ops::{Binary, Routine, Unary};
use crate::size::Size;
use crate::symbols::{Requirement, Symbols};

/// A buffer, by its position in one of the plan's lists. Tensors start at its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Input(InputId),
    Output(OutputId),
    Constant(ConstantId),
    /// Written once, by a setup step.
    Folded(FoldedId),
    Scratch(ScratchId),
}

/// A generated kernel and its buffers.
///
/// Its parameters, all 8 bytes wide, are a pointer and a byte offset for each read and then each
/// write, followed by the value of each of the kernel's symbols. No write overlaps another buffer.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub kernel: KernelId,
    pub reads: Vec<Place>,
    pub writes: Vec<Place>,
}

#[derive(Clone, Debug)]
pub(crate) struct PlacedTensor {
    pub place: Place,
    pub layout: Layout,
}

/// What a library does to a result before it stores it.
#[derive(Clone, Debug)]
pub(crate) enum PlannedPostOp {
    Unary(Unary),
    Scale(Literal),
    /// The operand has the result's rank, and is broadcast along its axes of size 1.
    Binary(Binary, PlacedTensor),
}

/// A call of a library.
#[derive(Clone, Debug)]
pub(crate) struct PlannedCall {
    pub routine: Routine,
    /// The type of every tensor in it.
    pub dtype: DataType,
    /// As [`Routine`] lists them, all of the result's rank. A mask, and the batch of a matmul, are
    /// broadcast along axes of size 1. Any stride may be 0.
    pub operands: Vec<PlacedTensor>,
    /// Added before the post-ops: one row for a matmul, one axis for a convolution.
    pub bias: Option<PlacedTensor>,
    pub post_ops: Vec<PlannedPostOp>,
    /// Dense, at offset 0; row-major, except that attention may have axes 1 and 2 swapped.
    pub result: PlacedTensor,
}

impl PlannedCall {
    /// The operands, the bias and the operands of the post-ops, in that order.
    pub(crate) fn reads(&self) -> impl Iterator<Item = &PlacedTensor> {
        let post_ops = self.post_ops.iter().filter_map(|op| match op {
            PlannedPostOp::Binary(_, operand) => Some(operand),
            _ => None,
        });
        self.operands.iter().chain(&self.bias).chain(post_ops)
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Launch(Launch),
    Call(Box<PlannedCall>),
}

/// A whole tensor, and the buffer that holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StoredTensor {
    pub node: NodeId,
    pub place: Place,
    pub dtype: DataType,
    pub elements: Size,
}

impl StoredTensor {
    pub(crate) fn bytes(&self) -> Size {
        &self.elements * &self.dtype.size_in_bytes().into()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub work: Work,
    /// The tensors that it is meant to read and to write. The validator holds `work` to these.
    pub needs: Vec<StoredTensor>,
    pub makes: Vec<StoredTensor>,
    /// The bytes that it reads and writes, counting each once.
    pub read: Size,
    pub written: Size,
}

impl Step {
    pub(crate) fn reads(&self) -> Vec<Place> {
        match &self.work {
            Work::Launch(launch) => launch.reads.clone(),
            Work::Call(call) => call.reads().map(|operand| operand.place).collect(),
        }
    }

    pub(crate) fn writes(&self) -> &[Place] {
        match &self.work {
            Work::Launch(launch) => &launch.writes,
            Work::Call(call) => std::slice::from_ref(&call.result.place),
        }
    }
}

/// Everything that running a graph takes.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// The faults that its kernels must work around.
    pub quirks: Quirks,
    pub symbols: Symbols,
    /// A run must meet these, and be refused with the first that it does not.
    pub requirements: Vec<Requirement>,
    /// The element counts of all tensors, stored or not. A run must keep each within
    /// [`MAX_ELEMENTS`](crate::MAX_ELEMENTS), and they decide which indices it needs.
    pub counts: Vec<Size>,
    pub inputs: IdVec<InputId, Port>,
    pub outputs: IdVec<OutputId, Port>,
    /// Some may be read by no step.
    pub constants: IdVec<ConstantId, Constant>,
    /// The bytes of each folded buffer.
    pub folded: IdVec<FoldedId, Size>,
    /// For each scratch buffer, the bytes of the tensors that take turns in it.
    pub scratch: IdVec<ScratchId, Vec<Size>>,
    /// No two are alike.
    pub kernels: IdVec<KernelId, ScheduledKernel>,
    /// Run once. They use no symbol, and write folded buffers only.
    pub setup: Vec<Step>,
    /// Run each time. A step whose grid or result is empty is skipped.
    pub steps: Vec<Step>,
}
