//! What a backend provides.
//!
//! Backends validate nothing and keep nothing alive for work in flight. The layers above promise:
//!
//! - Memory, kernels, graphs and queues are dropped only after their work is known to be complete,
//!   and an event only after it and all that wait for it are.
//! - The `unsafe` methods of one [`Queue`] are never called at once.
//! - Objects meet only objects of their own context, so a downcast cannot fail.
//!
//! In return, each object keeps its parents alive (a kernel its module, anything its context), and
//! a method that returns an error has left nothing behind that it must clean up later.

use std::any::Any;
use std::sync::Arc;

use super::command::{
    Address, Arguments, Handle, Offsets, Shape, Source, Space, Timestamps, Transfer,
};
use crate::error::{Error, ErrorKind, Result};
use crate::fork;
use crate::kinds::{Backend, DeviceType, MemoryKind, Priority};
use crate::properties::Properties;

/// What a backend found.
#[derive(Default)]
pub(crate) struct Discovery {
    pub(crate) adapters: Vec<Arc<dyn Adapter>>,
    /// Why the backend, or one of its platforms or devices, is of no use.
    pub(crate) problems: Vec<String>,
}

/// What selection needs to know of a device.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) backend: Backend,
    /// The `cl_platform_id` or `ze_driver_handle_t`. Its devices can share a context.
    pub(crate) platform: Handle,
    pub(crate) handle: Handle,
    pub(crate) name: String,
    pub(crate) device_type: DeviceType,
    pub(crate) integrated: Option<bool>,
    pub(crate) uuid: Option<[u8; 16]>,
}

/// A device that has been found.
pub(crate) trait Adapter: Send + Sync {
    fn identity(&self) -> &Identity;
    /// Called once. Limits that must be known are read at discovery, where failure has a voice.
    fn properties(&self) -> Properties;
    /// The default first.
    fn memory_kinds(&self) -> &[MemoryKind];
    /// The one of those that takes the host least time as an argument of a launch.
    fn quickest_memory_kind(&self) -> MemoryKind {
        (self.memory_kinds().first().copied()).unwrap_or(MemoryKind::Device)
    }
    /// Whether it may be in one context with other devices of its platform.
    fn shares_context(&self) -> bool;
    /// A context for `devices`: this one and others of its platform.
    fn create_context(&self, devices: &[Handle]) -> Result<Arc<dyn Context>>;
    /// # Safety
    /// `context` is a context of this backend, and outlives the result.
    unsafe fn adopt_context(&self, context: Handle) -> Result<Arc<dyn Context>>;
    fn open(&self, context: Arc<dyn Context>) -> Result<Arc<dyn Device>>;
}

pub(crate) trait Context: Any + Send + Sync {
    fn handle(&self) -> Handle;
}

/// A device within a context.
pub(crate) trait Device: Send + Sync {
    /// At least one byte, at most `max_allocation`, aligned to 128 bytes or more. A shortage is
    /// [`ErrorKind::OutOfMemory`].
    fn allocate(&self, space: Space, bytes: usize) -> Result<Box<dyn Memory>>;
    /// The kind of a foreign pointer.
    ///
    /// # Safety
    /// `pointer` is in a live allocation of this context.
    unsafe fn kind_of(&self, pointer: Handle) -> Result<MemoryKind>;
    /// The bytes that no process has allocated, if the driver tells.
    fn free_memory(&self) -> Option<u64>;
    /// Whether a [`Transfer::Copy`] here may name memory of `owner`, another device of this context.
    fn reaches(&self, _owner: Handle, _kind: MemoryKind) -> Result<bool> {
        Ok(false)
    }
    /// The longest pattern that [`Transfer::Fill`] takes.
    fn max_fill_pattern(&self) -> usize;
    fn create_queue(&self, priority: Priority) -> Result<Arc<dyn Queue>>;
    /// Refuses a queue that is out of order, or of another context or device.
    ///
    /// # Safety
    /// `queue` is a queue of this backend, and outlives the result.
    unsafe fn adopt_queue(&self, queue: Handle) -> Result<Arc<dyn Queue>>;
    /// # Safety
    /// `event` is an event of this context, and outlives the result.
    unsafe fn adopt_event(&self, event: Handle) -> Result<Box<dyn Event>>;
    /// Whether [`Offsets::Narrow`] gives other code than [`Offsets::Wide`].
    fn has_narrow_offsets(&self) -> bool;
    /// `options` are OpenCL build options, without a NUL. A refusal is [`ErrorKind::Build`].
    fn build(
        &self,
        source: Source<'_>,
        options: &str,
        offsets: Offsets,
    ) -> Result<Box<dyn Program>>;
}

/// An allocation, which is freed on drop.
pub(crate) trait Memory: Send + Sync {
    fn address(&self) -> Address;
}

#[derive(Clone, Copy)]
pub(crate) enum Command<'a> {
    Transfer(Transfer),
    /// Launches the kernel as it was last bound.
    Launch(&'a dyn Kernel),
}

/// An in-order queue.
///
/// # Safety
/// For each `unsafe` method: the caller holds the stream's submit lock, and all that the call
/// names stays alive until its work is complete.
pub(crate) trait Queue: Send + Sync {
    fn handle(&self) -> Handle;
    /// Returns an event with the command's timestamps if `timed`, and otherwise creates none.
    unsafe fn enqueue(&self, command: Command<'_>, timed: bool) -> Result<Option<Box<dyn Event>>>;
    /// Whether [`Self::copy_blocking`] serves memory of this kind. Otherwise copies are staged.
    fn copies_directly(&self, kind: MemoryKind) -> bool;
    /// Copies to or from pageable memory (as [`Space::Staging`]) and is done with that memory when
    /// it returns, even with an error.
    unsafe fn copy_blocking(&self, src: Address, dst: Address, bytes: usize) -> Result<()>;
    /// An event for all work so far, with timestamps, flushed to the device.
    unsafe fn signal(&self) -> Result<Box<dyn Event>>;
    /// Makes later work wait for `event` too.
    unsafe fn wait(&self, event: &dyn Event) -> Result<()>;
    /// Runs `foreign`, which enqueues on the raw queue, ordered like one of our own commands.
    unsafe fn lend(&self, foreign: &mut dyn FnMut()) -> Result<()> {
        foreign();
        Ok(())
    }
    /// The driver's own form of a graph, if it has one for these commands.
    unsafe fn record(&self, commands: &[Command<'_>]) -> Result<Option<Box<dyn Graph>>>;
    /// Enqueues a graph that this queue recorded from `commands`. An earlier replay may still be running.
    /// `Ok(false)` declines this once, and the commands are enqueued one by one.
    unsafe fn replay(
        &self,
        graph: &dyn Graph,
        commands: &mut dyn Iterator<Item = Command<'_>>,
    ) -> Result<bool>;
    /// Waits for all work enqueued before the call. Other threads may enqueue meanwhile.
    fn finish(&self) -> Result<()>;
}

pub(crate) trait Graph: Any + Send + Sync {}

pub(crate) trait Event: Any + Send + Sync {
    fn handle(&self) -> Handle;
    fn is_complete(&self) -> Result<bool>;
    fn wait(&self) -> Result<()>;
    /// Called only on a complete event.
    fn timestamps(&self) -> Result<Timestamps>;
}

pub(crate) trait Program: Send + Sync {
    fn handle(&self) -> Handle;
    fn kernel_names(&self) -> Result<Vec<String>>;
    /// A new kernel object, for one of [`Self::kernel_names`].
    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>>;
    fn binary(&self) -> Result<Vec<u8>>;
    fn build_log(&self) -> String;
    /// Whether the driver refuses an argument of the wrong size.
    fn checks_arguments(&self) -> bool;
}

/// What a kernel's parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    /// With its size in bytes, if that is known.
    Value(Option<usize>),
    Memory,
    /// Memory, of which the driver would also take the raw address or handle as a value.
    MemoryOrRaw,
    Local,
    /// The driver does not say.
    Unknown,
}

#[derive(Clone, Debug)]
pub(crate) struct Signature {
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) max_group_size: usize,
    /// From `reqd_work_group_size`.
    pub(crate) required_group: Option<[usize; 3]>,
    pub(crate) footprint: Footprint,
}

/// The bytes that a kernel takes, as far as the driver tells.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    /// For a work-group, before any argument is set.
    pub(crate) local: Option<u64>,
    pub(crate) private: Option<u64>,
    pub(crate) spill: Option<u64>,
}

pub(crate) trait Kernel: Any + Send + Sync {
    fn signature(&self) -> Result<Signature>;
    /// Sets every argument, and the shape. Launches already enqueued keep theirs.
    ///
    /// # Safety
    /// The memory in `arguments` is alive.
    unsafe fn bind(&mut self, arguments: &Arguments, shape: Shape) -> Result<()>;
    /// The first and last [`bind`](Self::bind) of a kernel that a graph launches many times. It may
    /// take longer, to make each launch quicker.
    ///
    /// # Safety
    /// As for `bind`.
    unsafe fn bind_for_good(&mut self, arguments: &Arguments, shape: Shape) -> Result<()> {
        // SAFETY: the caller's duty.
        unsafe { self.bind(arguments, shape) }
    }
}

/// The backend's own type behind one of the traits above.
pub(crate) fn downcast<T: Any>(object: &dyn Any) -> Result<&T> {
    object.downcast_ref().ok_or_else(foreign_object)
}

pub(crate) fn downcast_context<T: Context>(context: Arc<dyn Context>) -> Result<Arc<T>> {
    (context as Arc<dyn Any + Send + Sync>)
        .downcast()
        .map_err(|_| foreign_object())
}

fn foreign_object() -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        "the object belongs to another backend",
    )
}

/// Gives an object back to the driver from a `Drop`, where failure can only be logged.
pub(crate) fn release(what: &str, call: impl FnOnce() -> Result<()>) {
    if !fork::in_child()
        && let Err(error) = call()
    {
        tracing::warn!(%error, "could not release {what}");
    }
}
