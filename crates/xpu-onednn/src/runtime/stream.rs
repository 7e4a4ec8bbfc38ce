//! Streams, and the events that each thread's next submission to one must wait for.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};

use xpu_core::{Device, Event, Span, WeakStream};

use crate::error::Result;
use crate::runtime::engine::Engine;

/// The events that one thread's next submission to one stream must wait for.
struct DependencyContext {
    stream_id: u64,
    /// Weak, so that events which are never waited for do not keep the stream alive.
    stream: WeakStream,
    events: Vec<Event>,
}

thread_local! {
    static CONTEXTS: RefCell<Vec<DependencyContext>> = const { RefCell::new(Vec::new()) };
}

/// An in-order queue for primitives, copies and fills: a runtime stream with its engine.
///
/// There is one per runtime stream, whatever its priority and whoever made its queue, and it
/// lasts as long as that does. Each thread has its own *dependency context* on it: events that
/// the thread's next submission waits for.
///
/// ```
/// use xpu_onednn::{Stream, xpu_core::{Device, Priority}};
///
/// let other = Stream::of(&Device::current()?.stream(Priority::High)?);
/// let stream = Stream::current()?;
/// stream.depend_on(&other.barrier()?);
/// stream.output_event()?.wait()?;
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stream {
    runtime: xpu_core::Stream,
    engine: Engine,
}

impl Stream {
    /// The primitive stream around `runtime`.
    pub fn of(runtime: &xpu_core::Stream) -> Self {
        Self {
            engine: Engine::of(runtime.device()),
            runtime: runtime.clone(),
        }
    }

    /// The primitive stream around this thread's current stream on its current device.
    ///
    /// # Errors
    /// There is no device, or the driver cannot make a queue.
    pub fn current() -> Result<Self> {
        Ok(Self::of(&Device::current()?.current_stream()?))
    }

    /// The engine of the stream's device.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The runtime stream, for your own kernels. They run in order with the primitives.
    pub fn runtime(&self) -> &xpu_core::Stream {
        &self.runtime
    }

    /// Makes this thread's next submission wait for `event`.
    pub fn depend_on(&self, event: &Event) {
        let stream_id = self.runtime.id();
        let kept = CONTEXTS.try_with(|contexts| {
            let mut contexts = contexts.borrow_mut();
            contexts.retain(|context| context.stream.upgrade().is_some());
            match contexts
                .iter_mut()
                .find(|context| context.stream_id == stream_id)
            {
                Some(context) => context.events.push(event.clone()),
                None => {
                    let (stream, events) = (self.runtime.downgrade(), vec![event.clone()]);
                    contexts.push(DependencyContext {
                        stream_id,
                        stream,
                        events,
                    });
                }
            }
        });
        // A thread that is exiting may have dropped its thread-locals. With nowhere to keep the
        // event, queue the wait right away.
        if let Some(Err(error)) = kept.is_err().then(|| self.runtime.wait(event)) {
            tracing::warn!(%error, "cannot add a dependency");
        }
    }

    /// The events that this thread's next submission will wait for. After a copy, a fill or a
    /// barrier, that is the one event which it returned.
    pub fn dependencies(&self) -> Vec<Event> {
        let events = self.take_dependencies();
        events.iter().for_each(|event| self.depend_on(event));
        events
    }

    /// This thread's single dependency if it has exactly one. Otherwise one event that joins them
    /// all, and everything queued so far. No kernel runs for that.
    ///
    /// # Errors
    /// The driver failed.
    pub fn output_event(&self) -> Result<Event> {
        match self.dependencies().as_slice() {
            [event] => Ok(event.clone()),
            _ => self.barrier(),
        }
    }

    /// An event that completes after this thread's dependencies and everything queued so far.
    ///
    /// # Errors
    /// The driver failed.
    pub fn barrier(&self) -> Result<Event> {
        let event = self.after_dependencies()?.barrier()?;
        self.depend_on(&event);
        Ok(event)
    }

    /// Blocks until this thread's dependencies and everything queued so far are done.
    ///
    /// # Errors
    /// The driver failed.
    pub fn synchronize(&self) -> Result<()> {
        Ok(self.after_dependencies()?.synchronize()?)
    }

    /// Starts or stops timing every copy, fill and kernel on the device.
    pub fn set_profiling(&self, on: bool) {
        self.runtime.set_profiling(on);
    }

    /// Waits for the work that was timed, and gives its times in order.
    ///
    /// # Errors
    /// The driver failed.
    pub fn profile(&self) -> Result<Vec<Span>> {
        Ok(self.runtime.profile()?)
    }

    /// Forgets the times so far.
    pub fn reset_profile(&self) {
        self.runtime.reset_profile();
    }

    /// The runtime stream, once it has been told to wait for this thread's dependencies.
    #[inline]
    pub(crate) fn after_dependencies(&self) -> Result<&xpu_core::Stream> {
        self.for_each_dependency(|event| self.runtime.wait(event))?;
        Ok(&self.runtime)
    }

    /// Waits on the host for this thread's dependencies.
    pub(crate) fn finish_dependencies(&self) -> Result<()> {
        self.for_each_dependency(Event::wait)
    }

    /// Takes the dependencies and calls `wait` on each. It goes on after a failure, because later
    /// work must still be ordered after the other events, and then returns the first error.
    fn for_each_dependency(&self, wait: impl Fn(&Event) -> xpu_core::Result<()>) -> Result<()> {
        let outcomes: Vec<_> = self.take_dependencies().iter().map(wait).collect();
        Ok(outcomes.into_iter().collect::<xpu_core::Result<()>>()?)
    }

    fn take_dependencies(&self) -> Vec<Event> {
        let taken = CONTEXTS.try_with(|contexts| {
            let mut contexts = contexts.borrow_mut();
            let index = contexts
                .iter()
                .position(|context| context.stream_id == self.runtime.id())?;
            Some(contexts.swap_remove(index).events)
        });
        taken.ok().flatten().unwrap_or_default()
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.runtime == other.runtime
    }
}

impl Eq for Stream {}

impl Hash for Stream {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.runtime.hash(state);
    }
}
