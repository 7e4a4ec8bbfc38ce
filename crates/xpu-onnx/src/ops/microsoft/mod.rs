//! ONNX Runtime's own operators, as its optimisers and quantisers write them into models.
//!
//! Where its reference leaves something open, they do what its CPU provider does.

pub(super) mod activations;
pub(super) mod attention;
pub(super) mod blocks;
pub(super) mod grouped_attention;
mod inputs;
pub(super) mod norms;
pub(super) mod products;
pub(super) mod quantization;
pub(super) mod rotary;
