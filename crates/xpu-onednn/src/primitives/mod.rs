//! The public primitives, one to a folder, each with its builder, checks and implementations.

mod lines;

pub(crate) mod argsort;
pub(crate) mod attention;
pub(crate) mod binary;
pub(crate) mod concat;
pub(crate) mod convolution;
pub(crate) mod eltwise;
pub(crate) mod matmul;
pub(crate) mod norm;
pub(crate) mod pooling;
pub(crate) mod reduction;
pub(crate) mod reorder;
pub(crate) mod resampling;
pub(crate) mod rnn;
pub(crate) mod scan;
pub(crate) mod softmax;
