//! Finds how a library call can read an operand in place, with no kernel to copy it first.

use crate::dtype::DataType;
use crate::id::NodeId;
use crate::index::{Extents, Index, MAX_INDEX_WEIGHT};
use crate::layout::Layout;
use crate::lower::node::{Nodes, Op};
use crate::ops::Pointwise;
use crate::routine::OperandSpec;
use crate::size::{Size, row_major_strides};

/// How far down a chain of views to look.
const MAX_VIEWS: usize = 32;

/// What the library can do as it reads one operand.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    pub follows_strides: bool,
    /// The types that it converts from.
    pub casts_from: &'static [DataType],
}

impl Reader {
    /// `spec` is `None` for the operand of a post-op.
    pub(super) fn of(spec: Option<&OperandSpec>, absorbs_casts: bool) -> Self {
        Self {
            follows_strides: spec.is_none_or(|spec| !spec.needs_row_major),
            casts_from: spec
                .filter(|_| absorbs_casts)
                .map_or(&[], |spec| spec.casts_from),
        }
    }
}

/// The node that must be in memory for `operand`, and the view of it that is the operand.
///
/// It looks through views and casts for as long as the reader can do them itself. For
/// `w.transpose(0, 1)` that gives `w` with its strides swapped. At worst it gives `operand`.
/// `is_intact` says whether the call runs before any update of a node.
pub(super) fn in_place(
    nodes: &Nodes,
    operand: NodeId,
    reader: Reader,
    is_intact: impl Fn(NodeId) -> bool,
) -> (NodeId, Layout) {
    let shape = &nodes[operand].shape;
    let mut found = (operand, Layout::row_major(shape));
    let mut extents = Extents::new();
    let axes = Index::over(shape, &mut extents);
    // Where element `axes` of the operand lies in node `id`.
    let (mut id, mut indices) = (operand, axes.clone());
    for _ in 0..MAX_VIEWS {
        let node = &nodes[id];
        let Some(&below) = node.operands.first().filter(|&&below| is_intact(below)) else {
            break;
        };
        if let Op::View(view) = &node.op {
            let weight: usize = indices.iter().map(Index::weight).sum();
            if view.is_stepped() || weight > MAX_INDEX_WEIGHT {
                break;
            }
            indices = view.locate(&indices, &node.shape, &nodes[below].shape, &extents);
        } else if node.op != Op::Pointwise(Pointwise::Cast)
            || !reader.casts_from.contains(&nodes[below].dtype)
            || !is_lossless(nodes[below].dtype, node.dtype)
        {
            break;
        }
        id = below;
        // A view that has no strides by itself may have them together with the next, so go on.
        let layout = as_strides(Index::flatten(&indices, &nodes[id].shape), &axes, shape);
        if let Some(layout) = layout
            && (reader.follows_strides || layout.strides == row_major_strides(shape))
        {
            found = (id, layout);
        }
    }
    found
}

/// `flat` as a stride for each of `axes`, unless it divides one of them or takes a remainder.
fn as_strides(flat: Index, axes: &[Index], shape: &[Size]) -> Option<Layout> {
    // An axis of size 1 has no variable. Any stride would do, so it keeps the row-major one.
    let stride = |(axis, row_major): (&Index, Size)| match axis.vars().iter().next() {
        Some(var) => flat.stride(var),
        None => row_major,
    };
    flat.is_affine().then(|| Layout {
        dims: shape.to_vec(),
        strides: axes
            .iter()
            .zip(row_major_strides(shape))
            .map(stride)
            .collect(),
        offset: flat.offset.clone(),
    })
}

/// Whether `to` holds every value of `from`. Skipping any other cast would skip its rounding.
fn is_lossless(from: DataType, to: DataType) -> bool {
    match from {
        DataType::F16 | DataType::Bf16 => to == DataType::F32,
        DataType::U8 => !matches!(to, DataType::I8 | DataType::Bool),
        DataType::I8 => !matches!(to, DataType::U8 | DataType::U32 | DataType::Bool),
        DataType::I32 | DataType::U32 => to == DataType::I64,
        // A library would read a true byte of 2 as 2.
        DataType::F32 | DataType::I64 | DataType::Bool => false,
    }
}
