//! One element of any type, as the set of values that it may have.

use std::fmt;

use half::{bf16, f16};
use xpu_codegen::{DataType, Operand};

use super::span::Span;
use crate::data::{from_bytes, to_bytes};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Float(Span),
    /// The lowest and the highest value. `Bool` is 0 or 1.
    Int(i64, i64),
}

impl From<i64> for Cell {
    fn from(x: i64) -> Self {
        Self::Int(x, x)
    }
}

impl From<f32> for Cell {
    fn from(x: f32) -> Self {
        Self::Float(f64::from(x).into())
    }
}

/// The smallest and the largest value of a type that is not a float.
pub(super) fn limits(dtype: DataType) -> (i64, i64) {
    match dtype {
        DataType::I32 => (i32::MIN.into(), i32::MAX.into()),
        DataType::U32 => (0, u32::MAX.into()),
        DataType::I8 => (-128, 127),
        DataType::U8 => (0, 255),
        DataType::Bool => (0, 1),
        _ => (i64::MIN, i64::MAX),
    }
}

/// Keeps the low bits.
pub(super) fn wrap(x: i64, dtype: DataType) -> i64 {
    match dtype {
        DataType::I32 => (x as i32).into(),
        DataType::U32 => (x as u32).into(),
        DataType::I8 => (x as i8).into(),
        DataType::U8 => x & 255,
        DataType::Bool => x & 1,
        _ => x,
    }
}

impl Cell {
    pub(super) fn any(dtype: DataType) -> Self {
        let (low, high) = limits(dtype);
        if dtype.is_float() {
            Self::Float(Span::ANY)
        } else {
            Self::Int(low, high)
        }
    }

    /// A `Bool` that can be false, true, or both.
    pub(super) fn truth(can_be_false: bool, can_be_true: bool) -> Self {
        Self::Int((!can_be_false).into(), can_be_true.into())
    }

    /// The value as an `f32`.
    pub(super) fn span(self) -> Span {
        match self {
            Self::Float(span) => span,
            Self::Int(low, high) => Span {
                low: (low as f32).into(),
                high: (high as f32).into(),
                nan: false,
            },
        }
    }

    /// Integers that are ordered like the lowest and the highest value; `None` for a certain NaN.
    pub(super) fn order(self) -> Option<(i64, i64)> {
        let key = |x: f64| x.abs().to_bits() as i64 * if x < 0.0 { -1 } else { 1 };
        match self {
            Self::Float(span) => (!span.is_nan()).then(|| (key(span.low), key(span.high))),
            Self::Int(low, high) => Some((low, high)),
        }
    }

    /// The value of a certain integer.
    pub(super) fn whole(self) -> Option<i64> {
        match self {
            Self::Int(low, high) if low == high => Some(low),
            _ => None,
        }
    }

    /// Whether one pattern of bits is right, and no other.
    pub(super) fn has_known_bits(self) -> bool {
        match self {
            Self::Float(span) => !span.nan && span.low.to_bits() == span.high.to_bits(),
            Self::Int(low, high) => low == high,
        }
    }

    /// A certain value, as a Rust number.
    pub(super) fn operand<'g>(self) -> Operand<'g> {
        match self {
            Self::Int(value, _) => value.into(),
            Self::Float(span) => if span.nan { f64::NAN } else { span.low }.into(),
        }
    }

    pub(super) fn can_be_nan(self) -> bool {
        matches!(self, Self::Float(span) if span.nan)
    }

    pub(super) fn hull(self, other: Self) -> Self {
        match (self, other) {
            (Self::Int(a, b), Self::Int(c, d)) => Self::Int(a.min(c), b.max(d)),
            _ => Self::Float(self.span().hull(other.span())),
        }
    }

    /// The larger or the smaller; NaN if either is.
    pub(super) fn extreme(self, other: Self, largest: bool) -> Self {
        match (self, other) {
            (Self::Int(a, b), Self::Int(c, d)) if largest => Self::Int(a.max(c), b.max(d)),
            (Self::Int(a, b), Self::Int(c, d)) => Self::Int(a.min(c), b.min(d)),
            _ => {
                let pick = |a: f64, b: f64| {
                    if a.is_nan() || (!b.is_nan() && (a > b) == largest) {
                        a
                    } else {
                        b
                    }
                };
                Self::Float(
                    self.span()
                        .zip(other.span(), |a, b| pick(a, b).into())
                        .either_zero(),
                )
            }
        }
    }

    /// Converts as `Tensor::cast` is documented to.
    pub(super) fn cast(self, to: DataType) -> Self {
        let (min, max) = limits(to);
        match (self, to) {
            (_, DataType::F32) => Self::Float(self.span()),
            (_, DataType::F16) => {
                Self::Float(self.span().monotonic(|x| f16::from_f32(x as f32).into()))
            }
            (_, DataType::Bf16) => {
                Self::Float(self.span().monotonic(|x| bf16::from_f32(x as f32).into()))
            }
            (_, DataType::Bool) => {
                let Span { low, high, nan } = self.span();
                Self::truth(low <= 0.0 && 0.0 <= high, nan || low != 0.0 || high != 0.0)
            }
            (Self::Float(span), _) if span.is_nan() => 0.into(),
            (Self::Float(span), _) => {
                let whole = Self::Int(
                    (span.low as i64).clamp(min, max),
                    (span.high as i64).clamp(min, max),
                );
                if span.nan {
                    whole.hull(0.into())
                } else {
                    whole
                }
            }
            (Self::Int(low, high), _) if low == high => wrap(low, to).into(),
            (Self::Int(low, high), _) if min <= low && high <= max => self,
            _ => Self::any(to),
        }
    }

    /// Whether `got`, a single value, is one of this cell's. The sign of a zero is not compared.
    pub(super) fn admits(self, got: Self) -> bool {
        match (self.order(), got.order()) {
            (_, None) => self.can_be_nan(),
            (Some((low, high)), Some((got, _))) => low <= got && got <= high,
            (None, Some(_)) => false,
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(low, high) if low == high => write!(f, "{low}"),
            Self::Int(low, high) => write!(f, "{low}..={high}"),
            Self::Float(span) if span.is_nan() => f.write_str("NaN"),
            Self::Float(Span { low, high, nan }) => {
                write!(f, "{:e}", low as f32)?;
                if low != high {
                    write!(f, "..={:e}", high as f32)?;
                }
                f.write_str(if nan { " or NaN" } else { "" })
            }
        }
    }
}

/// The bytes of cells that each hold one value.
pub(super) fn encode(cells: &[Cell], dtype: DataType) -> Vec<u8> {
    let float = |cell: Cell| {
        if cell.can_be_nan() {
            f32::NAN
        } else {
            cell.span().low as f32
        }
    };
    let int = |cell: Cell| cell.order().map_or(0, |(low, _)| low);
    match dtype {
        DataType::F32 => to_bytes(cells, float),
        DataType::F16 => to_bytes(cells, |cell| f16::from_f32(float(cell))),
        DataType::Bf16 => to_bytes(cells, |cell| bf16::from_f32(float(cell))),
        DataType::I32 | DataType::U32 => to_bytes(cells, |cell| int(cell) as i32),
        DataType::I64 => to_bytes(cells, int),
        // Any byte but 0 must read as true.
        DataType::Bool => to_bytes(cells, |cell| int(cell) as u8 * 6),
        _ => to_bytes(cells, |cell| int(cell) as u8),
    }
}

pub(super) fn decode(bytes: &[u8], dtype: DataType) -> Vec<Cell> {
    match dtype {
        DataType::F32 => from_bytes(bytes, |x: f32| x.into()),
        DataType::F16 => from_bytes(bytes, |x: f16| x.to_f32().into()),
        DataType::Bf16 => from_bytes(bytes, |x: bf16| x.to_f32().into()),
        DataType::I32 => from_bytes(bytes, |x: i32| i64::from(x).into()),
        DataType::I64 => from_bytes(bytes, |x: i64| x.into()),
        DataType::U32 => from_bytes(bytes, |x: u32| i64::from(x).into()),
        DataType::I8 => from_bytes(bytes, |x: i8| i64::from(x).into()),
        _ => from_bytes(bytes, |x: u8| i64::from(x).into()),
    }
}

/// Evaluates `$body` with `$element` as the Rust type that stores `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $element:ident => $body:expr) => {
        with_element!($dtype, $element, $body; F32 f32, F16 half::f16, Bf16 half::bf16, I32 i32, I64 i64, I8 i8, U32 u32)
    };
    ($dtype:expr, $element:ident, $body:expr; $($variant:ident $rust:ty),*) => {
        match $dtype {
            $(xpu_codegen::DataType::$variant => {
                type $element = $rust;
                $body
            })*
            _ => {
                type $element = u8;
                $body
            }
        }
    };
}
pub(super) use with_element;
