//! Finds how a library can read an operand in place.

use super::body::Layout;
use super::draft::MAX_INDEX_WEIGHT;
use crate::id::NodeId;
use crate::index::{Extents, Index};
use crate::lower::node::{Nodes, Op, ViewMap};
use crate::size::{Size, row_major_strides};

/// How far down a chain of views to look.
const MAX_VIEWS: usize = 32;

pub(super) fn row_major(shape: &[Size]) -> Layout {
    Layout {
        dims: shape.to_vec(),
        strides: row_major_strides(shape),
        offset: Size::ZERO,
    }
}

/// The deepest node of which `operand` is a strided view, perhaps itself, and that view.
pub(super) fn strided(nodes: &Nodes, operand: NodeId) -> (NodeId, Layout) {
    let shape = &nodes[operand].shape;
    let mut found = (operand, row_major(shape));
    let mut extents = Extents::new();
    let axes = Index::over(shape, &mut extents);
    let (mut id, mut indices) = (operand, axes.clone());
    for _ in 0..MAX_VIEWS {
        let Op::View(view) = &nodes[id].op else { break };
        if is_stepped(view) || indices.iter().map(Index::weight).sum::<usize>() > MAX_INDEX_WEIGHT {
            break;
        }
        let below = nodes[id].operands[0];
        indices = view.locate(&indices, &nodes[id].shape, &nodes[below].shape, &extents);
        id = below;
        let flat = Index::flatten(&indices, &nodes[id].shape);
        if flat.is_affine() {
            let stride = |(axis, dense): (&Index, Size)| match axis.vars().iter().next() {
                None => dense,
                Some(var) => flat.stride(var),
            };
            let strides = axes
                .iter()
                .zip(row_major_strides(shape))
                .map(stride)
                .collect();
            found = (
                id,
                Layout {
                    dims: shape.to_vec(),
                    strides,
                    offset: flat.offset,
                },
            );
        }
    }
    found
}

/// A slice with a step can give strides that do not nest, which memory descriptors refuse.
fn is_stepped(view: &ViewMap) -> bool {
    matches!(view, ViewMap::Affine(maps) if maps.iter().any(|map| !matches!(map.steps[..], [] | [(_, 1)])))
}
