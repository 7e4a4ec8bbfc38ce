//! What a benchmark gets: a stream, a clock, peers, and a place for its rows.

use anyhow::{Result, ensure};
use serde_json::Value;
use xpu_core::{Device, DeviceType};
use xpu_onednn::Stream;

use crate::dry_run;
use crate::filter::Filter;
use crate::peers::PyTorch;
use crate::report::{Row, Work};
use crate::timing::median_seconds;

pub(crate) struct Bench {
    pub device: Device,
    /// `stream.runtime()` is the same stream for `xpu-core`.
    pub stream: Stream,
    filter: Filter,
    pytorch: PyTorch,
    names: Vec<String>,
    rows: Vec<Row>,
    failures: Vec<String>,
}

impl Bench {
    pub(crate) fn new(device: &Device, filter: Filter) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            stream: Stream::current()?,
            filter,
            pytorch: PyTorch::new(device),
            names: Vec::new(),
            rows: Vec::new(),
            failures: Vec::new(),
        })
    }

    /// A CPU gets smaller problems.
    pub(crate) fn is_cpu(&self) -> bool {
        self.device.properties().device_type == DeviceType::Cpu
    }

    /// Whether the filter lets the row `name` run.
    pub(crate) fn allows(&self, name: &str) -> bool {
        self.filter.allows(name)
    }

    /// Whether a term of the filter selects the row `name`. An empty filter asks for none.
    pub(crate) fn is_asked_for(&self, name: &str) -> bool {
        self.filter.asks_for(name)
    }

    /// Runs `body` if the filter allows `name`. A failure is reported, and the others still run.
    pub(crate) fn run(&mut self, name: &str, body: impl FnOnce(&mut Self) -> Result<()>) {
        self.names.push(name.to_owned());
        if !self.filter.allows(name) {
            return;
        }
        eprintln!("{name}...");
        if let Err(error) = body(self) {
            eprintln!("{name} failed: {error:#}");
            self.failures.push(name.to_owned());
        }
    }

    /// As [`Self::run`], for a row that launches no kernel, which a dry run leaves out.
    pub(crate) fn run_without_kernels(
        &mut self,
        name: &str,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) {
        if !dry_run::is_enabled() {
            self.run(name, body);
        }
    }

    /// The names given to [`Self::run`] so far, whether or not the filter allowed them.
    pub(crate) fn names(&self) -> &[String] {
        &self.names
    }

    /// Median seconds per call of `work`, which queues on the stream. Check its result first.
    pub(crate) fn time<T, E>(&self, mut work: impl FnMut() -> Result<T, E>) -> Result<f64>
    where
        anyhow::Error: From<E>,
    {
        median_seconds(|| Ok(work().map(drop)?), || Ok(self.stream.synchronize()?))
    }

    /// Seconds for the driver's device copy to move `bytes`, counting those read and written.
    pub(crate) fn time_copy(&self, bytes: usize) -> Result<f64> {
        let stream = self.stream.runtime();
        let src = stream.upload(&crate::data::random(bytes / 8))?;
        let mut dst = stream.zeros::<f32>(src.len())?;
        self.time(|| stream.copy(&src, &mut dst))
    }

    /// Seconds for a function of `peers/pytorch.py` on this device, given its keyword arguments.
    pub(crate) fn time_pytorch(&self, function: &str, arguments: Value) -> Result<f64> {
        self.pytorch.time(function, arguments)
    }

    /// Adds the row `name`, from our seconds and the peer's. If `peer` fails, it is missing.
    ///
    /// A benchmark with several peers names its further rows `name/peer`.
    pub(crate) fn compare(
        &mut self,
        name: &str,
        work: Work,
        ours: f64,
        peer_name: &str,
        peer: impl FnOnce(&Self) -> Result<f64>,
    ) {
        if self.filter.allows(name) && !dry_run::is_enabled() {
            let peer = peer(self)
                .inspect_err(|error| eprintln!("{name}: {peer_name} is missing: {error:#}"));
            self.rows.push(Row::new(
                name,
                self.device.name(),
                work,
                ours,
                peer_name,
                peer.ok(),
            ));
        }
    }

    /// The rows, and the names of the benchmarks that failed.
    pub(crate) fn finish(self) -> Result<(Vec<Row>, Vec<String>)> {
        let ran = self.names.iter().any(|name| self.filter.allows(name));
        ensure!(ran, "the filter matches none of: {}", self.names.join(", "));
        Ok((self.rows, self.failures))
    }
}
