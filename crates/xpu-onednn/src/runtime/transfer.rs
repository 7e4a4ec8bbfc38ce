//! Copies and fills between memories of any kind and engine.

use xpu_core::{AsView, Buffer, Event};

use crate::desc::data_type::Element;
use crate::error::{Error, Result};
use crate::runtime::memory::{Bytes, BytesMut, Memory, check_slice, check_type};
use crate::runtime::stream::Stream;

impl Stream {
    /// Copies the first `size` bytes of `src`'s [span](Memory) to `dst`'s, after `dependencies` and
    /// this thread's context. Either memory may be of any kind, on the host, or on another engine.
    /// Types and layouts play no part: to copy elements, use a [`Reorder`](crate::Reorder).
    ///
    /// The event covers the copy and its dependencies, even at size 0. Host memory may be
    /// reused as soon as the call returns.
    ///
    /// # Errors
    /// `size` is past the end of either memory, `dst` is read-only, or the driver failed.
    pub fn copy(
        &self,
        src: &Memory<'_>,
        dst: &mut Memory<'_>,
        size: usize,
        dependencies: &[Event],
    ) -> Result<Event> {
        let src = src
            .prefix(size)
            .map_err(|error| error.context("cannot copy from src"))?;
        let dst = dst
            .prefix_mut(size)
            .map_err(|error| error.context("cannot copy to dst"))?;
        dependencies.iter().for_each(|event| self.depend_on(event));
        copy(self.after_dependencies()?, src, dst)?;
        self.barrier()
    }

    /// Sets the first `size` bytes of `dst`'s [span](Memory) to `byte`, as [`copy`](Self::copy)
    /// would.
    ///
    /// # Errors
    /// `size` is past the end of `dst`, it is read-only, or the driver failed.
    pub fn fill(
        &self,
        dst: &mut Memory<'_>,
        byte: u8,
        size: usize,
        dependencies: &[Event],
    ) -> Result<Event> {
        let dst = dst
            .prefix_mut(size)
            .map_err(|error| error.context("cannot fill"))?;
        dependencies.iter().for_each(|event| self.depend_on(event));
        let stream = self.after_dependencies()?;
        match dst {
            BytesMut::Device(mut dst) if dst.device() == stream.device() => {
                stream.fill(&mut dst, byte)?
            }
            dst => {
                let filled = staged(stream, size, |buffer| stream.fill(buffer, byte))?;
                copy(stream, Bytes::Device(filled.as_view()), dst)?;
            }
        }
        self.barrier()
    }
}

impl Memory<'_> {
    /// Waits for the memory's pending writes, and returns its [span](Self).
    ///
    /// # Errors
    /// `T` is not the memory's type, or the driver failed.
    pub fn to_vec<T: Element>(&self, stream: &Stream) -> Result<Vec<T>> {
        check_type::<T>(self.desc())?;
        let size = self.span().len();
        let mut data = bytemuck::try_zeroed_vec(size / size_of::<T>()).map_err(|()| {
            Error::unsupported(format!("the host has no memory for {}", self.desc()))
        })?;
        let dst = BytesMut::Host(bytemuck::cast_slice_mut(&mut data));
        copy(stream.after_dependencies()?, self.prefix(size)?, dst)?;
        Ok(data)
    }

    /// Overwrites the [span](Self) with `data`, in stream order.
    ///
    /// # Errors
    /// `data` is not of the memory's type and size, the memory is read-only, or the driver failed.
    pub fn write<T: Element>(&mut self, stream: &Stream, data: &[T]) -> Result<()> {
        check_slice(self.desc(), data, self.span().len())?;
        let dst = self.prefix_mut(size_of_val(data))?;
        copy(
            stream.after_dependencies()?,
            Bytes::Host(bytemuck::cast_slice(data)),
            dst,
        )
    }
}

/// Queues a copy. One between the host and another device than the stream's, or within the host,
/// goes through a buffer on the stream's device, so that it too is ordered and profiled there.
fn copy(stream: &xpu_core::Stream, src: Bytes<'_>, dst: BytesMut<'_>) -> Result<()> {
    match (src, dst) {
        (Bytes::Device(src), BytesMut::Device(mut dst)) => stream.copy(&src, &mut dst)?,
        (Bytes::Device(src), BytesMut::Host(dst)) if src.device() == stream.device() => {
            stream.read(&src, dst)?;
        }
        (Bytes::Device(src), BytesMut::Host(dst)) => {
            stream.read(
                &staged(stream, src.len(), |buffer| stream.copy(&src, buffer))?,
                dst,
            )?;
        }
        (Bytes::Host(src), BytesMut::Device(mut dst)) if dst.device() == stream.device() => {
            stream.write(src, &mut dst)?;
        }
        (Bytes::Host(src), dst) => copy(stream, Bytes::Device(stream.upload(src)?.as_view()), dst)?,
    }
    Ok(())
}

/// A staging buffer of `size` bytes. `write_all` must write every one of them.
fn staged(
    stream: &xpu_core::Stream,
    size: usize,
    write_all: impl FnOnce(&mut Buffer<u8>) -> xpu_core::Result<()>,
) -> Result<Buffer<u8>> {
    // SAFETY: both callers overwrite the whole buffer, and it is dropped unread if they fail.
    let mut buffer = unsafe { stream.uninit(size)? };
    write_all(&mut buffer)?;
    Ok(buffer)
}
