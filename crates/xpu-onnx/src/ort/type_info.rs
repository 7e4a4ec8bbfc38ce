//! The type and shape of a tensor, or of a model's port.

use std::ffi::{CStr, CString, c_char};

use ort::sys::{ONNXType, OrtApi, OrtTensorTypeAndShapeInfo, OrtTypeInfo};

use super::allocator::c_string;
use super::boundary::{FromC, Object, Out, Unused, array, entry, fill, release};
use super::session_options::Sizes;
use super::status::Result;
use super::tensor::{ElementType, Tensor, element_type};
use crate::{Dimension, Port};

/// The size of an axis that the model leaves open.
const OPEN: i64 = -1;

#[derive(Clone)]
pub(super) struct TensorInfo {
    element: ElementType,
    /// Each axis's size and name, if the rank is known.
    axes: Option<Vec<(i64, CString)>>,
}

impl Object for TensorInfo {
    type Handle = OrtTensorTypeAndShapeInfo;
}

/// The C API's description of any value. Here every value is a tensor.
pub(super) struct TypeInfo(pub(super) TensorInfo);

impl Object for TypeInfo {
    type Handle = OrtTypeInfo;
}

fn unnamed(sizes: &[i64]) -> Vec<(i64, CString)> {
    sizes
        .iter()
        .map(|&size| (size, CString::default()))
        .collect()
}

impl TensorInfo {
    pub(super) const ANY: Self = Self {
        element: ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED,
        axes: None,
    };

    pub(super) fn of_tensor(tensor: &Tensor) -> Self {
        Self {
            element: tensor.element(),
            axes: Some(unnamed(tensor.shape())),
        }
    }

    pub(super) fn of_port(port: &Port, sizes: &Sizes) -> Result<Self> {
        let fixed = |&size: &usize| Ok((i64::try_from(size).unwrap_or(OPEN), CString::default()));
        let axis = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => fixed(size),
            Dimension::Named(name) => {
                (sizes.get(name)).map_or_else(|| Ok((OPEN, c_string(name)?)), fixed)
            }
            _ => Ok((OPEN, CString::default())),
        };
        let axes = port
            .shape()
            .map(|shape| shape.iter().map(axis).collect::<Result<_>>());
        Ok(Self {
            element: (port.data_type().and_then(element_type)).unwrap_or(Self::ANY.element),
            axes: axes.transpose()?,
        })
    }

    fn axes(&self) -> &[(i64, CString)] {
        self.axes.as_deref().unwrap_or_default()
    }
}

/// # Safety
///
/// `info` is null or live.
unsafe extern "system" fn has_shape(info: *const OrtTensorTypeAndShapeInfo) -> bool {
    // SAFETY: the caller's promise.
    unsafe { <&TensorInfo>::from_c(info) }.is_ok_and(|info| info.axes.is_some())
}

/// `ort` builds a description of each port of every session, and panics if it cannot.
fn install_builders(api: &mut OrtApi) {
    api.CreateTensorTypeAndShapeInfo = entry!(|out: Out<*mut OrtTensorTypeAndShapeInfo>| {
        out.set(TensorInfo::ANY.into_handle())
    });
    api.SetTensorElementType = entry!(|info: &'call mut TensorInfo, element: ElementType| {
        info.element = element;
        Ok(())
    });
    api.SetDimensions = entry!(
        |info: &'call mut TensorInfo, sizes: *const i64, rank: usize| {
            // SAFETY: the caller gives `rank` sizes.
            let sizes = unsafe { array(sizes, rank) }?;
            info.axes = Some(unnamed(sizes));
            Ok(())
        }
    );
    api.SetSymbolicDimensions = entry!(|info: &'call mut TensorInfo,
                                        names: *mut *const c_char,
                                        rank: usize| {
        // SAFETY: the caller gives `rank` names.
        let names = unsafe { array(names, rank) }?;
        for ((_, own), &name) in info.axes.iter_mut().flatten().zip(names) {
            // SAFETY: each name is a string.
            *own = unsafe { <&CStr>::from_c(name) }?.into();
        }
        Ok(())
    });
}

pub(super) fn install(api: &mut OrtApi) {
    install_builders(api);
    api.GetOnnxTypeFromTypeInfo =
        entry!(|_info: Unused, out: Out<ONNXType>| out.set(ONNXType::ONNX_TYPE_TENSOR));
    api.CastTypeInfoToTensorInfo = entry!(
        |info: &'call TypeInfo, out: Out<*const OrtTensorTypeAndShapeInfo>| {
            out.set(info.0.as_handle())
        }
    );
    api.GetTensorElementType =
        entry!(|info: &'call TensorInfo, out: Out<ElementType>| out.set(info.element));
    api.TensorTypeAndShape_HasShape = has_shape;
    api.GetDimensionsCount =
        entry!(|info: &'call TensorInfo, out: Out<usize>| out.set(info.axes().len()));
    api.GetDimensions = entry!(|info: &'call TensorInfo, out: *mut i64, len: usize| {
        // SAFETY: the caller has room for `len` sizes.
        unsafe { fill(out, len, info.axes().iter().map(|&(size, _)| size)) }
    });
    api.GetSymbolicDimensions = entry!(|info: &'call TensorInfo,
                                        out: *mut *const c_char,
                                        len: usize| {
        // SAFETY: the caller has room for `len` names.
        unsafe { fill(out, len, info.axes().iter().map(|(_, name)| name.as_ptr())) }
    });
    api.ReleaseTypeInfo = release::<TypeInfo>;
    api.ReleaseTensorTypeAndShapeInfo = release::<TensorInfo>;
}
