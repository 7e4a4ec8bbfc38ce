//! Kernels that several primitives share, each with the code that plans its launches.

pub(crate) mod epilogue;
pub(crate) mod gemm;
pub(crate) mod planes;
pub(crate) mod pointwise;
pub(crate) mod rows;
