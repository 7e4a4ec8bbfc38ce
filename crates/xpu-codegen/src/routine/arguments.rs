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
    /// Multiplies by a number.
    Scale(Literal),
    /// With another tensor on the right, whose role is [`Arg::PostOp`] at this post-op's position.
    Binary(Binary, BinaryOp),
}

impl PostOp {
    pub(crate) fn name(self) -> String {
        match self {
            Self::Unary(op, _) => lowercase(op),
            Self::Scale(factor) => format!("mul({factor})"),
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
