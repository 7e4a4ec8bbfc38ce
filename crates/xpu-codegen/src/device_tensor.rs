//! Device memory whose element type and shape are values, not Rust types.

use std::fmt;

use xpu_core::{AsView, AsViewMut, Buffer, Device, Stream, View, ViewMut};

use crate::dtype::{DataType, Element};
use crate::error::{Error, Result};

/// A row-major tensor that owns its device memory, and knows its type and shape at run time. It
/// suits code that learns those from a file, such as an importer or an inference engine.
///
/// A run takes one as an [input](crate::Inputs::device_tensor) or a
/// [destination](crate::Destinations::device_tensor), and gives one for
/// [an output](crate::Outputs::take_device_tensor). A graph holds one as a
/// [weight](crate::Graph::shared_weight).
///
/// ```
/// use xpu_codegen::{DataType, DeviceTensor, Stream};
///
/// let stream = Stream::current()?;
/// let tensor = DeviceTensor::from_slice(&stream, &[1, 2, 3, 4, 5, 6], &[2, 3])?;
/// assert_eq!((tensor.data_type(), tensor.shape()), (DataType::I32, &[2, 3][..]));
/// assert_eq!(tensor.to_vec::<i32>(&stream)?[4], 5);
/// assert!(tensor.view::<f32>().is_err());
/// # Ok::<(), xpu_codegen::Error>(())
/// ```
pub struct DeviceTensor {
    dtype: DataType,
    shape: Vec<usize>,
    bytes: Buffer<u8>,
}

fn size_in_bytes(dtype: DataType, shape: &[usize]) -> Result<usize> {
    if shape.contains(&0) {
        return Ok(0);
    }
    let bytes = (shape.iter()).try_fold(dtype.size_in_bytes(), |bytes, &size| {
        bytes.checked_mul(size)
    });
    bytes.ok_or_else(|| Error::too_large(format!("the size of {dtype}{shape:?} overflows")))
}

fn check_length(dtype: DataType, shape: &[usize], given: usize) -> Result<()> {
    match size_in_bytes(dtype, shape)? {
        needed if needed == given => Ok(()),
        needed => Err(Error::input(format!(
            "{dtype}{shape:?} takes {needed} bytes, not {given}"
        ))),
    }
}

impl DeviceTensor {
    /// A tensor of zeros on the stream's device.
    ///
    /// # Errors
    ///
    /// Its size overflows, or the device has no room for it.
    pub fn zeros(stream: &Stream, dtype: DataType, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(stream.zeros(size_in_bytes(dtype, shape)?)?, dtype, shape)
    }

    /// Uploads `elements`.
    ///
    /// # Errors
    ///
    /// They are not as many as the shape has, or the device has no room for them.
    pub fn from_slice<T: Element>(
        stream: &Stream,
        elements: &[T],
        shape: &[usize],
    ) -> Result<Self> {
        check_length(T::DATA_TYPE, shape, size_of_val(elements))?;
        Self::from_buffer(stream.upload(elements)?, shape)
    }

    /// Takes a buffer over, with no copy.
    ///
    /// # Errors
    ///
    /// Its elements are not as many as the shape has.
    pub fn from_buffer<T: Element>(buffer: Buffer<T>, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(buffer.into_bytes(), T::DATA_TYPE, shape)
    }

    /// Takes a buffer of bytes over as elements of `dtype`, with no copy.
    ///
    /// # Errors
    ///
    /// Its length does not suit the type and the shape, or it does not start on a whole element.
    pub fn from_bytes(bytes: Buffer<u8>, dtype: DataType, shape: &[usize]) -> Result<Self> {
        check_length(dtype, shape, bytes.len())?;
        let (alignment, needed) = (bytes.alignment(), dtype.size_in_bytes());
        if !bytes.is_empty() && alignment < needed {
            return Err(Error::input(format!(
                "{dtype} must start on a multiple of {needed} bytes, not just of {alignment}"
            )));
        }
        Ok(Self {
            dtype,
            shape: shape.into(),
            bytes,
        })
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of its elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size_in_bytes()
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        self.bytes.device()
    }

    /// Gives the same elements another shape.
    ///
    /// # Errors
    ///
    /// That has another number of elements. The tensor then stays as it was.
    pub fn reshape(&mut self, shape: &[usize]) -> Result<()> {
        check_length(self.dtype, shape, self.bytes.len())?;
        self.shape = shape.into();
        Ok(())
    }

    fn check_element<T: Element>(&self) -> Result<()> {
        match self.dtype.stored_as() {
            stored if stored == T::DATA_TYPE => Ok(()),
            stored => Err(Error::input(format!(
                "the tensor is a buffer of {stored}, not of {}",
                T::DATA_TYPE
            ))),
        }
    }

    /// Its elements; `u8` for a `Bool` tensor.
    ///
    /// # Errors
    ///
    /// `T` is not its type.
    pub fn view<T: Element>(&self) -> Result<View<'_, T>> {
        self.check_element::<T>()?;
        Ok(self.as_bytes().cast()?)
    }

    /// Its elements, to be written.
    ///
    /// # Errors
    ///
    /// `T` is not its type.
    pub fn view_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        self.check_element::<T>()?;
        Ok(self.as_bytes_mut().cast()?)
    }

    /// Downloads its elements, after the work that is queued on them.
    ///
    /// # Errors
    ///
    /// `T` is not its type, or the device fails.
    pub fn to_vec<T: Element>(&self, stream: &Stream) -> Result<Vec<T>> {
        Ok(stream.download(&self.view::<T>()?)?)
    }

    /// Its memory, whatever its type is.
    pub fn as_bytes(&self) -> View<'_, u8> {
        self.bytes.as_view()
    }

    /// Its memory, to be written.
    pub fn as_bytes_mut(&mut self) -> ViewMut<'_, u8> {
        self.bytes.as_view_mut()
    }

    pub(crate) fn shape_and_bytes_mut(&mut self) -> (&[usize], ViewMut<'_, u8>) {
        (&self.shape, self.bytes.as_view_mut())
    }

    /// Gives its memory up.
    pub fn into_bytes(self) -> Buffer<u8> {
        self.bytes
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on {}", self.dtype, self.shape, self.device())
    }
}
