//! Matmul and convolution of 8-bit integers with zero points.

use xpu_onednn::{Arg, Engine, MemoryDesc, Primitive};

use super::matmul::merge_batch;
use super::{
    Absorbs, Arguments, BiasAxis, Conv, Definition, Executable, OperandSpec, RustPrimitive,
    Signature, TorchSetting, TypeRule,
};
use crate::dtype::DataType;
use crate::error::Result;
use crate::layout::Layout;

const BYTES: TypeRule = TypeRule::OneOf(&[DataType::U8, DataType::I8]);

/// The two factors, and then their zero points.
const fn operands(zero_points_take_result_rank: bool) -> [OperandSpec; 4] {
    const fn zero_points(role: Arg, factor: Arg, takes_result_rank: bool) -> OperandSpec {
        OperandSpec {
            takes_result_rank,
            shrinks_broadcast_axes: true,
            ..OperandSpec::new(role, TypeRule::SameAs(factor))
        }
    }
    [
        OperandSpec::new(Arg::Src(0), BYTES),
        OperandSpec::new(Arg::Weights, BYTES),
        zero_points(
            Arg::SrcZeroPoints,
            Arg::Src(0),
            zero_points_take_result_rank,
        ),
        zero_points(
            Arg::WeightsZeroPoints,
            Arg::Weights,
            zero_points_take_result_rank,
        ),
    ]
}

/// Post-ops work on floats, so they join the launch only after a cast to `F32` has.
const fn signature(
    name: &'static str,
    operands: &'static [OperandSpec],
    bias: BiasAxis,
) -> Signature {
    Signature {
        name,
        operands,
        results: &[TypeRule::OneOf(&[DataType::I32])],
        absorbs: Absorbs {
            casts_to: &[DataType::F32],
            ..Absorbs::gemm_epilogue(bias)
        },
        empty_operand_gives_zeros: true,
        has_torch_function: false,
    }
}

/// The calls on either builder that describe the zero points.
fn rust_zero_points(variables: &Arguments<String>) -> impl Iterator<Item = String> {
    let src = variables.rust_optional("src_zero_points", Arg::SrcZeroPoints);
    let weights = variables.rust_optional("weights_zero_points", Arg::WeightsZeroPoints);
    src.into_iter().chain(weights)
}

/// `[batch.., m, k]` times `[batch.., k, n]`, with zero points that broadcast to `[batch.., m, 1]`
/// and `[batch.., 1, n]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IntegerMatmul;

impl IntegerMatmul {
    pub(crate) const SIGNATURE: Signature =
        signature("matmul_integer", &operands(true), BiasAxis::Columns);
}

impl Definition for IntegerMatmul {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let builder = super::Matmul::builder(descs)
            .src_zero_points(&descs[Arg::SrcZeroPoints])
            .weights_zero_points(&descs[Arg::WeightsZeroPoints]);
        Ok(Box::new(Primitive::from(builder.build(engine)?)))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let mut primitive = variables.rust_primitive("Matmul", &[Arg::Src(0), Arg::Weights]);
        primitive.settings.extend(rust_zero_points(variables));
        vec![primitive]
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }

    fn simplify_layouts(&self, layouts: &mut [(Arg, &mut Layout)]) {
        // The batch can become more rows only if those have one zero point, or one each.
        let rows_of = |wanted: Arg| {
            let (_, layout) = layouts.iter().find(|(role, _)| *role == wanted)?;
            layout.dims.split_last().map(|(_, rows)| rows)
        };
        let zero_points = rows_of(Arg::SrcZeroPoints);
        if zero_points == rows_of(Arg::Dst)
            || zero_points.into_iter().flatten().all(|dim| dim.is(1))
        {
            merge_batch(layouts);
        }
    }
}

/// A [`Conv`] with zero points `[1]`, and `[1]` or `[outputs]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IntegerConv(pub Conv);

impl IntegerConv {
    pub(crate) const SIGNATURE: Signature =
        signature("conv_integer", &operands(false), BiasAxis::Channels);
}

impl Definition for IntegerConv {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let builder = (self.0.builder(descs))
            .src_zero_points(&descs[Arg::SrcZeroPoints])
            .weights_zero_points(&descs[Arg::WeightsZeroPoints]);
        Ok(Box::new(Primitive::from(builder.build(engine)?)))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let mut primitive = variables.rust_primitive("Convolution", &[Arg::Src(0), Arg::Weights]);
        primitive.settings.push(self.0.rust_settings());
        primitive.settings.extend(rust_zero_points(variables));
        vec![primitive]
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }
}
