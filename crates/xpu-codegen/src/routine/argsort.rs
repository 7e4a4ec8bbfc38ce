//! Sorting, which gives positions.

use xpu_onednn::{Arg, Engine, MemoryDesc, Primitive};

use super::{
    Absorbs, Arguments, Definition, Executable, OperandSpec, RustPrimitive, Signature,
    TorchSetting, TypeRule,
};
use crate::dtype::DataType::{Bf16, F16, F32, I8, I32, U8};
use crate::error::Result;

/// The result may be shorter than the operand along the axis, and then has the first positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Argsort {
    pub axis: usize,
    pub descending: bool,
}

impl Argsort {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "argsort",
        operands: &[OperandSpec {
            casts_from: &[F16, Bf16, I8, U8],
            ..OperandSpec::new(Arg::Src(0), TypeRule::OneOf(&[F32, F16, Bf16, I32, I8, U8]))
        }],
        results: &[TypeRule::OneOf(&[I32])],
        absorbs: Absorbs::NOTHING,
        empty_operand_gives_zeros: false,
        has_torch_function: false,
    };
}

impl Definition for Argsort {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let (src, dst) = (&descs[Arg::Src(0)], &descs.results[0]);
        let mut builder = xpu_onednn::Argsort::builder(src, dst, self.axis);
        if self.descending {
            builder = builder.descending();
        }
        Ok(Box::new(Primitive::from(builder.build(engine)?)))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let (src, result, axis) = (&variables[Arg::Src(0)], &variables.results[0], self.axis);
        let mut primitive = RustPrimitive {
            builder: format!("dnn::Argsort::builder({src}.desc(), {result}.desc(), {axis})"),
            ..variables.rust_primitive("Argsort", &[])
        };
        (primitive.settings).extend(self.descending.then(|| ".descending()".into()));
        vec![primitive]
    }

    fn independent_axes(&self, rank: usize) -> Vec<(usize, &'static [Arg])> {
        let others = (0..rank).filter(|&axis| axis != self.axis);
        others.map(|axis| (axis, &[Arg::Src(0)][..])).collect()
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }
}
