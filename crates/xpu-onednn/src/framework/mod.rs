//! The framework that every primitive is built on.
//!
//! A primitive implements [`Problem`], lists implementations that each turn it into a [`Plan`],
//! and declares its public type with [`primitive!`]. `primitives/softmax` is a short example.
//!
//! Building goes `handle` -> `cache` -> `create` -> an implementation, and executing goes
//! `handle` -> `compiled` -> `plan`.

mod cache;
mod compiled;
mod counters;
mod create;
mod declare;
mod handle;
mod padding;
mod plan;
mod problem;
mod refusal;
mod target;
mod verbose_line;

pub use cache::{primitive_cache_capacity, primitive_cache_len, set_primitive_cache_capacity};
pub(crate) use create::embed;
pub(crate) use declare::primitive;
pub use handle::Primitive;
pub(crate) use plan::{Alignment, Launch, Plan, Tensor};
pub(crate) use problem::{Description, Implementation, Operands, Problem, check_axis, dst_like};
pub(crate) use refusal::{Planned, Refusal, require, suitable};
pub(crate) use target::Target;
