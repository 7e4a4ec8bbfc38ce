//! Copies to and from borrowed host slices, which never outlive the call.
//!
//! The device only ever sees pinned staging blocks, which its stream keeps alive, so a failed wait
//! cannot leave it with a dangling pointer.

use std::num::NonZero;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use super::handle::Stream;
use super::recorder::{is_capturing, refuse_in_capture};
use super::submit::take_turn;
use crate::allocator::Block;
use crate::backend::{Address, Space, Transfer};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::Access;
use crate::memory::{AsView, AsViewMut, Region};
use crate::order::Turn;
use crate::sync::lock;

/// A large copy goes in pieces, so that the host fills one while the bus carries another.
pub(super) const CHUNK: usize = 4 << 20;
/// One thread's `memcpy` is several times slower than the bus.
const MOST_THREADS: usize = 12;
const CHUNKS_PER_THREAD: usize = 4;
/// Below this, staging costs less than blocking would.
const SMALLEST_DIRECT: usize = 1 << 20;

impl Stream {
    /// Copies `src` into `dst`. The host may reuse `src` as soon as this returns.
    ///
    /// # Errors
    /// The lengths differ, or `dst` is of another device.
    pub fn write<D: AsViewMut>(&self, src: &[D::Elem], dst: &mut D) -> Result<()> {
        self.device.attempt("upload", || {
            let dst = dst.as_view_mut().into_view();
            check_lengths(src.len(), dst.len())?;
            self.write_region(bytes(src), dst.region, None)
        })
    }

    /// Copies `src` into `dst`, and blocks until it is there.
    ///
    /// # Errors
    /// The lengths differ, `src` is of another device, or earlier work on the stream failed.
    pub fn read<S: AsView>(&self, src: &S, dst: &mut [S::Elem]) -> Result<()> {
        self.device.attempt("download", || {
            let src = src.as_view();
            check_lengths(src.len(), dst.len())?;
            self.read_region(
                src.region,
                bytemuck::try_cast_slice_mut(dst).unwrap_or_default(),
            )
        })
    }

    /// Copies `src` into a new vector, and blocks until it is there.
    ///
    /// # Errors
    /// As [`Stream::read`], or the host is out of memory.
    pub fn download<S: AsView>(&self, src: &S) -> Result<Vec<S::Elem>> {
        let src = src.as_view();
        let mut elements = bytemuck::allocation::try_zeroed_vec(src.len()).map_err(|()| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!(
                    "the host has no room to download {} bytes",
                    src.size_in_bytes()
                ),
            )
        })?;
        self.read(&src, &mut elements)?;
        Ok(elements)
    }

    pub(super) fn write_region(
        &self,
        src: &[u8],
        dst: Region<'_>,
        turn: Option<&Turn<'_>>,
    ) -> Result<()> {
        dst.check_device(&self.device)?;
        let host = Address::new(Space::Staging, src.as_ptr().cast_mut().cast());
        // SAFETY: `src` is as long as `dst`, and is only read.
        if unsafe { self.copy_directly(host, dst.address(), (dst, Access::Write), turn) }? {
            return Ok(());
        }
        let needs_turn = turn.is_none() && src.len() > CHUNK;
        let own_turn = needs_turn.then(|| take_turn(&[(dst, Access::Write)]));
        let turn = turn.or(own_turn.as_ref());
        self.in_parallel(src.chunks(CHUNK), |offset, chunk| {
            let block = self.device.runtime()?.staging(chunk.len())?;
            // SAFETY: the block is ours alone, and at least as long as the chunk.
            unsafe {
                block
                    .address
                    .pointer()
                    .cast::<u8>()
                    .copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                self.upload_block(&block, dst.part(offset, chunk.len()), turn)
            }
        })
    }

    fn read_region(&self, src: Region<'_>, dst: &mut [u8]) -> Result<()> {
        src.check_device(&self.device)?;
        refuse_in_capture(self.id())?;
        let host = Address::new(Space::Staging, dst.as_mut_ptr().cast());
        // SAFETY: `dst` is as long as `src`, and is borrowed mutably.
        if unsafe { self.copy_directly(src.address(), host, (src, Access::Read), None) }? {
            return Ok(());
        }
        let turn = (dst.len() > CHUNK).then(|| take_turn(&[(src, Access::Read)]));
        self.in_parallel(dst.chunks_mut(CHUNK), |offset, chunk| {
            self.with_downloaded(src.part(offset, chunk.len()), turn.as_ref(), |bytes| {
                chunk.copy_from_slice(bytes)
            })
        })
    }

    /// Blocks until `src`, which is not empty, is in staging memory.
    pub(super) fn with_downloaded<R>(
        &self,
        src: Region<'_>,
        turn: Option<&Turn<'_>>,
        consume: impl FnOnce(&[u8]) -> R,
    ) -> Result<R> {
        let block = self.device.runtime()?.staging(src.bytes)?;
        // SAFETY: the block is ours alone and long enough, and is read only after the copy.
        unsafe {
            self.download_block(src, &block, turn)?;
            self.timeline().end().wait()?;
            Ok(consume(std::slice::from_raw_parts(
                block.address.pointer().cast(),
                src.bytes,
            )))
        }
    }

    /// # Safety
    /// `block` holds `dst.bytes` bytes, which the host does not write until the copy is complete.
    pub(super) unsafe fn upload_block(
        &self,
        block: &Arc<Block>,
        dst: Region<'_>,
        turn: Option<&Turn<'_>>,
    ) -> Result<()> {
        let copy = Transfer::Copy {
            src: block.address,
            dst: dst.address(),
            bytes: dst.bytes,
        };
        // SAFETY: the caller's duty.
        unsafe { self.transfer(copy, &[(dst, Access::Write)], Some(block), turn) }
    }

    /// # Safety
    /// `block` holds `src.bytes` bytes, which the host does not touch until the copy is complete.
    pub(super) unsafe fn download_block(
        &self,
        src: Region<'_>,
        block: &Arc<Block>,
        turn: Option<&Turn<'_>>,
    ) -> Result<()> {
        let copy = Transfer::Copy {
            src: src.address(),
            dst: block.address,
            bytes: src.bytes,
        };
        // SAFETY: the caller's duty.
        unsafe { self.transfer(copy, &[(src, Access::Read)], Some(block), turn) }
    }

    /// Skips staging where the backend finds that the device shares the host's memory.
    ///
    /// # Safety
    /// One end is the region of `used`, and the other as many bytes of host memory.
    unsafe fn copy_directly(
        &self,
        src: Address,
        dst: Address,
        used: (Region<'_>, Access),
        turn: Option<&Turn<'_>>,
    ) -> Result<bool> {
        let (bytes, kind) = (used.0.bytes, used.0.allocation.kind);
        if bytes < SMALLEST_DIRECT
            || self.lease.profiler.is_enabled()
            || is_capturing(self.id())
            || !self.timeline().begin()?.queue()?.copies_directly(kind)
        {
            return Ok(false);
        }
        // Waiting first keeps the submit lock for the copy alone.
        drop(self.acquire(&[used], turn)?);
        self.timeline().drain()?;
        // SAFETY: the lock is held, the use is recorded, and the call outlasts its use of the host.
        unsafe {
            self.acquire(&[used], turn)?
                .queue()?
                .copy_blocking(src, dst, bytes)
        }?;
        Ok(true)
    }

    /// Gives each chunk, with its offset, to one of several threads.
    fn in_parallel<C: Send>(
        &self,
        chunks: impl ExactSizeIterator<Item = C> + Send,
        work: impl Fn(usize, C) -> Result<()> + Sync,
    ) -> Result<()> {
        let wanted = (chunks.len() / CHUNKS_PER_THREAD).min(MOST_THREADS);
        let chunks = Mutex::new(chunks.enumerate());
        let next = || lock(&chunks).next();
        let run =
            || std::iter::from_fn(next).try_for_each(|(index, chunk)| work(index * CHUNK, chunk));
        // A capture sees only its own thread.
        if wanted < 2 || is_capturing(self.id()) {
            return run();
        }
        let threads = wanted.min(std::thread::available_parallelism().map_or(1, NonZero::get));
        std::thread::scope(|scope| {
            // The others take over the share of a thread that cannot be started.
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, run).ok();
            let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
            helpers.into_iter().fold(run(), |outcome, helper| {
                outcome.and(
                    helper
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                )
            })
        })
    }
}

/// Elements without a size have no bytes.
fn bytes<T: Pod>(elements: &[T]) -> &[u8] {
    bytemuck::try_cast_slice(elements).unwrap_or_default()
}

pub(super) fn check_lengths(src: usize, dst: usize) -> Result<()> {
    if src != dst {
        return Err(Error::invalid(format!(
            "the source has {src} elements, and the destination {dst}"
        )));
    }
    Ok(())
}
