//! Weights on a device, where several graphs share them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;
use xpu_codegen::half::vec::HalfFloatVecExt;
use xpu_codegen::{
    Buffer, DataType, DeviceTensor, Element, Graph, Quantized, QuantizedType, Stream, Tensor, bf16,
    f16, xpu_core,
};

use crate::config::{Config, Parameter};

/// Where a model's weights come from.
pub trait Source {
    /// The model's sizes.
    fn config(&self) -> &Config;

    /// The form that a weight takes on a device that computes in `dtype`.
    ///
    /// # Errors
    /// If there is no such weight.
    fn format(&self, parameter: &Parameter, dtype: DataType) -> Result<Format>;

    /// Puts a weight on a device in that form. `progress` is told the bytes of each piece.
    ///
    /// # Errors
    /// If it cannot be read, or the device fails.
    fn upload(
        &self,
        parameter: &Parameter,
        dtype: DataType,
        stream: &Stream,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Weight>;
}

/// The form of a weight on a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// Floats of this type.
    Float(DataType),
    /// Codes, with an `f16` scale for each so many of them. Unsigned codes have zero points too.
    Quantized(QuantizedType, usize),
}

impl Format {
    /// The bytes of each tensor that makes up a weight of this shape.
    pub(crate) fn parts(self, shape: &[usize]) -> Vec<usize> {
        let bytes = |(dtype, shape): (DataType, Vec<usize>)| {
            dtype.size_in_bytes() * shape.iter().product::<usize>()
        };
        self.tensors(shape).into_iter().map(bytes).collect()
    }

    /// The floats; or else the codes, the scales and any zero points.
    fn tensors(self, shape: &[usize]) -> Vec<(DataType, Vec<usize>)> {
        let (codes, group) = match self {
            Self::Float(dtype) => return vec![(dtype, shape.into())],
            Self::Quantized(codes, group) => (codes, group),
        };
        let is_nibbles = matches!(codes, QuantizedType::I4 | QuantizedType::U4);
        let is_unsigned = matches!(codes, QuantizedType::U4 | QuantizedType::U8);
        let one_for = |weights| vec![shape[0], shape[1] / weights];
        let mut tensors = vec![
            (DataType::U8, one_for(if is_nibbles { 2 } else { 1 })),
            (DataType::F16, one_for(group)),
        ];
        tensors.extend(is_unsigned.then(|| (DataType::F16, one_for(group))));
        tensors
    }
}

/// A weight on a device.
#[derive(Clone, Debug)]
pub struct Weight {
    format: Format,
    tensors: Vec<Arc<DeviceTensor>>,
}

impl Weight {
    /// From a buffer for each of the format's [parts](Format::parts).
    pub(crate) fn new(format: Format, shape: &[usize], parts: Vec<Buffer<u8>>) -> Result<Self> {
        let mut tensors = Vec::new();
        for (bytes, (dtype, shape)) in parts.into_iter().zip(format.tensors(shape)) {
            tensors.push(Arc::new(DeviceTensor::from_bytes(bytes, dtype, &shape)?));
        }
        Ok(Self { format, tensors })
    }

    /// The weight as part of `graph`, if it is quantised.
    pub fn quantized<'g>(&self, graph: &'g Graph) -> Option<Quantized<'g>> {
        let Format::Quantized(codes, _) = self.format else {
            return None;
        };
        let part = |index: usize| graph.shared_weight(&self.tensors[index]);
        let matrix = Quantized::new(codes, part(0), part(1));
        Some(match self.tensors.len() {
            2 => matrix,
            _ => matrix.zero_points(part(2)),
        })
    }

    fn floats<'g>(&self, graph: &'g Graph) -> Tensor<'g> {
        graph.shared_weight(&self.tensors[0])
    }
}

/// The weights `[outputs, inputs]` of a linear layer, or an embedding table.
pub(crate) enum Matrix<'g> {
    Float(Tensor<'g>),
    Quantized(Quantized<'g>),
}

/// Each of the [`Config::parameters`] of one device's layers, by name.
pub(crate) struct Weights(pub(crate) HashMap<String, Weight>);

impl Weights {
    pub(crate) fn matrix<'g>(&self, graph: &'g Graph, layer: &str) -> Matrix<'g> {
        let weight = &self.0[&format!("{layer}.weight")];
        match weight.quantized(graph) {
            Some(matrix) => Matrix::Quantized(matrix),
            None => Matrix::Float(weight.floats(graph)),
        }
    }

    pub(crate) fn bias<'g>(&self, graph: &'g Graph, layer: &str) -> Option<Tensor<'g>> {
        Some(self.0.get(&format!("{layer}.bias"))?.floats(graph))
    }

    pub(crate) fn scale<'g>(&self, graph: &'g Graph, norm: &str) -> Tensor<'g> {
        self.0[&format!("{norm}.weight")].floats(graph)
    }
}

/// `values`, rounded to a float type.
pub(crate) fn float_bytes(values: &[f32], dtype: DataType) -> Vec<u8> {
    match dtype {
        DataType::F16 => cast_slice(&Vec::<f16>::from_f32_slice(values)).to_vec(),
        DataType::Bf16 => cast_slice(&Vec::<bf16>::from_f32_slice(values)).to_vec(),
        _ => cast_slice(values).to_vec(),
    }
}

/// A buffer for what every step of decoding reads, where the host's time for a launch counts.
pub(crate) fn lasting_zeros<T: Element>(
    stream: &Stream,
    len: usize,
) -> xpu_core::Result<Buffer<T>> {
    stream.zeros_in(stream.device().quickest_memory_kind(), len)
}
