//! Shares queues and memory with other libraries.

use std::ffi::c_void;

use bytemuck::Pod;

use super::handle::Stream;
use super::recorder::refuse_in_capture;
use crate::backend::{Address, Handle, Space};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::kinds::MemoryKind;
use crate::memory::{Allocation, Buffer, RawMemory, bytes_of, check_alignment};
use crate::program::KernelArgs;

impl Stream {
    /// The immediate `ze_command_list_handle_t` or the `cl_command_queue`, which is valid while this
    /// handle lives. Enqueue on it through [`Stream::enqueue_foreign`].
    pub fn as_raw(&self) -> *mut c_void {
        self.lease.handle.0
    }

    /// Wraps a queue that someone else owns. Dropping the last handle waits for the queue.
    ///
    /// # Errors
    /// The queue is null, out of order, or of another context or device. For another context, first
    /// call [`Device::with_raw_context`].
    ///
    /// # Safety
    /// `queue` is an immediate command list or a command queue of the device's backend. It stays
    /// valid until the last handle, and every [`Graph`](crate::Graph) captured on it, is dropped. On
    /// Level Zero, nobody else appends to it while a call into this library runs, on any thread.
    pub unsafe fn from_raw(device: &Device, queue: *mut c_void) -> Result<Self> {
        device.open_stream(|| {
            let runtime = device.runtime()?;
            // SAFETY: the caller's duty.
            let queue = unsafe { runtime.raw.adopt_queue(Handle::non_null(queue)?) }?;
            Ok(runtime.adopted(queue))
        })
    }

    /// Lets another library enqueue on this stream's raw queue, ordered like a launch.
    ///
    /// `uses` declares the buffers that it reads and writes, as in `(&a, &b, &mut c)`. `enqueue` gets
    /// [`Stream::as_raw`], and runs under the stream's submit lock, so it must not call this library
    /// or drop one of its objects.
    ///
    /// # Errors
    /// A buffer is of another device or is mapped, or the stream is poisoned or being captured.
    ///
    /// # Safety
    /// The foreign work touches our memory only as `uses` declares, and only through this queue. On
    /// Level Zero drivers without in-order lists, it orders its own commands among themselves.
    pub unsafe fn enqueue_foreign<R>(
        &self,
        uses: impl KernelArgs,
        enqueue: impl FnOnce(*mut c_void) -> R,
    ) -> Result<R> {
        uses.with_list(|list| {
            self.device.attempt("enqueue foreign work", || {
                refuse_in_capture(self.id())?;
                let submission = self.acquire(list.uses(), None)?;
                let (mut enqueue, mut returned) = (Some(enqueue), None);
                let mut foreign = || returned = enqueue.take().map(|run| run(self.as_raw()));
                // SAFETY: the lock is held, and the uses are recorded.
                unsafe { submission.queue()?.lend(&mut foreign) }?;
                Ok(returned.expect("a queue that is lent runs the work once"))
            })
        })
    }
}

impl<T: Pod> Buffer<T> {
    /// Wraps `len` elements that someone else owns, without a copy. They count as written by the
    /// work that is already on `stream`.
    ///
    /// Dropping the buffer blocks until our commands on it are complete, and frees nothing.
    ///
    /// # Errors
    /// The memory is null or not aligned for `T`, or the device lacks its kind.
    ///
    /// # Safety
    /// The memory is of the stream's context, is no sub-buffer, and holds `len` initialised elements.
    /// It stays valid until the buffer and every [`Graph`](crate::Graph) that uses it are dropped.
    /// Meanwhile others use it only through [`Stream::enqueue_foreign`], or with all work complete.
    pub unsafe fn from_raw(stream: &Stream, memory: RawMemory, len: usize) -> Result<Self> {
        let device = stream.device();
        if bytes_of::<T>(len)? == 0 {
            return stream.zeros(len);
        }
        device.attempt("adopt memory", || {
            let (kind, base, offset) = match memory {
                RawMemory::Pointer(pointer) => {
                    // SAFETY: the caller's duty.
                    (
                        unsafe { device.runtime()?.raw.kind_of(Handle::non_null(pointer)?) }?,
                        pointer,
                        0,
                    )
                }
                RawMemory::ClMem { handle, offset } => {
                    (MemoryKind::ClMem, Handle::non_null(handle)?.0, offset)
                }
            };
            if !device.memory_kinds().contains(&kind) {
                return Err(Error::unsupported(format!(
                    "the device has no {kind:?} memory"
                )));
            }
            let address = Address::new(Space::Buffer(kind), base).add(offset);
            check_alignment::<T>(address)?;
            Ok(Self::new(
                Allocation::adopt(device, stream.timeline(), kind, address)?,
                len,
            ))
        })
    }
}
