//! The second stage: rewrites a graph with few primitive operations and explicit broadcasts,
//! without dead code, constant expressions or common subexpressions.

mod builder;
mod composite;
mod fold;
pub(crate) mod node;

use std::collections::HashSet;

use builder::NodeBuilder;
use node::{AxisMap, Call, Lowered, Node, Op, ViewMap};
use smallvec::SmallVec;

use crate::graph::node::{GraphNode, GraphOp, Recording};
use crate::id::{GraphNodeId, NodeId};
use crate::ops::Routine;
use crate::size::Size;

/// Swaps heads and rows of a tensor of attention.
const SWAP: [usize; 4] = [0, 2, 1, 3];

pub(crate) fn lower(recording: &Recording) -> Lowered {
    let mut live = recording.nodes.map(|_| false);
    let mut swapped = live.clone();
    recording
        .outputs
        .iter()
        .for_each(|&(_, id)| live[id] = true);
    for (id, node) in recording.nodes.entries().rev() {
        if live[id] {
            node.operands
                .iter()
                .for_each(|&operand| live[operand] = true);
            if matches!(&node.op, GraphOp::Permute(order) if *order == SWAP) {
                swapped[node.operands[0]] = true;
            }
        }
    }
    let mut builder = NodeBuilder::new(recording.symbols.clone());
    let mut lowered = recording.nodes.map(|_| NodeId::default());
    for (id, node) in recording.nodes.entries().filter(|&(id, _)| live[id]) {
        let operands: SmallVec<[NodeId; 3]> = node.operands.iter().map(|&x| lowered[x]).collect();
        // Composite operations leave their results wide, and with the reduced axes.
        let result = translate(&mut builder, node, &operands, swapped[id]);
        let result = builder.cast(result, node.dtype);
        lowered[id] = builder.reshape(result, &node.shape);
    }
    let mut taken = HashSet::new();
    let output = |&(_, id): &(_, GraphNodeId)| {
        let base = builder.before_reshape(lowered[id]);
        let node = &builder.nodes[base];
        if !node.is_source() && taken.insert(base) {
            return base;
        }
        let copy = Node {
            op: Op::View(ViewMap::Reshape),
            operands: [base][..].into(),
            ..node.clone()
        };
        builder.nodes.push(copy)
    };
    let outputs = recording.outputs.map(output);
    Lowered {
        nodes: builder.nodes,
        outputs,
        symbols: builder.symbols,
    }
}

/// `swapped` says that a user of the node swaps its axes 1 and 2.
fn translate(b: &mut NodeBuilder, node: &GraphNode, operands: &[NodeId], swapped: bool) -> NodeId {
    let (dtype, shape) = (node.dtype, &node.shape);
    match &node.op {
        GraphOp::Input(input) => b.push(Op::Input(*input), &[], dtype, shape.clone()),
        GraphOp::Constant(constant) => b.push(Op::Constant(*constant), &[], dtype, shape.clone()),
        GraphOp::Fill(value) => b.fill(*value, dtype, []),
        GraphOp::Size(size) => b.size(size, dtype),
        GraphOp::Arange => b.push(Op::Arange, &[], dtype, shape.clone()),
        GraphOp::Pointwise(op) => b.pointwise(*op, operands, dtype, shape),
        GraphOp::Reshape => b.reshape(operands[0], shape),
        GraphOp::Expand => b.expand(operands[0], shape),
        GraphOp::Permute(order) => b.permute(operands[0], order),
        GraphOp::Slice { start, step: 1, .. } if start.is(0) && b.shape(operands[0]) == *shape => {
            operands[0]
        }
        GraphOp::Slice { axis, start, step } => {
            let mut maps: Vec<AxisMap> = (0..shape.len()).map(AxisMap::axis).collect();
            maps[*axis] = AxisMap {
                start: start.clone(),
                steps: vec![(*axis, *step)],
            };
            b.view(ViewMap::Affine(maps), operands[0], shape.clone())
        }
        GraphOp::Concat { axis } => b.concat(operands, *axis),
        GraphOp::Gather { axis } => b.gather(operands[0], operands[1], *axis, shape),
        GraphOp::Reduce { op, axes } => b.reduce(*op, operands[0], axes, shape.is_empty()),
        GraphOp::Mean { axes } => b.mean(operands[0], axes, shape.is_empty()),
        GraphOp::Arg { op, axis } => b.arg(*op, operands[0], *axis),
        GraphOp::Softmax { axis, log } => b.softmax(operands[0], *axis, *log),
        GraphOp::Norm { centered, epsilon } => b.norm(operands, *centered, *epsilon),
        GraphOp::Pool {
            kind,
            window,
            slides,
        } => b.pool(operands[0], *kind, window, slides, shape),
        GraphOp::Call(routine) => {
            // Libraries broadcast only between tensors of one rank.
            let mut raise = |&operand: &NodeId| {
                let own = b.shape(operand);
                b.reshape(
                    operand,
                    &[&vec![Size::ONE; shape.len() - own.len()][..], &own].concat(),
                )
            };
            let operands: Vec<NodeId> = operands.iter().map(&mut raise).collect();
            // Attention can write its heads side by side, which saves the copy that merges them.
            let swapped = swapped && matches!(routine, Routine::Attention { .. });
            let op = Op::Call(Call {
                routine: routine.clone(),
                post_ops: Vec::new(),
                swapped,
            });
            if !swapped {
                return b.push(op, &operands, dtype, shape.clone());
            }
            let result = b.push(op, &operands, dtype, SWAP.map(|axis| shape[axis].clone()));
            b.permute(result, &SWAP)
        }
    }
}
