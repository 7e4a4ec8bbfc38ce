//! A tensor in the host's memory, which the caller may read and write between calls.

use std::fmt;
use std::ptr::NonNull;

pub(super) use ort::sys::ONNXTensorElementDataType as ElementType;

use super::allocator::Block;
use super::status::{Result, Status};
use crate::DataType;

const TYPES: [(ElementType, DataType); 9] = [
    (
        ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
        DataType::F32,
    ),
    (
        ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
        DataType::F16,
    ),
    (
        ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16,
        DataType::Bf16,
    ),
    (
        ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
        DataType::I8,
    ),
    (
        ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
        DataType::I32,
    ),
    (
        ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
        DataType::I64,
    ),
    (
        ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
        DataType::U8,
    ),
    (
        ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,
        DataType::U32,
    ),
    (
        ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
        DataType::Bool,
    ),
];

pub(super) fn element_type(dtype: DataType) -> Option<ElementType> {
    let found = TYPES.iter().find(|&&(_, own)| own == dtype);
    found.map(|&(element, _)| element)
}

/// A tensor's type and shape, which have been checked.
#[derive(Clone, PartialEq)]
pub(super) struct Form {
    element: ElementType,
    dtype: DataType,
    shape: Vec<i64>,
    bytes: usize,
}

impl Form {
    pub(super) fn new(element: ElementType, shape: &[i64]) -> Result<Self> {
        let Some(&(_, dtype)) = TYPES.iter().find(|&&(own, _)| own == element) else {
            let name = format!("{element:?}").to_lowercase();
            let name = name.trim_start_matches("onnx_tensor_element_data_type_");
            return Err(Status::not_implemented(format!("tensors of {name}")));
        };
        let bytes = shape
            .iter()
            .try_fold(dtype.size_in_bytes(), |bytes, &size| {
                bytes.checked_mul(size.try_into().ok()?)
            });
        let bytes = bytes
            .ok_or_else(|| Status::invalid(format!("a tensor cannot have shape {shape:?}")))?;
        Ok(Self {
            element,
            dtype,
            shape: shape.into(),
            bytes,
        })
    }

    pub(super) fn of_output(dtype: DataType, shape: &[usize]) -> Result<Self> {
        let element = element_type(dtype)
            .ok_or_else(|| Status::not_implemented(format!("tensors of {dtype}")))?;
        let shape: Vec<i64> = shape.iter().map(|&size| size as i64).collect();
        Self::new(element, &shape)
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

pub(super) struct Tensor {
    form: Form,
    start: NonNull<u8>,
    /// `None` if the memory is the caller's.
    _owned: Option<Block>,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Tensor {}
// SAFETY: only the elements change, and every way to reach them is `unsafe`.
unsafe impl Sync for Tensor {}

impl Tensor {
    pub(super) fn zeros(form: Form) -> Result<Self> {
        let block = Block::new(form.bytes)?;
        Ok(Self {
            form,
            start: block.start(),
            _owned: Some(block),
        })
    }

    /// # Safety
    ///
    /// `start` has `bytes` initialised bytes whenever the tensor's elements are used.
    pub(super) unsafe fn borrowed(form: Form, start: *mut u8, bytes: usize) -> Result<Self> {
        let given = if start.is_null() { 0 } else { bytes };
        if given < form.bytes {
            let needed = form.bytes;
            return Err(Status::invalid(format!(
                "{form} needs {needed} bytes, but {given} were given"
            )));
        }
        Ok(Self {
            form,
            // An empty tensor's pointer must still suit its type.
            start: NonNull::new(start).unwrap_or(NonNull::<u64>::dangling().cast()),
            _owned: None,
        })
    }

    pub(super) fn form(&self) -> &Form {
        &self.form
    }

    pub(super) fn element(&self) -> ElementType {
        self.form.element
    }

    pub(super) fn data_type(&self) -> DataType {
        self.form.dtype
    }

    pub(super) fn shape(&self) -> &[i64] {
        &self.form.shape
    }

    pub(super) fn memory(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.start, self.form.bytes)
    }

    pub(super) fn address_of(&self, index: &[i64]) -> Result<*mut u8> {
        let axes = || index.iter().zip(self.shape());
        if index.len() != self.shape().len() || axes().any(|(at, &size)| !(0..size).contains(at)) {
            return Err(Status::invalid(format!(
                "{index:?} is no index of {}",
                self.form
            )));
        }
        let position = axes().fold(0, |position, (&at, &size)| {
            position * size as usize + at as usize
        });
        let offset = position * self.form.dtype.size_in_bytes();
        Ok(self.start.as_ptr().wrapping_add(offset))
    }
}
