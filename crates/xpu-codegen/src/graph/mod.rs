//! The first stage: records tensor arithmetic, checking shapes and types as it is written.

mod bitcast;
mod builder;
mod calls;
pub(crate) mod constant;
mod dim;
mod indexing;
mod integer;
pub(crate) mod node;
mod order;
mod padding;
mod pointwise;
mod products;
mod quantized;
mod random;
mod recorder;
mod recurrent;
mod reduce;
mod scan;
mod scatter;
mod specialize;
mod state;
mod tensor;
mod views;
mod windows;

pub use builder::Graph;
pub use dim::{Axes, Dim, Shape};
pub use integer::{Formula, Integer};
pub use products::AttentionOptions;
pub use quantized::Quantized;
pub use recorder::{MAX_ELEMENTS, MAX_OPERATIONS, MAX_RANK};
pub use recurrent::{Recurrent, RecurrentOptions};
pub use scatter::Combine;
pub use tensor::{Operand, Tensor};
pub use windows::{ConvOptions, PoolOptions};
