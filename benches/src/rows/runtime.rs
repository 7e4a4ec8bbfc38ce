//! What the runtime costs over the driver, and what its caches save.

use std::time::Instant;

use anyhow::Result;
use xpu_core::{Buffer, Grid, Kernel, Stream};

use crate::bench::Bench;
use crate::data::check_that;
use crate::peers::RawOpenCl;
use crate::report::Work;
use crate::timing::{median, median_seconds};

const ITEMS: usize = 256;
const BLOCK: usize = 16 << 20;

const SOURCE: &str = "
    kernel void saxpy(float a, global const float *x, global float *y, uint n) {
        size_t i = get_global_id(0);
        if (i < n) y[i] += a * x[i];
    }";

pub(super) fn all(bench: &mut Bench) {
    bench.run("launch", launch);
    bench.run("replay", replay);
    bench.run_without_kernels("allocate", allocate);
    bench.run_without_kernels("allocate-crowded", allocate_crowded);
    bench.run("first-launch", first_launch);
}

struct Saxpy {
    stream: Stream,
    kernel: Kernel,
    x: Buffer<f32>,
    y: Buffer<f32>,
}

impl Saxpy {
    /// Builds the kernel, and runs it once.
    fn checked(bench: &Bench, source: &str) -> Result<Self> {
        let stream = bench.stream.runtime().clone();
        let kernel = bench.device.compile(source)?.kernel("saxpy")?;
        let mut saxpy = Self {
            x: stream.upload(&[3.0; ITEMS])?,
            y: stream.zeros(ITEMS)?,
            stream,
            kernel,
        };
        saxpy.launch()?;
        check_that(|| Ok(saxpy.stream.download(&saxpy.y)? == [6.0; ITEMS]))?;
        Ok(saxpy)
    }

    fn launch(&mut self) -> xpu_core::Result<()> {
        // SAFETY: these are the kernel's parameters, and it stays below `n`.
        unsafe {
            self.stream.launch(
                &self.kernel,
                Grid::linear(ITEMS),
                (2f32, &self.x, &mut self.y, ITEMS as u32),
            )
        }
    }
}

/// The two sides take turns, since they differ by less than a busy machine drifts.
fn launch(bench: &mut Bench) -> Result<()> {
    let mut saxpy = Saxpy::checked(bench, SOURCE)?;
    let program = bench.device.compile(SOURCE)?;
    let raw = RawOpenCl::new(&bench.device).and_then(|raw| raw.with_kernel(&program, c"saxpy"));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..9 {
        ours.push(bench.time(|| saxpy.launch())?);
        if let Ok(raw) = &raw {
            // SAFETY: both buffers have `ITEMS` elements, and our stream is idle meanwhile.
            theirs.push(median_seconds(
                || unsafe { raw.saxpy(&saxpy.x, &saxpy.y, ITEMS) },
                || raw.finish(),
            )?);
        }
    }
    bench.compare(
        "launch",
        Work::MICROSECONDS,
        median(ours),
        "raw OpenCL calls",
        |_| raw.map(|_| median(theirs)),
    );
    Ok(())
}

fn replay(bench: &mut Bench) -> Result<()> {
    let mut saxpy = Saxpy::checked(bench, SOURCE)?;
    let mut launches = || (0..50).try_for_each(|_| saxpy.launch());
    let (graph, ()) = bench.stream.runtime().capture(&mut launches)?;
    let ours = bench.time(|| graph.replay())?;
    bench.compare(
        "replay",
        Work::MICROSECONDS,
        ours,
        "its 50 launches",
        |bench| bench.time(launches),
    );
    Ok(())
}

fn time_allocation(bench: &Bench) -> Result<f64> {
    // SAFETY: the buffer is never read.
    bench.time(|| unsafe { bench.stream.runtime().uninit::<u8>(BLOCK) })
}

fn allocate(bench: &mut Bench) -> Result<()> {
    let ours = time_allocation(bench)?;
    bench.compare(
        "allocate",
        Work::MICROSECONDS,
        ours,
        "raw OpenCL calls",
        |bench| {
            let raw = RawOpenCl::new(&bench.device)?;
            bench.time(|| raw.allocate_and_free(BLOCK))
        },
    );
    Ok(())
}

/// Freeing every other block leaves as many holes as there are live blocks.
fn allocate_crowded(bench: &mut Bench) -> Result<()> {
    let among = |bench: &Bench, live: usize| {
        let stream = bench.stream.runtime();
        // SAFETY: no buffer is ever read.
        let allocate = |bytes| unsafe { stream.uninit::<u8>(bytes) };
        let blocks = (0..2 * live)
            .map(|i| allocate(512 << (i / 2 % 3)))
            .collect::<Result<Vec<_>, _>>()?;
        let _live: Vec<_> = blocks.into_iter().step_by(2).collect();
        bench.time(|| allocate(BLOCK).and(allocate(1024)))
    };
    let ours = among(bench, 100_000)?;
    bench.device.empty_cache()?;
    bench.compare(
        "allocate-crowded",
        Work::MICROSECONDS,
        ours,
        "among 100 blocks",
        |bench| among(bench, 100),
    );
    Ok(())
}

fn first_launch(bench: &mut Bench) -> Result<()> {
    let (mut cold, mut warm) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        // New code misses the driver's own cache too.
        let source = SOURCE.replace(
            "i < n",
            &format!("i < n && i != {}", fastrand::u32(ITEMS as u32..)),
        );
        for times in [&mut cold, &mut warm] {
            let started = Instant::now();
            let _saxpy = Saxpy::checked(bench, &source)?;
            times.push(started.elapsed().as_secs_f64());
        }
    }
    bench.compare(
        "first-launch",
        Work::MILLISECONDS,
        median(warm),
        "building",
        |_| Ok(median(cold)),
    );
    Ok(())
}
