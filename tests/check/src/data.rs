//! Element types, and tensors on the host.

use std::str::FromStr;

use anyhow::{Error, Result, bail};
use bytemuck::Pod;
use half::{bf16, f16};

use crate::report::skip;

/// How a primitive's tensor is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    F32,
    F16,
    Bf16,
    S32,
    S8,
    U8,
    S4,
    U4,
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.to_lowercase().as_str() {
            "f32" => Self::F32,
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "s32" => Self::S32,
            "s8" => Self::S8,
            "u8" => Self::U8,
            "s4" => Self::S4,
            "u4" => Self::U4,
            "f64" | "f8_e5m2" | "f8_e4m3" | "f4_e2m1" | "f4_e3m0" | "e8m0" => {
                return Err(skip(format!("xpu has no {name}")));
            }
            _ => bail!("`{name}` is not one of f32, f16, bf16, s32, s8, u8, s4, u4"),
        })
    }
}

impl Type {
    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    pub(crate) fn bits(self) -> usize {
        match self {
            Self::F32 | Self::S32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::S8 | Self::U8 => 8,
            Self::S4 | Self::U4 => 4,
        }
    }

    /// The bytes that `count` elements take.
    pub(crate) fn bytes(self, count: usize) -> usize {
        (count * self.bits()).div_ceil(8)
    }

    /// The elements that `bytes` hold.
    pub(crate) fn elements(self, bytes: usize) -> usize {
        bytes.saturating_mul(8) / self.bits()
    }

    /// The largest relative error of rounding to this floating-point type.
    pub(crate) fn roundoff(self) -> f32 {
        match self {
            Self::F16 => f16::EPSILON.to_f32() / 2.0,
            Self::Bf16 => bf16::EPSILON.to_f32() / 2.0,
            _ => f32::EPSILON / 2.0,
        }
    }

    /// The lowest finite value.
    pub(crate) fn lowest(self) -> f32 {
        match self {
            Self::F16 => f16::MIN.to_f32(),
            Self::Bf16 => bf16::MIN.to_f32(),
            _ => self.round(f32::MIN),
        }
    }

    /// The smallest positive value that is normal once it is an `f32`.
    pub(crate) fn smallest(self) -> f32 {
        match self {
            Self::F16 => f16::MIN_POSITIVE_SUBNORMAL.to_f32(),
            Self::F32 | Self::Bf16 => f32::MIN_POSITIVE,
            Self::S32 | Self::S8 | Self::U8 | Self::S4 | Self::U4 => 1.0,
        }
    }

    /// The nearest value of this type, ties to even. Integers saturate.
    pub(crate) fn round(self, x: f32) -> f32 {
        match self {
            Self::F32 => x,
            Self::F16 => f16::from_f32(x).to_f32(),
            Self::Bf16 => bf16::from_f32(x).to_f32(),
            Self::S32 => x.round_ties_even() as i32 as f32,
            Self::S8 => f32::from(x.round_ties_even() as i8),
            Self::U8 => f32::from(x.round_ties_even() as u8),
            Self::S4 => Self::S8.round(x).clamp(-8.0, 7.0),
            Self::U4 => Self::U8.round(x).min(15.0),
        }
    }

    /// What fills memory that must not be read: NaN where the type has one.
    pub(crate) fn poison(self) -> f32 {
        if self.is_float() {
            f32::NAN
        } else {
            self.round(91.0)
        }
    }

    pub(crate) fn encode(self, values: &[f32]) -> Vec<u8> {
        match self {
            Self::F32 => bytemuck::cast_slice(values).to_vec(),
            Self::F16 => to_bytes(values, f16::from_f32),
            Self::Bf16 => to_bytes(values, bf16::from_f32),
            Self::S32 => to_bytes(values, |x| x as i32),
            Self::S8 => to_bytes(values, |x| x as i8),
            Self::U8 => to_bytes(values, |x| x as u8),
            Self::S4 | Self::U4 => {
                let nibble = |x: &f32| *x as i8 as u8 & 15;
                let byte = |pair: &[f32]| nibble(&pair[0]) | pair.get(1).map_or(0, nibble) << 4;
                values.chunks(2).map(byte).collect()
            }
        }
    }

    pub(crate) fn decode(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::F32 => from_bytes(bytes, |x: f32| x),
            Self::F16 => from_bytes(bytes, f16::to_f32),
            Self::Bf16 => from_bytes(bytes, bf16::to_f32),
            Self::S32 => from_bytes(bytes, |x: i32| x as f32),
            Self::S8 => from_bytes(bytes, |x: i8| f32::from(x)),
            Self::U8 => from_bytes(bytes, |x: u8| f32::from(x)),
            Self::S4 => (bytes
                .iter()
                .flat_map(|&x| [(x << 4) as i8 >> 4, x as i8 >> 4]))
            .map(f32::from)
            .collect(),
            Self::U4 => (bytes.iter().flat_map(|&x| [x & 15, x >> 4]))
                .map(f32::from)
                .collect(),
        }
    }
}

pub(crate) fn to_bytes<V: Copy, T: Pod>(values: &[V], convert: impl Fn(V) -> T) -> Vec<u8> {
    let mut bytes = vec![0; values.len() * size_of::<T>()];
    for (bytes, &value) in bytes.chunks_exact_mut(size_of::<T>()).zip(values) {
        bytes.copy_from_slice(bytemuck::bytes_of(&convert(value)));
    }
    bytes
}

pub(crate) fn from_bytes<V, T: Pod>(bytes: &[u8], convert: impl Fn(T) -> V) -> Vec<V> {
    let elements = bytes.chunks_exact(size_of::<T>());
    elements
        .map(|bytes| convert(bytemuck::pod_read_unaligned(bytes)))
        .collect()
}

/// A row-major tensor.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Tensor<T = f32> {
    pub(crate) dims: Vec<usize>,
    pub(crate) values: Vec<T>,
}

impl<T: Copy> Tensor<T> {
    /// Element `i` is `element(i)`.
    pub(crate) fn from_fn(dims: &[usize], element: impl FnMut(usize) -> T) -> Self {
        Self {
            dims: dims.to_vec(),
            values: (0..dims.iter().product()).map(element).collect(),
        }
    }

    pub(crate) fn map<U>(&self, f: impl Fn(T) -> U) -> Tensor<U> {
        Tensor {
            dims: self.dims.clone(),
            values: self.values.iter().map(|&x| f(x)).collect(),
        }
    }

    pub(crate) fn zip<U: Copy, V>(&self, other: &Tensor<U>, f: impl Fn(T, U) -> V) -> Tensor<V> {
        assert_eq!(self.dims, other.dims);
        let values = self
            .values
            .iter()
            .zip(&other.values)
            .map(|(&a, &b)| f(a, b));
        Tensor {
            dims: self.dims.clone(),
            values: values.collect(),
        }
    }

    /// Element `index` of the result is at `start + index · strides` here.
    pub(crate) fn view(&self, dims: &[usize], strides: &[usize], start: usize) -> Self {
        let (mut index, mut at) = (vec![0; dims.len()], start);
        Self::from_fn(dims, |_| {
            let value = self.values[at];
            for axis in (0..dims.len()).rev() {
                index[axis] += 1;
                at += strides[axis];
                if index[axis] < dims[axis] {
                    break;
                }
                at -= strides[axis] * std::mem::take(&mut index[axis]);
            }
            value
        })
    }

    /// Broadcasts as NumPy does.
    pub(crate) fn expand(&self, dims: &[usize]) -> Self {
        let mut steps = vec![0; dims.len() - self.dims.len()];
        let own = self.dims.iter().zip(strides(&self.dims));
        steps.extend(own.map(|(&size, stride)| if size == 1 { 0 } else { stride }));
        self.view(dims, &steps, 0)
    }
}

/// Row-major strides.
pub(crate) fn strides(dims: &[usize]) -> Vec<usize> {
    (1..=dims.len())
        .map(|axis| dims[axis..].iter().product())
        .collect()
}

/// The row-major index of element `position`.
pub(crate) fn index_of(position: usize, dims: &[usize]) -> Vec<usize> {
    dims.iter()
        .zip(strides(dims))
        .map(|(size, stride)| position / stride % size)
        .collect()
}
