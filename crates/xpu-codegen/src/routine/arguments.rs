//! The tensors of one call, bound to their roles.

use std::ops::Index;

use xpu_onednn::{Arg, BinaryOp, EltwiseOp};

use crate::dtype::Literal;
use crate::error::Result;
use crate::ops::{Binary, Unary, lowercase};

/// What a library does to a result before it stores it. A function is held under both its names:
/// the graph's, for `explain`, and the library's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PostOp {
    Unary(Unary, EltwiseOp),
    /// With a number on the right. See [`with_number`](Self::with_number).
    Number(Binary, Literal, EltwiseOp),
    /// With another tensor on the right, whose role is [`Arg::PostOp`] at this post-op's position.
    Binary(Binary, BinaryOp),
}

impl PostOp {
    /// `op` of the result and a number, in either order, if the library has such a function.
    pub(crate) fn with_number(op: Binary, number: Literal) -> Option<Self> {
        let value = Some(number.to_f32()).filter(|value| !value.is_nan())?;
        let linear = |alpha, beta| EltwiseOp::Linear { alpha, beta };
        let clip = |min, max| EltwiseOp::Clip { min, max };
        let function = match op {
            // Adding -0.0 changes no value. Adding 0.0 would turn a product of -0.0 into 0.0.
            Binary::Mul => linear(value, -0.0),
            Binary::Add => linear(1.0, value),
            Binary::Min => clip(f32::NEG_INFINITY, value),
            Binary::Max => clip(value, f32::INFINITY),
            Binary::Sub | Binary::Div | Binary::Rem | Binary::Pow => return None,
            Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr => return None,
        };
        Some(Self::Number(op, number, function))
    }

    pub(crate) fn name(self) -> String {
        match self {
            Self::Unary(op, _) => lowercase(op),
            Self::Number(op, number, _) => format!("{}({number})", lowercase(op)),
            Self::Binary(op, _) => lowercase(op),
        }
    }
}

/// Everything that a call is given, with a `T` for each tensor.
///
/// The plan binds tensors to roles once. Each later stage [maps](Self::try_map) them to what it
/// works with: memory descriptors to run the call, variables to print it.
#[derive(Clone, Debug)]
pub(crate) struct Arguments<T> {
    /// The routine's own in its signature's order, then the bias, then those of the post-ops.
    pub operands: Vec<(Arg, T)>,
    /// Applied in order, after the bias.
    pub post_ops: Vec<PostOp>,
    pub results: Vec<T>,
}

impl<T> Arguments<T> {
    /// `None` if the call has no such operand. Index with the role for a required one.
    pub(crate) fn get(&self, role: Arg) -> Option<&T> {
        let found = self.operands.iter().find(|(own, _)| *own == role);
        found.map(|(_, operand)| operand)
    }

    /// Converts the operands, in order, and then the results.
    pub(crate) fn try_map<U>(
        &self,
        mut convert: impl FnMut(&T) -> Result<U>,
    ) -> Result<Arguments<U>> {
        let operands = self.operands.iter();
        Ok(Arguments {
            operands: operands
                .map(|(role, operand)| Ok((*role, convert(operand)?)))
                .collect::<Result<_>>()?,
            post_ops: self.post_ops.clone(),
            results: self.results.iter().map(convert).collect::<Result<_>>()?,
        })
    }
}

impl<T> Index<Arg> for Arguments<T> {
    type Output = T;

    fn index(&self, role: Arg) -> &T {
        self.get(role)
            .expect("a call has every operand that its signature requires")
    }
}
