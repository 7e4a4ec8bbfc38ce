//! Element types, and single values of them.

use std::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// Signed, 32 bits.
    I32,
    /// Signed, 64 bits.
    I64,
    /// Unsigned, 8 bits.
    U8,
    /// Held in buffers of `u8`: any byte but 0 reads as true, and true is written as 1.
    Bool,
    /// Signed, 8 bits.
    I8,
    /// Unsigned, 32 bits.
    U32,
}

impl DataType {
    /// The bytes that one element takes.
    pub fn size_in_bytes(self) -> usize {
        match self {
            Self::I64 => 8,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether this is `F32`, `F16` or `Bf16`.
    pub fn is_float(self) -> bool {
        self.category() == Category::Float
    }

    /// Whether this is `I8`, `I32`, `I64`, `U8` or `U32`.
    pub fn is_integer(self) -> bool {
        self.category() == Category::Integer
    }

    pub(crate) fn category(self) -> Category {
        match self {
            Self::F32 | Self::F16 | Self::Bf16 => Category::Float,
            Self::I8 | Self::I32 | Self::I64 | Self::U8 | Self::U32 => Category::Integer,
            Self::Bool => Category::Bool,
        }
    }

    /// The element type of the buffers that hold this type.
    pub(crate) fn stored_as(self) -> Self {
        if self == Self::Bool { Self::U8 } else { self }
    }
}

/// The families of types, which decide what operations a type has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Category {
    Float,
    Integer,
    Bool,
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

pub(crate) mod sealed {
    #[allow(unreachable_pub)]
    pub trait Sealed {}
}

/// A Rust type that buffers of tensor elements hold.
pub trait Element: bytemuck::Pod + fmt::Debug + Send + Sync + sealed::Sealed {
    /// The matching element type.
    const DATA_TYPE: DataType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$dtype;
        }
    )*};
}
elements!(
    f32 => F32, f16 => F16, bf16 => Bf16, i8 => I8, i32 => I32, i64 => I64, u8 => U8, u32 => U32
);

/// One value of any type. A float is kept as the bits of an `f32`, so that values can be hashed;
/// `Bool` is the integer 0 or 1.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Literal {
    Float(u32),
    Int(i64),
}

impl Literal {
    pub(crate) fn float(value: f32) -> Self {
        Self::Float(value.to_bits())
    }

    pub(crate) fn zero(dtype: DataType) -> Self {
        Self::Int(0).cast(dtype)
    }

    pub(crate) fn to_f32(self) -> f32 {
        match self {
            Self::Float(bits) => f32::from_bits(bits),
            Self::Int(value) => value as f32,
        }
    }

    /// Converts as [`Tensor::cast`](crate::Tensor::cast) does.
    pub(crate) fn cast(self, to: DataType) -> Self {
        let float = self.to_f32();
        match (self, to) {
            (_, DataType::F32) => Self::float(float),
            (_, DataType::F16) => Self::float(f16::from_f32(float).to_f32()),
            (_, DataType::Bf16) => Self::float(bf16::from_f32(float).to_f32()),
            (_, DataType::Bool) => Self::Int((float != 0.0).into()),
            (Self::Float(_), DataType::I32) => Self::Int((float as i32).into()),
            (Self::Float(_), DataType::I64) => Self::Int(float as i64),
            (Self::Float(_), DataType::U8) => Self::Int((float as u8).into()),
            (Self::Float(_), DataType::I8) => Self::Int((float as i8).into()),
            (Self::Float(_), DataType::U32) => Self::Int((float as u32).into()),
            (Self::Int(value), DataType::I32) => Self::Int((value as i32).into()),
            (Self::Int(_), DataType::I64) => self,
            (Self::Int(value), DataType::U8) => Self::Int((value as u8).into()),
            (Self::Int(value), DataType::I8) => Self::Int((value as i8).into()),
            (Self::Int(value), DataType::U32) => Self::Int((value as u32).into()),
        }
    }

    /// The value of type `dtype` that is stored as the low bits of `bits`.
    pub(crate) fn from_bits(bits: i64, dtype: DataType) -> Self {
        use DataType::{Bf16, Bool, F16, F32, I8, I32, I64, U8, U32};
        match dtype {
            F32 => Self::Float(bits as u32),
            F16 => Self::float(f16::from_bits(bits as u16).to_f32()),
            Bf16 => Self::float(bf16::from_bits(bits as u16).to_f32()),
            I8 | I32 | I64 | U8 | U32 | Bool => Self::Int(bits).cast(dtype),
        }
    }
}

/// Listings print a routine's settings with `Debug`, where a float's bits would pass for its value.
impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(_) => write!(f, "{:?}", self.to_f32()),
            Self::Int(value) => write!(f, "{value}"),
        }
    }
}
