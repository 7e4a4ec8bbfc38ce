//! What a node takes and gives.

use std::cell::OnceCell;
use std::rc::Rc;

use xpu_codegen::{DataType, Dim, Integer, Tensor};

use super::scalar::Scalar;
use crate::held::Place;
use crate::program::Slot;

/// The most elements of a tensor that the host works out. Shapes and lists of axes have fewer.
pub(crate) const MAX_ON_HOST: usize = 64;

pub(crate) enum Source<'g> {
    /// The graph that is being traced computes it.
    Device,
    /// Shape arithmetic or a small constant, row-major.
    Host(Vec<Scalar<'g>>),
    Weight(Slot),
    /// The run has it before this graph starts.
    Held(Place),
    Sequence(Vec<Value<'g>>),
}

pub(crate) struct Parts<'g> {
    pub dtype: DataType,
    pub shape: Vec<Dim<'g>>,
    pub source: Source<'g>,
    /// Made when the device first needs it, so what is only a shape costs no upload.
    pub(super) tensor: OnceCell<Tensor<'g>>,
}

/// A tensor or a sequence of them. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Value<'g>(Rc<Parts<'g>>);

impl<'g> std::ops::Deref for Value<'g> {
    type Target = Parts<'g>;

    fn deref(&self) -> &Parts<'g> {
        &self.0
    }
}

/// The number of elements in a shape.
pub(crate) fn count<'g>(shape: &[Dim<'g>]) -> Dim<'g> {
    (shape.iter()).fold(Dim::from(1), |count, &size| count * size)
}

impl<'g> Value<'g> {
    pub(super) fn new(dtype: DataType, shape: Vec<Dim<'g>>, source: Source<'g>) -> Self {
        Self(Rc::new(Parts {
            dtype,
            shape,
            source,
            tensor: OnceCell::new(),
        }))
    }

    pub(crate) fn host(dtype: DataType, shape: &[usize], elements: Vec<Scalar<'g>>) -> Self {
        let shape = shape.iter().map(|&size| size.into()).collect();
        Self::new(dtype, shape, Source::Host(elements))
    }

    pub(crate) fn scalar(dtype: DataType, number: impl Into<Integer<'g>>) -> Self {
        Self::host(dtype, &[], vec![Scalar::Integer(number.into())])
    }

    pub(crate) fn sequence(items: Vec<Self>) -> Self {
        Self::new(DataType::Bool, Vec::new(), Source::Sequence(items))
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Its shape and elements, if the host has them.
    pub(crate) fn on_host(&self) -> Option<(Vec<usize>, &[Scalar<'g>])> {
        let Source::Host(elements) = &self.source else {
            return None;
        };
        Some((
            self.shape.iter().filter_map(|size| size.fixed()).collect(),
            elements,
        ))
    }
}

impl<'g> From<Tensor<'g>> for Value<'g> {
    fn from(tensor: Tensor<'g>) -> Self {
        let value = Self::new(tensor.data_type(), tensor.shape(), Source::Device);
        value.tensor.get_or_init(|| tensor);
        value
    }
}
