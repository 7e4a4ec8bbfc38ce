//! Memory objects: a descriptor with owned or borrowed storage that is checked to fit it.

use std::fmt;
use std::ops::Range;

use xpu_core::{AsView, AsViewMut, Buffer, Device, MemoryKind, RawMemory, View, ViewMut};

use crate::desc::MemoryDesc;
use crate::desc::data_type::{DataType, Element};
use crate::error::{Error, Result, ensure};
use crate::runtime::engine::Engine;
use crate::runtime::stream::Stream;

/// Storage borrowed for reading, wherever it lies.
pub(crate) enum Bytes<'a> {
    Device(View<'a, u8>),
    Host(&'a [u8]),
}

/// Storage borrowed for writing.
pub(crate) enum BytesMut<'a> {
    Device(ViewMut<'a, u8>),
    Host(&'a mut [u8]),
}

enum Storage<'a> {
    /// Owned, on a device.
    Buffer(Buffer<u8>),
    /// Owned, on the host. A `Vec<u8>` need not be aligned for the widest data type, but this is.
    Vec(Vec<u32>),
    Shared(Bytes<'a>),
    Exclusive(BytesMut<'a>),
}

/// A tensor: a descriptor, and storage that is known to fit it.
///
/// The storage is owned (`Memory<'static>`) or borrowed without a copy, on a device or on the
/// host. A constructor takes all of it. What reads or writes a memory afterwards takes its *span*:
/// the storage from the first element to the last, as it lies, with any gaps and padding. The two
/// differ only in a [sub-view](MemoryDesc::sub_view), whose gaps hold its neighbours' elements.
///
/// ```
/// use xpu_onednn::{DataType, Memory, MemoryDesc, Stream, xpu_core::AsView};
///
/// let stream = Stream::current()?;
/// let desc = MemoryDesc::new([2, 2], DataType::F32, "ab")?;
/// let buffer = stream.runtime().upload(&[1.0f32, 2.0, 3.0, 4.0])?;
/// let borrowed = Memory::from_view(&desc, buffer.as_view())?;
/// assert_eq!(borrowed.to_vec::<f32>(&stream)?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
pub struct Memory<'a> {
    desc: MemoryDesc,
    storage: Storage<'a>,
}

impl Memory<'static> {
    /// Zeroed memory of the device's default kind, from the stream's pool.
    ///
    /// # Errors
    /// The descriptor is `any`, or the device is out of memory.
    pub fn zeros(stream: &Stream, desc: &MemoryDesc) -> Result<Self> {
        Self::from_buffer(desc, stream.runtime().zeros::<u8>(desc.size_in_bytes())?)
    }

    /// Zeroed memory of this kind: a USM or SVM pointer, or an OpenCL buffer.
    ///
    /// # Errors
    /// As [`zeros`](Self::zeros), or the device has no such kind.
    pub fn zeros_in(stream: &Stream, kind: MemoryKind, desc: &MemoryDesc) -> Result<Self> {
        Self::from_buffer(
            desc,
            stream
                .runtime()
                .zeros_in::<u8>(kind, desc.size_in_bytes())?,
        )
    }

    /// Device memory that holds a copy of `data`, which is the storage in `desc`'s own layout.
    ///
    /// # Errors
    /// As [`zeros`](Self::zeros), or `data` is not of the descriptor's type and size.
    pub fn from_slice<T: Element>(stream: &Stream, desc: &MemoryDesc, data: &[T]) -> Result<Self> {
        check_slice(desc, data, desc.size_in_bytes())?;
        Self::from_buffer(desc, stream.runtime().upload(data)?)
    }

    /// Takes over a runtime buffer of the descriptor's type, or of bytes.
    ///
    /// # Errors
    /// As [`from_view`](Self::from_view). The buffer is then dropped: to keep it, try that first.
    pub fn from_buffer<T: Element>(desc: &MemoryDesc, buffer: Buffer<T>) -> Result<Self> {
        check_type_or_bytes::<T>(desc)?;
        Self::new(desc, Storage::Buffer(buffer.into_bytes()))
    }

    /// Adopts memory that another library allocated, without owning or copying it.
    ///
    /// # Errors
    /// The descriptor is `any`, or the memory is misaligned for it.
    ///
    /// # Safety
    /// As [`Buffer::from_raw`], for [`desc.size_in_bytes()`](MemoryDesc::size_in_bytes) bytes.
    pub unsafe fn from_raw(stream: &Stream, desc: &MemoryDesc, raw: RawMemory) -> Result<Self> {
        // SAFETY: the caller's duties are those of `Buffer::from_raw`.
        let buffer =
            unsafe { Buffer::<u8>::from_raw(stream.runtime(), raw, desc.size_in_bytes())? };
        Self::from_buffer(desc, buffer)
    }

    /// Zeroed memory of the [host engine](Engine::host).
    ///
    /// # Errors
    /// The descriptor is `any`, or the host is out of memory.
    pub fn on_host(desc: &MemoryDesc) -> Result<Self> {
        let words = bytemuck::try_zeroed_vec(desc.size_in_bytes().div_ceil(4))
            .map_err(|()| Error::unsupported(format!("the host has no memory for {desc}")))?;
        Self::new(desc, Storage::Vec(words))
    }
}

impl<'a> Memory<'a> {
    fn new(desc: &MemoryDesc, storage: Storage<'a>) -> Result<Self> {
        ensure!(
            !desc.is_any(),
            "memory needs a layout, not {desc}: ask the primitive for its choice"
        );
        let memory = Self {
            desc: desc.clone(),
            storage,
        };
        let (needed, element) = (desc.size_in_bytes(), desc.data_type().size_in_bytes());
        let (size, aligned) = match memory.bytes() {
            Bytes::Device(view) => (view.len(), view.alignment() >= element),
            Bytes::Host(slice) => (slice.len(), slice.as_ptr().addr().is_multiple_of(element)),
        };
        ensure!(
            size >= needed,
            "{desc} needs {needed} bytes, but the memory has {size}"
        );
        ensure!(
            aligned || needed == 0,
            "{desc} needs memory at a multiple of {element} bytes"
        );
        Ok(memory)
    }

    /// Borrows part of a runtime buffer, of the descriptor's type or of bytes, as an input.
    ///
    /// # Errors
    /// The descriptor is `any`, or the view is of another type, too small or misaligned for it.
    pub fn from_view<T: Element>(desc: &MemoryDesc, view: View<'a, T>) -> Result<Self> {
        check_type_or_bytes::<T>(desc)?;
        Self::new(desc, Storage::Shared(Bytes::Device(view.into_bytes())))
    }

    /// As [`from_view`](Self::from_view), for an input or a destination.
    ///
    /// # Errors
    /// As [`from_view`](Self::from_view).
    pub fn from_view_mut<T: Element>(desc: &MemoryDesc, view: ViewMut<'a, T>) -> Result<Self> {
        check_type_or_bytes::<T>(desc)?;
        Self::new(
            desc,
            Storage::Exclusive(BytesMut::Device(view.into_bytes())),
        )
    }

    /// Borrows a slice as read-only memory of the [host engine](Engine::host).
    ///
    /// # Errors
    /// `data` is not of the descriptor's type and size.
    pub fn from_host_slice<T: Element>(desc: &MemoryDesc, data: &'a [T]) -> Result<Self> {
        check_slice(desc, data, desc.size_in_bytes())?;
        Self::new(
            desc,
            Storage::Shared(Bytes::Host(bytemuck::cast_slice(data))),
        )
    }

    /// Borrows a slice as writable memory of the [host engine](Engine::host).
    ///
    /// # Errors
    /// `data` is not of the descriptor's type and size.
    pub fn from_host_slice_mut<T: Element>(desc: &MemoryDesc, data: &'a mut [T]) -> Result<Self> {
        check_slice(desc, data, desc.size_in_bytes())?;
        Self::new(
            desc,
            Storage::Exclusive(BytesMut::Host(bytemuck::cast_slice_mut(data))),
        )
    }

    /// The same storage under another descriptor: a sub-view, a reshape or a permutation.
    ///
    /// # Errors
    /// The descriptor is `any`, or does not fit the storage.
    pub fn view(&self, desc: &MemoryDesc) -> Result<Memory<'_>> {
        Memory::new(desc, Storage::Shared(self.bytes()))
    }

    /// As [`view`](Self::view), for writing.
    ///
    /// # Errors
    /// As [`view`](Self::view), or this memory is borrowed read-only.
    pub fn view_mut(&mut self, desc: &MemoryDesc) -> Result<Memory<'_>> {
        Memory::new(desc, Storage::Exclusive(self.bytes_mut()?))
    }

    /// The [span](Self) as a runtime view, for your own kernels.
    ///
    /// # Errors
    /// `T` is not the memory's type, or the memory is on the host.
    pub fn runtime_view<T: Element>(&self) -> Result<View<'_, T>> {
        check_type::<T>(&self.desc)?;
        Ok(self
            .device_bytes()
            .ok_or_else(on_the_host)?
            .slice(self.span())?
            .cast()?)
    }

    /// As [`runtime_view`](Self::runtime_view), for writing.
    ///
    /// # Errors
    /// As [`runtime_view`](Self::runtime_view), or the memory is borrowed read-only.
    pub fn runtime_view_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        check_type::<T>(&self.desc)?;
        match self.prefix_mut(self.span().len())? {
            BytesMut::Device(view) => Ok(view.cast()?),
            BytesMut::Host(_) => Err(on_the_host()),
        }
    }

    /// The shape, type and layout.
    pub fn desc(&self) -> &MemoryDesc {
        &self.desc
    }

    /// The engine that the storage belongs to.
    pub fn engine(&self) -> Engine {
        self.device().map_or_else(Engine::host, Engine::of)
    }

    /// The kind of device memory, or `None` on the host engine.
    pub fn kind(&self) -> Option<MemoryKind> {
        self.device_bytes().map(|view| view.kind())
    }

    /// Whether the memory can be a destination: it is not borrowed read-only.
    pub fn is_writable(&self) -> bool {
        !matches!(self.storage, Storage::Shared(_))
    }

    #[inline]
    pub(crate) fn device(&self) -> Option<&Device> {
        match &self.storage {
            Storage::Buffer(buffer) => Some(buffer.device()),
            Storage::Shared(Bytes::Device(view)) => Some(view.device()),
            Storage::Exclusive(BytesMut::Device(view)) => Some(view.device()),
            Storage::Vec(_)
            | Storage::Shared(Bytes::Host(_))
            | Storage::Exclusive(BytesMut::Host(_)) => None,
        }
    }

    #[inline]
    pub(crate) fn device_bytes(&self) -> Option<View<'_, u8>> {
        match self.bytes() {
            Bytes::Device(view) => Some(view),
            Bytes::Host(_) => None,
        }
    }

    #[inline]
    fn bytes(&self) -> Bytes<'_> {
        match &self.storage {
            Storage::Buffer(buffer) => Bytes::Device(buffer.as_view()),
            Storage::Vec(words) => Bytes::Host(bytemuck::cast_slice(words)),
            Storage::Shared(Bytes::Device(view)) => Bytes::Device(*view),
            Storage::Shared(Bytes::Host(slice)) => Bytes::Host(slice),
            Storage::Exclusive(BytesMut::Device(view)) => Bytes::Device(view.as_view()),
            Storage::Exclusive(BytesMut::Host(slice)) => Bytes::Host(slice),
        }
    }

    fn bytes_mut(&mut self) -> Result<BytesMut<'_>> {
        Ok(match &mut self.storage {
            Storage::Buffer(buffer) => BytesMut::Device(buffer.as_view_mut()),
            Storage::Vec(words) => BytesMut::Host(bytemuck::cast_slice_mut(words)),
            Storage::Exclusive(BytesMut::Device(view)) => BytesMut::Device(view.as_view_mut()),
            Storage::Exclusive(BytesMut::Host(slice)) => BytesMut::Host(slice),
            Storage::Shared(_) => return Err(Error::invalid("the memory is borrowed read-only")),
        })
    }

    /// The bytes of the storage from the first element to the end of the last.
    pub(crate) fn span(&self) -> Range<usize> {
        let (desc, end) = (&self.desc, self.desc.size_in_bytes());
        // An empty sub-view has size 0 but may have an offset, which must not pass the end.
        end.min(desc.offset_in_bytes())..end
    }

    /// The first `size` bytes of the span.
    pub(crate) fn prefix(&self, size: usize) -> Result<Bytes<'_>> {
        let range = self.prefix_range(size)?;
        Ok(match self.bytes() {
            Bytes::Device(view) => Bytes::Device(view.slice(range)?),
            Bytes::Host(slice) => Bytes::Host(&slice[range]),
        })
    }

    pub(crate) fn prefix_mut(&mut self, size: usize) -> Result<BytesMut<'_>> {
        let range = self.prefix_range(size)?;
        Ok(match self.bytes_mut()? {
            BytesMut::Device(view) => BytesMut::Device(view.into_slice(range)?),
            BytesMut::Host(slice) => BytesMut::Host(&mut slice[range]),
        })
    }

    fn prefix_range(&self, size: usize) -> Result<Range<usize>> {
        let (desc, span) = (&self.desc, self.span());
        ensure!(
            size <= span.len(),
            "{size} bytes are more than the {} of {desc}",
            span.len()
        );
        Ok(span.start..span.start + size)
    }
}

impl fmt::Debug for Memory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Memory({} on {})", self.desc, self.engine())
    }
}

fn on_the_host() -> Error {
    Error::invalid("memory of the host engine has no runtime view: map it instead")
}

/// 4-bit elements have no Rust type, so they are held as bytes.
pub(crate) fn check_type<T: Element>(desc: &MemoryDesc) -> Result<()> {
    let is_packed = desc.data_type().is_packed();
    ensure!(
        !is_packed || T::DATA_TYPE == DataType::U8,
        "{desc} does not hold {} elements: it is read and written as u8, two elements in each",
        T::DATA_TYPE
    );
    ensure!(
        desc.data_type() == T::DATA_TYPE || is_packed,
        "{desc} does not hold {} elements",
        T::DATA_TYPE
    );
    Ok(())
}

/// Like [`check_type`], but raw bytes may hold any type.
fn check_type_or_bytes<T: Element>(desc: &MemoryDesc) -> Result<()> {
    if T::DATA_TYPE == DataType::U8 {
        return Ok(());
    }
    check_type::<T>(desc)
}

/// Checks that `data` has `desc`'s type and is `bytes` long. `any` has no size to compare with:
/// [`Memory::new`] refuses it with a better message.
pub(crate) fn check_slice<T: Element>(desc: &MemoryDesc, data: &[T], bytes: usize) -> Result<()> {
    check_type::<T>(desc)?;
    let (needed, given) = (bytes / size_of::<T>(), data.len());
    let unit = match desc.data_type().is_packed() {
        true => "bytes",
        false => "elements",
    };
    ensure!(
        desc.is_any() || needed == given,
        "{desc} stores {needed} {unit}, not {given}"
    );
    Ok(())
}
