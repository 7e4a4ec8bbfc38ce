//! GEMM's self-check: a product that is slightly larger than a tile, whose results the host knows.
//!
//! It has the tiling, types, layouts, stores and kind of windows of the product that is being planned, so it
//! runs the same code but for the post-ops and the runs of a long sum.

use super::family::Variant;
use super::loader::Loader;
use super::probe::{Probe, Shape};
use super::product::Gemm;
use super::quantized::K_MULTIPLE;
use super::schedule::Schedule;
use super::{samples, self_check};
use crate::error::Result;
use crate::framework::{Planned, Target};

/// Refuses the kernel that `schedule` needs for `gemm`, unless it gets such a product right.
/// `stores_whole` says whether that kernel stores vectors or blocks, rather than elements.
pub(super) fn require_right(
    target: &Target,
    variant: &'static dyn Variant,
    gemm: &Gemm,
    Schedule { tiling, splits, .. }: Schedule,
    stores_whole: bool,
) -> Planned<()> {
    // With split-K, the kernel either merges its splits, or writes rows of partial sums.
    let merges = splits > 1 && variant.merges_splits();
    let writes_dst = splits == 1 || merges;
    let dst = Loader::of(&gemm.dst.tensor.desc)
        .ok()
        .filter(|_| writes_dst);
    let has_windows = variant.gathers(gemm);
    // A read that packs pairs of k then has half a pair outside the matrix, which hardware may get wrong.
    let has_odd_k = gemm.extents[2] % 2 == 1 && !has_windows;
    // Two tiles each way, and enough of k for the main loop to go round, with a part of a step at its
    // end. A line of fewer than 32 elements is too short for 2D block I/O.
    let [m, n] = [tiling.m, tiling.n].map(|extent| extent.max(32) + 8);
    let k = match has_windows {
        true => Shape::WINDOW_K,
        false if gemm.scaling.is_some() => 3 * tiling.k + K_MULTIPLE,
        false => 3 * tiling.k + 8 - usize::from(has_odd_k),
    };
    let dst_along_m = writes_dst && gemm.dst.column_stride > 1;
    let shape = Shape {
        extents: [1, m, n - usize::from(!stores_whole), k],
        along_k: [gemm.a.along_k, gemm.b.along_k],
        loaders: gemm.loaders(),
        group_size: None,
        spatial_axes: if has_windows { gemm.spatial_axes() } else { 0 },
        dst_type: dst.unwrap_or(Loader::F32).data_type(),
        dst_along_m,
        // That keeps its columns from being aligned.
        dst_spare_rows: usize::from(dst_along_m && !stores_whole),
    };
    let description = || {
        let ragged = if stores_whole { "" } else { " ragged" };
        let odd = if has_odd_k { " odd" } else { "" };
        let split = if merges { " split" } else { "" };
        format!(
            "{} {shape}{ragged}{odd}{split}",
            variant.tiling_name(&tiling)
        )
    };
    let schedule = Schedule::whole_tiles(tiling, if merges { 2 } else { 1 });
    let is_right = || is_right(target, variant, schedule, shape);
    self_check::require_passed(target, (variant, "gemm"), description, is_right)
}

fn is_right(
    target: &Target,
    variant: &'static dyn Variant,
    schedule: Schedule,
    shape: Shape,
) -> Result<bool> {
    let probe = Probe::new(target, shape)?;
    let found = probe.results((variant, schedule))?;
    let ([_, m, n, k], dst) = (shape.extents, Loader::of(probe.dst())?);
    let columns: Vec<Vec<f32>> = (0..n)
        .map(|column| (0..k).map(|at| probe.b(at, column)).collect())
        .collect();
    Ok((0..m).all(|row| {
        let a: Vec<f32> = (0..k).map(|at| probe.a(row, at)).collect();
        columns.iter().enumerate().all(|(column, b)| {
            let sum = a.iter().zip(b).map(|(a, b)| a * b).sum();
            let strides = probe.dst().strides();
            found[row * strides[1] + column * strides[2]] == samples::rounded(dst, sum)
        })
    }))
}
