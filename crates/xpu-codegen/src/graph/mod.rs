//! The first stage: records tensor arithmetic, checking shapes and types as it is written.

mod builder;
mod calls;
pub(crate) mod constant;
mod dim;
pub(crate) mod node;
mod pointwise;
mod products;
mod quantized;
mod recorder;
mod reduce;
mod specialize;
mod state;
mod tensor;
mod views;
mod windows;

pub use builder::Graph;
pub use dim::{Axes, Dim, Shape};
pub use products::AttentionOptions;
pub use quantized::Quantized;
pub use recorder::{MAX_ELEMENTS, MAX_OPERATIONS, MAX_RANK};
pub use tensor::{Operand, Tensor};
pub use windows::{ConvOptions, PoolOptions};
