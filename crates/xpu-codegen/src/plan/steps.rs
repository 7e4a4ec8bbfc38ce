//! Launches and the memory that they use: the fourth stage's data. None of it needs a device.

use std::collections::BTreeSet;

use smallvec::SmallVec;
use xpu_onednn::hardware::Quirks;

use super::kernel::ScheduledKernel;
use super::packing::{Lifetime, Loan, Request, Requests};
use super::products::ScheduledProducts;
use crate::dtype::DataType;
use crate::estimate::Estimator;
use crate::graph::constant::Constant;
use crate::graph::node::Port;
use crate::id::{
    ConstantId, FoldedId, IdVec, InputId, KernelId, NodeId, OutputId, ProductsId, ScratchId,
};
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
    /// Part of an arena, which holds this one tensor for as long as it lives.
    Scratch(ScratchId),
}

/// A generated kernel and its buffers.
///
/// Its parameters, all 8 bytes wide, are a pointer and a byte offset for each read and then each
/// write, followed by the kernel's [sizes](Plan::size_arguments). No write overlaps
/// another buffer.
#[derive(Clone, Debug)]
pub(crate) struct Launch<K = KernelId> {
    pub kernel: K,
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
    Products(Launch<ProductsId>),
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
    /// The tensors that it changes in place. Each becomes the one of `makes` in the same buffer.
    pub overwrites: Vec<StoredTensor>,
    /// The bytes that it reads and writes, counting each once.
    pub read: Size,
    pub written: Size,
}

impl Step {
    /// Whether it changes this buffer in place, so that it may leave elements as they were.
    pub(crate) fn updates(&self, place: Place) -> bool {
        self.overwrites.iter().any(|tensor| tensor.place == place)
    }

    pub(crate) fn reads(&self) -> Vec<Place> {
        match &self.work {
            Work::Launch(Launch { reads, .. }) | Work::Products(Launch { reads, .. }) => {
                reads.clone()
            }
            Work::Call(call) => call.reads().map(|operand| operand.place).collect(),
        }
    }

    pub(crate) fn writes(&self) -> SmallVec<[Place; 4]> {
        match &self.work {
            Work::Launch(Launch { writes, .. }) | Work::Products(Launch { writes, .. }) => {
                writes[..].into()
            }
            Work::Call(call) => call.writes().map(|view| view.place).collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct ScratchTensor {
    pub bytes: Size,
    /// Positions in [`Plan::steps`].
    pub life: Lifetime,
}

/// One tensor of a [stacking](super::stacking). It comes after those that it rests on.
#[derive(Clone, Debug)]
pub(crate) struct Stacked {
    pub tensor: ScratchId,
    pub rests_on: Vec<ScratchId>,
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
    /// The inputs that a run borrows mutably, and may update.
    pub states: BTreeSet<InputId>,
    pub outputs: IdVec<OutputId, Port>,
    /// All of the graph's, even those that no step reads.
    pub constants: IdVec<ConstantId, Constant>,
    /// The bytes of each folded buffer.
    pub folded: IdVec<FoldedId, Size>,
    /// In the order that they are written. They are [packed](super::packing) once symbols have values.
    pub scratch: IdVec<ScratchId, ScratchTensor>,
    /// Each distinct kernel once. Several steps may launch the same one.
    pub kernels: IdVec<KernelId, ScheduledKernel>,
    /// The same for small matrix products.
    pub product_kernels: IdVec<ProductsId, ScheduledProducts>,
    /// For each kernel, the sizes whose values follow its buffers in a launch.
    pub size_arguments: IdVec<KernelId, Vec<Size>>,
    /// Run once. They use no symbol, and write folded buffers only.
    pub setup: Vec<Step>,
    /// Run each time. A step whose grid or result is empty is skipped.
    pub steps: Vec<Step>,
}

impl Plan {
    /// The scratch tensors, with a guess for each symbolic size.
    pub(crate) fn typical_scratch(&self) -> Requests {
        let estimator = Estimator::new(&self.symbols);
        self.scratch.map(|tensor| Request {
            bytes: estimator.of(&tensor.bytes),
            life: tensor.life,
        })
    }

    /// Each output, with the step that first writes it. `bytes` gives its size in this run.
    pub(crate) fn loans(&self, bytes: impl Fn(OutputId) -> u64) -> Vec<Loan> {
        let mut loans = Vec::new();
        for (until, step) in self.steps.iter().enumerate() {
            for tensor in &step.makes {
                if let Place::Output(output) = tensor.place
                    && !step.updates(tensor.place)
                {
                    let bytes = bytes(output);
                    loans.push(Loan {
                        output,
                        bytes,
                        until,
                    });
                }
            }
        }
        loans
    }

    /// Each scratch tensor twice, in the order of a run: with true when it is born, and with false
    /// when it dies. A step's results are born before its operands die.
    pub(crate) fn scratch_events(&self) -> impl Iterator<Item = (ScratchId, bool)> {
        let mut events = Vec::new();
        for (id, tensor) in self.scratch.entries() {
            events.extend([(tensor.life.first, false, id), (tensor.life.last, true, id)]);
        }
        events.sort_unstable();
        events.into_iter().map(|(_, dies, id)| (id, !dies))
    }
}
