//! An element of a small tensor that the host works out.

use std::sync::Arc;

use xpu_codegen::{DataType, Graph, Integer, Tensor};

use crate::assumptions::{SymbolValues, evaluate};

/// The most operations in a [`Real`]. What takes more is left to the device.
const MAX_OPERATIONS: usize = 64;

pub(crate) type Evaluate = Arc<dyn Fn(&SymbolValues) -> Option<f32> + Send + Sync>;

/// An `f32` that depends on symbols, such as `0.5 * height`. It may end as a size, for which the host
/// evaluates it, or in arithmetic on tensors, for which a kernel does.
#[derive(Clone)]
pub(crate) struct Real<'g> {
    pub tensor: Tensor<'g>,
    pub evaluate: Evaluate,
    operations: usize,
}

impl<'g> Real<'g> {
    pub(crate) fn of_integer(graph: &'g Graph, number: Integer<'g>) -> Self {
        let formula = number.formula();
        Self {
            tensor: graph.full(number, DataType::F32, ()),
            evaluate: Arc::new(move |symbols| Some(evaluate(&formula, symbols)? as f32)),
            operations: 1,
        }
    }

    pub(crate) fn of_float(graph: &'g Graph, number: f32) -> Self {
        Self {
            tensor: graph.full(number, DataType::F32, ()),
            evaluate: Arc::new(move |_| Some(number)),
            operations: 1,
        }
    }

    /// `host` and `device` must be the same function.
    pub(crate) fn combine(
        &self,
        other: &Self,
        host: fn(f32, f32) -> f32,
        device: fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>,
    ) -> Option<Self> {
        let operations = self.operations + other.operations + 1;
        let (a, b) = (self.evaluate.clone(), other.evaluate.clone());
        (operations <= MAX_OPERATIONS).then(|| Self {
            tensor: device(self.tensor, other.tensor),
            evaluate: Arc::new(move |symbols| Some(host(a(symbols)?, b(symbols)?))),
            operations,
        })
    }
}

#[derive(Clone)]
pub(crate) enum Scalar<'g> {
    /// Also a `Bool`, as 0 or 1.
    Integer(Integer<'g>),
    Float(f32),
    Real(Real<'g>),
}

impl<'g> Scalar<'g> {
    /// From a number as [`crate::elements::decode`] gives it.
    pub(crate) fn decoded(dtype: DataType, number: i64) -> Self {
        match dtype.is_float() {
            true => Self::Float(crate::elements::to_float(number)),
            false => Self::Integer(number.into()),
        }
    }

    /// The inverse of that, if it depends on no symbol.
    pub(crate) fn encoded(&self) -> Option<i64> {
        match self {
            Self::Integer(number) => number.fixed(),
            Self::Float(number) => Some(crate::elements::of_float(*number)),
            Self::Real(_) => None,
        }
    }

    pub(crate) fn integer(&self) -> Option<Integer<'g>> {
        match self {
            Self::Integer(number) => Some(*number),
            Self::Float(_) | Self::Real(_) => None,
        }
    }

    /// As a tensor without axes.
    pub(crate) fn tensor(&self, graph: &'g Graph, dtype: DataType) -> Tensor<'g> {
        match self {
            Self::Integer(number) => graph.full(*number, dtype, ()),
            Self::Float(number) => graph.full(*number, dtype, ()),
            Self::Real(real) => real.tensor,
        }
    }
}
