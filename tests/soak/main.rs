//! `cargo xtask soak`: eight threads trade buffers under a memory limit, and under injected faults
//! on the test-only driver. It fails on a wrong result, and on anything that grows.

mod faults;
mod gauges;
#[expect(dead_code, reason = "the Level Zero suite uses the rest")]
#[path = "../suite/level_zero/shim.rs"]
mod shim;
mod worker;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use xpu_core::{Device, MemoryStats};

use crate::gauges::Gauges;
use crate::worker::{Shared, Tally, Worker};

const THREADS: u64 = 8;
const ROUNDS: u32 = 12;
/// Less than the workers would cache, so that allocations are retried.
const MEMORY_LIMIT: usize = 64 << 20;

fn main() -> Result<()> {
    let minutes = std::env::args().nth(1).context("usage: soak MINUTES")?;
    let round = Duration::try_from_secs_f64(minutes.parse::<f64>()? * 60.0)? / ROUNDS;
    let device = Device::current()?;
    let (name, faulty) = (device.name(), shim::drives(&device));
    device.set_memory_limit(Some(MEMORY_LIMIT))?;

    let shared = Shared::new(&device, faulty)?;
    let workers = (0..THREADS).map(|seed| Worker::new(&shared, seed));
    let mut workers = workers.collect::<Result<Vec<_>>>()?;
    let (mut gauges, mut total) = (Gauges::new(faulty), Tally::default());
    for number in 1..=ROUNDS {
        let tally = run(&mut workers, Instant::now() + round, faulty)?;
        ensure!(
            tally.checked > tally.failed,
            "{name}: too little succeeds: {tally}"
        );
        total += tally;

        // The streams stay, since what grows may grow in them.
        shared.clear();
        device.empty_cache()?;
        for stats in [device.memory_stats(), device.pinned_stats()] {
            ensure!(stats.reserved.current == 0, "{name}: leaked: {stats:?}");
        }
        println!(
            "{name}: {number}/{ROUNDS}: {tally}; {}",
            gauges.read(&device)?
        );
    }

    gauges.check_flat(&device).context(name.to_owned())?;
    let MemoryStats {
        retries,
        driver_allocations,
        ..
    } = device.memory_stats();
    ensure!(retries > 0, "{name}: memory never ran short");
    let faults = if faulty { shim::count("faults") } else { 0 };
    ensure!(!faulty || faults > 0, "{name}: no fault was injected");
    println!(
        "{name}: passed: {total}, {driver_allocations} driver allocations, {retries} retries, {faults} faults injected"
    );
    Ok(())
}

fn run(workers: &mut [Worker<'_>], end: Instant, faulty: bool) -> Result<Tally> {
    thread::scope(|scope| {
        let threads: Vec<_> = workers
            .iter_mut()
            .map(|worker| scope.spawn(move || worker.run_until(end)))
            .collect();
        if faulty {
            faults::inject_until(end);
        }
        let mut tally = Tally::default();
        for thread in threads {
            tally += thread.join().ok().context("a worker panicked")??;
        }
        Ok(tally)
    })
}
