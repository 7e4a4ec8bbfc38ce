//! Running sums, products, minima and maxima.

use xpu_onednn::{Arg, BinaryOp, Engine, MemoryDesc, Primitive};

use super::{
    Absorbs, Arguments, Definition, Executable, OperandSpec, RustPrimitive, Signature,
    TorchSetting, TypeRule,
};
use crate::dtype::DataType::{Bf16, Bool, F16, F32, I32};
use crate::error::Result;

/// With a condition, a new sum starts at each element where that is true.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cumsum {
    pub axis: usize,
    /// `Add`, `Mul`, `Min` or `Max`.
    pub op: BinaryOp,
}

const SUMMED: TypeRule = TypeRule::OneOf(&[F32, F16, Bf16, I32]);

impl Cumsum {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "cumsum",
        operands: &[
            OperandSpec {
                // Not from bytes: the library would add those as floats.
                casts_from: &[F16, Bf16],
                ..OperandSpec::new(Arg::Src(0), SUMMED)
            },
            OperandSpec {
                optional: true,
                shrinks_broadcast_axes: true,
                ..OperandSpec::new(Arg::Condition, TypeRule::OneOf(&[Bool]))
            },
        ],
        results: &[SUMMED],
        absorbs: Absorbs::NOTHING,
        empty_operand_gives_zeros: false,
        has_torch_function: false,
    };
}

impl Definition for Cumsum {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let (src, dst) = (&descs[Arg::Src(0)], &descs.results[0]);
        let mut builder = xpu_onednn::Cumsum::builder(src, dst, self.axis).operation(self.op);
        if let Some(condition) = descs.get(Arg::Condition) {
            builder = builder.restarts(condition);
        }
        Ok(Box::new(Primitive::from(builder.build(engine)?)))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let mut primitive = variables.rust_primitive_along("Cumsum", self.axis);
        if self.op != BinaryOp::Add {
            (primitive.settings).push(format!(".operation(dnn::BinaryOp::{:?})", self.op));
        }
        (primitive.settings).extend(variables.rust_optional("restarts", Arg::Condition));
        vec![primitive]
    }

    fn independent_axes(&self, rank: usize) -> Vec<(usize, &'static [Arg])> {
        let others = (0..rank).filter(|&axis| axis != self.axis);
        others
            .map(|axis| (axis, &[Arg::Src(0), Arg::Condition][..]))
            .collect()
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }
}
