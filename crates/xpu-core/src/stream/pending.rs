//! Transfers that own their pinned buffer while the host does something else.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytemuck::Pod;

use super::handle::Stream;
use super::host::check_lengths;
use super::recorder::refuse_in_capture;
use crate::allocator::Block;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::future::EventFuture;
use crate::memory::{AsView, AsViewMut, PinnedBuffer, View};

/// A copy in flight, which hands its pinned buffer back when it is waited for or awaited.
///
/// Dropping or forgetting it is safe: the stream keeps the memory until the copy is complete.
///
/// ```
/// let stream = xpu_core::Stream::current()?;
/// let mut buffer = stream.zeros::<f32>(3)?;
/// let mut pinned = stream.device().pinned::<f32>(3)?;
/// pinned.copy_from_slice(&[1.0, 2.0, 3.0]);
///
/// let upload = stream.upload_async(pinned, &mut buffer)?;
/// // The host is free here.
/// let pinned = upload.wait()?;
/// assert_eq!(stream.download(&buffer)?, *pinned);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the pinned buffer comes back only through the transfer"]
pub struct Transfer<T> {
    /// `None` once the future has handed it back.
    buffer: Option<PinnedBuffer<T>>,
    done: EventFuture,
}

/// Why a transfer did not start, with the buffer that was given for it.
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct TransferError<T> {
    error: Error,
    buffer: Option<PinnedBuffer<T>>,
}

impl<T> TransferError<T> {
    /// The cause.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The buffer, unchanged. It is `None` only if the driver failed and may still be using it.
    pub fn into_buffer(self) -> Option<PinnedBuffer<T>> {
        self.buffer
    }
}

impl<T> fmt::Debug for TransferError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> From<TransferError<T>> for Error {
    fn from(failed: TransferError<T>) -> Self {
        failed.error
    }
}

impl<T> Transfer<T> {
    /// Completes with the copy.
    pub fn event(&self) -> &Event {
        self.done.event()
    }

    /// Blocks until the copy is complete.
    ///
    /// # Errors
    /// As [`Event::wait`].
    pub fn wait(mut self) -> Result<PinnedBuffer<T>> {
        self.event().wait()?;
        self.hand_back()
    }

    fn hand_back(&mut self) -> Result<PinnedBuffer<T>> {
        self.buffer
            .take()
            .ok_or_else(|| Error::invalid("the transfer has already handed its buffer back"))
    }
}

// The elements are behind a pointer.
impl<T> Unpin for Transfer<T> {}

impl<T> Future for Transfer<T> {
    type Output = Result<PinnedBuffer<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(Pin::new(&mut self.done).poll(context))?;
        Poll::Ready(self.hand_back())
    }
}

impl Stream {
    /// Starts to copy `src` into `dst`, without staging.
    ///
    /// # Errors
    /// The lengths differ, or either is of another device. The error holds `src`.
    pub fn upload_async<D: AsViewMut>(
        &self,
        src: PinnedBuffer<D::Elem>,
        dst: &mut D,
    ) -> Result<Transfer<D::Elem>, TransferError<D::Elem>> {
        let dst = dst.as_view_mut().into_view();
        let lengths = check_lengths(src.len(), dst.len());
        // SAFETY: the lengths agree, and the transfer keeps the host away from the block.
        self.start("upload", lengths, src, dst, |block| unsafe {
            self.upload_block(block, dst.region, None)
        })
    }

    /// Starts to copy `src` into `dst`, without staging.
    ///
    /// # Errors
    /// The lengths differ, or either is of another device. The error holds `dst`.
    pub fn download_async<S: AsView>(
        &self,
        src: &S,
        dst: PinnedBuffer<S::Elem>,
    ) -> Result<Transfer<S::Elem>, TransferError<S::Elem>> {
        let src = src.as_view();
        let lengths = check_lengths(src.len(), dst.len());
        // SAFETY: the lengths agree, and the transfer keeps the host away from the block.
        self.start("download", lengths, dst, src, |block| unsafe {
            self.download_block(src.region, block, None)
        })
    }

    fn start<T: Pod>(
        &self,
        what: &str,
        lengths: Result<()>,
        buffer: PinnedBuffer<T>,
        view: View<'_, T>,
        enqueue: impl FnOnce(&Arc<Block>) -> Result<()>,
    ) -> Result<Transfer<T>, TransferError<T>> {
        let started = self.device.attempt(what, || {
            lengths?;
            view.region.check_device(&self.device)?;
            if *buffer.device() != self.device {
                return Err(Error::invalid(format!(
                    "the host buffer is pinned for {}",
                    buffer.device()
                )));
            }
            refuse_in_capture(self.id())?;
            buffer.block.as_deref().map_or(Ok(()), enqueue)?;
            self.signal()
        });
        match started {
            Ok(event) => Ok(Transfer {
                buffer: Some(buffer),
                done: event.into_future(),
            }),
            Err(error) => {
                let in_flight = buffer
                    .block
                    .as_ref()
                    .is_some_and(|block| Arc::strong_count(block) > 1);
                let idle = !in_flight || self.timeline().drain().is_ok();
                Err(TransferError {
                    error,
                    buffer: idle.then_some(buffer),
                })
            }
        }
    }
}
