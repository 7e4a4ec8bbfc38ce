//! Functions of two elements: their names and their codes in kernels.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// A function of two elements `a` and `b`. Comparisons give 1 or 0.
///
/// ```
/// use xpu_onednn::BinaryOp;
///
/// assert_eq!("max".parse::<BinaryOp>()?, BinaryOp::Max);
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
// The discriminants are the codes of `cl/maths.cl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryOp {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`
    Div,
    /// The larger, or NaN if either is
    Max,
    /// The smaller, or NaN if either is
    Min,
    /// `a >= b`
    Ge,
    /// `a > b`
    Gt,
    /// `a <= b`
    Le,
    /// `a < b`
    Lt,
    /// `a == b`
    Eq,
    /// `a != b`
    Ne,
}

impl fmt::Display for BinaryOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "binary_{}", format!("{self:?}").to_ascii_lowercase())
    }
}

impl FromStr for BinaryOp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        use BinaryOp::*;
        let name = text.trim().to_ascii_lowercase();
        let name = format!("binary_{}", name.trim_start_matches("binary_"));
        [Add, Sub, Mul, Div, Max, Min, Ge, Gt, Le, Lt, Eq, Ne]
            .into_iter()
            .find(|op| op.to_string() == name)
            .ok_or_else(|| Error::invalid(format!("unknown binary operation {text:?}")))
    }
}
