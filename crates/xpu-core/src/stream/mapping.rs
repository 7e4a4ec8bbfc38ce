//! Device memory as a host slice.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::handle::Stream;
use super::recorder::refuse_in_capture;
use crate::error::Result;
use crate::kinds::Access;
use crate::memory::{PinnedBuffer, View, ViewMut};
use crate::{backend, fork};

/// Elements that the host can read, from [`Stream::map`].
pub struct Mapping<'a, T: Pod> {
    view: View<'a, T>,
    access: Access,
    /// `None` if the host reaches the memory itself, and has claimed it.
    copy: Option<PinnedBuffer<T>>,
}

/// Elements that the host can read and write, from [`Stream::map_mut`].
///
/// The device sees the changes after [`MappingMut::unmap`], or after a drop, which can only log a
/// failure.
///
/// ```
/// let stream = xpu_core::Stream::current()?;
/// let mut buffer = stream.zeros::<u8>(3)?;
/// let mut mapping = stream.map_mut(&mut buffer)?;
/// mapping[1] = 5;
/// mapping.unmap()?;
/// assert_eq!(stream.download(&buffer)?, [0, 5, 0]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub struct MappingMut<'a, T: Pod> {
    mapping: Mapping<'a, T>,
    /// `None` once the changes are written back.
    stream: Option<Stream>,
}

impl Stream {
    /// Blocks until the work that writes `src` is complete, and shows it to the host.
    ///
    /// Host and shared memory is shown where it is, and commands that write any part of that buffer
    /// are refused until the mapping is dropped. Other kinds are copied to pinned memory.
    ///
    /// # Errors
    /// `src` is of another device, memory ran out, or earlier work failed.
    pub fn map<'a, T: Pod>(&self, src: impl Into<View<'a, T>>) -> Result<Mapping<'a, T>> {
        self.map_view(src.into(), Access::Read)
    }

    /// As [`Stream::map`], for writing too. Commands on a buffer of host or shared memory are all
    /// refused until the mapping is dropped.
    ///
    /// # Errors
    /// As [`Stream::map`].
    pub fn map_mut<'a, T: Pod>(&self, dst: impl Into<ViewMut<'a, T>>) -> Result<MappingMut<'a, T>> {
        let mapping = self.map_view(dst.into().into_view(), Access::Write)?;
        Ok(MappingMut {
            mapping,
            stream: Some(self.clone()),
        })
    }

    fn map_view<'a, T: Pod>(&self, view: View<'a, T>, access: Access) -> Result<Mapping<'a, T>> {
        self.device.attempt("map a buffer", || {
            view.region.check_device(&self.device)?;
            refuse_in_capture(self.id())?;
            if view.kind().is_host_accessible() && view.size_in_bytes() > 0 {
                view.region.allocation.usage.claim_for_host(access)?;
                return Ok(Mapping {
                    view,
                    access,
                    copy: None,
                });
            }
            // SAFETY: the copy is returned only once the download has filled it.
            let copy = unsafe { PinnedBuffer::uninit(&self.device, view.len()) }?;
            if let Some(block) = &copy.block {
                // SAFETY: as above.
                unsafe { self.download_block(view.region, block, None) }?;
                self.timeline().end().wait()?;
            }
            Ok(Mapping {
                view,
                access,
                copy: Some(copy),
            })
        })
    }
}

impl<T: Pod> Mapping<'_, T> {
    fn pointer(&self) -> *mut T {
        self.copy.as_ref().map_or(
            self.view.region.address().pointer().cast(),
            PinnedBuffer::pointer,
        )
    }
}

impl<T: Pod> Drop for Mapping<'_, T> {
    fn drop(&mut self) {
        if self.copy.is_none() && !fork::in_child() {
            self.view
                .region
                .allocation
                .usage
                .release_from_host(self.access);
        }
    }
}

impl<T: Pod> MappingMut<'_, T> {
    /// Hands the elements back to the device.
    ///
    /// # Errors
    /// The driver failed to enqueue the copy back, and the device does not see the changes.
    pub fn unmap(mut self) -> Result<()> {
        self.write_back()
    }

    fn write_back(&mut self) -> Result<()> {
        let block = self
            .mapping
            .copy
            .as_ref()
            .and_then(|copy| copy.block.as_ref());
        let (Some(stream), Some(block)) = (self.stream.take(), block) else {
            return Ok(());
        };
        // SAFETY: the block is as long as the view, and the mapping ends with this call.
        stream.device.attempt("unmap a buffer", || unsafe {
            stream.upload_block(block, self.mapping.view.region, None)
        })
    }
}

impl<T: Pod> Drop for MappingMut<'_, T> {
    fn drop(&mut self) {
        backend::release("a mapping", || self.write_back());
    }
}

impl<T: Pod> Deref for Mapping<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are a private copy, or are claimed so that no command writes them.
        unsafe { std::slice::from_raw_parts(self.pointer(), self.view.len()) }
    }
}

impl<T: Pod> Deref for MappingMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.mapping
    }
}

impl<T: Pod> DerefMut for MappingMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the view is borrowed mutably, and is copied or claimed so that no command uses it.
        unsafe { std::slice::from_raw_parts_mut(self.mapping.pointer(), self.mapping.view.len()) }
    }
}

impl<T: Pod> fmt::Debug for Mapping<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mapping").field(&self.view).finish()
    }
}

impl<T: Pod> fmt::Debug for MappingMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MappingMut")
            .field(&self.mapping.view)
            .finish()
    }
}
