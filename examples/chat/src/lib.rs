//! Language models of the Llama, Mistral, Qwen2 and Qwen3 families.
//!
//! `model.rs` is the part to read and to copy: the whole model as one graph. [`Engine`] runs that
//! graph over a paged KV cache, and [`Sampling`] makes a second, small graph that picks tokens. A
//! [`Server`] answers many requests at once. The rest reads files and text, and the `text` feature can
//! leave the tokenizer and the model hub out.
//!
//! ```
//! use xpu_chat::{Config, DataType, Device, Engine, Options, RandomWeights};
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
pub use engine::{Ending, Engine, Options, Server, Token};
pub use random::RandomWeights;
pub use sampling::Sampling;
#[cfg(feature = "text")]
pub use text::{Chat, DEFAULT_MODEL, Language, Message, Reply, find_model};
pub use weights::{Format, Source, Weight};
pub use xpu_codegen::{self, DataType, Device};

/// The manual's page is tested here, since it needs the tokenizer.
#[cfg(all(doctest, feature = "text"))]
#[doc = include_str!("../../../docs/chat.md")]
mod manual {}
