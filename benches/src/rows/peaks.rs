//! The device's own limits, of which `cargo xtask hardware` gives the other rows as shares.

use anyhow::Result;
use xpu_core::{BuildOptions, Grid, Program, bytemuck};
use xpu_onednn::bf16;
use xpu_onednn::hardware::{Architecture, MatrixUnit, Processor};

use crate::bench::Bench;
use crate::data::{check_that, random};
use crate::report::Work;

/// Independent sums that each work-item adds to in turn.
const CHAINS: usize = 8;
/// The instructions of one chain in the loop's body, beside which the loop's own hardly count.
const UNROLLED: usize = 16;
/// The instructions of one chain in a launch. The sums stay integers that `f32` holds exactly.
const ROUNDS: usize = 4096;
const GROUP: usize = 64;

pub(super) fn all(bench: &mut Bench) {
    bench.run("peak-copy", copy);
    bench.run("peak-matrix", matrix);
}

/// An instruction that adds products to sums, as one work-item sees it.
struct Instruction {
    name: String,
    /// The sums that it adds to.
    sums: usize,
    /// The products that it adds to each.
    depth: usize,
    options: BuildOptions,
}

impl Instruction {
    fn fma(architecture: &Architecture) -> Self {
        Self {
            name: "fma".to_owned(),
            sums: match architecture.processor {
                Processor::Cpu => architecture.cpu_lanes,
                Processor::Gpu => 2,
            },
            depth: 1,
            options: BuildOptions::new().define("MATRIX", "NONE"),
        }
    }

    fn of(unit: MatrixUnit) -> Self {
        let options = BuildOptions::new();
        let (name, sums, options) = match unit {
            MatrixUnit::Mma => ("mma.sync".to_owned(), 4, options.define("MATRIX", "MMA")),
            MatrixUnit::Xmx { lanes } => {
                let options = options.define("MATRIX", "XMX").define("SIMD", lanes);
                (format!("xmx-{lanes}"), 8, options)
            }
        };
        Self {
            name,
            sums,
            depth: 16,
            options,
        }
    }

    fn build(&self, bench: &Bench) -> Result<Program> {
        let options = (self.options.clone().flag("-w"))
            .define("sums_t", format_args!("float{}", self.sums))
            .define("CHAINS", CHAINS)
            .define("UNROLLED", UNROLLED);
        Ok((bench.device).compile_with(include_str!("peaks.cl"), &options)?)
    }

    /// Seconds for one floating-point operation, while every core does nothing else.
    fn time(&self, bench: &Bench, architecture: &Architecture) -> Result<f64> {
        // Several times as many as a GPU's core holds at once.
        let items = architecture.cores * if bench.is_cpu() { 8 * GROUP } else { 8192 };
        let (stream, count) = (bench.stream.runtime(), items * self.sums);
        let kernel = self.build(bench)?.kernel("multiply")?;
        // The first half is where the sums start, and the second receives them.
        let mut totals = stream.zeros::<f32>(2 * count)?;
        let ones: u32 = bytemuck::cast([bf16::ONE; 2]);
        let grid = Grid::groups([items / GROUP, 1, 1], [GROUP, 1, 1]);
        // SAFETY: these are the kernel's parameters, and each half has `sums` for each work-item.
        let seconds = bench.time(|| unsafe {
            stream.launch(&kernel, grid, (&mut totals, 1f32, ones, ROUNDS as u32))
        })?;

        let products = CHAINS * ROUNDS * self.depth;
        let expected = (products + (0..CHAINS).sum::<usize>()) as f32;
        check_that(|| {
            let found = stream.download(&totals.slice(count..)?)?;
            Ok(found.iter().all(|&total| total == expected))
        })?;
        Ok(seconds / (2 * products * count) as f64)
    }
}

fn architecture(bench: &Bench) -> Architecture {
    let properties = bench.device.properties();
    Architecture::of(properties, Processor::of(properties))
}

fn matrix(bench: &mut Bench) -> Result<()> {
    let architecture = architecture(bench);
    let fma = Instruction::fma(&architecture);
    let fma_seconds = fma.time(bench, &architecture)?;
    let (name, seconds) = match architecture.matrix_unit.map(Instruction::of) {
        Some(matrix) => (matrix.name.clone(), matrix.time(bench, &architecture)?),
        None => (fma.name, fma_seconds),
    };
    let name = format!("peak-matrix/{name}");
    bench.compare(&name, Work::Flops(1.0), seconds, "f32 FMA", |_| {
        Ok(fma_seconds)
    });
    Ok(())
}

/// Either a kernel or the driver's copy may be the faster, so the row has both.
fn copy(bench: &mut Bench) -> Result<()> {
    const VECTOR: usize = 4;
    // More than the last cache of a GPU holds.
    let count = if bench.is_cpu() { 32 << 20 } else { 128 << 20 };
    let stream = bench.stream.runtime();
    let program = Instruction::fma(&architecture(bench)).build(bench)?;
    let (kernel, values) = (program.kernel("copy")?, random(count));
    let (src, mut dst) = (stream.upload(&values)?, stream.zeros::<f32>(count)?);
    let group = kernel.max_work_group_size().min(256);
    let group = 1 << group.max(1).ilog2();
    let grid = Grid::groups([count / VECTOR / group, 1, 1], [group, 1, 1]);
    // SAFETY: these are the kernel's parameters, and both hold a vector for each work-item.
    let ours = bench.time(|| unsafe { stream.launch(&kernel, grid, (&src, &mut dst)) })?;
    check_that(|| Ok(stream.download(&dst)? == values))?;
    let work = Work::Bytes(2 * size_of_val(&values[..]));
    bench.compare("peak-copy", work, ours, "copy", |bench| {
        bench.time(|| bench.stream.runtime().copy(&src, &mut dst))
    });
    Ok(())
}
