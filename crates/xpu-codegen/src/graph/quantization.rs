//! Conversion between floats and the integer codes that stand for them, element by element.

use super::recorder::Edit;
use super::tensor::Tensor;
use crate::dtype::DataType::{self, Bf16, Bool, F16, F32, I8, I32, I64, U8, U32};
use crate::error::{Error, Result};
use crate::id::GraphNodeId;

/// An integer type that codes may have.
#[derive(Clone, Copy)]
struct Codes {
    /// A type that holds the difference of any two.
    wide: DataType,
    min: i64,
    max: i64,
}

impl Codes {
    /// The codes that go with `zero_point`. Requires that it and the float `scale` broadcast with `x`.
    fn of(edit: &Edit<'_>, [x, scale, zero_point]: [GraphNodeId; 3]) -> Result<Self> {
        edit.common_float(&[scale])?;
        let shape = edit.broadcast(&edit.shape(x), &edit.shape(scale))?;
        edit.broadcast(&shape, &edit.shape(zero_point))?;
        let (wide, min, max) = match edit.dtype(zero_point) {
            I8 => (I32, i8::MIN.into(), i8::MAX.into()),
            U8 => (I32, 0, u8::MAX.into()),
            I32 => (I64, i32::MIN.into(), i32::MAX.into()),
            U32 => (I64, 0, u32::MAX.into()),
            dtype @ (F32 | F16 | Bf16 | I64 | Bool) => {
                return Err(Error::graph(format!(
                    "the zero point is {dtype}, not an integer of 8 or 32 bits"
                )));
            }
        };
        Ok(Self { wide, min, max })
    }
}

/// Affine quantisation. The scale has any float type, and the zero point is `I8`, `U8`, `I32` or `U32`.
/// Both broadcast, so a scale for each channel of an image has the shape `[channels, 1, 1]`.
impl Tensor<'_> {
    /// The codes of floats: `round(self / scale) + zero_point`, saturated to the zero point's type.
    ///
    /// The quotient is an `f32`, and a tie rounds to the even number. NaN gives the zero point.
    ///
    /// ```
    /// # use xpu_codegen::{DataType, Graph};
    /// let graph = Graph::new();
    /// let x = graph.input("x", DataType::F32, [8, 64]);
    /// let (scale, zero) = (x.abs().max_keepdim(-1) / 127.0, graph.full(0, DataType::I8, ()));
    /// let codes = x.quantize(scale, zero);
    /// graph.output("error", codes.dequantize(scale, zero) - x);
    /// assert_eq!(codes.data_type(), DataType::I8);
    /// ```
    #[track_caller]
    pub fn quantize(self, scale: Self, zero_point: Self) -> Self {
        let mut codes = None;
        let x = self.derive("quantize", |edit, x| {
            edit.common_float(&[x])?;
            codes = Some(Codes::of(
                edit,
                [x, scale.node(edit)?, zero_point.node(edit)?],
            )?);
            Ok(x)
        });
        let Some(Codes { wide, min, max }) = codes else {
            return x;
        };
        // Any more steps than this saturate from every zero point, and could overflow the sum.
        let most = max - min + 1;
        let steps = (x.cast(F32) / scale.cast(F32)).round().clamp(-most, most);
        let unsaturated = steps.cast(wide) + zero_point.cast(wide);
        unsaturated.clamp(min, max).cast(zero_point.data_type())
    }

    /// The floats that codes of the zero point's type stand for: `(self - zero_point) * scale`, in the
    /// scale's type. The difference does not wrap, and is multiplied as an `f32`.
    #[track_caller]
    pub fn dequantize(self, scale: Self, zero_point: Self) -> Self {
        let mut codes = None;
        let x = self.derive("dequantize", |edit, x| {
            let (scale, zero_point) = (scale.node(edit)?, zero_point.node(edit)?);
            edit.common_dtype(&[x, zero_point])?;
            codes = Some(Codes::of(edit, [x, scale, zero_point])?);
            Ok(x)
        });
        let Some(Codes { wide, .. }) = codes else {
            return x;
        };
        let steps = x.cast(wide) - zero_point.cast(wide);
        (steps.cast(F32) * scale.cast(F32)).cast(scale.data_type())
    }
}
