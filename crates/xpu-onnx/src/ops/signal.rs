//! Fourier transforms and their windows. A transform is a product with a matrix of sines and
//! cosines, which suits the short frames of speech models and is computed once if they are fixed.

use std::f32::consts::{FRAC_PI_2, TAU};

use xpu_codegen::{DataType, Dim, Integer, Tensor};

use super::operator::{Operator, tensor};
use super::support::wide;
use crate::error::ensure;
use crate::trace::{Call, Traced, resolve_axis};

/// The longest transform. Its matrix takes 512 MiB.
const MAX_LENGTH: i64 = 8192;

pub(super) const OPERATORS: &[Operator] = &[
    tensor("BlackmanWindow", "output_datatype periodic", |n| {
        window(n, [0.42, 0.5, 0.08])
    }),
    tensor("DFT", "axis inverse onesided", dft),
    tensor(
        "HammingWindow",
        "alpha beta output_datatype periodic",
        hamming,
    ),
    tensor("HannWindow", "output_datatype periodic", |n| {
        window(n, [0.5, 0.5, 0.0])
    }),
    tensor("STFT", "onesided", stft),
];

fn hamming<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let [alpha, beta] = if n.node.opset < 29 {
        [25.0 / 46.0, 21.0 / 46.0]
    } else {
        [0.54, 0.46]
    };
    window(n, [n.float("alpha", alpha)?, n.float("beta", beta)?, 0.0])
}

fn window<'g>(n: &Call<'g>, [a, b, c]: [f32; 3]) -> Traced<Tensor<'g>> {
    let size = n.integer(0)?;
    let period = n.graph.full(
        size - i64::from(!n.flag("periodic", true)?),
        DataType::F32,
        (),
    );
    let angles = n.graph.arange(n.size(size)?).cast(DataType::F32) * (f64::from(TAU) / period);
    let window = -angles.cos() * b + a + (angles * 2).cos() * c;
    Ok(window.cast(n.data_type("output_datatype")?.unwrap_or(DataType::F32)))
}

/// The cosine and sine of `steps / period` of a turn. Whole quarters are taken out as integers, so
/// the results that should be 0 or 1 are.
fn turn<'g>(steps: Tensor<'g>, period: Dim<'g>) -> [Tensor<'g>; 2] {
    let quarters = steps % period * 4;
    let (whole, angle) = (
        quarters / period,
        (quarters % period).cast(DataType::F32) / period * FRAC_PI_2,
    );
    let is_odd = (whole & 1).ne(0);
    let (cos, sin) = (
        is_odd.select(-angle.sin(), angle.cos()),
        is_odd.select(angle.cos(), angle.sin()),
    );
    [cos, sin].map(|own| whole.ge(2).select(-own, own))
}

/// From `[.., samples, 1 or 2]` to `[.., kept, 2]`. Samples past `length` are ignored.
fn transform<'g>(
    n: &Call<'g>,
    x: Tensor<'g>,
    length: Dim<'g>,
    kept: Dim<'g>,
    is_inverse: bool,
) -> Traced<Tensor<'g>> {
    ensure!(
        n.is_at_most(length, MAX_LENGTH)?,
        Unsupported,
        "a transform of over {MAX_LENGTH} samples is not supported"
    );
    let (samples, parts) = (
        n.size(n.min(x.dim(-2).into(), length)?)?,
        n.fix_size(x.dim(-1))?,
    );
    ensure!(
        matches!(parts, 1 | 2),
        "its last axis has size {parts}, not 1 or 2"
    );
    let steps = n.graph.arange(samples).reshape((samples, 1, 1, 1))
        * n.graph.arange(kept).reshape((kept, 1));
    let [cos, sin] = turn(steps, length);
    let sin = if is_inverse { sin } else { -sin };
    let rows = [
        n.graph.concat(&[cos, sin], 3),
        n.graph.concat(&[-sin, cos], 3),
    ];
    let matrix = n
        .graph
        .concat(&rows[..parts], 1)
        .reshape((samples * parts, kept * 2));
    let mut outer = x.shape();
    outer.truncate(outer.len().saturating_sub(2));
    let signals = n.reshape(
        x.slice(-2, 0, samples),
        &[&outer[..], &[samples * parts]].concat(),
    )?;
    let y = super::products::like_numpy([signals, matrix], |a, b| n.matmul(a, b))?;
    Ok(y.reshape([&outer[..], &[kept, 2.into()]].concat()))
}

fn dft<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, rank) = (n.tensor(0)?, n.shape(0, 2)?.len());
    let axis = match n.node.opset {
        ..20 => n.int("axis", 1)?,
        _ if n.has(2) => n.fix(n.integer(2)?)?,
        _ => -2,
    };
    let axis = resolve_axis(axis, rank)? as isize;
    let (is_inverse, is_half) = (n.flag("inverse", false)?, n.flag("onesided", false)?);
    let (mut signals, given) = (wide(x).transpose(axis, -2), Integer::from(x.dim(axis)));
    let default = if is_inverse && is_half {
        (given - 1) * 2
    } else {
        given
    };
    let length = n.size(if n.has(1) { n.integer(1)? } else { default })?;
    let y = match (is_inverse, is_half) {
        (false, true) => transform(n, signals, length, length / 2 + 1, false)?,
        (false, false) => transform(n, signals, length, length, false)?,
        (true, false) => transform(n, signals, length, length, true)? / length,
        (true, true) => {
            // Each frequency but the first and the middle one also stands for its mirror image.
            let used = n.size(n.min(given, length / 2 + 1)?)?;
            let twice = n.graph.arange(used).unsqueeze(1) * 2;
            signals =
                signals.slice(-2, 0, used) * (twice.eq(0) | twice.eq(length)).select(1.0, 2.0);
            transform(n, signals, length, length, true)?.slice(-1, 0, 1) / length
        }
    };
    Ok(y.transpose(axis, -2).cast(x.data_type()))
}

fn stft<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, step) = (n.tensor(0)?, n.integer(1)?);
    // Exporters leave out the last axis of a real signal.
    let signal = if x.rank() == 2 { x.unsqueeze(2) } else { x };
    let length = match (n.has(3), n.has(2)) {
        (true, _) => n.size(n.integer(3)?)?,
        (false, true) => n.tensor(2)?.dim(0),
        (false, false) => signal.dim(1),
    };
    let count = n.size(n.div_floor(Integer::from(signal.dim(1)) - length, step)? + 1)?;
    let mut frames = wide(signal.gather(
        1,
        n.graph.arange(count).unsqueeze(1) * step + n.graph.arange(length),
    ));
    if let Some(window) = n.optional(2)? {
        frames = frames * wide(n.fit_shape(window, &[length])?).unsqueeze(1);
    }
    let kept = if n.flag("onesided", true)? {
        length / 2 + 1
    } else {
        length
    };
    let mut spectrum = transform(n, frames, length, kept, false)?;
    if n.is_equal(signal.dim(2), 1)? {
        // At frequency 0 a real signal has no imaginary part. But exporters spell `atan2` so that an
        // exact 0 beside a negative real part gives a phase of -pi, where PyTorch gives pi, and so
        // does ONNX Runtime's rounding. A vocoder that learnt pi would then make noise.
        let is_that_part = n.graph.arange(kept * 2).reshape((kept, 2)).eq(1);
        spectrum =
            (is_that_part & spectrum.slice(-1, 0, 1).lt(0)).select(f32::MIN_POSITIVE, spectrum);
    }
    Ok(spectrum.cast(x.data_type()))
}
