//! The one way that anything is timed. `peers/pytorch.py` follows it too.

use std::time::Instant;

use anyhow::Result;

use crate::dry_run;

const ROUNDS: usize = 9;
/// A round lasts about this long, so that the wait at its end hardly counts.
const ROUND_SECONDS: f64 = 0.005;
const MAX_CALLS: f64 = 2000.0;

/// Seconds per call of `work`: the median over rounds of calls back to back, each ended by `wait`.
pub(crate) fn median_seconds(
    mut work: impl FnMut() -> Result<()>,
    wait: impl Fn() -> Result<()>,
) -> Result<f64> {
    let mut round = |calls: usize| -> Result<f64> {
        let started = Instant::now();
        (0..calls).try_for_each(|_| work())?;
        wait()?;
        Ok(started.elapsed().as_secs_f64() / calls as f64)
    };
    // The first call may compile or allocate.
    let first = round(1)?;
    if dry_run::is_enabled() {
        return Ok(first);
    }
    let calls = (ROUND_SECONDS / round(2)?).clamp(1.0, MAX_CALLS).ceil() as usize;
    Ok(median(
        (0..ROUNDS).map(|_| round(calls)).collect::<Result<_>>()?,
    ))
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub(crate) fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// How many threads or processes may share the work that comes before a timing.
pub(crate) fn core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
