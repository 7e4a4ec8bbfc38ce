//! Tensors in the host's memory.

use std::fmt;

use xpu_codegen::{DataType, DeviceTensor, Element, Stream};

use crate::elements;
use crate::error::{Result, ensure};

/// A row-major tensor on the host, whose type and shape are known at run time.
///
/// ```
/// use xpu_onnx::{DataType, HostTensor};
///
/// let tensor = HostTensor::from_slice(&[1i64, 2, 3, 4, 5, 6], &[2, 3])?;
/// assert_eq!((tensor.data_type(), tensor.shape()), (DataType::I64, &[2, 3][..]));
/// assert_eq!(tensor.to_vec::<i64>()?[4], 5);
/// # Ok::<(), xpu_onnx::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct HostTensor {
    dtype: DataType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

/// `Bool` is held as `u8`.
pub(crate) fn is_held_as(dtype: DataType, held: DataType) -> bool {
    dtype == held || (dtype, held) == (DataType::Bool, DataType::U8)
}

pub(crate) fn check_length(dtype: DataType, shape: &[usize], bytes: usize) -> Result<()> {
    let (needed, each) = (
        elements::size_in_bytes(dtype, shape)?,
        dtype.size_in_bytes(),
    );
    ensure!(
        needed == bytes,
        InvalidInput,
        "{dtype}{shape:?} has {} elements in {needed} bytes, but {bytes} bytes were given",
        needed / each
    );
    Ok(())
}

impl HostTensor {
    /// Copies `elements`.
    ///
    /// # Errors
    ///
    /// They are not as many as the shape has.
    pub fn from_slice<T: Element>(elements: &[T], shape: &[usize]) -> Result<Self> {
        Self::from_bytes(bytemuck::cast_slice(elements).into(), T::DATA_TYPE, shape)
    }

    /// Takes little-endian bytes over as elements of `dtype`. A `Bool` is one byte.
    ///
    /// # Errors
    ///
    /// Their length does not suit the type and the shape.
    pub fn from_bytes(bytes: Vec<u8>, dtype: DataType, shape: &[usize]) -> Result<Self> {
        check_length(dtype, shape, bytes.len())?;
        let shape = shape.into();
        Ok(Self {
            dtype,
            shape,
            bytes,
        })
    }

    /// Downloads a tensor, after the work that is queued on it.
    pub(crate) fn from_device(stream: &Stream, tensor: &DeviceTensor) -> Result<Self> {
        let bytes = stream.download(&tensor.as_bytes())?;
        Self::from_bytes(bytes, tensor.data_type(), tensor.shape())
    }

    /// The type of its elements.
    pub fn data_type(&self) -> DataType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its memory, whatever its type is.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A copy of its elements; `u8` for a `Bool` tensor.
    ///
    /// # Errors
    ///
    /// `T` is not its type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(
            is_held_as(self.dtype, T::DATA_TYPE),
            InvalidInput,
            "the tensor holds {}, not {}",
            self.dtype,
            T::DATA_TYPE
        );
        let elements = self.bytes.chunks(size_of::<T>());
        Ok(elements.map(bytemuck::pod_read_unaligned).collect())
    }
}

impl fmt::Debug for HostTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on the host", self.dtype, self.shape)
    }
}
