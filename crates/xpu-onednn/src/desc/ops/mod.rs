//! The element-wise operations that primitives and post-ops share. `cl/maths.cl` computes them.

mod binary;
mod eltwise;

pub use binary::BinaryOp;
pub use eltwise::EltwiseOp;
