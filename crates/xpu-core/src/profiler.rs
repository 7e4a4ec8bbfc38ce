//! Device times of a stream's commands.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::error::Result;
use crate::order::{Reading, Signal, Timeline};
use crate::sync::lock;

/// What sort of command a [`Span`] timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SpanKind {
    /// A copy within the device, or to or from the host.
    Copy,
    /// A fill.
    Fill,
    /// A kernel.
    Kernel,
}

/// When one command ran on the device.
///
/// ```
/// use xpu_core::{Device, Priority, SpanKind};
///
/// let stream = Device::current()?.dedicated_stream(Priority::Normal)?;
/// let mut buffer = stream.zeros::<f32>(1024)?;
/// stream.set_profiling(true);
/// stream.fill(&mut buffer, 1.0)?;
/// let span = &stream.profile()?[0];
/// assert_eq!((span.kind(), span.bytes()), (SpanKind::Fill, Some(4096)));
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Span {
    label: Label,
    start: Duration,
    duration: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub(crate) name: Arc<str>,
    pub(crate) kind: SpanKind,
    pub(crate) bytes: Option<usize>,
}

impl Span {
    /// The kernel's name or [label](crate::Kernel::labelled), or `copy`, `upload`, `download` or `fill`.
    pub fn name(&self) -> &str {
        &self.label.name
    }

    /// The sort of command.
    pub fn kind(&self) -> SpanKind {
        self.label.kind
    }

    /// The bytes that a copy or a fill wrote.
    pub fn bytes(&self) -> Option<usize> {
        self.label.bytes
    }

    /// When it started, by the device's clock, whose origin is arbitrary.
    pub fn start(&self) -> Duration {
        self.start
    }

    /// How long it ran.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

#[derive(Default)]
pub(crate) struct Profiler {
    enabled: AtomicBool,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    running: VecDeque<(Label, Arc<Signal>)>,
    spans: Vec<Span>,
    /// That of the last span.
    last: Option<Reading>,
}

impl Profiler {
    #[inline]
    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled.load(Ordering::Relaxed)
    }

    pub(crate) fn set_enabled(&self, enabled: bool) {
        self.enabled.store(enabled, Ordering::Relaxed);
    }

    /// Called under the submit lock, which keeps the spans in order.
    pub(crate) fn register(&self, timeline: &Timeline, label: Label, signal: Arc<Signal>) {
        let mut log = lock(&self.log);
        log.running.push_back((label, signal));
        // This only lets events go early. A failure stays in the log, for `spans` to report.
        let _ = log.collect(timeline);
    }

    /// The commands that `timeline` has completed.
    pub(crate) fn spans(&self, timeline: &Timeline) -> Result<Vec<Span>> {
        let mut log = lock(&self.log);
        log.collect(timeline)?;
        Ok(log.spans.clone())
    }

    /// The timeline still holds the events of commands in flight.
    pub(crate) fn reset(&self) {
        *lock(&self.log) = Log::default();
    }
}

impl Log {
    fn collect(&mut self, timeline: &Timeline) -> Result<()> {
        while let Some((label, signal)) = self
            .running
            .front()
            .filter(|(_, signal)| timeline.has_reached(signal.seq))
        {
            let reading = signal.read()?;
            let times = reading.times;
            // Adding up differences carries the clock across a wrap of the counter.
            let start = match self.spans.last().zip(self.last) {
                Some((span, last)) => span.start + reading.since(&last, |times| times.start, true),
                None => Duration::from_nanos(times.ns_between(0, times.start)),
            };
            let duration = Duration::from_nanos(times.ns_between(times.start, times.end));
            self.spans.push(Span {
                label: label.clone(),
                start,
                duration,
            });
            self.last = Some(reading);
            self.running.pop_front();
        }
        Ok(())
    }
}
