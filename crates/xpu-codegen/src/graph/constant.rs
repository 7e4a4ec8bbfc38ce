//! Where the elements of a constant are until a graph is compiled.

use std::panic::Location;
use std::sync::Arc;
use std::{fmt, io};

use xpu_core::{AsView, Buffer, View};

use crate::device_tensor::DeviceTensor;
use crate::dtype::Element;
use crate::error::{Error, ErrorKind, Result};

/// The most bytes of a lazy constant that the host holds at once.
const PIECE: usize = 4 << 20;

/// The elements of a constant, row-major.
#[derive(Clone, Debug)]
pub(crate) enum Constant {
    Host(Arc<[u8]>),
    Lazy(LazyConstant),
    Device(Arc<dyn DeviceBytes>),
}

impl Constant {
    pub(crate) fn size_in_bytes(&self) -> usize {
        match self {
            Self::Host(bytes) => bytes.len(),
            Self::Lazy(lazy) => lazy.size_in_bytes,
            Self::Device(buffer) => buffer.bytes().len(),
        }
    }
}

/// A device buffer of any element type.
pub(crate) trait DeviceBytes: fmt::Debug + Send + Sync {
    fn bytes(&self) -> View<'_, u8>;
}

impl<T: Element> DeviceBytes for Buffer<T> {
    fn bytes(&self) -> View<'_, u8> {
        self.as_view().into_bytes()
    }
}

impl DeviceBytes for DeviceTensor {
    fn bytes(&self) -> View<'_, u8> {
        self.as_bytes()
    }
}

/// Fills the slice with the bytes from this offset on.
type Reader = dyn Fn(usize, &mut [u8]) -> io::Result<()> + Send + Sync;

/// Elements that the user's function supplies when they are needed.
#[derive(Clone)]
pub(crate) struct LazyConstant {
    pub size_in_bytes: usize,
    read: Arc<Reader>,
    /// The line that a failure to read is blamed on.
    location: &'static Location<'static>,
}

impl LazyConstant {
    pub(super) fn new<T: Element>(
        len: usize,
        read: impl Fn(usize, &mut [T]) -> io::Result<()> + Send + Sync + 'static,
        location: &'static Location<'static>,
    ) -> Self {
        let read_bytes = move |offset: usize, bytes: &mut [u8]| {
            read(offset / size_of::<T>(), bytemuck::cast_slice_mut(bytes))
        };
        Self {
            size_in_bytes: len.saturating_mul(size_of::<T>()),
            read: Arc::new(read_bytes),
            location,
        }
    }

    /// Reads it from start to end, and gives `consume` each piece with its offset.
    pub(crate) fn each_piece(
        &self,
        mut consume: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        // Words, so that the bytes are aligned for every element type.
        let mut words = vec![0u64; self.size_in_bytes.min(PIECE).div_ceil(size_of::<u64>())];
        let room: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        for offset in (0..self.size_in_bytes).step_by(PIECE) {
            let piece = &mut room[..PIECE.min(self.size_in_bytes - offset)];
            (self.read)(offset, piece).map_err(|error| {
                Error::new(ErrorKind::Io, format!("cannot read its elements: {error}"))
                    .at("lazy_constant", self.location)
            })?;
            consume(offset, piece)?;
        }
        Ok(())
    }
}

impl fmt::Debug for LazyConstant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LazyConstant")
            .field("size_in_bytes", &self.size_in_bytes)
            .finish_non_exhaustive()
    }
}
