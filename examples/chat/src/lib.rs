//! Language models of the Llama, Mistral, Qwen2 and Qwen3 families.
//!
//! `model.rs` is the part to read and to copy: the whole model as one graph. [`Engine`] runs that
//! graph over a paged KV cache, and [`Sampling`] makes a second, small graph that picks tokens. The rest
//! reads files and text, and the `text` feature can leave the tokenizer and the model hub out.
//!
//! ```
//! use xpu_chat::{Config, Engine, Options, RandomWeights};
//! use xpu_codegen::{DataType, Device};
//!
//! # fn run() -> anyhow::Result<()> {
//! let weights = RandomWeights::four_bit(Config::llama_3_2_1b());
//! let options = Options::new(DataType::Bf16, 4096);
//! let mut engine = Engine::load(&weights, &[Device::current()?], &options, |_, _| {})?;
//! engine.generate(0, &[1, 2, 3], 100, |token| Ok(token != 2))?;
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod checkpoint;
mod config;
mod engine;
mod model;
mod random;
mod sampling;
#[cfg(feature = "text")]
mod text;
mod weights;

pub use checkpoint::Checkpoint;
pub use config::{Biases, Config, Parameter, rotary_frequencies};
pub use engine::{Ending, Engine, Options};
pub use random::RandomWeights;
pub use sampling::Sampling;
#[cfg(feature = "text")]
pub use text::{Chat, DEFAULT_MODEL, Language, Message, Reply, find_model};
pub use weights::{Format, Source, Weight};
