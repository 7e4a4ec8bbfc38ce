//! A tensor's elements as numbers, whatever its type is.

use std::fmt;

use anyhow::{Context, Result, bail};
use xpu_onnx::{DataType, Element, HostTensor, bf16, f16};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Integer(i128),
    Float(f64),
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(number) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{:?}", number as f32),
        }
    }
}

impl Number {
    pub(crate) fn float(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Float(number) => number,
        }
    }

    fn whole<T: TryFrom<i128>>(self) -> Option<T> {
        match self {
            Self::Integer(number) => number.try_into().ok(),
            Self::Float(number) if number.fract() == 0.0 => (number as i128).try_into().ok(),
            Self::Float(_) => None,
        }
    }
}

pub(crate) fn numbers(tensor: &HostTensor) -> Result<Box<dyn Iterator<Item = Number>>> {
    fn floats<T: Element + Into<f64>>(all: Vec<T>) -> Box<dyn Iterator<Item = Number>> {
        Box::new(all.into_iter().map(|own| Number::Float(own.into())))
    }
    fn integers<T: Element + Into<i128>>(all: Vec<T>) -> Box<dyn Iterator<Item = Number>> {
        Box::new(all.into_iter().map(|own| Number::Integer(own.into())))
    }
    Ok(match tensor.data_type() {
        DataType::F32 => floats::<f32>(tensor.to_vec()?),
        DataType::F16 => floats::<f16>(tensor.to_vec()?),
        DataType::Bf16 => floats::<bf16>(tensor.to_vec()?),
        DataType::I8 => integers::<i8>(tensor.to_vec()?),
        DataType::I32 => integers::<i32>(tensor.to_vec()?),
        DataType::I64 => integers::<i64>(tensor.to_vec()?),
        DataType::U8 | DataType::Bool => integers::<u8>(tensor.to_vec()?),
        DataType::U32 => integers::<u32>(tensor.to_vec()?),
        other => bail!("cannot read a tensor of {other}"),
    })
}

/// A float is rounded to the type. An integer type must hold every number exactly.
pub(crate) fn tensor(
    dtype: DataType,
    shape: &[usize],
    numbers: impl Iterator<Item = Number>,
) -> Result<HostTensor> {
    let mut bytes = Vec::new();
    let len = (shape.iter()).try_fold(dtype.size_in_bytes(), |len, &size| len.checked_mul(size));
    (len.and_then(|len| bytes.try_reserve_exact(len).ok()))
        .with_context(|| format!("{dtype}{shape:?} does not fit in memory"))?;
    for number in numbers {
        let mut put = |own: &[u8]| bytes.extend_from_slice(own);
        let written = match dtype {
            DataType::F32 => Some((number.float() as f32).to_le_bytes()).map(|own| put(&own)),
            DataType::F16 => Some(f16::from_f64(number.float()).to_le_bytes()).map(|own| put(&own)),
            DataType::Bf16 => {
                Some(bf16::from_f64(number.float()).to_le_bytes()).map(|own| put(&own))
            }
            DataType::I8 => number.whole().map(|own: i8| put(&own.to_le_bytes())),
            DataType::I32 => number.whole().map(|own: i32| put(&own.to_le_bytes())),
            DataType::I64 => number.whole().map(|own: i64| put(&own.to_le_bytes())),
            DataType::U8 => number.whole().map(|own: u8| put(&[own])),
            DataType::U32 => number.whole().map(|own: u32| put(&own.to_le_bytes())),
            DataType::Bool => number
                .whole()
                .filter(|&own| own < 2)
                .map(|own: u8| put(&[own])),
            _ => None,
        };
        written.with_context(|| format!("{dtype} cannot hold {number}"))?;
    }
    Ok(HostTensor::from_bytes(bytes, dtype, shape)?)
}
