//! Operations on one element of each operand.

use std::ops;

use super::node::GraphOp;
use super::recorder::Edit;
use super::tensor::{Operand, Tensor};
use crate::dtype::DataType;
use crate::error::{Result, ensure};
use crate::id::GraphNodeId;
use crate::ops::{Binary, Compare, Pointwise, Unary};

/// Records `op` on `values`, which must share a type. Only a select has a `condition`.
///
/// A Rust number takes the type of the tensor beside it, so `x + 1` works for any `x`.
fn apply(
    edit: &mut Edit<'_>,
    op: Pointwise,
    condition: Option<GraphNodeId>,
    values: &[Operand<'_>],
) -> Result<GraphNodeId> {
    let dtype = match values.iter().find_map(|value| value.tensor()) {
        Some(tensor) => edit.dtype(tensor.node(edit)?),
        None if values.iter().any(|value| value.natural_dtype().is_float()) => DataType::F32,
        None => DataType::I64,
    };
    let values = values
        .iter()
        .map(|value| value.node(edit, dtype))
        .collect::<Result<Vec<_>>>()?;
    edit.common_dtype(&values)?;
    ensure!(op.accepts(dtype), "is not defined for {dtype}; cast first");
    let operands: Vec<GraphNodeId> = condition.into_iter().chain(values).collect();
    let mut shape = Vec::new();
    for &operand in &operands {
        shape = edit.broadcast(&shape, &edit.shape(operand))?;
    }
    let result = if matches!(op, Pointwise::Compare(_)) {
        DataType::Bool
    } else {
        dtype
    };
    edit.push(GraphOp::Pointwise(op), &operands, result, shape)
}

macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident $op:ident)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self) -> Self {
            self.pointwise(stringify!($method), Pointwise::Unary(Unary::$op), &[self.into()])
        }
    )*};
}

/// A row ends with the position that `self` takes among the operands: `a.gt(b)` is `b < a`.
macro_rules! binary {
    ($($(#[$doc:meta])* $method:ident $kind:ident $op:ident $first:literal)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self, other: impl Into<Operand<'g>>) -> Self {
            let mut operands = [self.into(), other.into()];
            operands.swap(0, $first);
            self.pointwise(stringify!($method), Pointwise::$kind($kind::$op), &operands)
        }
    )*};
}

/// Pointwise operations. Those that do not name their types take floats only.
impl<'g> Tensor<'g> {
    #[track_caller]
    fn pointwise(self, name: &'static str, op: Pointwise, operands: &[Operand<'g>]) -> Self {
        self.derive(name, |edit, _| apply(edit, op, None, operands))
    }

    unary! {
        /// The magnitude of a float or an integer. That of `MIN` is `MIN`.
        abs Abs
        /// 1 for a float or an integer above zero, and -1 for one below. 0, -0 and NaN stay.
        sign Sign
        /// `maximum(0)` of a float or an integer, so NaN stays NaN.
        relu Relu
        /// Rounds down.
        floor Floor
        /// Rounds up.
        ceil Ceil
        /// Rounds to the nearest whole number, and a tie to the even one.
        round Round
        /// The square root; NaN below zero.
        sqrt Sqrt
        /// `1 / sqrt(x)`.
        rsqrt Rsqrt
        /// `e` to the power of `x`.
        exp Exp
        /// `exp(x) - 1`, accurate near zero too.
        expm1 Expm1
        /// The natural logarithm; minus infinity at zero and NaN below.
        log Log
        /// `log(1 + x)`, accurate near zero too.
        log1p Log1p
        /// The sine of radians.
        sin Sin
        /// The cosine of radians.
        cos Cos
        /// The tangent of radians.
        tan Tan
        /// The inverse sine, from `-pi / 2` to `pi / 2`; NaN outside -1 to 1.
        asin Asin
        /// The inverse cosine, from 0 to `pi`; NaN outside -1 to 1.
        acos Acos
        /// The inverse tangent, from `-pi / 2` to `pi / 2`.
        atan Atan
        /// The hyperbolic sine.
        sinh Sinh
        /// The hyperbolic cosine.
        cosh Cosh
        /// The hyperbolic tangent.
        tanh Tanh
        /// The inverse hyperbolic sine.
        asinh Asinh
        /// The inverse hyperbolic cosine; NaN below 1.
        acosh Acosh
        /// The inverse hyperbolic tangent; infinite at -1 and 1, and NaN outside them.
        atanh Atanh
        /// The error function.
        erf Erf
        /// `1 / (1 + exp(-x))`.
        sigmoid Sigmoid
        /// `log(1 + exp(x))`, which is finite wherever `x` is.
        softplus Softplus
        /// `x / (1 + exp(-x))`, which is NaN at minus infinity.
        silu Silu
        /// `x / 2 * (1 + erf(x / sqrt(2)))`, which is NaN at minus infinity.
        gelu Gelu
        /// `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`, NaN at minus infinity.
        gelu_tanh GeluTanh
    }

    binary! {
        /// `self` to the power of `other`, with the special cases of C's `pow`.
        pow Binary Pow 0
        /// The smaller, for any type; NaN if either is. Of 0 and -0, either.
        minimum Binary Min 0
        /// The larger, for any type; NaN if either is. Of 0 and -0, either.
        maximum Binary Max 0
        /// `self == other` as `Bool`, for any type; false if either is NaN.
        eq Compare Eq 0
        /// `self != other` as `Bool`, for any type; true if either is NaN.
        ne Compare Ne 0
        /// `self < other` as `Bool`, for any type; false if either is NaN.
        lt Compare Lt 0
        /// `self <= other` as `Bool`, for any type; false if either is NaN.
        le Compare Le 0
        /// `self > other` as `Bool`, for any type; false if either is NaN.
        gt Compare Lt 1
        /// `self >= other` as `Bool`, for any type; false if either is NaN.
        ge Compare Le 1
    }

    /// `self != self`.
    #[track_caller]
    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// Whether it is plus or minus infinity, as `Bool`, for any type. Only a float can be.
    #[track_caller]
    pub fn is_infinite(self) -> Self {
        if self.data_type().is_float() {
            self.abs().eq(f32::INFINITY)
        } else {
            self.ne(self)
        }
    }

    /// `self * self`, of a float or an integer.
    #[track_caller]
    pub fn square(self) -> Self {
        self * self
    }

    /// `self.maximum(low).minimum(high)`.
    #[track_caller]
    pub fn clamp(self, low: impl Into<Operand<'g>>, high: impl Into<Operand<'g>>) -> Self {
        self.maximum(low).minimum(high)
    }

    /// `if_true` where this `Bool` tensor is true, else `if_false`; all three broadcast.
    ///
    /// If both are Rust numbers the result is `F32` when either is a float, else `I64`.
    #[track_caller]
    pub fn select(self, if_true: impl Into<Operand<'g>>, if_false: impl Into<Operand<'g>>) -> Self {
        let values = [if_true.into(), if_false.into()];
        self.derive("select", |edit, condition| {
            let dtype = edit.dtype(condition);
            ensure!(
                dtype == DataType::Bool,
                "the condition is {dtype}, not bool"
            );
            apply(edit, Pointwise::Select, Some(condition), &values)
        })
    }

    /// Converts any type to any other, as Rust's `as` does.
    ///
    /// - Float to integer rounds towards zero and saturates; NaN gives 0.
    /// - Integer to integer keeps the low bits.
    /// - To a float: rounds to `f32` and then to the type, to nearest even, overflowing to
    ///   infinity.
    /// - To `Bool` is `x != 0`, so NaN is true. From `Bool` is 0 or 1.
    #[track_caller]
    pub fn cast(self, dtype: DataType) -> Self {
        self.derive("cast", |edit, x| {
            edit.push(
                GraphOp::Pointwise(Pointwise::Cast),
                &[x],
                dtype,
                edit.shape(x),
            )
        })
    }
}

macro_rules! operators {
    ($($op:ident $method:ident $kind:ident),*) => {$(
        impl<'g, R: Into<Operand<'g>>> ops::$op<R> for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                let op = Pointwise::Binary(Binary::$kind);
                self.pointwise(stringify!($method), op, &[self.into(), other.into()])
            }
        }

        // With a number on the left, as in `2.0 * x`. A second float or integer type would make the
        // literal's type ambiguous.
        operators!(left f64, $op $method $kind);
        operators!(left i64, $op $method $kind);
    )*};
    (left $number:ty, $op:ident $method:ident $kind:ident) => {
        impl<'g> ops::$op<Tensor<'g>> for $number {
            type Output = Tensor<'g>;

            #[track_caller]
            fn $method(self, other: Tensor<'g>) -> Tensor<'g> {
                let op = Pointwise::Binary(Binary::$kind);
                other.pointwise(stringify!($method), op, &[self.into(), other.into()])
            }
        }
    };
}
operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr
);

impl ops::Neg for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.pointwise("neg", Pointwise::Unary(Unary::Neg), &[self.into()])
    }
}

impl ops::Not for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self.pointwise("not", Pointwise::Unary(Unary::Not), &[self.into()])
    }
}
