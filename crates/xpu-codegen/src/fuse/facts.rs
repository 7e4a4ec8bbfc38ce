//! What fusion needs to know of each node's ancestors.

use crate::id::{IdVec, NodeId};
use crate::lower::node::{Lowered, Op, ViewMap};

/// The most operations that several kernels repeat in place of sharing a result through memory.
const MAX_REPEATED: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NodeFacts {
    /// It is the same in every run, and may be computed before the first.
    pub constant: bool,
    /// It is constant, and no larger than the constants that it is computed from.
    pub folds: bool,
    /// It is constant, and has no more elements than they have, though its type may be wider.
    pub compact: bool,
    /// The bytes and the elements of those constants.
    held: i64,
    held_elements: i64,
    /// The operations that computing it takes, and the tensors that they read.
    cost: usize,
    reads: usize,
}

impl NodeFacts {
    /// Whether computing it again costs no more than reading it would.
    pub(super) fn is_cheap(self) -> bool {
        self.cost <= MAX_REPEATED && self.reads <= 1
    }
}

/// With `fold` off, nothing counts as constant.
pub(super) fn gather(lowered: &Lowered, fold: bool) -> IdVec<NodeId, NodeFacts> {
    let mut is_output = lowered.nodes.map(|_| false);
    lowered
        .outputs
        .iter()
        .for_each(|&output| is_output[output] = true);
    let mut all: IdVec<NodeId, NodeFacts> = IdVec::new();
    for (node, is_output) in lowered.nodes.iter().zip(is_output) {
        let (bytes, elements) = (node.bytes().as_fixed(), node.elements().as_fixed());
        let mut own = NodeFacts {
            constant: fold && !is_output && bytes.is_some(),
            ..NodeFacts::default()
        };
        for operand in node.operands.iter().map(|&operand| all[operand]) {
            own.constant &= operand.constant;
            own.held = own.held.saturating_add(operand.held);
            own.held_elements = own.held_elements.saturating_add(operand.held_elements);
            own.cost = own.cost.saturating_add(operand.cost);
            own.reads = own.reads.saturating_add(operand.reads);
        }
        match &node.op {
            Op::Input(_) | Op::Size(_) => own.constant = false,
            Op::Constant(_) => {
                (own.held, own.held_elements) = bytes.zip(elements).unwrap_or((0, 0))
            }
            Op::View(ViewMap::Affine(maps)) => {
                own.constant &= maps.iter().all(|map| map.start.as_fixed().is_some());
            }
            _ => {}
        }
        match &node.op {
            Op::Input(_) | Op::Constant(_) | Op::Call(_) | Op::Reduce { .. } => {
                (own.cost, own.reads) = (0, 1)
            }
            Op::Fill(_) | Op::Size(_) | Op::Arange | Op::View(_) => {}
            Op::Pointwise(op) if op.is_cheap() => own.cost = own.cost.saturating_add(1),
            _ => own.cost = usize::MAX,
        }
        own.folds = own.constant
            && !matches!(node.op, Op::View(_))
            && bytes.is_some_and(|bytes| bytes <= own.held);
        own.compact = own.constant && elements.is_some_and(|count| count <= own.held_elements);
        if own.folds {
            (own.held, own.held_elements) = bytes.zip(elements).unwrap_or((0, 0));
        }
        all.push(own);
    }
    all
}
