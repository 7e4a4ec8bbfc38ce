//! What fusion needs to know about how each node is computed: whether from constants alone, and
//! at what cost.

use crate::id::{IdVec, NodeId};
use crate::lower::node::{Lowered, Node, Op};

/// The most operations that several kernels may each repeat, to avoid storing their result.
const MAX_REPEATED: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeFacts {
    /// It is the same in every run, and may be computed before the first.
    pub constant: bool,
    /// It is constant, and takes no more bytes than the constants that it comes from, so it is
    /// computed at compile time and kept. A weight cast to `f16` is; a broadcast one is not.
    pub precomputed: bool,
    /// Like `precomputed`, but counting elements, so an `f16` bias cast to `f32` qualifies.
    pub compact: bool,
    /// The size of the constants that it comes from.
    source_bytes: i64,
    source_elements: i64,
    /// The operations that a kernel needs to compute it from tensors in memory, and how many of
    /// those tensors it reads.
    cost: usize,
    reads: usize,
    /// The length of the chain of views that ends in it.
    pub views: usize,
    /// The first update that overwrites what it is computed from. Only a launch before that one may
    /// compute it.
    pub deadline: Option<NodeId>,
    /// The update that takes over its buffer.
    pub overwritten_by: Option<NodeId>,
}

impl NodeFacts {
    /// Whether computing it again costs no more than reading it would.
    pub(super) fn is_cheap(self) -> bool {
        self.cost <= MAX_REPEATED && self.reads <= 1
    }
}

/// With `fold_constants` off, nothing counts as constant.
pub(super) fn gather(lowered: &Lowered, fold_constants: bool) -> IdVec<NodeId, NodeFacts> {
    let every_run = needed_in_every_run(lowered);
    let mut all: IdVec<NodeId, NodeFacts> = IdVec::new();
    for (id, node) in lowered.nodes.entries() {
        let elements = node.fixed_elements();
        let bytes = elements.map(|count| count.saturating_mul(node.dtype.size_in_bytes() as i64));
        let mut own = NodeFacts {
            constant: fold_constants && !every_run[id] && !depends_on_run(node),
            ..NodeFacts::default()
        };
        for operand in node.operands.iter().map(|&operand| all[operand]) {
            own.constant &= operand.constant;
            own.source_bytes = own.source_bytes.saturating_add(operand.source_bytes);
            own.source_elements = own.source_elements.saturating_add(operand.source_elements);
            own.cost = own.cost.saturating_add(operand.cost);
            own.reads = own.reads.saturating_add(operand.reads);
        }
        let own_size = bytes.zip(elements).unwrap_or((0, 0));
        if matches!(node.op, Op::Constant(_)) {
            (own.source_bytes, own.source_elements) = own_size;
        }
        match &node.op {
            // No kernel repeats these, so to their users each costs one read.
            Op::Input(_)
            | Op::Constant(_)
            | Op::Call(_)
            | Op::ExtraResult(_)
            | Op::Update(_)
            | Op::Reduce { .. } => (own.cost, own.reads) = (0, 1),
            Op::Fill(_) | Op::Size(_) | Op::Arange => {}
            Op::View(_) => own.views = all[node.operands[0]].views + 1,
            Op::Pointwise(op) if op.is_cheap() => own.cost = own.cost.saturating_add(1),
            Op::Pointwise(_) | Op::Concat { .. } | Op::Gather { .. } => own.cost = usize::MAX,
        }
        own.precomputed = own.constant
            && !matches!(node.op, Op::View(_))
            && bytes.is_some_and(|bytes| bytes <= own.source_bytes);
        own.compact = own.constant && elements.is_some_and(|count| count <= own.source_elements);
        if own.precomputed {
            (own.source_bytes, own.source_elements) = own_size;
        }
        all.push(own);
    }
    set_deadlines(lowered, &mut all);
    all
}

fn set_deadlines(lowered: &Lowered, all: &mut IdVec<NodeId, NodeFacts>) {
    for (id, node) in lowered.nodes.entries() {
        if let Some(base) = node.base() {
            all[base].overwritten_by = Some(id);
        }
    }
    for (id, node) in lowered.nodes.entries() {
        // These are always stored, so their users read nothing that they read.
        if matches!(node.op, Op::Call(_) | Op::ExtraResult(_) | Op::Update(_)) {
            continue;
        }
        let operands = node.operands.iter().map(|&operand| all[operand]);
        let updates = operands.flat_map(|operand| [operand.deadline, operand.overwritten_by]);
        // An operand whose deadline has passed here is stored, and so is safe to read.
        all[id].deadline = updates.flatten().filter(|&update| update > id).min();
    }
}

/// The nodes that each run must compute, even from constants: the outputs, whose buffers are new,
/// what an update overwrites, and tensors of symbolic size. A call runs every time if any of
/// its results must.
fn needed_in_every_run(lowered: &Lowered) -> IdVec<NodeId, bool> {
    let mut every_run = lowered.nodes.map(|node| node.fixed_elements().is_none());
    for &output in &lowered.outputs {
        every_run[output] = true;
    }
    for (id, node) in lowered.nodes.entries() {
        if let Some(base) = node.base() {
            every_run[base] = true;
        }
        if every_run[id] && matches!(node.op, Op::ExtraResult(_)) {
            every_run[node.operands[0]] = true;
        }
    }
    every_run
}

/// Whether the operation itself, whatever its operands are, reads an input or a symbol.
fn depends_on_run(node: &Node) -> bool {
    match &node.op {
        Op::Input(_) | Op::Size(_) | Op::Update(_) => true,
        Op::View(view) => view.sizes().any(|size| size.as_fixed().is_none()),
        Op::Constant(_)
        | Op::Fill(_)
        | Op::Arange
        | Op::Pointwise(_)
        | Op::Concat { .. }
        | Op::Gather { .. }
        | Op::Reduce { .. }
        | Op::Call(_)
        | Op::ExtraResult(_) => false,
    }
}
