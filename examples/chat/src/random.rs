//! Made-up weights, for timing a model of any size without its files.

use std::iter;

use anyhow::{Result, ensure};
use fastrand::Rng;
use xpu_codegen::{Buffer, DataType, QuantizedType, Stream};

use crate::config::{Config, Parameter};
use crate::weights::{Format, Source, Weight, float_bytes, lasting_zeros};

/// How many elements of a tensor the host makes. The device repeats them. It is a prime, so that
/// rows differ.
const PATTERN: usize = 65_537;
const GROUP: usize = 32;

/// Random weights of a size that keeps every layer's results near 1. They are the same each time.
#[derive(Clone, Debug)]
pub struct RandomWeights {
    config: Config,
    is_quantized: bool,
}

impl RandomWeights {
    /// Floats of the type that the model computes in.
    pub fn float(config: Config) -> Self {
        let is_quantized = false;
        Self {
            config,
            is_quantized,
        }
    }

    /// Every matrix as Q4_0 has it: signed 4-bit codes, with an `f16` scale for each 32.
    pub fn four_bit(config: Config) -> Self {
        Self {
            is_quantized: true,
            ..Self::float(config)
        }
    }
}

impl Source for RandomWeights {
    fn config(&self) -> &Config {
        &self.config
    }

    fn format(&self, parameter: &Parameter, dtype: DataType) -> Result<Format> {
        match parameter.shape[..] {
            [_, inputs] if self.is_quantized => {
                let name = &parameter.name;
                ensure!(
                    inputs % GROUP == 0,
                    "{name}'s rows are not groups of {GROUP}"
                );
                Ok(Format::Quantized(QuantizedType::I4, GROUP))
            }
            _ => Ok(Format::Float(dtype)),
        }
    }

    fn upload(
        &self,
        parameter: &Parameter,
        dtype: DataType,
        stream: &Stream,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Weight> {
        let Parameter { name, shape } = parameter;
        let seed = (name.bytes()).fold(0u64, |seed, byte| seed.rotate_left(7) ^ u64::from(byte));
        let mut rng = Rng::with_seed(seed);
        let count = PATTERN.min(shape.iter().product());
        let largest = 1.5 / (shape.get(1).copied().unwrap_or(1) as f32).sqrt();
        let mut floats = |largest: f32, dtype| {
            let values = iter::repeat_with(|| (2.0 * rng.f32() - 1.0) * largest);
            float_bytes(&values.take(count).collect::<Vec<_>>(), dtype)
        };
        let format = self.format(parameter, dtype)?;
        let patterns = match format {
            Format::Float(dtype) => vec![floats(largest, dtype)],
            Format::Quantized(..) => {
                let scales = floats(largest / 4.0, DataType::F16);
                vec![(0..count).map(|_| rng.u8(..)).collect(), scales]
            }
        };
        let mut parts = Vec::new();
        for (pattern, bytes) in patterns.iter().zip(format.parts(shape)) {
            parts.push(repeat(stream, pattern, bytes)?);
            progress(bytes);
        }
        Weight::new(format, shape, parts)
    }
}

/// A buffer of `bytes` that repeats `pattern`, made by doubling.
fn repeat(stream: &Stream, pattern: &[u8], bytes: usize) -> Result<Buffer<u8>> {
    let (mut buffer, mut filled) = (lasting_zeros(stream, bytes)?, pattern.len().min(bytes));
    stream.write(&pattern[..filled], &mut buffer.slice_mut(..filled)?)?;
    while filled < bytes {
        let count = filled.min(bytes - filled);
        stream.copy_within(&mut buffer, ..count, filled)?;
        filled += count;
    }
    Ok(buffer)
}
