//! Binds the tensors of a library call to their roles, in the form that the library runs best.
//! Running a plan and all three wrappers take the binding from here.

use super::steps::{PlacedTensor, PlannedCall};
use crate::layout::Layout;
use crate::lower::node::Call;
use crate::ops::Binary;
use crate::routine::{Arg, Arguments, BiasAxis, PostOp};

/// `reads` are the routine's own operands, followed by one for each binary post-op.
pub(super) fn bind(
    call: &Call,
    reads: Vec<PlacedTensor>,
    results: Vec<PlacedTensor>,
) -> PlannedCall {
    let post_op_roles = (call.post_ops.iter().enumerate())
        .filter(|(_, op)| matches!(op, PostOp::Binary(..)))
        .map(|(position, _)| Arg::PostOp(position));
    let roles = call.roles.iter().copied().chain(post_op_roles);
    let mut arguments = Arguments {
        operands: roles.zip(reads).collect(),
        post_ops: call.post_ops.clone(),
        results,
    };

    let operands = (arguments.operands.iter_mut()).map(|(role, view)| (*role, &mut view.layout));
    let results = (arguments.results.iter_mut()).map(|view| (Arg::Dst, &mut view.layout));
    let mut layouts: Vec<_> = operands.chain(results).collect();
    call.routine.definition().simplify_layouts(&mut layouts);

    let signature = call.routine.signature();
    for (role, view) in &mut arguments.operands {
        if (signature.operand(*role)).is_none_or(|spec| spec.shrinks_broadcast_axes) {
            view.layout.shrink_broadcast_axes();
        }
    }
    if let Some(axis) = signature.absorbs.bias {
        take_bias(&mut arguments, axis);
    }
    PlannedCall {
        routine: call.routine.clone(),
        arguments,
    }
}

/// Turns the first post-op into the bias, if it adds one value for each position on `axis`.
fn take_bias(arguments: &mut Arguments<PlacedTensor>, axis: BiasAxis) {
    let Some(PostOp::Binary(Binary::Add, _)) = arguments.post_ops.first() else {
        return;
    };
    let (addend, result) = (&arguments[Arg::PostOp(0)], &arguments.results[0]);
    let Some(bias) = bias_layout(&addend.layout, &result.layout, axis) else {
        return;
    };
    arguments.post_ops.remove(0);
    for (role, view) in &mut arguments.operands {
        if *role == Arg::PostOp(0) {
            (*role, view.layout) = (Arg::Bias, bias.clone());
        } else if let Arg::PostOp(position) = role {
            *position -= 1;
        }
    }
}

fn bias_layout(addend: &Layout, result: &Layout, axis: BiasAxis) -> Option<Layout> {
    let rank = addend.dims.len();
    let (along, kept) = match axis {
        BiasAxis::Columns => (rank - 1, 0..rank),
        BiasAxis::Channels => (1, 1..2),
    };
    let mut dims = addend.dims.iter().enumerate();
    let is_bias = dims.all(|(axis, dim)| match axis == along {
        true => *dim == result.dims[axis],
        false => dim.is(1),
    });
    is_bias.then(|| addend.keep_axes(kept))
}
