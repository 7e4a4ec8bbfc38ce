//! Maps a memory object, on a device or on the host, as a slice that the host can use.

use std::ops::{Deref, DerefMut};

use crate::desc::data_type::Element;
use crate::error::Result;
use crate::runtime::memory::{Bytes, BytesMut, Memory, check_type};
use crate::runtime::stream::Stream;

/// A mapping made by the driver, or host memory, which needs none.
#[derive(Debug)]
enum Mapped<D, H> {
    Device(D),
    Host(H),
}

/// A memory's span as a slice, from [`Memory::map`]. Dropping it unmaps.
#[derive(Debug)]
pub struct Mapping<'a, T: Element>(Mapped<xpu_core::Mapping<'a, T>, &'a [T]>);

/// A memory's span as a mutable slice, from [`Memory::map_mut`]. Dropping it unmaps.
#[derive(Debug)]
pub struct MappingMut<'a, T: Element>(Mapped<xpu_core::MappingMut<'a, T>, &'a mut [T]>);

impl Memory<'_> {
    /// Waits for pending writes and this thread's dependencies, and shows the [span](Self) to the
    /// host. There is no copy where the host can reach the memory.
    ///
    /// # Errors
    /// `T` is not the memory's type, it is on another device than the stream, or the driver failed.
    pub fn map<T: Element>(&self, stream: &Stream) -> Result<Mapping<'_, T>> {
        check_type::<T>(self.desc())?;
        stream.finish_dependencies()?;
        Ok(Mapping(match self.prefix(self.span().len())? {
            Bytes::Device(view) if !view.is_empty() => {
                Mapped::Device(stream.runtime().map(view.cast()?)?)
            }
            Bytes::Host(slice) if !slice.is_empty() => Mapped::Host(bytemuck::cast_slice(slice)),
            // Empty storage may be misaligned for `T`, so casting it could fail.
            _ => Mapped::Host(&[]),
        }))
    }

    /// As [`map`](Self::map), for writing.
    ///
    /// ```
    /// use xpu_onednn::{DataType, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let mut memory = Memory::zeros(&stream, &MemoryDesc::new([2], DataType::I32, "a")?)?;
    /// memory.map_mut::<i32>(&stream)?[1] = 7;
    /// assert_eq!(*memory.map::<i32>(&stream)?, [0, 7]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    ///
    /// # Errors
    /// As [`map`](Self::map), or the memory is borrowed read-only.
    pub fn map_mut<T: Element>(&mut self, stream: &Stream) -> Result<MappingMut<'_, T>> {
        check_type::<T>(self.desc())?;
        stream.finish_dependencies()?;
        Ok(MappingMut(match self.prefix_mut(self.span().len())? {
            BytesMut::Device(view) if !view.is_empty() => {
                Mapped::Device(stream.runtime().map_mut(view.cast()?)?)
            }
            BytesMut::Host(slice) if !slice.is_empty() => {
                Mapped::Host(bytemuck::cast_slice_mut(slice))
            }
            _ => Mapped::Host(&mut []),
        }))
    }
}

impl<T: Element> MappingMut<'_, T> {
    /// Unmaps, and reports a failure that dropping could only log.
    ///
    /// # Errors
    /// The driver could not take the changes back.
    pub fn unmap(self) -> Result<()> {
        match self.0 {
            Mapped::Device(mapping) => Ok(mapping.unmap()?),
            Mapped::Host(_) => Ok(()),
        }
    }
}

impl<T, D: Deref<Target = [T]>, H: Deref<Target = [T]>> Mapped<D, H> {
    fn slice(&self) -> &[T] {
        match self {
            Self::Device(mapping) => mapping,
            Self::Host(slice) => slice,
        }
    }
}

impl<T: Element> Deref for Mapping<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.slice()
    }
}

impl<T: Element> Deref for MappingMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.0.slice()
    }
}

impl<T: Element> DerefMut for MappingMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.0 {
            Mapped::Device(mapping) => mapping,
            Mapped::Host(slice) => slice,
        }
    }
}
