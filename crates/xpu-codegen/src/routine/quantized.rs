//! Matrix multiplication with quantised weights.

use xpu_onednn::{Arg, Args, Engine, Memory, MemoryDesc, Stream};

use super::matmul::merge_batch;
use super::{
    Absorbs, Arguments, BiasAxis, Definition, Executable, OperandSpec, RustPrimitive, Signature,
    TorchSetting, TypeRule, WeightEncoding,
};
use crate::dtype::DataType;
use crate::error::Result;
use crate::layout::Layout;

/// The integers that a [`Quantized`](crate::Quantized) matrix is stored in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QuantizedType {
    /// 0 to 15, two in a byte.
    U4,
    /// -8 to 7 in two's complement, two in a byte.
    I4,
    /// 0 to 255.
    U8,
    /// -128 to 127 in two's complement.
    I8,
}

impl QuantizedType {
    /// The bits of one code.
    pub fn bits(self) -> usize {
        match self {
            Self::U4 | Self::I4 => 4,
            Self::U8 | Self::I8 => 8,
        }
    }

    pub(crate) fn per_byte(self) -> usize {
        8 / self.bits()
    }

    pub(crate) fn is_signed(self) -> bool {
        matches!(self, Self::I4 | Self::I8)
    }

    /// By how much flipping its sign bit raises a code, which is then unsigned.
    pub(crate) fn excess(self) -> usize {
        usize::from(self.is_signed()) << (self.bits() - 1)
    }

    fn in_library(self) -> xpu_onednn::DataType {
        match self {
            Self::U4 => xpu_onednn::DataType::U4,
            Self::I4 => xpu_onednn::DataType::I4,
            Self::U8 => xpu_onednn::DataType::U8,
            Self::I8 => xpu_onednn::DataType::I8,
        }
    }
}

/// `[batch.., m, k]` times weights whose codes are bytes of shape `[n, bytes]`. Their scales and zero
/// points are `[groups, n]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct QuantizedMatmul(pub QuantizedType);

impl QuantizedMatmul {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "quantized_matmul",
        operands: &[
            OperandSpec::new(Arg::Src(0), TypeRule::FLOAT),
            OperandSpec {
                takes_result_rank: false,
                needs_row_major: true,
                ..OperandSpec::new(Arg::Weights, TypeRule::OneOf(&[DataType::U8]))
            },
            OperandSpec::new(Arg::WeightsScales, TypeRule::FLOAT),
            OperandSpec {
                optional: true,
                ..OperandSpec::new(Arg::WeightsZeroPoints, TypeRule::FLOAT)
            },
        ],
        results: &[TypeRule::SameAs(Arg::Src(0))],
        absorbs: Absorbs {
            casts_to: &[DataType::F32],
            ..Absorbs::gemm_epilogue(BiasAxis::Columns)
        },
        empty_operand_gives_zeros: true,
        has_torch_function: false,
    };
}

impl Definition for QuantizedMatmul {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let (src, bytes) = (&descs[Arg::Src(0)], descs[Arg::Weights].dims());
        let matrix = [bytes[1] * self.0.per_byte(), bytes[0]];
        let dims = [&vec![1; src.rank() - 2][..], &matrix].concat();
        let codes = MemoryDesc::new(matrix, self.0.in_library(), "ba")?.reshape(dims)?;
        let mut builder = xpu_onednn::Matmul::builder(src, &codes, &descs.results[0])
            .weights_scales(&descs[Arg::WeightsScales])
            .post_ops(descs.library_post_ops());
        if let Some(zero_points) = descs.get(Arg::WeightsZeroPoints) {
            builder = builder.weights_zero_points(zero_points);
        }
        if let Some(bias) = descs.get(Arg::Bias) {
            builder = builder.bias(bias);
        }
        let matmul = builder.build(engine)?;
        Ok(Box::new(OnCodes { matmul, codes }))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let mut primitive = variables.rust_primitive("Matmul", &[Arg::Src(0), Arg::Weights]);
        let (src, bytes) = (&variables[Arg::Src(0)], &variables[Arg::Weights]);
        let (per_byte, code_type) = (self.0.per_byte(), self.0.in_library());
        primitive.builder = format!(
            "let (bytes, per_byte) = ({bytes}.desc().dims(), {per_byte});\n\
             let matrix = [bytes[1] * per_byte, bytes[0]];\n\
             let dims = [&vec![1; {src}.desc().rank() - 2][..], &matrix].concat();\n\
             let codes = dnn::MemoryDesc::new(matrix, dnn::DataType::{code_type:?}, \"ba\")?;\n\
             let {bytes} = {bytes}.view(&codes.reshape(dims)?)?;\n{}",
            primitive.builder
        );
        let settings = [
            variables.rust_optional("weights_scales", Arg::WeightsScales),
            variables.rust_optional("weights_zero_points", Arg::WeightsZeroPoints),
        ];
        primitive.settings.extend(settings.into_iter().flatten());
        vec![primitive]
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }

    fn independent_axes(&self, rank: usize) -> Vec<(usize, &'static [Arg])> {
        (0..rank - 1)
            .map(|axis| (axis, &[Arg::Src(0)][..]))
            .collect()
    }

    fn simplify_layouts(&self, layouts: &mut [(Arg, &mut Layout)]) {
        merge_batch(layouts);
    }

    fn weight_encoding(&self) -> Option<WeightEncoding> {
        Some(WeightEncoding::Codes(self.0))
    }
}

/// A graph holds codes as bytes, which the primitive must be given under their own descriptor.
#[derive(Debug)]
struct OnCodes {
    matmul: xpu_onednn::Matmul,
    codes: MemoryDesc,
}

impl Executable for OnCodes {
    fn execute(
        &self,
        stream: &Stream,
        operands: &[(Arg, Memory<'_>)],
        results: &mut [Memory<'_>],
    ) -> Result<()> {
        let (mut args, mut codes) = (Args::new(), None);
        for (role, memory) in operands {
            match role {
                Arg::Weights => codes = Some(memory.view(&self.codes)?),
                _ => args = args.input(*role, memory),
            }
        }
        let args = codes.iter().fold(args, Args::weights);
        let args = results.iter_mut().fold(args, Args::dst);
        Ok(self.matmul.execute(stream, args)?)
    }

    fn launch_count(&self, alignment_of: &dyn Fn(Arg) -> usize) -> Result<usize> {
        Ok(xpu_onednn::Primitive::from(self.matmul.clone()).launch_count_with(alignment_of)?)
    }
}
