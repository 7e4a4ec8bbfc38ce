//! The state in which nodes are written into a graph: values, symbols, and what was assumed.
//!
//! Tracing keeps sizes symbolic, but knows what they are in the run at hand. It answers a question
//! that the symbols leave open, such as `tokens <= 512`, from that run, and keeps the answer as a
//! *guard*. The graph then serves every run whose sizes pass its guards.

mod broadcast;
mod call;
mod context;
mod scalar;
mod sizes;
mod value;
mod views;

pub(crate) use call::{Call, resolve_axis};
pub(crate) use context::{Context, Weights};
pub(crate) use scalar::{Evaluate, Real, Scalar};
pub(crate) use sizes::{Stop, Traced, label};
pub(crate) use value::{MAX_ON_HOST, Source, Value, count};
pub(crate) use views::wrapped;
