//! Random inputs, and the check that comes before every timing.

use anyhow::{Result, ensure};
use xpu_onednn::{DataType, Memory, MemoryDesc, Stream, bf16};

use crate::dry_run;
use crate::timing::core_count;

/// How many results a check recomputes on the host.
const SAMPLES: usize = 256;

/// Uniform in -1..1, or zeros in a dry run.
pub(crate) fn random(count: usize) -> Vec<f32> {
    if dry_run::is_enabled() {
        return vec![0.0; count];
    }
    let mut generator = fastrand::Rng::new();
    (0..count).map(|_| generator.f32() * 2.0 - 1.0).collect()
}

/// A dense `f32` or `bf16` tensor on the device, with the same values on the host.
pub(crate) struct Tensor {
    pub memory: Memory<'static>,
    values: Vec<f32>,
}

impl Tensor {
    pub(crate) fn random(stream: &Stream, desc: &MemoryDesc) -> Result<Self> {
        if dry_run::is_enabled() {
            let (memory, values) = (Memory::zeros(stream, desc)?, Vec::new());
            return Ok(Self { memory, values });
        }
        let mut values = random(desc.element_count());
        let memory = if desc.data_type() == DataType::Bf16 {
            let rounded: Vec<_> = values.iter().map(|&value| bf16::from_f32(value)).collect();
            values
                .iter_mut()
                .zip(&rounded)
                .for_each(|(value, rounded)| *value = rounded.to_f32());
            Memory::from_slice(stream, desc, &rounded)?
        } else {
            Memory::from_slice(stream, desc, &values)?
        };
        Ok(Self { memory, values })
    }

    /// The values in memory order.
    pub(crate) fn values(&self) -> &[f32] {
        &self.values
    }

    /// NaN outside the tensor, which fails any check.
    pub(crate) fn at(&self, index: &[usize]) -> f64 {
        self.memory
            .desc()
            .offset_of(index)
            .map_or(f64::NAN, |offset| self.values[offset].into())
    }
}

/// Fails unless `is_right`, which downloads a result and compares it, says so.
pub(crate) fn check_that(is_right: impl FnOnce() -> Result<bool>) -> Result<()> {
    ensure!(dry_run::is_enabled() || is_right()?, "the result is wrong");
    Ok(())
}

/// The `f32` or `bf16` values of `memory`, in its own order.
pub(crate) fn floats(stream: &Stream, memory: &Memory<'_>) -> Result<Vec<f32>> {
    Ok(match memory.desc().data_type() {
        DataType::Bf16 => {
            Vec::from_iter(memory.to_vec::<bf16>(stream)?.into_iter().map(bf16::to_f32))
        }
        _ => memory.to_vec(stream)?,
    })
}

/// Compares the first, the last and some random elements of `result` with `expected`.
pub(crate) fn check(
    stream: &Stream,
    result: &Memory<'_>,
    expected: impl Fn(&[usize]) -> f64 + Sync,
) -> Result<()> {
    if dry_run::is_enabled() {
        return Ok(());
    }
    let desc = result.desc();
    let values = floats(stream, result)?;
    let tolerance = match desc.data_type() {
        DataType::Bf16 => 6e-3,
        _ => 1e-5,
    };
    let actual = |index: &[usize]| {
        desc.offset_of(index)
            .map_or(f64::NAN, |offset| values[offset].into())
    };
    check_samples(desc.dims(), tolerance, actual, expected)
}

/// The norm of the difference, relative to that of what is expected, must be within `tolerance`.
pub(crate) fn check_samples(
    dims: &[usize],
    tolerance: f64,
    actual: impl Fn(&[usize]) -> f64,
    expected: impl Fn(&[usize]) -> f64 + Sync,
) -> Result<()> {
    if dry_run::is_enabled() {
        return Ok(());
    }
    let index = |sample: usize| {
        let position = |&dim: &usize| {
            [0, dim - 1]
                .get(sample)
                .copied()
                .unwrap_or_else(|| fastrand::usize(..dim))
        };
        Vec::from_iter(dims.iter().map(position))
    };
    let indices = Vec::from_iter((0..SAMPLES).map(index));
    // One result can take millions of operations.
    let mut wanted = [0.0; SAMPLES];
    let (share, expected) = (SAMPLES.div_ceil(core_count()), &expected);
    std::thread::scope(|scope| {
        for (indices, wanted) in indices.chunks(share).zip(wanted.chunks_mut(share)) {
            let pairs = indices.iter().zip(wanted);
            scope.spawn(move || pairs.for_each(|(index, wanted)| *wanted = expected(index)));
        }
    });
    let (mut difference, mut norm) = (0.0, 0.0);
    for (index, wanted) in indices.iter().zip(wanted) {
        difference += (actual(index) - wanted).powi(2);
        norm += wanted * wanted;
    }
    let error = (difference / norm).sqrt();
    ensure!(
        error <= tolerance,
        "the result is wrong: its relative error is {error:.1e}, above {tolerance:.0e}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_last_element_or_a_nan_fails() {
        let with_last = |last: f64| {
            check_samples(
                &[999, 999],
                1e-5,
                |at| if at == [998, 998] { last } else { 1.0 },
                |_| 1.0,
            )
        };
        assert!(with_last(1.0).is_ok());
        assert!(with_last(1.01).is_err() && with_last(f64::NAN).is_err());
    }
}
