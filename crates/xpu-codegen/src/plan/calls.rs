//! Puts a fused library call in the form that libraries run best.

use super::steps::{PlacedTensor, PlannedCall, PlannedPostOp};
use crate::dtype::DataType;
use crate::fuse::body::Layout;
use crate::lower::node as lowered;
use crate::ops::{Binary, Routine};
use crate::size::Size;

/// `reads` are the routine's operands, followed by one for each binary post-op.
pub(super) fn call(
    call: &lowered::Call,
    dtype: DataType,
    mut reads: Vec<PlacedTensor>,
    mut result: PlacedTensor,
) -> PlannedCall {
    if call.routine == Routine::Matmul {
        merge_batch(&mut reads, &mut result);
    }
    // Masks and the operands of post-ops follow.
    let own = if matches!(call.routine, Routine::Attention { .. }) {
        3
    } else {
        2
    };
    reads[own..]
        .iter_mut()
        .for_each(|operand| drop_broadcast(&mut operand.layout));
    let mut post_ops: Vec<PlannedPostOp> = Vec::new();
    for op in call.post_ops.iter().rev() {
        post_ops.extend(match *op {
            lowered::PostOp::Unary(op) => Some(PlannedPostOp::Unary(op)),
            lowered::PostOp::Scale(factor) => Some(PlannedPostOp::Scale(factor)),
            lowered::PostOp::Binary(op) => reads
                .pop()
                .map(|operand| PlannedPostOp::Binary(op, operand)),
        });
    }
    let bias = post_ops
        .last()
        .and_then(|first| as_bias(&call.routine, first, &result.layout));
    post_ops.truncate(post_ops.len() - usize::from(bias.is_some()));
    post_ops.reverse();
    PlannedCall {
        routine: call.routine.clone(),
        dtype,
        operands: reads,
        bias,
        post_ops,
        result,
    }
}

fn drop_broadcast(layout: &mut Layout) {
    for (dim, stride) in layout
        .dims
        .iter_mut()
        .zip(&mut layout.strides)
        .filter(|(_, stride)| stride.is(0))
    {
        (*dim, *stride) = (Size::ONE, Size::ONE);
    }
}

fn as_bias(routine: &Routine, op: &PlannedPostOp, result: &Layout) -> Option<PlacedTensor> {
    let PlannedPostOp::Binary(Binary::Add, operand) = op else {
        return None;
    };
    let Layout {
        dims,
        strides,
        offset,
    } = &operand.layout;
    let channels = if *routine == Routine::Matmul {
        dims.len() - 1
    } else {
        1
    };
    let is_bias = dims
        .iter()
        .enumerate()
        .all(|(axis, dim)| match axis == channels {
            true => *dim == result.dims[axis],
            false => dim.is(1),
        });
    let kept = if *routine == Routine::Matmul {
        0..dims.len()
    } else {
        1..2
    };
    let layout = Layout {
        dims: dims[kept.clone()].into(),
        strides: strides[kept].into(),
        offset: offset.clone(),
    };
    is_bias.then_some(PlacedTensor {
        place: operand.place,
        layout,
    })
}

/// Makes one tall product of a batch that shares its weights, if every layout allows it.
fn merge_batch(reads: &mut [PlacedTensor], result: &mut PlacedTensor) {
    let rank = result.layout.dims.len();
    let weights = &reads[1].layout;
    if !weights.dims[..rank - 2].iter().all(|dim| dim.is(1)) {
        return;
    }
    let (dims, strides) = (
        weights.dims[rank - 2..].into(),
        weights.strides[rank - 2..].into(),
    );
    let weights = Layout {
        dims,
        strides,
        offset: weights.offset.clone(),
    };
    let merge = |(position, operand): (usize, &PlacedTensor)| match position {
        1 => Some(weights.clone()),
        _ => merge_rows(&operand.layout),
    };
    let merged: Option<Vec<Layout>> = reads
        .iter()
        .chain([&*result])
        .enumerate()
        .map(merge)
        .collect();
    for (operand, layout) in reads
        .iter_mut()
        .chain([result])
        .zip(merged.into_iter().flatten())
    {
        operand.layout = layout;
    }
}

/// The layout as a matrix, with all axes but the last as its rows.
fn merge_rows(layout: &Layout) -> Option<Layout> {
    let last = layout.dims.len() - 1;
    let (mut rows, mut stride) = (Size::ONE, None);
    for axis in (0..last).rev().filter(|&axis| !layout.dims[axis].is(1)) {
        let first = stride.get_or_insert(&layout.strides[axis]);
        if layout.strides[axis] != *first * &rows {
            return None;
        }
        rows = &rows * &layout.dims[axis];
    }
    Some(Layout {
        dims: vec![rows, layout.dims[last].clone()],
        strides: vec![
            stride.unwrap_or(&layout.strides[last - 1]).clone(),
            layout.strides[last].clone(),
        ],
        offset: layout.offset.clone(),
    })
}
