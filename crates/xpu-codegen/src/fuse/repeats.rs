//! Finds the costly tensors that a broadcast would make a kernel compute many times over.
//!
//! In `(x.silu() * w).sum(-1)`, with `x` broadcast over the rows of `w`, inlining would evaluate
//! each `silu` once for every row. Storing it costs one small launch. Overlapping windows, and a
//! gather of many elements from a small table, repeat their operand in the same way.

use super::draft::{Demand, Draft};
use crate::id::{IdVec, NodeId};
use crate::lower::node::{Node, Nodes, Op, ViewMap};
use crate::size::Size;

/// What a function such as `exp` or a division counts as, in cheap operations.
const COSTLY: usize = 16;
/// Computing an element up to this many times is no slower than storing and loading it.
const MAX_REPEATS: i64 = 4;
/// Fewer evaluations than this take less time than a launch does.
const MIN_EVALUATIONS: i64 = 1 << 15;

pub(super) struct Repeats(IdVec<NodeId, Repetition>);

#[derive(Clone, Copy)]
struct Repetition {
    /// The operations that computing one element takes, from tensors that are stored anyway.
    cost: usize,
    /// A reduction that it is a function of, as a row's `rsqrt(variance + epsilon)` is.
    statistic: Option<NodeId>,
    /// The most copies of an element that the inlined broadcasts above it make.
    copies: i64,
}

impl Repeats {
    pub(super) fn new(nodes: &Nodes, is_stored: impl Fn(NodeId) -> bool) -> Self {
        let mut all: IdVec<NodeId, Repetition> = IdVec::new();
        for (id, node) in nodes.entries() {
            let operands = || node.operands.iter().map(|&operand| all[operand]);
            let inherited = |own: usize| {
                let costs = operands().map(|operand| operand.cost);
                let statistic = operands().find_map(|operand| operand.statistic);
                (costs.fold(own, usize::saturating_add), statistic)
            };
            let (cost, statistic) = match &node.op {
                Op::Reduce { .. } => (0, Some(id)),
                Op::Pointwise(op) => inherited(if op.is_cheap() { 1 } else { COSTLY }),
                // Whatever is costly beneath a broadcast is judged by itself, where it is smaller.
                Op::View(_) | Op::Gather { .. } if copies_made(nodes, node) > MAX_REPEATS => {
                    (0, None)
                }
                Op::View(_) | Op::Concat { .. } | Op::Gather { .. } => inherited(0),
                Op::Input(_)
                | Op::Constant(_)
                | Op::Fill(_)
                | Op::Size(_)
                | Op::Arange
                | Op::Update(_)
                | Op::Call(_)
                | Op::ExtraResult(_) => (0, None),
            };
            let is_free = is_stored(id) || is_scalar(node);
            all.push(Repetition {
                cost: if is_free { 0 } else { cost },
                statistic,
                copies: 1,
            });
        }
        Self(all)
    }

    /// Records that kernels compute the node, so that its copies are its operands' too. One that
    /// they store has none, but may be a broadcast itself.
    pub(super) fn pass_down(&mut self, nodes: &Nodes, id: NodeId, is_stored: bool) {
        let node = &nodes[id];
        // A kernel takes a reduction only if it wants each result once.
        if matches!(node.op, Op::Reduce { .. }) {
            return;
        }
        let own = if is_stored || is_scalar(node) {
            1
        } else {
            self.0[id].copies
        };
        for (position, &operand) in node.operands.iter().enumerate() {
            let made = if position == 0 {
                copies_made(nodes, node)
            } else {
                1
            };
            self.0[operand].copies = self.0[operand].copies.max(own.saturating_mul(made));
        }
    }

    /// Whether the kernel should load this element of the node, sooner than compute it.
    pub(super) fn is_wasteful(
        &self,
        nodes: &Nodes,
        id: NodeId,
        draft: &Draft,
        demand: &Demand,
    ) -> bool {
        let (own, node) = (self.0[id], &nodes[id]);
        if own.cost < COSTLY || own.copies <= MAX_REPEATS {
            return false;
        }
        // What lies beneath a view is stored in its place, unless the view takes only a part of it.
        if matches!(node.op, Op::View(_))
            && (node.elements().divide(&nodes[node.operands[0]].elements())).is_some()
        {
            return false;
        }
        // The reduction will make the broadcast axes the kernel's rows, and this runs once a row.
        let is_row_statistic = |id: NodeId| draft.fits_rows(nodes, &nodes[id], &demand.position);
        if own.statistic.is_some_and(is_row_statistic) {
            return false;
        }
        let (evaluations, elements) = (draft.evaluations(&demand.position), node.elements());
        match (evaluations.as_fixed(), elements.as_fixed()) {
            (Some(evaluations), Some(elements)) => {
                evaluations >= MIN_EVALUATIONS && evaluations / MAX_REPEATS > elements
            }
            _ => (evaluations.divide(&elements)).is_none_or(|each| or_many(&each) > MAX_REPEATS),
        }
    }
}

/// A scalar is computed outside a work-item's loops, and once for all lanes of a vector.
fn is_scalar(node: &Node) -> bool {
    node.shape.iter().all(|size| size.is(1))
}

/// About how many times over the node has each element of its first operand.
fn copies_made(nodes: &Nodes, node: &Node) -> i64 {
    match &node.op {
        Op::View(view) => {
            let from = &nodes[node.operands[0]].shape;
            let axes = (0..node.shape.len()).filter(|&axis| view.ignores(axis, &node.shape, from));
            axes.fold(overlap(view, node), |copies, axis| {
                copies.saturating_mul(or_many(&node.shape[axis]))
            })
        }
        Op::Gather { axis } => {
            let [table, indices] = [0, 1].map(|position| &nodes[node.operands[position]]);
            // A few lookups must not cost a pass over a large table.
            let is_small = (table.fixed_elements()).is_some_and(|count| count <= MIN_EVALUATIONS);
            let lookups = (indices.fixed_elements()).unwrap_or(if is_small { i64::MAX } else { 1 });
            (lookups / or_many(&table.shape[*axis]).max(1)).max(1)
        }
        _ => 1,
    }
}

/// How many of a pool's windows hold each element, or 1 for any other view.
fn overlap(view: &ViewMap, node: &Node) -> i64 {
    let ViewMap::Affine(maps) = view else {
        return 1;
    };
    let windows = maps.iter().filter_map(|map| match map.steps[..] {
        // There may be room for fewer windows than could overlap.
        [(places, stride), (window, _)] => {
            let [places, window] = [places, window].map(|axis| or_many(&node.shape[axis]) as f64);
            Some(places.min(window / stride as f64))
        }
        _ => None,
    });
    (windows.product::<f64>() as i64).max(1)
}

fn or_many(size: &Size) -> i64 {
    size.as_fixed().unwrap_or(i64::MAX)
}
