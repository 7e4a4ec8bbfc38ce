//! Values, all of which are tensors.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use ort::sys::{OrtApi, OrtMemoryInfo, OrtTensorTypeAndShapeInfo, OrtTypeInfo, OrtValue};

use super::boundary::{Object, Out, Unused, array, entry, release};
use super::memory_info::HOST;
use super::tensor::{ElementType, Form, Tensor};
use super::type_info::{TensorInfo, TypeInfo};

/// A binding shares the tensor, and may outlive the handle.
pub(super) struct Value(pub(super) Arc<Tensor>);

impl Object for Value {
    type Handle = OrtValue;
}

pub(super) fn install(api: &mut OrtApi) {
    api.CreateTensorAsOrtValue =
        entry!(|_allocator: Unused,
                shape: *const i64,
                rank: usize,
                element: ElementType,
                out: Out<*mut OrtValue>| {
            // SAFETY: the caller gives `rank` sizes.
            let form = Form::new(element, unsafe { array(shape, rank) }?)?;
            out.set(Value(Tensor::zeros(form)?.into()).into_handle())
        });
    api.CreateTensorWithDataAsOrtValue =
        entry!(|_info: Unused,
                start: *mut c_void,
                bytes: usize,
                shape: *const i64,
                rank: usize,
                element: ElementType,
                out: Out<*mut OrtValue>| {
            // SAFETY: the caller gives `rank` sizes, and keeps its memory for as long as it uses the
            // tensor. That is the host's memory, since no other can be described.
            let tensor = unsafe {
                let form = Form::new(element, array(shape, rank)?)?;
                Tensor::borrowed(form, start.cast(), bytes)?
            };
            out.set(Value(tensor.into()).into_handle())
        });
    api.ReleaseValue = release::<Value>;

    api.IsTensor = entry!(|_value: Unused, out: Out<c_int>| out.set(1));
    api.HasValue = entry!(|_value: Unused, out: Out<c_int>| out.set(1));
    api.GetTensorMemoryInfo =
        entry!(|_value: Unused, out: Out<*const OrtMemoryInfo>| out.set(HOST.as_handle()));
    api.GetTypeInfo = entry!(|value: &'call Value, out: Out<*mut OrtTypeInfo>| {
        out.set(TypeInfo(TensorInfo::of_tensor(&value.0)).into_handle())
    });
    api.GetTensorTypeAndShape = entry!(
        |value: &'call Value, out: Out<*mut OrtTensorTypeAndShapeInfo>| {
            out.set(TensorInfo::of_tensor(&value.0).into_handle())
        }
    );
    api.GetTensorElementTypeAndShapeDataReference =
        entry!(|value: &'call Value,
                element: Out<ElementType>,
                shape: Out<*const i64>,
                rank: Out<usize>| {
            element.set(value.0.element())?;
            shape.set(value.0.shape().as_ptr())?;
            rank.set(value.0.shape().len())
        });

    api.GetTensorSizeInBytes =
        entry!(|value: &'call Value, out: Out<usize>| out.set(value.0.memory().len()));
    api.GetTensorMutableData = entry!(|value: &'call Value, out: Out<*mut c_void>| {
        out.set(value.0.memory().as_ptr().cast())
    });
    api.TensorAt = entry!(|value: &'call Value,
                           index: *const i64,
                           rank: usize,
                           out: Out<*mut c_void>| {
        // SAFETY: the caller gives `rank` indices.
        let index = unsafe { array(index, rank) }?;
        out.set(value.0.address_of(index)?.cast())
    });
}
