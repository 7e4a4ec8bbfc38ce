//! The second stage: rewrites a graph with few primitive operations and explicit broadcasts,
//! without dead code, constant expressions or common subexpressions.

mod arg;
mod broadcast;
mod builder;
mod call;
mod compose;
mod composite;
mod fold;
mod in_place;
mod long_rows;
pub(crate) mod node;
mod pool;
mod stacks;
mod update;

use std::collections::{HashMap, HashSet};

use broadcast::{Core, Operands};
use builder::NodeBuilder;
use node::{AxisMap, Lowered, Op, ViewMap};
use smallvec::SmallVec;
use stacks::Stack;

use crate::graph::node::{GraphNode, GraphOp, Recording};
use crate::id::{GraphNodeId, IdVec, NodeId};

/// The primitive nodes that compute the recording's outputs. On a GPU, `gpu_group` is the most
/// work-items that can share a row.
pub(crate) fn lower(recording: &Recording, gpu_group: Option<usize>) -> Lowered {
    let mut uses = recording.nodes.map(|_| 0usize);
    let mut lowering = Lowering {
        builder: NodeBuilder::new(recording.symbols.clone(), gpu_group),
        lowered: recording.nodes.map(|_| NodeId::default()),
        transposed: HashSet::new(),
        call_results: HashMap::new(),
    };
    for &(_, output) in &recording.outputs {
        uses[output] += 1;
    }
    for (_, value) in recording.updates() {
        uses[value] += 1;
    }
    for (id, node) in recording.nodes.entries().rev() {
        if uses[id] == 0 {
            continue;
        }
        for &operand in &node.operands {
            uses[operand] += 1;
        }
        if let GraphOp::Permute(order) = &node.op
            && let GraphOp::Call(call) = &recording.nodes[node.operands[0]].op
            && call::absorbs_permutation(call, order)
        {
            lowering.transposed.insert(node.operands[0]);
        }
    }
    for (id, node) in recording.nodes.entries().filter(|&(id, _)| uses[id] > 0) {
        if let Some(stack) = Stack::reduced_by(node, recording, &uses) {
            lowering.lowered[id] = stack.lower(&mut lowering.builder, &lowering.lowered);
            continue;
        }
        let core = |&operand: &GraphNodeId| Core {
            id: lowering.lowered[operand],
            whole: &recording.nodes[operand].shape,
        };
        let cores: SmallVec<[Core<'_>; 3]> = node.operands.iter().map(core).collect();
        let narrowed = lowering.builder.narrow(node, &cores);
        let (node, operands): (_, Operands) = match &narrowed {
            Some((node, operands)) => (node, operands.clone()),
            None => (node, cores.iter().map(|core| core.id).collect()),
        };
        let result = lowering.translate(id, node, &operands);
        // A composite operation leaves its result in `f32`, and keeps the reduced axes at size 1.
        let result = lowering.builder.cast(result, node.dtype);
        lowering.lowered[id] = lowering.builder.reshape(result, &node.shape);
    }
    let Lowering {
        mut builder,
        lowered,
        ..
    } = lowering;

    let mut taken = HashSet::new();
    let update = |(state, value): (_, GraphNodeId)| {
        let value = builder.expand(lowered[value], &recording.nodes[value].shape);
        builder.update_state(state, value, &mut taken)
    };
    let states = recording.updates().filter_map(update).collect();
    let on_states = taken.clone();

    // Each output gets a buffer of its own. So an input, a constant, a state's new value, or a
    // tensor that is already another output is copied.
    let output = |&(_, id): &(_, GraphNodeId)| {
        let whole = builder.expand(lowered[id], &recording.nodes[id].shape);
        let base = builder.before_reshape(whole);
        let node = &builder.nodes[base];
        if !node.is_source() && taken.insert(base) {
            return base;
        }
        builder.nodes.push(node.copy(base))
    };
    let outputs = recording.outputs.map(output);
    let lowered = Lowered {
        nodes: builder.nodes,
        outputs,
        states,
        symbols: builder.symbols,
    };
    in_place::add_copies(lowered, &on_states)
}

struct Lowering {
    builder: NodeBuilder,
    /// The [core](broadcast) of each graph node.
    lowered: IdVec<GraphNodeId, NodeId>,
    /// The calls that store their result transposed, because a user transposes it.
    transposed: HashSet<GraphNodeId>,
    /// Every result of each call.
    call_results: HashMap<GraphNodeId, Vec<NodeId>>,
}

impl Lowering {
    fn translate(&mut self, id: GraphNodeId, node: &GraphNode, operands: &[NodeId]) -> NodeId {
        let b = &mut self.builder;
        let (dtype, shape) = (node.dtype, &node.shape);
        match &node.op {
            GraphOp::Input(input) => b.push(Op::Input(*input), &[], dtype, shape.clone()),
            GraphOp::Constant(constant) => {
                b.push(Op::Constant(*constant), &[], dtype, shape.clone())
            }
            GraphOp::Fill(value) => b.fill(*value, dtype, []),
            GraphOp::Size(size) => b.size(size, dtype),
            GraphOp::Arange => b.push(Op::Arange, &[], dtype, shape.clone()),
            GraphOp::Pointwise(op) => b.pointwise(*op, operands, dtype, shape),
            // The core of a broadcast only gains leading axes of size 1.
            GraphOp::Reshape | GraphOp::Expand => b.reshape(operands[0], shape),
            GraphOp::Permute(order) => b.permute(operands[0], order),
            GraphOp::Slice { start, step: 1, .. }
                if start.is(0) && b.shape(operands[0]) == *shape =>
            {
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
            GraphOp::Update(region) => b.update(region, operands),
            GraphOp::Reduce { op, axes } => b.reduce(*op, operands[0], axes, shape.is_empty()),
            GraphOp::Mean { axes } => b.mean(operands[0], axes, shape.is_empty()),
            GraphOp::Arg { op, axis } => b.arg(*op, operands[0], *axis),
            GraphOp::Softmax { axis, log } => b.softmax(operands[0], *axis, *log),
            GraphOp::Norm { centered, epsilon } => b.norm(operands, *centered, *epsilon),
            GraphOp::Pool {
                kind,
                window,
                slides,
            } => b.pool(operands[0], kind, window, slides, shape),
            GraphOp::Call(call) => {
                let results = b.call(
                    call,
                    operands,
                    (dtype, shape),
                    self.transposed.contains(&id),
                );
                self.call_results.entry(id).or_insert(results)[0]
            }
            GraphOp::ExtraResult(position) => self.call_results[&node.operands[0]][*position],
        }
    }
}
