//! Constant folding of pointwise operations on single values.
//!
//! Only operations whose result IEEE 754 or Rust fixes to the bit are folded. The host's `exp` would
//! differ slightly from the device's, so that is left to the kernel. Not folding is always right.

use std::cmp::Ordering;

use crate::dtype::{DataType, Literal};
use crate::ops::{Compare, Pointwise};

/// The result, of type `dtype`, of `op` on literals.
pub(super) fn evaluate(op: Pointwise, operands: &[Literal], dtype: DataType) -> Option<Literal> {
    use Literal::Int;
    let result = match op {
        Pointwise::Cast => operands[0],
        Pointwise::Unary(op) => op.of_literal(operands[0], dtype)?,
        Pointwise::Binary(op) => match (operands[0], operands[1]) {
            (Int(a), Int(b)) => Int(op.of_integers(a, b)?),
            (a, b) => Literal::float(op.of_floats(a.to_f32(), b.to_f32())?),
        },
        Pointwise::Compare(op) => match (operands[0], operands[1]) {
            (Int(a), Int(b)) => compare(op, a.partial_cmp(&b)),
            (a, b) => compare(op, a.to_f32().partial_cmp(&b.to_f32())),
        },
        // `passed_through` picks the operand.
        Pointwise::Select => return None,
    };
    Some(result.cast(dtype))
}

fn compare(op: Compare, order: Option<Ordering>) -> Literal {
    let holds = match op {
        Compare::Eq => order.is_some_and(Ordering::is_eq),
        Compare::Ne => order.is_none_or(Ordering::is_ne),
        Compare::Lt => order.is_some_and(Ordering::is_lt),
        Compare::Le => order.is_some_and(Ordering::is_le),
    };
    Literal::Int(holds.into())
}

/// The position of the operand that `op` returns unchanged, as `x` in `x * 1`. `literals` has the
/// value of each operand that is a literal.
pub(super) fn passed_through(op: Pointwise, literals: &[Option<Literal>]) -> Option<usize> {
    match op {
        Pointwise::Select => Some(if literals[0]? == Literal::Int(0) {
            2
        } else {
            1
        }),
        Pointwise::Binary(op) => {
            let identity = op.identity()?;
            let is_identity = |side: usize| literals[side].is_some_and(|own| identity.is(own));
            if is_identity(1) {
                Some(0)
            } else {
                (identity.on_either_side && is_identity(0)).then_some(1)
            }
        }
        Pointwise::Unary(_) | Pointwise::Compare(_) | Pointwise::Cast => None,
    }
}
