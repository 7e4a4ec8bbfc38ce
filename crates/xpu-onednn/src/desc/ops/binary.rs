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

impl BinaryOp {
    pub(crate) const ALL: [Self; 12] = {
        use BinaryOp::*;
        [Add, Sub, Mul, Div, Max, Min, Ge, Gt, Le, Lt, Eq, Ne]
    };

    /// The number that stands for this operation in kernels: its value in the enum of
    /// `cl/maths.cl`. A new one also needs a case in `binary` there, and a place in [`Self::ALL`].
    pub(crate) fn code(self) -> u32 {
        match self {
            Self::Add => 0,
            Self::Sub => 1,
            Self::Mul => 2,
            Self::Div => 3,
            Self::Max => 4,
            Self::Min => 5,
            Self::Ge => 6,
            Self::Gt => 7,
            Self::Le => 8,
            Self::Lt => 9,
            Self::Eq => 10,
            Self::Ne => 11,
        }
    }
}

impl fmt::Display for BinaryOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "binary_{}", format!("{self:?}").to_ascii_lowercase())
    }
}

impl FromStr for BinaryOp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let name = format!("binary_{}", name.trim_start_matches("binary_"));
        Self::ALL
            .into_iter()
            .find(|op| op.to_string() == name)
            .ok_or_else(|| Error::invalid(format!("unknown binary operation {text:?}")))
    }
}
