//! Captures a stream's work once, and replays it.

use std::fmt;
use std::sync::Arc;

use super::handle::Stream;
use super::recorder::{Recorder, Recording, Step, is_capturing, refuse_in_capture};
use crate::backend;
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Access;
use crate::memory::Allocation;
use crate::order;

/// Work that was captured on a stream, and can be enqueued again at little cost to the host.
///
/// A replay uses the same buffers, arguments and grids. The graph keeps those buffers alive, and is
/// ordered with other uses of them like any command: write new input into them, then replay.
///
/// ```
/// let stream = xpu_core::Stream::current()?;
/// let mut input = stream.upload(&[1, 2])?;
/// let (graph, output) = stream.capture(|| {
///     let mut output = stream.zeros(2)?;
///     stream.copy(&input, &mut output)?;
///     Ok::<_, xpu_core::Error>(output)
/// })?;
///
/// stream.write(&[3, 4], &mut input)?;
/// graph.replay()?;
/// assert_eq!(stream.download(&output)?, [3, 4]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub struct Graph {
    commands: Arc<Commands>,
    uses: Vec<(Arc<Allocation>, Access)>,
    stream: Stream,
}

struct Commands {
    /// Declared first, since it names the kernels of the steps.
    native: Option<Box<dyn backend::Graph>>,
    steps: Vec<Step>,
}

impl Stream {
    /// Whether this thread is inside a [`capture`](Self::capture) on this stream. A library asks
    /// before it reuses memory that the graph would keep.
    pub fn is_capturing(&self) -> bool {
        is_capturing(self.id())
    }

    /// Runs `work`, and records what it enqueues on this stream from this thread.
    ///
    /// The work also **runs once** as it is recorded, so what `work` returns is ready to use.
    /// Launches, copies, fills and uploads are recorded; an upload repeats the data that it had.
    /// Events and waits take effect now, and are not repeated.
    ///
    /// # Errors
    /// What `work` returns. Within it, downloads, mappings, asynchronous transfers, copies between
    /// devices, foreign work, replays and further captures on this stream are refused.
    pub fn capture<R, E: From<Error>>(
        &self,
        work: impl FnOnce() -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        let recorder = self
            .device
            .attempt("capture", || Recorder::start(self.id()))?;
        let returned = work()?;
        let Recording { steps, uses } = recorder.finish();
        let native = self.device.attempt("finish a capture", || {
            let commands: Vec<_> = steps.iter().map(Step::command).collect();
            if commands.is_empty() {
                return Ok(None);
            }
            // SAFETY: the lock is held, and the graph keeps all that the commands name.
            let recorded = unsafe { self.timeline().begin()?.queue()?.record(&commands) };
            recorded.or_else(|error| {
                if error.kind() == ErrorKind::DeviceLost {
                    return Err(error);
                }
                // The work has run, so its result must not be lost for want of a faster replay.
                tracing::warn!(%error, "the driver could not record a graph, so a loop replays it");
                Ok(None)
            })
        })?;
        let commands = Arc::new(Commands { native, steps });
        Ok((
            Graph {
                commands,
                uses: uses.into_values().collect(),
                stream: self.clone(),
            },
            returned,
        ))
    }
}

impl Graph {
    /// The stream that the graph was captured on, and replays on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The number of commands.
    pub fn len(&self) -> usize {
        self.commands.steps.len()
    }

    /// Whether nothing was recorded.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the driver replays the graph in one call. Otherwise a loop enqueues commands whose
    /// arguments are already set, as it also does while the stream is being profiled.
    pub fn is_native(&self) -> bool {
        self.commands.native.is_some()
    }

    /// Enqueues the work again.
    ///
    /// On Level Zero, with four replays of this graph still queued, it waits up to a second for the
    /// first of them. After that a loop enqueues the commands.
    ///
    /// # Errors
    /// One of the graph's buffers is mapped on the host, or the driver fails.
    pub fn replay(&self) -> Result<()> {
        let stream = &self.stream;
        stream.device.attempt("replay a graph", || {
            refuse_in_capture(stream.id())?;
            let uses = self
                .uses
                .iter()
                .map(|(allocation, access)| (&allocation.usage, *access));
            let mut submission = order::acquire(stream.timeline(), uses, None)?;
            submission.weigh(self.len());
            submission.hold(self.commands.clone(), 0);
            let mut commands = self.commands.steps.iter().map(Step::command);
            // SAFETY: the lock is held, the uses are recorded, and the commands are kept.
            unsafe {
                if let Some(native) = &self.commands.native
                    && !stream.is_profiling()
                    && submission.queue()?.replay(&**native, &mut commands)?
                {
                    return Ok(());
                }
                self.commands.steps.iter().try_for_each(|step| {
                    stream.enqueue(&mut submission, step.command(), || step.label())
                })
            }
        })
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Graph");
        fields
            .field("commands", &self.len())
            .field("native", &self.is_native())
            .field("stream", &self.stream)
            .finish()
    }
}
