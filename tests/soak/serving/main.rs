//! `cargo xtask soak`, its second half: one process serves chat requests and runs ONNX models, with
//! injected faults on the test-only driver. Like a server, it never empties a cache.
//!
//! A job follows from its seed. Each round does new jobs under faults and then the same without,
//! so the shapes never run out, and a cache that has no bound keeps growing.

mod chat;
#[path = "../faults.rs"]
mod faults;
#[path = "../gauges.rs"]
mod gauges;
mod imported;
#[expect(dead_code, reason = "xpu-onnx's suite uses the rest")]
#[path = "../../../crates/xpu-onnx/tests/onnx/net.rs"]
mod net;
mod retry;
#[expect(dead_code, reason = "the Level Zero suite uses the rest")]
#[path = "../../suite/level_zero/shim.rs"]
mod shim;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use xpu_core::Device;

use crate::chat::ChatService;
use crate::gauges::Gauges;
use crate::imported::{Models, OnnxService};
use crate::retry::Retry;

const ROUNDS: u32 = 12;

trait Service: Send {
    fn name(&self) -> &'static str;

    /// Fills the caches that this uses, so that what grows afterwards is a leak. `seed` and those
    /// after it are its own.
    fn warm_up(&mut self, seed: u64) -> Result<()>;

    /// Returns a hash of every bit of the job's results.
    fn job(&mut self, seed: u64, retry: &mut Retry) -> Result<u64>;
}

/// A service on a thread of its own.
struct Worker<'a> {
    service: Box<dyn Service + 'a>,
    next_seed: u64,
    /// The result of job 0 before any fault. Lasting damage would spoil a job and its repeat alike.
    first: u64,
    /// This round's jobs under faults, and their results.
    done: Vec<(u64, u64)>,
    retry: Retry,
}

impl Worker<'_> {
    fn warm_up(&mut self) -> Result<()> {
        self.first = self.service.job(0, &mut Retry::never())?;
        self.service.warm_up(self.next_seed + (1 << 31))
    }

    fn work_until(&mut self, end: Instant) -> Result<()> {
        loop {
            self.next_seed += 1;
            let result = self.service.job(self.next_seed, &mut self.retry)?;
            self.done.push((self.next_seed, result));
            if Instant::now() >= end {
                return Ok(());
            }
        }
    }

    /// This may still meet a stream that another thread's last fault poisoned.
    fn repeat_first(&mut self) -> Result<()> {
        let result = self.service.job(0, &mut self.retry)?;
        ensure!(result == self.first, "the first job's result has changed");
        Ok(())
    }

    fn repeat_round(&mut self) -> Result<()> {
        for (seed, result) in std::mem::take(&mut self.done) {
            let right = self.service.job(seed, &mut Retry::never());
            let right = right.context("it still fails after the faults")?;
            ensure!(result == right, "job {seed} gave two different results");
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    // With an arena for each thread, the caches' entries drift from one to another as they are
    // replaced, and the holes that they leave would look like a leak for many minutes.
    // SAFETY: no other thread has started.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
    let minutes = std::env::args()
        .nth(1)
        .context("usage: soak-serving MINUTES")?;
    let round = Duration::try_from_secs_f64(minutes.parse::<f64>()? * 60.0)? / ROUNDS;
    let device = Device::current()?;
    let (name, faulty) = (device.name(), shim::drives(&device));

    let models = Models::new(&device)?;
    let services: [Box<dyn Service>; 4] = [
        Box::new(ChatService::greedy(&device)?),
        Box::new(ChatService::sampling_on_its_own_stream(&device)?),
        Box::new(OnnxService::on_the_default_stream(&models)),
        Box::new(OnnxService::on_its_own_stream(&models, &device)?),
    ];
    let workers = (0..).zip(services).map(|(index, service)| Worker {
        service,
        next_seed: index << 32,
        first: 0,
        done: Vec::new(),
        retry: Retry::new(faulty),
    });
    let mut workers: Vec<_> = workers.collect();
    let start = Instant::now();
    // In turn. Side by side, the engines would share primitives, and slowly grow as they parted.
    // ONNX comes last, since its primitives are the ones that fill their cache later.
    workers.iter_mut().try_for_each(Worker::warm_up)?;
    println!("{name}: serving: warmed up in {:.0?}", start.elapsed());

    let (mut gauges, mut jobs) = (Gauges::new(faulty), [0; 4]);
    for number in 1..=ROUNDS {
        let end = Instant::now() + round / 2;
        let inject = || {
            if faulty {
                faults::inject_until(end);
            }
        };
        in_parallel(&mut workers, |worker| worker.work_until(end), inject)?;
        for (count, worker) in jobs.iter_mut().zip(&workers) {
            *count += worker.done.len();
        }
        in_parallel(&mut workers, Worker::repeat_first, || {})?;
        in_parallel(&mut workers, Worker::repeat_round, || {})?;
        println!(
            "{name}: serving: {number}/{ROUNDS}: {}",
            gauges.read(&device)?
        );
    }

    gauges.check_flat(&device).context(name.to_owned())?;
    for (count, Worker { service, retry, .. }) in jobs.iter().zip(&workers) {
        let (service, errors) = (service.name(), retry.errors());
        ensure!(!faulty || errors > 0, "{name}: no fault reached {service}");
        println!("{name}: serving: {service}: {count} jobs right, {errors} errors");
    }
    let faults = if faulty { shim::count("faults") } else { 0 };
    println!("{name}: serving: passed, with {faults} faults injected");
    Ok(())
}

/// Runs `work` for each worker on a thread, and `meanwhile` on this one.
fn in_parallel<'a>(
    workers: &mut [Worker<'a>],
    work: impl Fn(&mut Worker<'a>) -> Result<()> + Sync,
    meanwhile: impl FnOnce(),
) -> Result<()> {
    thread::scope(|scope| {
        let spawn = |worker| {
            scope.spawn(|| {
                let worker: &mut Worker<'a> = worker;
                work(worker).context(worker.service.name())
            })
        };
        let threads: Vec<_> = workers.iter_mut().map(spawn).collect();
        meanwhile();
        (threads.into_iter()).try_for_each(|own| own.join().ok().context("a worker panicked")?)
    })
}
