//! Opt-in autotuning: measures the tilings once per device and class of problem.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};

use xpu_core::Device;

use super::family::Variant;
use super::known_product;
use super::loader::Loader;
use super::probe::{Probe, Shape};
use super::product::Gemm;
use super::quantized::Scaling;
use super::schedule::Schedule;
use super::tuning_file::{self, Table};
use crate::error::{Error, Result};
use crate::framework::Target;
use crate::runtime::environment;
use crate::runtime::sync::lock;

static ENABLED: LazyLock<AtomicBool> =
    LazyLock::new(|| environment::switch("XPU_AUTOTUNE").unwrap_or(false).into());

/// Held while measuring, so that two threads do not disturb each other's times.
static TABLES: LazyLock<Mutex<HashMap<Device, Table>>> = LazyLock::new(Mutex::default);

/// Turns autotuning on or off for the matmuls and convolutions created from now on. It overrides
/// `XPU_AUTOTUNE`, and is off by default.
///
/// When it is on, the first problem of each class (type, transposes, and sizes rounded up to
/// powers of two) is timed with every tile shape that the device has, which takes a few driver
/// compiles. The winner is saved beside the kernel cache. A primitive that is already in the
/// primitive cache stays as it is.
pub fn set_autotune(on: bool) {
    ENABLED.store(on, Ordering::Relaxed);
}

/// Moves the schedule that measured fastest to the front, if tuning is on. If measuring fails, it
/// logs a warning and leaves the order as it is.
pub(super) fn put_fastest_first(
    target: &Target,
    variant: &'static dyn Variant,
    gemm: &Gemm,
    schedules: &mut [Schedule],
) {
    if schedules.len() < 2 || !variant.is_tunable(gemm) || !ENABLED.load(Ordering::Relaxed) {
        return;
    }
    let class = class_of(variant, gemm);
    let device = xxhash_rust::xxh3::xxh3_64(target.device.cache_key().as_bytes());
    let path =
        xpu_core::cache_dir().map(|cache| cache.join(format!("tuning/v1/{device:016x}.txt")));
    let position = |table: &Table| {
        let tiling = table.get(&class)?;
        schedules
            .iter()
            .position(|schedule| variant.tiling_name(&schedule.tiling) == *tiling)
    };
    let mut tables = lock(&TABLES);
    let table = tables.entry(target.device.clone()).or_default();
    if position(table).is_none() {
        // Another process may have added to the file since it was last read.
        match path.as_deref().map(tuning_file::read).transpose() {
            Ok(stored) => table.extend(stored.unwrap_or_default()),
            Err(error) => tracing::warn!(?path, "cannot read tuning results: {error}"),
        }
    }
    if position(table).is_none() {
        let tiling = match fastest(target, variant, gemm, schedules) {
            Ok(winner) => variant.tiling_name(&winner.tiling),
            Err(error) => return tracing::warn!("cannot tune {class}: {error}"),
        };
        if let Some(path) = &path
            && let Err(error) = tuning_file::add(path, &class, &tiling)
        {
            tracing::warn!(?path, "cannot save tuning results: {error}");
        }
        table.insert(class.clone(), tiling);
    }
    let winner = position(table).unwrap_or(0);
    schedules[..=winner].rotate_right(1);
}

/// The key in the tuning file, such as `mma:bf16:nt:1x512x4096x4096`. As in BLAS, `n` is a row-major
/// factor and `t` a transposed one. Quantised weights add their group size, as in
/// `qmma:bf16*u4/f16:nt:1x64x4096x4096:g128`.
fn class_of(variant: &dyn Variant, gemm: &Gemm) -> String {
    let [m, n, k] = gemm.extents.map(usize::next_power_of_two);
    let a = if gemm.a.along_k { 'n' } else { 't' };
    let b = if gemm.b.along_k { 't' } else { 'n' };
    let batches = gemm.batch.count().next_power_of_two();
    let group = gemm.scaling.as_ref().map_or_else(String::new, |scaling| {
        format!(":g{}", scaling.group_size().next_power_of_two())
    });
    format!(
        "{}:{}:{a}{b}:{batches}x{m}x{n}x{k}{group}",
        variant.name(),
        Loader::name_of_pair(gemm.loaders())
    )
}

/// Times each schedule on a matmul of the product's size and of its class's type.
fn fastest(
    target: &Target,
    variant: &'static dyn Variant,
    gemm: &Gemm,
    schedules: &[Schedule],
) -> Result<Schedule> {
    let [m, n, k] = gemm.extents;
    let shape = Shape {
        extents: [gemm.batch.count(), m, n, k],
        along_k: [gemm.a.along_k, gemm.b.along_k],
        loaders: match gemm.scaling {
            Some(_) => gemm.loaders(),
            None => [Loader::common(gemm.loaders()); 2],
        },
        group_size: gemm.scaling.as_ref().map(Scaling::group_size),
        spatial_axes: 0,
        dst_type: gemm.dst.tensor.desc.data_type(),
        dst_along_m: false,
        dst_spare_rows: 0,
    };
    let probe = Probe::new(target, shape)?;
    let mut trusted = (schedules.iter().copied()).filter(|&schedule| {
        known_product::require_right(target, variant, gemm, schedule, true).is_ok()
    });
    let first = trusted
        .next()
        .ok_or_else(|| Error::unsupported("no tiling passed its self-check"))?;
    let mut best = (probe.time((variant, first))?, first);
    for schedule in trusted {
        // A schedule that the device cannot build or run just does not win.
        if let Ok(time) = probe.time((variant, schedule))
            && time < best.0
        {
            best = (time, schedule);
        }
    }
    Ok(best.1)
}
