//! A point in a stream's work.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backend::Handle;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::order::{Signal, Timeline};

const LONGEST_NAP: Duration = Duration::from_millis(1);

/// Completes when the work before a [`Stream::barrier`](crate::Stream::barrier) has.
///
/// An event can be queried, waited for by the host or by another stream, timed, and awaited on any
/// executor.
///
/// ```
/// let stream = xpu_core::Device::current()?.current_stream()?;
/// let start = stream.barrier()?;
/// let _buffer = stream.zeros::<f32>(1 << 20)?;
/// let end = stream.barrier()?;
/// println!("{:?}", end.elapsed_since(&start)?);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Event {
    pub(crate) signal: Arc<Signal>,
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) device: Device,
}

impl Event {
    /// The device whose work this follows.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether the work is complete. This does not block.
    ///
    /// # Errors
    /// The work failed, or the device is lost.
    pub fn is_complete(&self) -> Result<bool> {
        self.device
            .attempt("query an event", || self.timeline.poll(&self.signal))
    }

    /// Blocks until the work is complete.
    ///
    /// # Errors
    /// The work failed, which poisons its stream, or the device is lost.
    pub fn wait(&self) -> Result<()> {
        self.device
            .attempt("wait for an event", || self.timeline.wait(&self.signal))
    }

    /// Blocks until the work is complete or `timeout` has passed, and tells whether it is complete.
    ///
    /// # Errors
    /// As [`Event::wait`]. Running out of time is no error, and leaves the stream usable.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        // OpenCL has no timed wait. Naps grow with the time waited, so the delay stays in proportion.
        let start = Instant::now();
        while !self.is_complete()? {
            let waited = start.elapsed();
            if waited >= timeout {
                return Ok(false);
            }
            std::thread::sleep((waited / 8).min(LONGEST_NAP).min(timeout - waited));
        }
        Ok(true)
    }

    /// The device's time from `earlier` to this event, or zero if this one came first. Blocks until
    /// both are complete.
    ///
    /// # Errors
    /// The events are of different devices, a wait failed, or an adopted queue has no timestamps.
    pub fn elapsed_since(&self, earlier: &Self) -> Result<Duration> {
        self.device.attempt("time two events", || {
            if self.device != earlier.device {
                return Err(Error::invalid(format!(
                    "the earlier event is of {}",
                    earlier.device
                )));
            }
            let [from, to] = [earlier, self].map(|event| {
                event.timeline.wait(&event.signal)?;
                event.signal.read()
            });
            let follows = Arc::ptr_eq(&self.timeline, &earlier.timeline)
                && self.signal.seq > earlier.signal.seq;
            let (from, to) = (from?, to?);
            Ok(to.since(&from, |times| times.end, follows))
        })
    }

    /// The `ze_event_handle_t` or `cl_event`, which is valid while this handle lives. Keep the
    /// handle until any foreign work that waits for it is complete, and never reset the event.
    pub fn as_raw(&self) -> *mut c_void {
        self.signal.event.handle().0
    }

    /// Wraps an event that someone else owns.
    ///
    /// # Errors
    /// The event is null, or of another context.
    ///
    /// # Safety
    /// `event` is a valid event of the device's backend, whose work has been flushed. It is neither
    /// reset nor destroyed until the result is dropped and every stream's wait for it is over. A
    /// future that is dropped while pending leaves a thread waiting for it: await the event again,
    /// to the end, before destroying it.
    pub unsafe fn from_raw(device: &Device, event: *mut c_void) -> Result<Self> {
        device.attempt("adopt an event", || {
            // SAFETY: the caller's duty.
            let event = unsafe { device.runtime()?.raw.adopt_event(Handle::non_null(event)?) }?;
            let timeline = Timeline::new(device.0.health.clone(), None);
            Ok(Self {
                signal: Signal::new(event, 1),
                timeline,
                device: device.clone(),
            })
        })
    }
}

/// Clones of one event are equal.
impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.signal, &other.signal)
    }
}

impl Eq for Event {}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("stream", &self.timeline.id())
            .field("position", &self.signal.seq)
            .finish()
    }
}
