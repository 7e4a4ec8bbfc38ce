//! The choices that are made when a model is loaded.

use anyhow::{Result, ensure};
use xpu_codegen::xpu_core::DeviceType;
use xpu_codegen::{DataType, Device};

use crate::config::Config;
use crate::model::CacheShape;
use crate::sampling::Sampling;

/// How an [`Engine`](super::Engine) computes, and how much it can remember.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The type of the activations, of the KV cache, and of weights that are not quantised.
    pub dtype: DataType,
    /// How many tokens the KV cache holds, of all sequences together.
    pub context: usize,
    /// The cache is handed to sequences in pages of this many tokens.
    pub page_size: usize,
    /// How many tokens of a prompt run at once, which bounds the scratch memory.
    pub chunk: usize,
    /// How tokens are picked.
    pub sampling: Sampling,
}

impl Options {
    /// Pages of 64 tokens, chunks of 512, and always the likeliest token.
    pub fn new(dtype: DataType, context: usize) -> Self {
        Self {
            dtype,
            context,
            page_size: 64,
            chunk: 512,
            sampling: Sampling::GREEDY,
        }
    }

    /// `F32` on a CPU, which would only widen the others, and otherwise `Bf16`.
    pub fn usual_dtype(device: &Device) -> DataType {
        match device.properties().device_type {
            DeviceType::Cpu => DataType::F32,
            _ => DataType::Bf16,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        /// Positions become angles as `f32`, which has every whole number up to here.
        const MOST: usize = 1 << 24;
        ensure!(
            self.dtype.is_float(),
            "a model cannot compute in {}",
            self.dtype
        );
        for (name, tokens) in [
            ("context", self.context),
            ("page", self.page_size),
            ("chunk", self.chunk),
        ] {
            ensure!(
                (1..=MOST).contains(&tokens),
                "a {name} has from 1 to {MOST} tokens, not {tokens}"
            );
        }
        self.sampling.check()
    }

    pub(super) fn cache(&self) -> CacheShape {
        CacheShape {
            pages: self.context.div_ceil(self.page_size),
            page_size: self.page_size,
        }
    }

    /// The shape of one layer's keys, and of its values.
    pub(super) fn cache_tensor(&self, config: &Config) -> [usize; 3] {
        let slots = self.context.next_multiple_of(self.page_size);
        [slots, config.kv_heads, config.head_size]
    }
}
