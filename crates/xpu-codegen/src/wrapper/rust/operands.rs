//! Support code that is copied only into Rust wrappers that call primitives.

use xpu_core::{View, ViewMut};
use xpu_onednn::{DataType, Memory, MemoryDesc};

use super::support::{Error, convert};

impl From<xpu_onednn::Error> for Error {
    fn from(error: xpu_onednn::Error) -> Self {
        match error.runtime() {
            Some(cause) => Self::Runtime(cause.clone()),
            None => Self::Primitive(Box::new(error)),
        }
    }
}

fn describe(data_type: DataType, dims: &[i64], strides: &[i64]) -> Result<MemoryDesc, Error> {
    let all = |sizes: &[i64]| {
        sizes
            .iter()
            .copied()
            .map(convert)
            .collect::<Result<Vec<usize>, _>>()
    };
    Ok(MemoryDesc::strided(all(dims)?, data_type, all(strides)?)?)
}

pub(super) fn read<'a>(
    bytes: View<'a, u8>,
    data_type: DataType,
    dims: &[i64],
    strides: &[i64],
    offset: i64,
) -> Result<Memory<'a>, Error> {
    let desc = describe(data_type, dims, strides)?;
    let offset: usize = if desc.is_empty() { 0 } else { convert(offset)? };
    Ok(Memory::from_view(
        &desc,
        bytes.slice(offset * data_type.size_in_bytes()..)?,
    )?)
}

pub(super) fn written<'a>(
    bytes: impl Into<ViewMut<'a, u8>>,
    data_type: DataType,
    dims: &[i64],
    strides: &[i64],
) -> Result<Memory<'a>, Error> {
    Ok(Memory::from_view_mut(
        &describe(data_type, dims, strides)?,
        bytes.into(),
    )?)
}
