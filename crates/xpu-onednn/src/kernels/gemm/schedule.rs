//! The default schedules: a model of time, and no measurement.

use super::launch::{Gemm, Schedule};
use super::tiling::{Product, Tiling};
use crate::framework::Target;

/// The most rows that the skinny kernel takes.
pub(crate) const SKINNY_ROWS: usize = 4;

/// The schedules worth trying, the likeliest first.
pub(super) fn candidates(target: &Target, product: Product, gemm: &Gemm) -> Vec<Schedule> {
    let (cores, batches) = (target.architecture.cores, gemm.batch.count());
    if let Product::Skinny { chunk } = product {
        return vec![skinny(target, product, chunk, gemm)];
    }
    let fitting = product
        .tilings()
        .into_iter()
        .filter(|tiling| tiling.fits(target, tiling.stage_bytes()));
    let mut timed: Vec<_> = fitting
        .filter_map(|tiling| {
            let options = match product {
                Product::Cpu { .. } => cpu_options(tiling, gemm.extents, batches, cores),
                _ => gpu_options(tiling, gemm.extents, batches, cores),
            };
            options.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))
        })
        .collect();
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    timed.into_iter().map(|(_, schedule)| schedule).collect()
}

/// Each number of splits, with its time in nanoseconds.
fn gpu_options(
    tiling: Tiling,
    [m, n, k]: [usize; 3],
    batches: usize,
    cores: usize,
) -> Vec<(f64, Schedule)> {
    const LAUNCH: f64 = 4000.0;
    const BYTES_PER_NANOSECOND_AND_CORE: f64 = 20.0;
    let tiles = m.div_ceil(tiling.m) * n.div_ceil(tiling.n) * batches;
    let worthwhile = |&splits: &usize| {
        splits == 1 || (k >= splits * 4 * tiling.k && tiles < 4 * cores * tiling.resident)
    };
    let option = |splits: usize| {
        let per_core = (tiles * splits).div_ceil(cores) as f64;
        // A core with too few groups cannot hide its latencies.
        let speed = tiling.speed as f64 * (per_core / tiling.resident as f64).min(1.0).powf(0.4);
        // Filling the pipeline and storing the results cost about as much as its stages.
        let depth = k.div_ceil(splits).next_multiple_of(tiling.k) + tiling.stages * tiling.k;
        let mut time = per_core * 2.0 * (tiling.m * tiling.n) as f64 * depth as f64 / speed;
        if splits > 1 {
            time += LAUNCH
                + (batches * m * n * splits * 8) as f64
                    / (cores as f64 * BYTES_PER_NANOSECOND_AND_CORE);
        }
        (
            time,
            Schedule {
                tiling,
                tile: [tiling.m, tiling.n],
                splits,
            },
        )
    };
    [1, 2, 3, 4, 6, 8, 16, 32]
        .into_iter()
        .filter(worthwhile)
        .map(option)
        .collect()
}

/// Each size of tile, with its time in multiply-adds.
fn cpu_options(
    tiling: Tiling,
    [m, n, _]: [usize; 3],
    batches: usize,
    cores: usize,
) -> Vec<(f64, Schedule)> {
    // Whole blocks of `cl/product_cpu.cl`, and whole chunks, at either vector width.
    const STEPS: [usize; 2] = [24, 32];
    const LOAD_COST: usize = 8;
    let sizes = (STEPS[0]..=tiling.m).step_by(STEPS[0]).flat_map(|rows| {
        (STEPS[1]..=tiling.n)
            .step_by(STEPS[1])
            .map(move |columns| [rows, columns])
    });
    let option = |tile: [usize; 2]| {
        let groups = m.div_ceil(tile[0]) * n.div_ceil(tile[1]) * batches;
        let (rows, columns) = (tile[0].min(m), tile[1].min(n));
        // Cores are rarely equally free, so expect to wait for part of one more tile.
        let rounds = groups.div_ceil(cores) as f64 + 0.25;
        (
            rounds * (rows * columns + LOAD_COST * (rows + columns)) as f64,
            Schedule {
                tiling,
                tile,
                splits: 1,
            },
        )
    };
    sizes.map(option).collect()
}

fn skinny(target: &Target, product: Product, chunk: usize, gemm: &Gemm) -> Schedule {
    let [m, n, k] = gemm.extents;
    let rows = if m == 1 { 1 } else { SKINNY_ROWS };
    let (columns, parts) = match (target.is_gpu(), gemm.b.along_k) {
        (true, true) => (16, [32, 8]),
        (true, false) => (8 * chunk, [16, 8]),
        (false, true) => (if m == 1 { 8 } else { 2 }, [1, 1]),
        (false, false) => (if m == 1 { 64 } else { 16 }, [1, 1]),
    };
    let tiling = product.tiling([rows, columns, parts[0] * chunk], 1, parts);
    // Streaming needs many loads in flight on every core, even when there are few columns. More
    // groups than fit at once would leave a tail.
    let wanted = target.architecture.cores * if target.is_gpu() { 4 } else { 1 };
    let splits = (wanted / (n.div_ceil(columns) * gemm.batch.count()))
        .min(k / 1024)
        .max(1);
    Schedule {
        tiling,
        tile: [rows, columns],
        splits,
    }
}
