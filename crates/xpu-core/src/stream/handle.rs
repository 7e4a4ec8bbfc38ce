//! The public handle of a stream.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use crate::device::{Device, DeviceState, Lease};
use crate::error::Result;
use crate::event::Event;
use crate::kinds::Priority;
use crate::order::Timeline;

/// An in-order queue of work on a device.
///
/// Calls return once the work is enqueued, unless they say that they block. Streams run beside each
/// other, and wait for each other by themselves where they use the same buffer. Handles are cheap to
/// clone, and may be used from many threads.
///
/// ```
/// use xpu_core::{Device, Priority};
///
/// let device = Device::current()?;
/// let (producer, consumer) = (device.stream(Priority::High)?, device.stream(Priority::Normal)?);
/// let buffer = producer.upload(&[1, 2, 3])?;
/// assert_eq!(consumer.download(&buffer)?, [1, 2, 3]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream {
    pub(super) lease: Arc<Lease>,
    pub(super) device: Device,
}

/// Names a [`Stream`] without keeping it alive.
#[derive(Clone, Debug)]
pub struct WeakStream {
    lease: Weak<Lease>,
    device: Weak<DeviceState>,
}

impl WeakStream {
    /// The stream, if it is still alive.
    pub fn upgrade(&self) -> Option<Stream> {
        Some(Stream {
            lease: self.lease.upgrade()?,
            device: Device(self.device.upgrade()?),
        })
    }
}

impl Device {
    /// The next of the device's 32 shared streams of this priority, in turn.
    ///
    /// # Errors
    /// The driver cannot create the context or the queue.
    pub fn stream(&self, priority: Priority) -> Result<Stream> {
        self.open_stream(|| self.runtime()?.next_stream(priority))
    }

    /// A new stream that nobody else is given. Dropping its last handle waits for its work, and
    /// gives its cached memory back.
    ///
    /// # Errors
    /// The driver cannot create the context or the queue.
    pub fn dedicated_stream(&self, priority: Priority) -> Result<Stream> {
        self.open_stream(|| self.runtime()?.dedicated(priority))
    }

    pub(crate) fn open_stream(&self, lease: impl FnOnce() -> Result<Arc<Lease>>) -> Result<Stream> {
        Ok(Stream {
            lease: self.attempt("open a stream", lease)?,
            device: self.clone(),
        })
    }
}

impl Stream {
    /// The device that runs the work.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The priority. That of an adopted queue is [`Priority::Normal`].
    pub fn priority(&self) -> Priority {
        self.lease.priority
    }

    /// A number that no other stream of this process has had, or will have.
    pub fn id(&self) -> u64 {
        self.timeline().id()
    }

    /// A handle that does not keep the stream alive.
    pub fn downgrade(&self) -> WeakStream {
        WeakStream {
            lease: Arc::downgrade(&self.lease),
            device: Arc::downgrade(&self.device.0),
        }
    }

    /// An event that completes with all work so far. This also sends that work to the device, on
    /// drivers that batch it.
    ///
    /// # Errors
    /// The stream is poisoned, or the driver fails.
    pub fn barrier(&self) -> Result<Event> {
        self.device.attempt("record an event", || self.signal())
    }

    /// Makes later work on this stream wait for `event`.
    ///
    /// The host does not block, unless the event is of another context.
    ///
    /// # Errors
    /// The stream is poisoned, or the driver fails.
    pub fn wait(&self, event: &Event) -> Result<()> {
        if !Arc::ptr_eq(&self.device.0.context, &event.device.0.context) {
            return event.wait();
        }
        self.device.attempt("wait for an event", || {
            self.timeline().throttle()?;
            self.timeline()
                .order_after_signal(&event.timeline, &event.signal)
        })
    }

    /// Blocks until all work so far is complete.
    ///
    /// # Errors
    /// The work failed, which poisons the stream, or the device is lost.
    pub fn synchronize(&self) -> Result<()> {
        self.device.attempt("synchronize a stream", || {
            self.timeline().check()?;
            self.timeline().drain()
        })
    }

    #[inline]
    pub(super) fn timeline(&self) -> &Arc<Timeline> {
        &self.lease.timeline
    }

    pub(super) fn signal(&self) -> Result<Event> {
        self.timeline().throttle()?;
        let signal = self.timeline().begin()?.signal()?;
        Ok(Event {
            signal,
            timeline: self.timeline().clone(),
            device: self.device.clone(),
        })
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Stream {}

impl Hash for Stream {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Stream");
        fields
            .field("id", &self.id())
            .field("priority", &self.priority())
            .field("device", &self.device)
            .finish()
    }
}
