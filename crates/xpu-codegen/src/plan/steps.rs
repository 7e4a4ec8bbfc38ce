//! Launches and the memory that they use: the fourth stage's data. None of it needs a device.

use smallvec::SmallVec;
use xpu_onednn::hardware::Quirks;

use super::schedule::ScheduledKernel;
use crate::dtype::DataType;
use crate::graph::node::{Constant, Port};
use crate::id::{ConstantId, FoldedId, IdVec, InputId, KernelId, NodeId, OutputId, ScratchId};
use crate::layout::Layout;
use crate::routine::{Arguments, Routine};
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

/// A strided view of a buffer, as a library call reads or writes it.
#[derive(Clone, Debug)]
pub(crate) struct PlacedTensor {
    pub place: Place,
    pub dtype: DataType,
    pub layout: Layout,
}

/// A library call, with each tensor bound to its role.
#[derive(Clone, Debug)]
pub(crate) struct PlannedCall {
    pub routine: Routine,
    pub arguments: Arguments<PlacedTensor>,
}

impl PlannedCall {
    /// Every view that it reads: the routine's own operands, the bias, and those of the post-ops.
    pub(crate) fn reads(&self) -> impl Iterator<Item = &PlacedTensor> {
        self.arguments.operands.iter().map(|(_, view)| view)
    }

    /// Every view that it writes. Each starts at offset 0 and covers its whole tensor.
    pub(crate) fn writes(&self) -> impl Iterator<Item = &PlacedTensor> {
        self.arguments.results.iter()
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

    pub(crate) fn writes(&self) -> SmallVec<[Place; 2]> {
        match &self.work {
            Work::Launch(launch) => launch.writes[..].into(),
            Work::Call(call) => call.writes().map(|view| view.place).collect(),
        }
    }
}

/// Everything that running a graph takes.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// The faults that its kernels must work around.
    pub quirks: Quirks,
    pub symbols: Symbols,
    /// Conditions on the symbols. A run is refused with the message of the first that fails.
    pub requirements: Vec<Requirement>,
    /// The element counts of all tensors, stored or not. A run must keep each within
    /// [`MAX_ELEMENTS`](crate::MAX_ELEMENTS), and the largest decides if indices are 32-bit.
    pub counts: Vec<Size>,
    pub inputs: IdVec<InputId, Port>,
    pub outputs: IdVec<OutputId, Port>,
    /// All of the graph's, even those that no step reads.
    pub constants: IdVec<ConstantId, Constant>,
    /// The bytes of each folded buffer.
    pub folded: IdVec<FoldedId, Size>,
    /// For each scratch buffer, the bytes of the tensors that take turns in it.
    pub scratch: IdVec<ScratchId, Vec<Size>>,
    /// Each distinct kernel once. Several steps may launch the same one.
    pub kernels: IdVec<KernelId, ScheduledKernel>,
    /// Run once. They use no symbol, and write folded buffers only.
    pub setup: Vec<Step>,
    /// Run each time. A step whose grid or result is empty is skipped.
    pub steps: Vec<Step>,
}
