//! Puts broadcasts off for as long as it can, so that nothing is computed or stored many times over.
//!
//! Lowering keeps each tensor as its *core*: a tensor of the same rank, with size 1 on the axes that
//! it merely repeats along. An operation that treats such an axis position by position runs on the
//! core. So `w.expand([1024, 8, 8]).cast(F32)` casts 64 elements, and a matmul reads those.

use smallvec::SmallVec;

use super::builder::NodeBuilder;
use super::node::matching_runs;
use crate::graph::node::{GraphCall, GraphNode, GraphOp};
use crate::id::NodeId;
use crate::size::{Size, Sizes};

/// An operand of a graph's node.
pub(super) struct Core<'a> {
    pub id: NodeId,
    /// The shape that the graph gives it.
    pub whole: &'a Sizes,
}

pub(super) type Operands = SmallVec<[NodeId; 3]>;

impl NodeBuilder {
    /// The operation that gives the core of `node`, and its operands. `None` if those are `node`
    /// itself and the cores as they are.
    pub(super) fn narrow(
        &mut self,
        node: &GraphNode,
        cores: &[Core<'_>],
    ) -> Option<(GraphNode, Operands)> {
        let is_whole = |core: &Core<'_>| self.nodes[core.id].shape == *core.whole;
        if cores.iter().all(is_whole) && !matches!(node.op, GraphOp::Expand) {
            return None;
        }
        let mut narrowed = node.clone();
        let mut operands: Operands = cores.iter().map(|core| core.id).collect();
        let own = self.shape(cores[0].id);
        let mut shape = node.shape.to_vec();
        match &node.op {
            _ if shape.iter().any(|size| size.is(0)) => {
                operands = cores
                    .iter()
                    .map(|core| self.widen(core, |_| true))
                    .collect();
                if matches!(node.op, GraphOp::Expand) {
                    operands[0] = self.expand(operands[0], &node.shape);
                }
            }
            GraphOp::Expand | GraphOp::Pointwise(_) => self.keep_used_axes(&mut shape, &operands),
            GraphOp::Permute(order) => {
                shape = order.iter().map(|&axis| own[axis].clone()).collect()
            }
            GraphOp::Slice { axis, .. } => {
                if own[*axis].is(1) {
                    narrowed.op = GraphOp::Reshape;
                }
                self.keep_used_axes(&mut shape, &operands);
            }
            GraphOp::Reshape => {
                // A run of axes that repeats only in part, such as `[groups, copies]`, cannot stay.
                let mut is_needed = vec![false; own.len()];
                for (to, from) in matching_runs(&node.shape, cores[0].whole) {
                    match own[from.clone()].iter().all(|size| size.is(1)) {
                        true => shape[to].fill(Size::ONE),
                        false => is_needed[from].fill(true),
                    }
                }
                operands[0] = self.widen(&cores[0], |axis| is_needed[axis]);
            }
            GraphOp::Concat { axis } => {
                self.keep_used_axes(&mut shape, &operands);
                shape[*axis] = node.shape[*axis].clone();
                let is_needed = |other: usize| other == *axis || !shape[other].is(1);
                operands = cores
                    .iter()
                    .map(|core| self.widen(core, is_needed))
                    .collect();
            }
            GraphOp::Gather { axis } => {
                operands[0] = self.widen(&cores[0], |other| other == *axis);
                shape = [&own[..*axis], &self.shape(operands[1]), &own[axis + 1..]].concat();
            }
            GraphOp::Reduce { axes, .. } | GraphOp::Mean { axes } => {
                operands[0] = self.along(axes, &cores[0], &mut shape);
            }
            GraphOp::Arg { axis, .. } | GraphOp::Softmax { axis, .. } => {
                operands[0] = self.along(&[*axis], &cores[0], &mut shape);
            }
            GraphOp::Norm { .. } => {
                self.keep_used_axes(&mut shape, &operands);
                shape[own.len() - 1] = node.shape[own.len() - 1].clone();
                operands[0] = self.expand(operands[0], &shape[..].into());
            }
            GraphOp::Pool { .. } => {
                let spatial: Vec<usize> = (2..own.len()).collect();
                operands[0] = self.along(&spatial, &cores[0], &mut shape);
            }
            GraphOp::Update(_) => {
                operands = cores
                    .iter()
                    .map(|core| self.widen(core, |_| true))
                    .collect();
            }
            GraphOp::Call(call) => operands = self.narrow_call(call, cores, &mut shape),
            GraphOp::Input(_)
            | GraphOp::Constant(_)
            | GraphOp::Fill(_)
            | GraphOp::Size(_)
            | GraphOp::Arange
            | GraphOp::ExtraResult(_) => return None,
        }
        narrowed.shape = shape.into();
        Some((narrowed, operands))
    }

    /// Returns the call's operands, and gives `shape` size 1 where the result only repeats.
    fn narrow_call(
        &mut self,
        call: &GraphCall,
        cores: &[Core<'_>],
        shape: &mut [Size],
    ) -> Operands {
        let (signature, definition) = (call.routine.signature(), call.routine.definition());
        let rank = shape.len();
        let batch = (0..definition.broadcast_rank(rank)).map(|axis| (axis, &call.roles[..]));
        let mut repeating: Vec<_> = batch.collect();
        repeating.extend(definition.independent_axes(rank));
        repeating.retain(|&(axis, roles)| {
            let used = (cores.iter().zip(&call.roles)).filter(|(_, role)| roles.contains(role));
            used.filter_map(|(core, _)| self.nodes[core.id].shape.iter().nth_back(rank - 1 - axis))
                .all(|size| size.is(1))
        });
        for &(axis, _) in &repeating {
            shape[axis] = Size::ONE;
        }
        let operand = |(core, &role): (&Core<'_>, _)| {
            let own_rank = core.whole.len();
            let shrinks = (signature.operand(role)).is_some_and(|spec| spec.shrinks_broadcast_axes);
            let repeats = |own: usize| {
                (repeating.iter())
                    .any(|(axis, roles)| own + rank == axis + own_rank && roles.contains(&role))
            };
            let batch_rank = definition.broadcast_rank(own_rank);
            self.widen(core, |axis| {
                !(shrinks || axis < batch_rank || repeats(axis))
            })
        };
        cores.iter().zip(&call.roles).map(operand).collect()
    }

    /// The core, repeated along the axes that are needed.
    fn widen(&mut self, core: &Core<'_>, is_needed: impl Fn(usize) -> bool) -> NodeId {
        let own = self.shape(core.id);
        let size = |axis: usize| if is_needed(axis) { core.whole } else { &own }[axis].clone();
        self.expand(core.id, &(0..own.len()).map(size).collect())
    }

    /// Gives `shape` size 1 wherever every operand has, with the last axes lined up.
    pub(super) fn keep_used_axes(&self, shape: &mut [Size], operands: &[NodeId]) {
        for (from_end, size) in shape.iter_mut().rev().enumerate() {
            let own = |&id: &NodeId| self.nodes[id].shape.iter().nth_back(from_end);
            if operands.iter().filter_map(own).all(|size| size.is(1)) {
                *size = Size::ONE;
            }
        }
    }

    /// For an operation that works along `axes` and keeps the others apart. It may drop `axes`.
    fn along(&mut self, axes: &[usize], core: &Core<'_>, shape: &mut [Size]) -> NodeId {
        let own = self.shape(core.id);
        let keeps_axes = shape.len() == own.len();
        let remaining = (0..own.len()).filter(|axis| keeps_axes || !axes.contains(axis));
        for (size, axis) in shape.iter_mut().zip(remaining) {
            if !axes.contains(&axis) {
                *size = own[axis].clone();
            }
        }
        self.widen(core, |axis| axes.contains(&axis))
    }
}
