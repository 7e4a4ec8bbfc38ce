//! Finds the values that must stay `f32` when a graph is computed in 16 bits.

use super::editor::{Editor, is_view};
use crate::dtype::DataType;
use crate::graph::node::{GraphCall, GraphNode, GraphOp};
use crate::id::{GraphNodeId, IdVec};
use crate::ops::{Binary, Pointwise, Unary};
use crate::routine::{Arg, Routine, TypeRule};

/// Why a value must be `f32`, from the weakest reason to the strongest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Demand {
    #[default]
    None,
    /// It is a result of the graph, or leads straight to one, so narrowing it would cost a cast.
    Stored,
    /// It becomes an exponent or a mask, where numbers such as -3.4e38 are usual.
    Range,
    /// It becomes an angle, an integer or bits, where a rounding is a large error.
    Digits,
}

/// What a node's users need of it.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub demand: Demand,
    /// It is a call whose factors may be narrow.
    pub is_narrow_call: bool,
    /// It is the result of a layer that such a call reads, perhaps through views.
    pub is_narrow_factor: bool,
}

pub(super) fn find(graph: &Editor) -> IdVec<GraphNodeId, Needs> {
    let origins = origins(graph);
    let mut all = origins.map(|_| Needs::default());
    for result in graph.results() {
        all[result].demand = Demand::Stored;
    }
    for id in graph.ids().rev().filter(|&id| graph.uses(id) > 0) {
        let (node, own) = (&graph[id], all[id].demand);
        let is_learned = |&id: &GraphNodeId| origins[id].is_learned;
        // A product of positions and frequencies must be exact. A network's layers need not be.
        let is_exact = own == Demand::Digits && !node.operands.iter().any(is_learned);
        if let GraphOp::Call(call) = &node.op {
            // Casting a whole state on each run would cost more than the narrow product saves.
            all[id].is_narrow_call = can_be_narrow(graph, node, call)
                && !is_exact
                && !graph.is_constant(id)
                && !node.operands.iter().any(|&id| origins[id].is_state);
        }
        for (position, &operand) in node.operands.iter().enumerate() {
            let mut is_narrow_factor = is_view(node) && all[id].is_narrow_factor;
            let demand = match &node.op {
                GraphOp::Call(call) if all[id].is_narrow_call => {
                    is_narrow_factor = is_factor(call, call.roles[position]);
                    match is_narrow_factor {
                        true => Demand::None,
                        false => Demand::Range,
                    }
                }
                _ if needs_digits(node) => Demand::Digits,
                GraphOp::Pointwise(Pointwise::Compare(_)) if !is_learned(&operand) => {
                    Demand::Digits
                }
                GraphOp::Softmax { .. } => Demand::Range,
                GraphOp::Pointwise(Pointwise::Unary(Unary::Exp)) => own.max(Demand::Range),
                _ if is_exact => Demand::Digits,
                GraphOp::Call(_) => Demand::Stored,
                _ if own == Demand::Stored => {
                    match (is_view(node) || has_post_op(node)) && graph.has_one_use(operand) {
                        true => own,
                        false => Demand::None,
                    }
                }
                GraphOp::Pointwise(_) | GraphOp::Concat { .. } | GraphOp::Gather { .. } => own,
                _ if is_view(node) => own,
                _ => Demand::None,
            };
            if graph[operand].dtype.is_float() {
                let needs = &mut all[operand];
                needs.demand = needs.demand.max(demand);
                needs.is_narrow_factor |= is_narrow_factor && is_learned(&operand);
            }
        }
    }
    all
}

#[derive(Clone, Copy)]
struct Origin {
    /// It has been through a layer of a network, so it is no position or coordinate.
    is_learned: bool,
    /// It is a view of a state, or of an update of one.
    is_state: bool,
}

fn origins(graph: &Editor) -> IdVec<GraphNodeId, Origin> {
    let mut origins: IdVec<GraphNodeId, Origin> = IdVec::new();
    for node in &graph.recording().nodes {
        let is_layer = match &node.op {
            GraphOp::Norm { .. } | GraphOp::Softmax { .. } => true,
            GraphOp::Pointwise(Pointwise::Unary(op)) => op.post_op().is_some(),
            GraphOp::Call(call) => is_product(call) && !matches!(call.routine, Routine::Matmul(_)),
            _ => false,
        };
        let mut operands = node.operands.iter().map(|&id| origins[id]);
        let is_state = match node.op {
            GraphOp::Input(input) => graph.recording().states.contains_key(&input),
            GraphOp::Update(_) => origins[node.operands[0]].is_state,
            _ => is_view(node) && origins[node.operands[0]].is_state,
        };
        // What is computed from an integer starts afresh, as positions from a predicted length do.
        let is_learned = node.dtype.is_float() && (is_layer || operands.any(|own| own.is_learned));
        origins.push(Origin {
            is_learned,
            is_state,
        });
    }
    origins
}

/// Whether it multiplies tensors. A sort or a running sum has only one.
fn is_product(call: &GraphCall) -> bool {
    call.roles.len() > 1
}

/// Whether the call is an `f32` product whose signature allows the narrow type too.
fn can_be_narrow(graph: &Editor, node: &GraphNode, call: &GraphCall) -> bool {
    let (signature, first) = (call.routine.signature(), call.roles[0]);
    let allows =
        |rule| matches!(rule, TypeRule::OneOf(own) if own.contains(&graph.settings.float_type));
    node.dtype == DataType::F32
        && is_product(call)
        && (signature.operand(first)).is_some_and(|spec| allows(spec.dtype))
        && (signature.results.iter()).all(|&rule| rule == TypeRule::SameAs(first))
}

/// Whether this operand has the call's own type. A mask may stay `f32`, and needs that range.
pub(super) fn is_factor(call: &GraphCall, role: Arg) -> bool {
    let (signature, first) = (call.routine.signature(), call.roles[0]);
    let follows = (signature.operand(role)).is_some_and(|own| own.dtype == TypeRule::SameAs(first));
    role == first || (follows && role != Arg::Mask)
}

fn needs_digits(node: &GraphNode) -> bool {
    use Unary::{Bitcast, Ceil, Cos, Floor, Round, Sin, Tan};
    match node.op {
        GraphOp::Pointwise(Pointwise::Unary(op)) => {
            matches!(op, Sin | Cos | Tan | Floor | Ceil | Round | Bitcast)
        }
        GraphOp::Pointwise(Pointwise::Binary(op)) => op == Binary::Rem,
        GraphOp::Pointwise(Pointwise::Cast) => node.dtype.is_integer(),
        _ => false,
    }
}

/// Whether a library call could absorb the operation.
pub(super) fn has_post_op(node: &GraphNode) -> bool {
    match node.op {
        GraphOp::Pointwise(Pointwise::Unary(op)) => op.post_op().is_some(),
        GraphOp::Pointwise(Pointwise::Binary(op)) => op.post_op().is_some(),
        _ => false,
    }
}
