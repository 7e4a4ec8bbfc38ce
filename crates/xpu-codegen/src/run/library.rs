//! A plan's library calls as `xpu-onednn` primitives.

use smallvec::SmallVec;
use xpu_core::{Device, Stream, View, ViewMut};
use xpu_onednn::{
    Arg, Args, Attention, BinaryOp, Convolution, EltwiseOp, Engine, Matmul, Memory, MemoryDesc,
    PostOps, Primitive,
};

use super::values::SymbolValues;
use crate::dtype::DataType;
use crate::error::{Error, ErrorKind, Result};
use crate::ops::{Binary, Routine, Slide, Unary};
use crate::plan::steps::{Place, PlacedTensor, PlannedCall, PlannedPostOp};

#[derive(Debug)]
struct BoundOperand {
    role: Arg,
    place: Place,
    byte_offset: usize,
    desc: MemoryDesc,
}

/// A call with its sizes known.
#[derive(Debug)]
pub(super) struct BoundCall {
    primitive: Primitive,
    inputs: Vec<BoundOperand>,
}

impl BoundCall {
    /// `None` if the result is empty.
    pub(super) fn new(
        call: &PlannedCall,
        values: &SymbolValues,
        device: &Device,
    ) -> Result<Option<Self>> {
        let data_type = data_type(call.dtype);
        let describe = |PlacedTensor { layout, .. }: &PlacedTensor| -> Result<MemoryDesc> {
            Ok(MemoryDesc::strided(
                values.of_all(&layout.dims)?,
                data_type,
                values.of_all(&layout.strides)?,
            )?)
        };
        let dst = describe(&call.result)?;
        if dst.is_empty() {
            return Ok(None);
        }
        let mut inputs = Vec::new();
        let mut input = |role: Arg, operand: &PlacedTensor| -> Result<MemoryDesc> {
            let desc = describe(operand)?;
            let offset = if desc.is_empty() {
                0
            } else {
                values.of(&operand.layout.offset)?
            };
            let byte_offset = offset * call.dtype.size_in_bytes();
            inputs.push(BoundOperand {
                role,
                place: operand.place,
                byte_offset,
                desc: desc.clone(),
            });
            Ok(desc)
        };
        let roles: &[Arg] = match call.routine {
            Routine::Attention { .. } => &[Arg::Query, Arg::Key, Arg::Value, Arg::Mask],
            _ => &[Arg::Src(0), Arg::Weights],
        };
        let descs = roles
            .iter()
            .zip(&call.operands)
            .map(|(&role, operand)| input(role, operand));
        let descs = descs.collect::<Result<Vec<_>>>()?;
        let bias = call
            .bias
            .as_ref()
            .map(|bias| input(Arg::Bias, bias))
            .transpose()?;
        let mut post_ops = PostOps::new();
        for (position, op) in call.post_ops.iter().enumerate() {
            post_ops = match op {
                PlannedPostOp::Unary(op) => post_ops.eltwise(eltwise(*op)?),
                // Adding -0.0 changes no value, not even a zero's sign.
                PlannedPostOp::Scale(factor) => post_ops.eltwise(EltwiseOp::Linear {
                    alpha: factor.to_f32(),
                    beta: -0.0,
                }),
                PlannedPostOp::Binary(op, operand) => {
                    post_ops.binary(binary(*op)?, &input(Arg::PostOp(position), operand)?)
                }
            };
        }
        let primitive = create(
            &call.routine,
            &descs,
            bias.as_ref(),
            post_ops,
            &dst,
            &Engine::of(device),
        )?;
        Ok(Some(Self { primitive, inputs }))
    }

    pub(super) fn execute<'a>(
        &self,
        stream: &Stream,
        read: impl Fn(Place) -> Result<View<'a, u8>>,
        result: ViewMut<'_, u8>,
    ) -> Result<()> {
        let mut memories: SmallVec<[Memory<'_>; 4]> = SmallVec::new();
        for input in &self.inputs {
            memories.push(Memory::from_view(
                &input.desc,
                read(input.place)?.slice(input.byte_offset..)?,
            )?);
        }
        let mut dst = Memory::from_view_mut(self.primitive.dst_desc(), result)?;
        let args = self
            .inputs
            .iter()
            .zip(&memories)
            .fold(Args::new(), |args, (input, memory)| {
                args.input(input.role, memory)
            });
        Ok(self
            .primitive
            .execute(&xpu_onednn::Stream::of(stream), args.dst(&mut dst))?)
    }
}

fn create(
    routine: &Routine,
    operands: &[MemoryDesc],
    bias: Option<&MemoryDesc>,
    post_ops: PostOps,
    dst: &MemoryDesc,
    engine: &Engine,
) -> Result<Primitive> {
    Ok(match routine {
        Routine::Matmul => {
            let builder = Matmul::builder(&operands[0], &operands[1], dst).post_ops(post_ops);
            bias.into_iter()
                .fold(builder, |builder, bias| builder.bias(bias))
                .build(engine)?
                .into()
        }
        Routine::Conv { slides, groups } => {
            let each =
                |setting: fn(&Slide) -> usize| slides.iter().map(setting).collect::<Vec<_>>();
            let builder = Convolution::builder(&operands[0], &operands[1], dst)
                .strides(each(|slide| slide.stride))
                .dilations(each(|slide| slide.dilation - 1))
                .padding(each(|slide| slide.padding), each(|slide| slide.padding))
                .groups(*groups)
                .post_ops(post_ops);
            bias.into_iter()
                .fold(builder, |builder, bias| builder.bias(bias))
                .build(engine)?
                .into()
        }
        Routine::Attention { scale, causal } => {
            let mut builder = Attention::builder(&operands[0], &operands[1], &operands[2], dst);
            if let Some(mask) = operands.get(3) {
                builder = builder.mask(mask);
            }
            if let Some(scale) = scale {
                builder = builder.scale(scale.to_f32());
            }
            if let Some(causal) = causal {
                builder = builder.causal(*causal);
            }
            builder.build(engine)?.into()
        }
    })
}

pub(crate) fn data_type(float: DataType) -> xpu_onednn::DataType {
    match float {
        DataType::F16 => xpu_onednn::DataType::F16,
        DataType::Bf16 => xpu_onednn::DataType::Bf16,
        _ => xpu_onednn::DataType::F32,
    }
}

pub(crate) fn eltwise(op: Unary) -> Result<EltwiseOp> {
    op.post_op().ok_or_else(|| no_post_op(op))
}

pub(crate) fn binary(op: Binary) -> Result<BinaryOp> {
    op.post_op().ok_or_else(|| no_post_op(op))
}

fn no_post_op(op: impl std::fmt::Debug) -> Error {
    Error::new(ErrorKind::Unsupported, format!("{op:?} is not a post-op"))
}
