//! Why an implementation does not give a plan.

use super::plan::Plan;
use crate::error::Error;

/// What planning returns: a plan or a part of one, or why there is none.
pub(crate) type Planned<T = Plan> = Result<T, Refusal>;

pub(crate) enum Refusal {
    /// This implementation does not handle the problem, so the next is tried.
    /// `ONEDNN_VERBOSE=dispatch` prints the reason.
    Unsuitable(String),
    /// A real error. No other implementation is tried, unless it is a failed build.
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Passes the problem to the next implementation, with this reason, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::framework::Refusal::Unsuitable(format!($($reason)+)));
        }
    };
}
pub(crate) use require;

/// Unwraps `value`. For `None`, passes the problem to the next implementation with this reason.
pub(crate) fn suitable<T>(value: Option<T>, reason: &str) -> Planned<T> {
    value.ok_or_else(|| Refusal::Unsuitable(reason.to_owned()))
}
