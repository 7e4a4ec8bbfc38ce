//! Computes the products of an `f32` graph in a 16-bit type.
//!
//! A product's operands and result are narrow, and so are its post-ops, and the views and sums
//! between products. All other arithmetic stays in `f32`: casts cost nothing inside a kernel, so
//! only what is stored need be narrow.

use super::copying::Copying;
use super::demands::{self, Demand, Needs, is_factor};
use super::editor::{Editor, is_view};
use crate::dtype::DataType::{self, F32};
use crate::graph::node::{GraphCall, GraphNode, GraphOp, PoolKind};
use crate::id::{GraphNodeId, IdVec};
use crate::ops::{Binary, Pointwise};

pub(super) fn narrow(graph: &mut Editor) {
    let needs = demands::find(graph);
    let mut copy = Narrowing {
        dtype: graph.settings.float_type,
        versions: graph.recording().nodes.map(|_| Versions::default()),
        graph,
    };
    for (id, &needs) in needs.entries() {
        if copy.graph.uses(id) > 0 {
            copy.add(id, needs);
        }
    }
    copy.replace_original();
}

/// The copies of one node of the original graph. It is computed as one, and cast to the other.
#[derive(Clone, Copy, Default)]
struct Versions {
    declared: Option<GraphNodeId>,
    narrow: Option<GraphNodeId>,
    is_computed_narrow: bool,
    /// It is a narrow product, or a post-op of one.
    takes_post_ops: bool,
    /// It comes from a number that the narrow type cannot hold, such as a mask's -3.4e38.
    is_out_of_range: bool,
}

struct Narrowing<'a> {
    graph: &'a mut Editor,
    dtype: DataType,
    versions: IdVec<GraphNodeId, Versions>,
}

impl Copying for Narrowing<'_> {
    fn graph(&mut self) -> &mut Editor {
        self.graph
    }

    fn declared(&mut self, id: GraphNodeId) -> GraphNodeId {
        let own = &mut self.versions[id];
        let narrow = own.narrow.unwrap_or(id);
        *(own.declared).get_or_insert_with(|| self.graph.cast(narrow, F32))
    }
}

impl Narrowing<'_> {
    /// Appends the copy of a node.
    fn add(&mut self, id: GraphNodeId, needs: Needs) {
        let (demand, is_narrow_call) = (needs.demand, needs.is_narrow_call);
        let mut node = self.graph[id].clone();
        let is_narrow = node.dtype == F32
            && match &node.op {
                // The GEMM kernels store any type, so a result that must be `f32` needs no cast.
                GraphOp::Call(call) => {
                    is_narrow_call && (demand == Demand::None || !has_post_ops(call))
                }
                GraphOp::ExtraResult(_) => self.versions[node.operands[0]].is_computed_narrow,
                _ => demand == Demand::None && self.follows_its_operands(&node),
            };
        let takes_post_ops = match &node.op {
            GraphOp::Call(call) => has_post_ops(call),
            _ => self.is_post_op(&node),
        };
        self.versions[id] = Versions {
            is_computed_narrow: is_narrow,
            takes_post_ops: is_narrow && takes_post_ops,
            is_out_of_range: self.is_out_of_range(id),
            ..Versions::default()
        };
        for position in 0..node.operands.len() {
            let operand = node.operands[position];
            let is_narrowed = match &node.op {
                GraphOp::Call(call) => is_narrow_call && is_factor(call, call.roles[position]),
                _ => is_narrow && self.graph[operand].dtype == F32,
            };
            let is_own_call = matches!(node.op, GraphOp::ExtraResult(_));
            node.operands[position] =
                match is_narrowed || (is_own_call && self.versions[operand].is_computed_narrow) {
                    true => self.narrowed(operand),
                    false => self.declared(operand),
                };
        }
        if !is_narrow {
            let wide = self.graph.add(node);
            // A factor's other users read the product's copy too, so that only one is stored.
            if needs.is_narrow_factor && demand == Demand::None && self.is_arithmetic(id) {
                self.versions[id].narrow = Some(self.graph.cast(wide, self.dtype));
                self.versions[id].is_computed_narrow = true;
            } else {
                self.versions[id].declared = Some(wide);
            }
            return;
        }
        node.dtype = self.dtype;
        if let GraphOp::Call(call) = &mut node.op {
            let floats = call.extra_results.iter_mut().filter(|(own, _)| *own == F32);
            floats.for_each(|(own, _)| *own = self.dtype);
        }
        self.versions[id].narrow = Some(self.graph.add(node));
    }

    /// Whether an operation that is no call should be narrow, given which of its operands are.
    fn follows_its_operands(&self, node: &GraphNode) -> bool {
        let is_narrow = |&id: &GraphNodeId| self.versions[id].is_computed_narrow;
        let is_in_range = |&id: &GraphNodeId| !self.versions[id].is_out_of_range;
        let operands = || node.operands.iter();
        match node.op {
            // A table of embeddings.
            GraphOp::Gather { axis: 0 } if self.graph[node.operands[0]].shape.len() == 2 => {
                let table = node.operands[0];
                is_narrow(&table) || matches!(self.graph[table].op, GraphOp::Constant(_))
            }
            GraphOp::Reshape
            | GraphOp::Expand
            | GraphOp::Permute(_)
            | GraphOp::Slice { .. }
            | GraphOp::Gather { .. }
            | GraphOp::Pool {
                kind: PoolKind::Max,
                ..
            } => is_narrow(&node.operands[0]),
            GraphOp::Concat { .. } => operands().all(is_narrow),
            GraphOp::Pointwise(Pointwise::Binary(Binary::Add)) => {
                operands().any(is_narrow) && operands().all(is_in_range)
            }
            // Any other product stays wide, since the square of 256 is too large for `f16`.
            _ => self.is_post_op(node) && (operands().all(is_in_range) || self.is_open_limit(node)),
        }
    }

    /// Whether it is a clip's stand-in for "no limit", which may as well round to an infinity.
    fn is_open_limit(&self, node: &GraphNode) -> bool {
        let open = match node.op {
            GraphOp::Pointwise(Pointwise::Binary(Binary::Min)) => f32::MAX,
            GraphOp::Pointwise(Pointwise::Binary(Binary::Max)) => f32::MIN,
            _ => return false,
        };
        (node.operands.iter()).any(|&id| self.graph.number(id) == Some(open))
    }

    /// Whether a generated kernel computes the node, and so can cast it at no cost.
    fn is_arithmetic(&self, id: GraphNodeId) -> bool {
        let computes = matches!(
            self.graph[id].op,
            GraphOp::Pointwise(_) | GraphOp::Norm { .. }
        );
        computes && self.graph.as_float_cast(id).is_none()
    }

    fn is_post_op(&self, node: &GraphNode) -> bool {
        let is_limit = matches!(
            node.op,
            GraphOp::Pointwise(Pointwise::Binary(Binary::Min | Binary::Max))
        ) && (node.operands.iter()).any(|&id| self.graph.number(id).is_some());
        (demands::has_post_op(node) || is_limit)
            && (node.operands.iter())
                .any(|&id| self.versions[id].takes_post_ops && self.graph.has_one_use(id))
    }

    fn is_out_of_range(&self, id: GraphNodeId) -> bool {
        let node = &self.graph[id];
        if let Some(number) = self.graph.number(id) {
            let range = half::f16::MIN_POSITIVE.to_f32()..=half::f16::MAX.to_f32();
            return match self.dtype {
                DataType::F16 => number != 0.0 && !range.contains(&number.abs()),
                _ => number.is_finite() && half::bf16::from_f32(number).is_infinite(),
            };
        }
        let keeps_magnitude = is_view(node)
            || matches!(
                node.op,
                GraphOp::Concat { .. }
                    | GraphOp::Pointwise(
                        Pointwise::Select
                            | Pointwise::Binary(Binary::Add | Binary::Sub | Binary::Mul)
                    )
            );
        // Arithmetic with a tiny number, such as an epsilon, says nothing about its result.
        let is_huge = |&id: &GraphNodeId| {
            self.versions[id].is_out_of_range
                && self
                    .graph
                    .number(id)
                    .is_none_or(|number| number.abs() > 1.0)
        };
        keeps_magnitude && node.operands.iter().any(is_huge)
    }

    /// The cast goes beneath any views, so that calls still read them in place and share one copy.
    fn narrowed(&mut self, mut id: GraphNodeId) -> GraphNodeId {
        let mut views = Vec::new();
        while self.versions[id].narrow.is_none() && self.casts_beneath(id) {
            views.push(id);
            id = self.graph[id].operands[0];
        }
        let mut narrow = self.versions[id].narrow.unwrap_or_else(|| {
            // What was widened from this very type needs no cast.
            let source = self.graph.as_float_cast(id);
            match source.filter(|&source| self.graph[source].dtype == self.dtype) {
                Some(source) => self.declared(source),
                None => {
                    let wide = self.declared(id);
                    self.graph.cast(wide, self.dtype)
                }
            }
        });
        self.versions[id].narrow = Some(narrow);
        for view in views.into_iter().rev() {
            narrow = self.graph.same_view(view, narrow);
            self.versions[view].narrow = Some(narrow);
        }
        narrow
    }

    /// A slice of an input may be a small part of it, so only that is cast.
    fn casts_beneath(&self, id: GraphNodeId) -> bool {
        let node = &self.graph[id];
        let is_part_of_input = matches!(node.op, GraphOp::Slice { .. })
            && matches!(self.graph[node.operands[0]].op, GraphOp::Input(_));
        is_view(node) && !is_part_of_input
    }
}

fn has_post_ops(call: &GraphCall) -> bool {
    call.routine.signature().absorbs.max_post_ops > 0
}
