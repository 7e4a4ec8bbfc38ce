//! The tensor handle, and the values that can stand beside one.

use std::fmt;

use super::dim::Dim;
use super::integer::Integer;
use super::node::GraphOp;
use super::recorder::{Edit, Recorder, resolve_axis};
use crate::dtype::{DataType, Literal};
use crate::error::{Error, Result, ensure};
use crate::id::GraphNodeId;

/// A value in a [`Graph`](crate::Graph): a cheap handle that is written like a number.
///
/// An operation that does not fit its operands does not panic. The graph keeps the first such
/// error with the line that caused it, and [`Graph::compile`](crate::Graph::compile) returns it.
///
/// # Operands
///
/// Pointwise operations broadcast as NumPy does. Tensors must have the same type: nothing is
/// promoted. A Rust number takes the type of the tensor beside it (see [`Operand`]).
///
/// | Operator | Floats | Integers | `Bool` |
/// |-|-|-|-|
/// | `+`, `-`, `*`, unary `-` | IEEE 754 | wrap | no |
/// | `/` | IEEE 754 | rounds towards zero; `x / 0` is 0; `MIN / -1` is `MIN` | no |
/// | `%` | C's `fmod` | has the sign of the left side; `x % 0` and `MIN % -1` are 0 | no |
/// | `&`, `\|`, `^`, `!` | no | bitwise | logical |
/// | `<<`, `>>` | no | `>>` copies the sign of a signed type | no |
///
/// A shift by a negative count, or by the type's width or more, shifts every bit out: it gives 0,
/// or -1 for `>>` of a negative number.
///
/// # Floating point
///
/// Every operation computes in `f32` and rounds its result to the tensor's type, to nearest even,
/// whether or not it is fused, and a product is never contracted with a sum. An operation such as
/// [`softmax`](Self::softmax), [`sum`](Self::sum) or [`gelu`](Self::gelu) rounds once, at its end.
/// The one exception: the result of a [`matmul`](Self::matmul) or a [`conv`](Self::conv) may pass
/// through the sums, products and activations that follow it before it is rounded.
/// A layer that is spelt out counts as its fused form, unless
/// [`CompileOptions::rewrite`](crate::CompileOptions::rewrite) is off.
///
/// Division and `sqrt` are correctly rounded on every device that can be
/// [asked](xpu_core::BuildOptions::exact_division). Other functions are as accurate as OpenCL
/// requires: 2 to 5 ulp, and 16 for `erf` and `pow`. Sums are added in an unspecified order that is
/// the same in every run, within [a bound](Self::sum) that holds for any length. A device may flush
/// `f32` subnormals to zero. The sign and payload of a NaN are unspecified.
///
/// ```
/// # use xpu_codegen::{DataType, Graph};
/// let graph = Graph::new();
/// let x = graph.input("x", DataType::F32, [8, 64]);
/// let e = (x - x.max_keepdim(-1)).exp();
/// graph.output("softmax", e / e.sum_keepdim(-1));
/// graph.check()?;
/// # Ok::<(), xpu_codegen::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Tensor<'g> {
    pub(super) recorder: &'g Recorder,
    /// `None` once the graph has failed.
    id: Option<GraphNodeId>,
}

impl<'g> Tensor<'g> {
    #[track_caller]
    pub(super) fn record(
        recorder: &'g Recorder,
        operation: &'static str,
        record: impl FnOnce(&mut Edit<'_>) -> Result<GraphNodeId>,
    ) -> Self {
        let [tensor] = Self::record_several(recorder, operation, |edit| Ok([record(edit)?]));
        tensor
    }

    /// Records an operation with `N` results.
    #[track_caller]
    pub(super) fn record_several<const N: usize>(
        recorder: &'g Recorder,
        operation: &'static str,
        record: impl FnOnce(&mut Edit<'_>) -> Result<[GraphNodeId; N]>,
    ) -> [Self; N] {
        let ids = recorder.edit(operation, record);
        let ids = ids.map_or([None; N], |ids| ids.map(Some));
        ids.map(|id| Self { recorder, id })
    }

    /// Records an operation on this tensor.
    #[track_caller]
    pub(super) fn derive(
        self,
        operation: &'static str,
        record: impl FnOnce(&mut Edit<'_>, GraphNodeId) -> Result<GraphNodeId>,
    ) -> Self {
        Self::record(self.recorder, operation, |edit| {
            let id = self.node(edit)?;
            record(edit, id)
        })
    }

    /// [`Graph::arange`](crate::Graph::arange) in this tensor's graph.
    #[track_caller]
    pub(super) fn positions(self, len: Dim<'g>) -> Self {
        Self::record(self.recorder, "arange", |edit| {
            edit.push(GraphOp::Arange, &[], DataType::I64, [len.size(edit)?])
        })
    }

    pub(super) fn node(self, edit: &Edit<'_>) -> Result<GraphNodeId> {
        edit.check_owner(self.recorder)?;
        self.id
            .ok_or_else(|| Error::graph("an operand is the result of a failed operation"))
    }

    /// The type of the elements; `F32` for the result of a failed operation.
    pub fn data_type(self) -> DataType {
        self.id.map_or(DataType::F32, |id| {
            self.recorder.lock().recording.nodes[id].dtype
        })
    }

    /// The number of axes; 0 for the result of a failed operation.
    pub fn rank(self) -> usize {
        self.id
            .map_or(0, |id| self.recorder.lock().recording.nodes[id].shape.len())
    }

    /// The size of an axis. Here and everywhere, a negative axis counts from the end.
    #[track_caller]
    pub fn dim(self, axis: isize) -> Dim<'g> {
        Dim::record(self.recorder, "dim", |edit| {
            let shape = edit.shape(self.node(edit)?);
            Ok(shape[resolve_axis(axis, shape.len())?].clone())
        })
    }

    /// The sizes of all axes.
    pub fn shape(self) -> Vec<Dim<'g>> {
        (0..self.rank() as isize)
            .map(|axis| self.dim(axis))
            .collect()
    }
}

/// The number of elements in a shape.
#[track_caller]
pub(super) fn product<'g>(shape: &[Dim<'g>]) -> Dim<'g> {
    let mut elements = Dim::from(1);
    for &size in shape {
        elements = elements * size;
    }
    elements
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id {
            Some(id) => write!(f, "%{id}: {}{:?}", self.data_type(), self.shape()),
            None => f.write_str("invalid"),
        }
    }
}

/// A tensor, or a Rust number, `bool` or [`Dim`] that takes the type of the tensor beside it.
///
/// Beside a float tensor a number is rounded to `f32` and then to the tensor's type. Beside an
/// integer or `Bool` tensor it must be a whole number that the type can hold. A symbolic `Dim` is
/// [cast](Tensor::cast) from `I64`.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'g>(OperandKind<'g>);

#[derive(Clone, Copy, Debug)]
enum OperandKind<'g> {
    Tensor(Tensor<'g>),
    Dim(Dim<'g>),
    Integer(Integer<'g>),
    Float(f64),
    Int(i64),
}

impl<'g> Operand<'g> {
    pub(super) fn tensor(self) -> Option<Tensor<'g>> {
        match self.0 {
            OperandKind::Tensor(tensor) => Some(tensor),
            OperandKind::Dim(_) | OperandKind::Integer(_) => None,
            OperandKind::Float(_) | OperandKind::Int(_) => None,
        }
    }

    /// The type that a number has with no tensor beside it.
    pub(super) fn natural_dtype(self) -> DataType {
        if matches!(self.0, OperandKind::Float(_)) {
            DataType::F32
        } else {
            DataType::I64
        }
    }

    /// The operand's node; a number becomes a scalar of type `dtype`.
    pub(super) fn node(self, edit: &mut Edit<'_>, dtype: DataType) -> Result<GraphNodeId> {
        let exact = |value: i64| {
            let literal = Literal::Int(value).cast(dtype);
            ensure!(
                dtype.is_float() || literal == Literal::Int(value),
                "{dtype} cannot hold {value}"
            );
            Ok(GraphOp::Fill(literal))
        };
        let op = match self.0 {
            OperandKind::Tensor(tensor) => return tensor.node(edit),
            OperandKind::Dim(dim) => {
                let size = dim.size(edit)?;
                size.as_fixed().map_or(Ok(GraphOp::Size(size)), exact)?
            }
            OperandKind::Integer(integer) => {
                let size = integer.size(edit)?;
                size.as_fixed().map_or(Ok(GraphOp::Size(size)), exact)?
            }
            OperandKind::Int(value) => exact(value)?,
            OperandKind::Float(value) if dtype.is_float() => {
                GraphOp::Fill(Literal::float(value as f32).cast(dtype))
            }
            OperandKind::Float(value) => {
                let whole =
                    value.fract() == 0.0 && (i64::MIN as f64..i64::MAX as f64).contains(&value);
                ensure!(whole, "{dtype} cannot hold {value}");
                exact(value as i64)?
            }
        };
        edit.push(op, &[], dtype, [])
    }
}

macro_rules! operands {
    ($($rust:ty => $variant:ident),*) => {$(
        impl<'g> From<$rust> for Operand<'g> {
            fn from(value: $rust) -> Self {
                Self(OperandKind::$variant(value.into()))
            }
        }
    )*};
}
operands!(
    Tensor<'g> => Tensor, Dim<'g> => Dim, usize => Dim, Integer<'g> => Integer,
    f32 => Float, f64 => Float,
    i8 => Int, i32 => Int, i64 => Int, u8 => Int, u32 => Int, bool => Int
);
