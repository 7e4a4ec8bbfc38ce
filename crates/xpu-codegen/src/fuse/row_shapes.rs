//! Finds the shape that a kernel should loop over, so that the reductions before it fit its rows.
//!
//! A group norm reduces `[batch, groups, length]`, and its result is `[batch, channels, h, w]`. No
//! axes of that result are the norm's rows, so a kernel that looped over them would need the
//! statistics from another launch.

use crate::id::{IdVec, NodeId};
use crate::index::{Extents, Index};
use crate::lower::node::{Node, Nodes, Op, ViewMap};
use crate::size::Size;

pub(super) struct RowShapes(IdVec<NodeId, Origin>);

/// What a node is computed from by pointwise operations and reshapes alone.
#[derive(Clone, Copy, Default)]
struct Origin {
    is_statistic: bool,
    /// The last broadcast of a statistic along a last axis.
    broadcast: Option<NodeId>,
}

impl RowShapes {
    pub(super) fn new(nodes: &Nodes) -> Self {
        let mut all: IdVec<NodeId, Origin> = IdVec::new();
        for (id, node) in nodes.entries() {
            let operands = || node.operands.iter().map(|&operand| all[operand]);
            let origin = match &node.op {
                Op::Reduce { .. } => Origin {
                    is_statistic: true,
                    broadcast: None,
                },
                Op::Pointwise(_) | Op::View(ViewMap::Reshape) => Origin {
                    is_statistic: operands().any(|operand| operand.is_statistic),
                    broadcast: operands().filter_map(|operand| operand.broadcast).max(),
                },
                Op::View(_)
                    if all[node.operands[0]].is_statistic && spreads_along_rows(nodes, node) =>
                {
                    Origin {
                        is_statistic: false,
                        broadcast: Some(id),
                    }
                }
                Op::Input(_)
                | Op::Constant(_)
                | Op::Fill(_)
                | Op::Size(_)
                | Op::Arange
                | Op::View(_)
                | Op::Concat { .. }
                | Op::Gather { .. }
                | Op::Update(_)
                | Op::Call(_)
                | Op::ExtraResult(_) => Origin::default(),
            };
            all.push(origin);
        }
        Self(all)
    }

    /// The shape for the loops of the kernel that stores `id`: its own, unless another is better.
    pub(super) fn loops<'a>(&self, nodes: &'a Nodes, id: NodeId) -> &'a [Size] {
        let own = &nodes[id].shape;
        let is_better = |shape: &&[Size]| {
            let length = &shape[shape.len() - 1];
            let has_rows = (0..own.len()).any(|axis| Size::product(&own[axis..]) == *length);
            // A symbolic length would cost a real division for each element.
            !has_rows && length.as_fixed().is_some() && stores_without_division(shape, &nodes[id])
        };
        let shape = self.0[id].broadcast.map(|id| &nodes[id].shape[..]);
        shape.filter(is_better).unwrap_or(own)
    }
}

fn spreads_along_rows(nodes: &Nodes, view: &Node) -> bool {
    match (
        nodes[view.operands[0]].shape.split_last(),
        view.shape.split_last(),
    ) {
        (Some((from, rows)), Some((to, own_rows))) => from.is(1) && !to.is(1) && rows == own_rows,
        _ => false,
    }
}

/// Whether loops over `shape` are seen to store each element of `node` once.
fn stores_without_division(shape: &[Size], node: &Node) -> bool {
    let mut extents = Extents::new();
    let axes = Index::over(shape, &mut extents);
    let indices = ViewMap::Reshape.locate(&axes, shape, &node.shape, &extents);
    Index::flatten(&indices, &node.shape).covers(&node.elements(), &extents)
}
