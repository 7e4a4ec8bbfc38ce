//! Constant folding of pointwise operations on single values.
//!
//! Only operations whose result IEEE 754 or Rust fixes to the bit are folded. The host's `exp` would
//! differ slightly from the device's, so that is left to the kernel. Not folding is always right.

use std::cmp::Ordering;

use crate::dtype::{DataType, Literal};
use crate::ops::{Binary, Compare, Pointwise, Unary};

/// The result, of type `dtype`, of `op` on literals.
pub(super) fn evaluate(op: Pointwise, operands: &[Literal], dtype: DataType) -> Option<Literal> {
    use Literal::{Float, Int};
    let result = match (op, operands) {
        (Pointwise::Cast, &[value]) => value,
        (Pointwise::Unary(Unary::Neg), &[Int(a)]) => Int(a.wrapping_neg()),
        (Pointwise::Unary(Unary::Neg), &[a]) => Literal::float(-a.to_f32()),
        (Pointwise::Binary(op), &[Int(a), Int(b)]) => Int(op.of_integers(a, b)?),
        (Pointwise::Binary(op), &[a, b]) => Literal::float(op.of_floats(a.to_f32(), b.to_f32())?),
        (Pointwise::Compare(op), &[Int(a), Int(b)]) => compare(op, a.partial_cmp(&b)),
        (Pointwise::Compare(op), &[a @ Float(_), b]) => {
            compare(op, a.to_f32().partial_cmp(&b.to_f32()))
        }
        _ => return None,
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
    let is = |literal: &Option<Literal>, int: i64, float: f32| {
        *literal == Some(Literal::Int(int)) || *literal == Some(Literal::float(float))
    };
    match (op, literals) {
        (Pointwise::Select, [Some(condition), ..]) => {
            Some(if *condition == Literal::Int(0) { 2 } else { 1 })
        }
        (Pointwise::Binary(Binary::Mul | Binary::Div), [_, b]) if is(b, 1, 1.0) => Some(0),
        (Pointwise::Binary(Binary::Mul), [a, _]) if is(a, 1, 1.0) => Some(1),
        // Adding 0.0 is not among these: it turns -0.0 into 0.0.
        (Pointwise::Binary(Binary::Add), [_, b]) if is(b, 0, -0.0) => Some(0),
        (Pointwise::Binary(Binary::Add), [a, _]) if is(a, 0, -0.0) => Some(1),
        (Pointwise::Binary(Binary::Sub), [_, b]) if is(b, 0, 0.0) => Some(0),
        _ => None,
    }
}
