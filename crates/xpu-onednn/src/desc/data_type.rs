//! The types of a tensor's elements, and the Rust types that match them.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// How one element is stored. Arithmetic is always done in `f32`.
///
/// ```
/// use xpu_onednn::DataType;
///
/// assert_eq!("bf16".parse::<DataType>()?.size_in_bytes(), 2);
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision. The device need not have `cl_khr_fp16`.
    F16,
    /// bfloat16: the upper half of an `f32`.
    Bf16,
    /// Signed 32-bit integer, which is written `s32`, as in oneDNN.
    I32,
    /// Signed 8-bit integer, which is written `s8`, as in oneDNN.
    I8,
    /// Unsigned 8-bit integer.
    U8,
    /// Signed 4-bit integer, which is written `s4`, as in oneDNN. It is stored as [`U4`](Self::U4) is.
    I4,
    /// Unsigned 4-bit integer. A byte holds two elements, the even one in its low four bits, and a
    /// memory is read and written as those bytes. Only matmul and reorder take 4-bit tensors.
    U4,
}

impl DataType {
    pub(crate) const ALL: [Self; 8] = [
        Self::F32,
        Self::F16,
        Self::Bf16,
        Self::I32,
        Self::I8,
        Self::U8,
        Self::I4,
        Self::U4,
    ];

    /// The size of one element, rounded up to a whole byte.
    pub const fn size_in_bytes(self) -> usize {
        self.size_in_bits().div_ceil(8)
    }

    /// The size of one element.
    pub const fn size_in_bits(self) -> usize {
        match self {
            Self::F32 | Self::I32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::I8 | Self::U8 => 8,
            Self::I4 | Self::U4 => 4,
        }
    }

    /// Whether two elements share a byte.
    pub(crate) const fn is_packed(self) -> bool {
        self.size_in_bits() == 4
    }

    /// Whether this is `F32`, `F16` or `Bf16`.
    pub const fn is_float(self) -> bool {
        match self {
            Self::F32 | Self::F16 | Self::Bf16 => true,
            Self::I32 | Self::I8 | Self::U8 | Self::I4 | Self::U4 => false,
        }
    }

    /// The number that stands for this type in kernels: its value in the enum of `cl/types.cl`.
    /// A new type also needs a case in each `switch` of that file, and a place in [`Self::ALL`].
    pub(crate) const fn code(self) -> u32 {
        match self {
            Self::F32 => 0,
            Self::F16 => 1,
            Self::Bf16 => 2,
            Self::I32 => 3,
            Self::I8 => 4,
            Self::U8 => 5,
            Self::I4 => 7,
            Self::U4 => 8,
        }
    }

    const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::I32 => "s32",
            Self::I8 => "s8",
            Self::U8 => "u8",
            Self::I4 => "s4",
            Self::U4 => "u4",
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DataType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |data_type: &Self| data_type.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            Error::invalid(format!(
                "unknown data type {text:?}: expected one of {known}"
            ))
        })
    }
}

/// The Rust type of a [`DataType`]. Sealed.
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// The data type that stores this Rust type.
    const DATA_TYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $data_type:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DATA_TYPE: DataType = DataType::$data_type;
        }
    )*};
}
elements!(f32 => F32, half::f16 => F16, half::bf16 => Bf16, i32 => I32, i8 => I8, u8 => U8);
