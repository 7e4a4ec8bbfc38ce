//! The primitives' definitions in f64, each with the bound that `docs/primitives.md` gives it.
//!
//! libdnnl cannot be the reference for hard data: it overflows, and its long sums drift.

pub(crate) mod attention;
pub(crate) mod products;
pub(crate) mod quantized;
pub(crate) mod reductions;
pub(crate) mod resampling;
mod terms;
