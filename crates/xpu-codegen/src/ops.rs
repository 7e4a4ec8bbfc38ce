//! The operations that every stage of the pipeline shares, and what the stages know about each.
//!
//! A pointwise function is named in three files only: here, in `graph/pointwise.rs`, which gives it
//! a method, and in `emit/pointwise.rs`, which computes it. Other stages ask the tables below.

use xpu_onednn::{BinaryOp, EltwiseOp};

use crate::dtype::{Category, DataType, Literal};

// A function that no method of `Tensor` makes has been forgotten there.
#[deny(dead_code)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Neg,
    Abs,
    Sign,
    Not,
    Relu,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Rsqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Sigmoid,
    Softplus,
    Silu,
    Gelu,
    GeluTanh,
    /// Between a float and the `U32` whose low bits store it: the only one that changes the type.
    Bitcast,
}

#[deny(dead_code)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Pow,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

/// A row of the tables of pointwise functions.
struct Row<LibraryOp> {
    /// The types that it is defined for.
    takes: &'static [Category],
    cost: Cost,
    /// The same function as a post-op, if a matmul or a convolution should absorb it.
    post_op: Option<LibraryOp>,
}

#[derive(PartialEq, Eq)]
enum Cost {
    /// About one instruction, and exact. Fusion may repeat it in every kernel that wants it.
    Cheap,
    Costly,
}

const ANY: &[Category] = &[Category::Float, Category::Integer, Category::Bool];
const BITS: &[Category] = &[Category::Integer, Category::Bool];
const FLOATS: &[Category] = &[Category::Float];
const INTEGERS: &[Category] = &[Category::Integer];
const NUMBERS: &[Category] = &[Category::Float, Category::Integer];

impl Unary {
    fn row(self) -> Row<EltwiseOp> {
        use Cost::{Cheap, Costly};
        let (takes, cost, post_op) = match self {
            Self::Neg | Self::Abs | Self::Sign | Self::Bitcast => (NUMBERS, Cheap, None),
            Self::Not => (BITS, Cheap, None),
            Self::Relu => (NUMBERS, Cheap, Some(EltwiseOp::Relu)),
            Self::Floor | Self::Ceil | Self::Round => (FLOATS, Cheap, None),
            Self::Sqrt | Self::Rsqrt | Self::Exp | Self::Log => (FLOATS, Costly, None),
            Self::Expm1 | Self::Log1p | Self::Softplus | Self::Erf => (FLOATS, Costly, None),
            Self::Sin | Self::Cos | Self::Tan => (FLOATS, Costly, None),
            Self::Asin | Self::Acos | Self::Atan => (FLOATS, Costly, None),
            Self::Sinh | Self::Cosh => (FLOATS, Costly, None),
            Self::Asinh | Self::Acosh | Self::Atanh => (FLOATS, Costly, None),
            Self::Tanh => (FLOATS, Costly, Some(EltwiseOp::Tanh)),
            Self::Sigmoid => (FLOATS, Costly, Some(EltwiseOp::Logistic)),
            Self::Silu => (FLOATS, Costly, Some(EltwiseOp::Swish { alpha: 1.0 })),
            Self::Gelu => (FLOATS, Costly, Some(EltwiseOp::GeluErf)),
            Self::GeluTanh => (FLOATS, Costly, Some(EltwiseOp::GeluTanh)),
        };
        Row {
            takes,
            cost,
            post_op,
        }
    }

    /// The post-op that computes it, if a library call should absorb it.
    pub(crate) fn post_op(self) -> Option<EltwiseOp> {
        self.row().post_op
    }

    /// Its value on the host, as type `to`, for constant folding. `None` leaves the function to the
    /// device.
    pub(crate) fn of_literal(self, a: Literal, to: DataType) -> Option<Literal> {
        match self {
            Self::Bitcast => match a {
                Literal::Int(bits) => Some(Literal::from_bits(bits, to)),
                // A literal does not say which of the float types it has.
                Literal::Float(_) => None,
            },
            Self::Neg => Some(match a {
                Literal::Int(a) => Literal::Int(a.wrapping_neg()),
                Literal::Float(_) => Literal::float(-a.to_f32()),
            }),
            Self::Abs | Self::Not | Self::Relu | Self::Floor | Self::Ceil | Self::Round => None,
            Self::Sqrt | Self::Rsqrt | Self::Exp | Self::Log | Self::Sin | Self::Cos => None,
            Self::Tanh | Self::Erf | Self::Sigmoid | Self::Silu => None,
            Self::Gelu | Self::GeluTanh | Self::Sign | Self::Expm1 | Self::Log1p => None,
            Self::Tan | Self::Asin | Self::Acos | Self::Atan | Self::Softplus => None,
            Self::Sinh | Self::Cosh | Self::Asinh | Self::Acosh | Self::Atanh => None,
        }
    }
}

impl Binary {
    fn row(self) -> Row<BinaryOp> {
        use Cost::{Cheap, Costly};
        let (takes, cost, post_op) = match self {
            Self::Add => (NUMBERS, Cheap, Some(BinaryOp::Add)),
            Self::Sub => (NUMBERS, Cheap, None),
            Self::Mul => (NUMBERS, Cheap, Some(BinaryOp::Mul)),
            Self::Div | Self::Rem => (NUMBERS, Costly, None),
            Self::Pow => (FLOATS, Costly, None),
            Self::Min | Self::Max => (ANY, Cheap, None),
            Self::And | Self::Or | Self::Xor => (BITS, Cheap, None),
            Self::Shl | Self::Shr => (INTEGERS, Cheap, None),
        };
        Row {
            takes,
            cost,
            post_op,
        }
    }

    /// The post-op that computes it, if a library call should absorb it. Fusion may swap the
    /// operands, so only a commutative function can have one.
    pub(crate) fn post_op(self) -> Option<BinaryOp> {
        self.row().post_op
    }

    /// Its value on the host, before wrapping to the type, for constant folding.
    pub(crate) fn of_integers(self, a: i64, b: i64) -> Option<i64> {
        Some(match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div | Self::Rem if b == 0 => 0,
            Self::Div => a.wrapping_div(b),
            Self::Rem => a.wrapping_rem(b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl if (0..64).contains(&b) => a << b,
            Self::Shr if (0..64).contains(&b) => a >> b,
            Self::Shl => 0,
            Self::Shr => a >> 63,
            Self::Pow => return None,
        })
    }

    /// The same for floats. `None` leaves the function to the device, whose bits may differ.
    pub(crate) fn of_floats(self, a: f32, b: f32) -> Option<f32> {
        match self {
            Self::Add => Some(a + b),
            Self::Sub => Some(a - b),
            Self::Mul => Some(a * b),
            Self::Div => Some(a / b),
            Self::Rem | Self::Pow | Self::Min | Self::Max => None,
            Self::And | Self::Or | Self::Xor | Self::Shl | Self::Shr => None,
        }
    }

    /// The operand that leaves the other one unchanged, so that lowering can drop the operation.
    pub(crate) fn identity(self) -> Option<Identity> {
        let (value, on_either_side) = match self {
            // Adding 0.0 would not do: it turns -0.0 into 0.0.
            Self::Add => (-0.0, true),
            Self::Sub | Self::Shl | Self::Shr => (0.0, false),
            Self::Mul => (1.0, true),
            Self::Div => (1.0, false),
            Self::Rem | Self::Pow | Self::Min | Self::Max => return None,
            Self::And | Self::Or | Self::Xor => return None,
        };
        Some(Identity {
            value,
            on_either_side,
        })
    }
}

/// The identity element of a binary function, such as the 1 in `x * 1`.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    value: f32,
    /// If not, it works on the right only: `x - 0` is `x`, but `0 - x` is not.
    pub on_either_side: bool,
}

impl Identity {
    pub(crate) fn is(self, literal: Literal) -> bool {
        [Literal::float(self.value), Literal::Int(self.value as i64)].contains(&literal)
    }
}

/// Greater-than is less-than with the operands swapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
}

/// A function of one element of each operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pointwise {
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    /// Condition, value if true, value if false.
    Select,
    /// To the type of the result.
    Cast,
}

impl Pointwise {
    pub(crate) fn name(self) -> String {
        match self {
            Self::Unary(op) => lowercase(op),
            Self::Binary(op) => lowercase(op),
            Self::Compare(op) => lowercase(op),
            Self::Select | Self::Cast => lowercase(self),
        }
    }

    /// Whether it is defined for operands of this type, a condition aside.
    pub(crate) fn accepts(self, dtype: DataType) -> bool {
        let takes = match self {
            Self::Unary(op) => op.row().takes,
            Self::Binary(op) => op.row().takes,
            Self::Compare(_) | Self::Select | Self::Cast => ANY,
        };
        takes.contains(&dtype.category())
    }

    /// Whether it costs about one instruction, and gives the same bits wherever it is computed.
    pub(crate) fn is_cheap(self) -> bool {
        match self {
            Self::Unary(op) => op.row().cost == Cost::Cheap,
            Self::Binary(op) => op.row().cost == Cost::Cheap,
            Self::Compare(_) | Self::Select | Self::Cast => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reduction {
    Sum,
    Product,
    Min,
    Max,
    /// The first element. A slice would give the same, but as a reduction it fuses wherever the
    /// row's other reductions do, and needs no element if the row is empty.
    First,
}

impl Reduction {
    /// The function that adds one more element to a partial result. `First` never has a second.
    pub(crate) fn combiner(self) -> Binary {
        match self {
            Self::Sum | Self::First => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
        }
    }

    /// The result over no elements. Casts saturate, so an infinity becomes an integer's limit.
    pub(crate) fn identity(self, dtype: DataType) -> Literal {
        match (self, dtype) {
            (Self::Sum | Self::First, _) | (Self::Max, DataType::Bool) => Literal::zero(dtype),
            (Self::Product, _) => Literal::Int(1).cast(dtype),
            (Self::Min, _) => Literal::float(f32::INFINITY).cast(dtype),
            (Self::Max, _) => Literal::float(f32::NEG_INFINITY).cast(dtype),
        }
    }
}

/// How a convolution's or a pooling's window moves along one spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slide {
    pub stride: usize,
    /// Added before the first element, and after the last.
    pub padding: [usize; 2],
    /// The distance between a window's elements: 1 is dense.
    pub dilation: usize,
}

/// The name of a variant, as listings print it.
pub(crate) fn lowercase(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}
