//! ONNX's element types, and single elements of them on the host.

use xpu_codegen::{DataType, MAX_ELEMENTS, MAX_RANK, bf16, f16};

use crate::error::{Result, ensure, error};

/// The names of `TensorProto.DataType`, in the order of their numbers.
const NAMES: &str = "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 double \
    uint32 uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 \
    float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2";

/// Each supported type, with its number in ONNX.
pub(crate) const TYPES: [(i64, DataType); 9] = [
    (1, DataType::F32),
    (2, DataType::U8),
    (3, DataType::I8),
    (6, DataType::I32),
    (7, DataType::I64),
    (9, DataType::Bool),
    (10, DataType::F16),
    (12, DataType::U32),
    (16, DataType::Bf16),
];

/// The type that has this number in ONNX.
pub(crate) fn data_type(code: i64) -> Result<DataType> {
    let found = TYPES.iter().find(|&&(own, _)| own == code);
    found.map(|&(_, dtype)| dtype).ok_or_else(|| {
        let name = usize::try_from(code)
            .ok()
            .and_then(|position| NAMES.split(' ').nth(position));
        match name {
            Some(name) => error!(Unsupported, "the type {name} is not supported"),
            None => error!(Unsupported, "the type {code} is not known"),
        }
    })
}

/// The bytes of a row-major tensor.
pub(crate) fn size_in_bytes(dtype: DataType, shape: &[usize]) -> Result<usize> {
    let rank = shape.len();
    ensure!(
        rank <= MAX_RANK,
        TooLarge,
        "a tensor has at most {MAX_RANK} axes, not {rank}"
    );
    let len = (shape.iter()).fold(1usize, |len, &size| len.saturating_mul(size.max(1)));
    ensure!(
        len <= MAX_ELEMENTS,
        TooLarge,
        "a tensor has at most {MAX_ELEMENTS} elements, and {shape:?} has more"
    );
    Ok(shape.iter().product::<usize>() * dtype.size_in_bytes())
}

/// Each element as one number: an integer or a `Bool` as itself, and a float as the bits of the
/// `f32` that equals it.
pub(crate) fn decode(dtype: DataType, bytes: &[u8]) -> Vec<i64> {
    let element = |own: &[u8]| {
        let mut word = [0; 8];
        word[..own.len()].copy_from_slice(own);
        let bits = i64::from_le_bytes(word);
        match dtype {
            DataType::I8 => i64::from(bits as i8),
            DataType::I32 => i64::from(bits as i32),
            DataType::Bool => i64::from(bits != 0),
            DataType::F16 => of_float(f16::from_bits(bits as u16).to_f32()),
            DataType::Bf16 => of_float(bf16::from_bits(bits as u16).to_f32()),
            _ => bits,
        }
    };
    bytes.chunks(dtype.size_in_bytes()).map(element).collect()
}

/// The inverse of [`decode`]. A float is rounded, and an integer wraps.
pub(crate) fn encode(dtype: DataType, elements: &[i64]) -> Vec<u8> {
    let bits = |&element: &i64| match dtype {
        DataType::F16 => f16::from_f32(to_float(element)).to_bits().into(),
        DataType::Bf16 => bf16::from_f32(to_float(element)).to_bits().into(),
        _ => element,
    };
    let bytes = |bits: i64| bits.to_le_bytes().into_iter().take(dtype.size_in_bytes());
    elements.iter().map(bits).flat_map(bytes).collect()
}

pub(crate) fn of_float(value: f32) -> i64 {
    value.to_bits().into()
}

pub(crate) fn to_float(element: i64) -> f32 {
    f32::from_bits(element as u32)
}
