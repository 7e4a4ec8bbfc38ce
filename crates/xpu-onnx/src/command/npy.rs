//! NumPy's `.npy` files.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::{AutoSerialize, DType, Deserialize, NpyFile, TypeChar, WriteOptions, WriterBuilder};
use xpu_onnx::{DataType, HostTensor, bf16, f16};

use crate::numbers::{self, Number};

/// Converts to `wanted`, since NumPy's default types are seldom a model's.
pub(crate) fn read(path: &Path, wanted: Option<DataType>) -> Result<HostTensor> {
    let bytes = fs::read(path)?;
    let file = NpyFile::new(&bytes[..]).context("it is not a .npy file")?;
    let DType::Plain(kind) = file.dtype() else {
        bail!("its elements are records, not numbers");
    };
    let present = file.len().checked_mul(kind.size_field());
    ensure!(
        present.is_some_and(|len| len <= bytes.len() as u64),
        "it is cut off"
    );
    let shape: Vec<usize> = file.shape().iter().map(|&size| size as usize).collect();
    let strides: Vec<usize> = file
        .strides()
        .iter()
        .map(|&stride| stride as usize)
        .collect();
    let (dtype, stored) = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Float, 2) => (DataType::F16, floats::<f16>(file)?),
        (TypeChar::Float, 4) => (DataType::F32, floats::<f32>(file)?),
        (TypeChar::Float, 8) => (DataType::F32, floats::<f64>(file)?),
        (TypeChar::Bool, 1) => (DataType::Bool, integers::<bool>(file)?),
        (TypeChar::Int, 1) => (DataType::I8, integers::<i8>(file)?),
        (TypeChar::Int, 2) => (DataType::I32, integers::<i16>(file)?),
        (TypeChar::Int, 4) => (DataType::I32, integers::<i32>(file)?),
        (TypeChar::Int, 8) => (DataType::I64, integers::<i64>(file)?),
        (TypeChar::Uint, 1) => (DataType::U8, integers::<u8>(file)?),
        (TypeChar::Uint, 2) => (DataType::U32, integers::<u16>(file)?),
        (TypeChar::Uint, 4) => (DataType::U32, integers::<u32>(file)?),
        (TypeChar::Uint, 8) => (DataType::I64, integers::<u64>(file)?),
        _ => bail!("its type {kind} is not supported"),
    };
    // NumPy saves a transposed array in column-major order.
    let element = |mut position: usize| {
        let mut offset = 0;
        for (size, stride) in shape.iter().zip(&strides).rev() {
            (offset, position) = (offset + position % size * stride, position / size);
        }
        stored(offset)
    };
    let elements = (0..shape.iter().product()).map(element);
    numbers::tensor(wanted.unwrap_or(dtype), &shape, elements)
}

/// Gives the number at each position of a file.
type Stored = Box<dyn Fn(usize) -> Number>;

fn floats<T: Deserialize + Copy + Into<f64> + 'static>(file: NpyFile<&[u8]>) -> Result<Stored> {
    let all: Vec<T> = file.into_vec().context("it is cut off")?;
    Ok(Box::new(move |at| Number::Float(all[at].into())))
}

fn integers<T: Deserialize + Copy + Into<i128> + 'static>(file: NpyFile<&[u8]>) -> Result<Stored> {
    let all: Vec<T> = file.into_vec().context("it is cut off")?;
    Ok(Box::new(move |at| Number::Integer(all[at].into())))
}

/// NumPy has no `bf16`, so that is written as `f32`.
pub(crate) fn write(path: &Path, tensor: &HostTensor) -> Result<()> {
    fn of<T: AutoSerialize>(path: &Path, shape: &[usize], all: Vec<T>) -> Result<()> {
        let shape: Vec<u64> = shape.iter().map(|&size| size as u64).collect();
        let options = WriteOptions::new().default_dtype().shape(&shape);
        let mut writer = options
            .writer(BufWriter::new(File::create(path)?))
            .begin_nd()?;
        writer.extend(all)?;
        Ok(writer.finish()?)
    }
    let shape = tensor.shape();
    match tensor.data_type() {
        DataType::F32 => of::<f32>(path, shape, tensor.to_vec()?),
        DataType::F16 => of::<f16>(path, shape, tensor.to_vec()?),
        DataType::Bf16 => of(
            path,
            shape,
            tensor.to_vec()?.into_iter().map(bf16::to_f32).collect(),
        ),
        DataType::I8 => of::<i8>(path, shape, tensor.to_vec()?),
        DataType::I32 => of::<i32>(path, shape, tensor.to_vec()?),
        DataType::I64 => of::<i64>(path, shape, tensor.to_vec()?),
        DataType::U8 => of::<u8>(path, shape, tensor.to_vec()?),
        DataType::U32 => of::<u32>(path, shape, tensor.to_vec()?),
        DataType::Bool => of(
            path,
            shape,
            tensor.as_bytes().iter().map(|&own| own != 0).collect(),
        ),
        other => bail!("cannot write a tensor of {other}"),
    }
}
