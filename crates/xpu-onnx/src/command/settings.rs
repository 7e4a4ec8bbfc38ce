//! The arguments that several commands share.

use anyhow::{Context, Result};
use xpu_onnx::{DataType, Options};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Precision {
    #[value(alias = "float32", alias = "fp32")]
    F32,
    #[value(alias = "float16", alias = "fp16", alias = "half")]
    F16,
    #[value(alias = "bfloat16")]
    Bf16,
}

#[derive(clap::Args)]
pub(crate) struct FloatType {
    /// Compute what the model has in f32 in this type, with reductions in f32
    #[arg(long, value_name = "T", ignore_case = true, default_value = "f32")]
    dtype: Precision,
}

impl FloatType {
    pub(crate) fn options(&self) -> Options {
        Options::new().float_type(match self.dtype {
            Precision::F32 => DataType::F32,
            Precision::F16 => DataType::F16,
            Precision::Bf16 => DataType::Bf16,
        })
    }
}

/// `NAME=N`. A dimension's name may itself have an `=`.
pub(crate) fn parse_dim(text: &str) -> Result<(String, usize)> {
    let (name, size) = text.rsplit_once('=').context("write it as NAME=N")?;
    let size = size
        .trim()
        .parse()
        .context("the size must be a whole number")?;
    Ok((name.trim().into(), size))
}

pub(crate) fn with_fixed(options: Options, dims: &[(String, usize)]) -> Options {
    (dims.iter()).fold(options, |options, (name, size)| options.dim(name, *size))
}
