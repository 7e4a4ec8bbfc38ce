//! Each layer's weights and bias, on the host.

use anyhow::{Result, ensure};
use model_files::{Dtype, Weights};

/// What PyTorch's batch norm adds to the variance.
const EPSILON: f32 = 1e-5;

pub(crate) struct Parameters {
    /// The outputs, inputs, height and width of `weights`.
    pub dims: [usize; 4],
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

pub(crate) fn linear(file: &Weights, name: &str) -> Result<Parameters> {
    let ([outputs, inputs], weights) = floats(file, &format!("{name}.weight"))?;
    let dims = [outputs, inputs, 1, 1];
    let ([_], bias) = floats(file, &format!("{name}.bias"))?;
    Ok(Parameters {
        dims,
        weights,
        bias,
    })
}

/// A convolution with the batch norm after it folded in: at inference, that only scales and shifts
/// each output channel.
pub(crate) fn convolution(file: &Weights, name: &str, norm: &str) -> Result<Parameters> {
    let (dims, mut weights) = floats(file, &format!("{name}.weight"))?;
    let per_channel = |part: &str| {
        let ([len], values) = floats(file, &format!("{norm}.{part}"))?;
        ensure!(
            len == dims[0],
            "{norm}.{part} has {len} channels, but {name} has {}",
            dims[0]
        );
        Ok(values)
    };
    let (gain, mut bias) = (per_channel("weight")?, per_channel("bias")?);
    let (mean, variance) = (per_channel("running_mean")?, per_channel("running_var")?);
    let filter_len = weights.len() / dims[0];
    for (channel, filter) in weights.chunks_mut(filter_len).enumerate() {
        let scale = gain[channel] / (variance[channel] + EPSILON).sqrt();
        filter.iter_mut().for_each(|weight| *weight *= scale);
        bias[channel] -= mean[channel] * scale;
    }
    Ok(Parameters {
        dims,
        weights,
        bias,
    })
}

fn floats<const RANK: usize>(file: &Weights, name: &str) -> Result<([usize; RANK], Vec<f32>)> {
    let tensor = file.tensor(name)?;
    let (dtype, shape) = (tensor.dtype, &tensor.shape[..]);
    ensure!(
        dtype == Dtype::F32 && shape.len() == RANK && !shape.contains(&0),
        "{name} in {} is {dtype:?} {shape:?}, not F32 with {RANK} axes that are not empty",
        file.path().display()
    );
    let mut values = vec![0.0; shape.iter().product()];
    tensor.read(0, &mut values)?;
    Ok((shape.try_into()?, values))
}
