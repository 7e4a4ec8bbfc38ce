//! Running sums, products, minima and maxima.

use xpu_onednn::{Arg, Engine, MemoryDesc, Primitive, ScanOp};

use super::{
    Absorbs, Arguments, Definition, Executable, OperandSpec, RustPrimitive, Signature,
    TorchSetting, TypeRule,
};
use crate::dtype::DataType::{Bf16, Bool, F16, F32, I32};
use crate::error::Result;

/// With [`Arg::Restarts`], it starts afresh at each element where that is true.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scan {
    pub axis: usize,
    pub op: ScanOp,
}

const SCANNED: TypeRule = TypeRule::OneOf(&[F32, F16, Bf16, I32]);

impl Scan {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "scan",
        operands: &[
            OperandSpec {
                // Not from bytes: the library would add those as floats.
                casts_from: &[F16, Bf16],
                ..OperandSpec::new(Arg::Src(0), SCANNED)
            },
            OperandSpec {
                optional: true,
                shrinks_broadcast_axes: true,
                ..OperandSpec::new(Arg::Restarts, TypeRule::OneOf(&[Bool]))
            },
        ],
        results: &[SCANNED],
        absorbs: Absorbs::NOTHING,
        empty_operand_gives_zeros: false,
        has_torch_function: false,
    };
}

impl Definition for Scan {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let (src, dst) = (&descs[Arg::Src(0)], &descs.results[0]);
        let mut builder = xpu_onednn::Scan::builder(self.op, src, dst, self.axis);
        if let Some(restarts) = descs.get(Arg::Restarts) {
            builder = builder.restarts(restarts);
        }
        Ok(Box::new(Primitive::from(builder.build(engine)?)))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let (src, result) = (&variables[Arg::Src(0)], &variables.results[0]);
        let Self { axis, op } = self;
        let mut primitive = RustPrimitive {
            builder: format!(
                "dnn::Scan::builder(dnn::ScanOp::{op:?}, {src}.desc(), {result}.desc(), {axis})"
            ),
            ..variables.rust_primitive("Scan", &[])
        };
        (primitive.settings).extend(variables.rust_optional("restarts", Arg::Restarts));
        vec![primitive]
    }

    fn independent_axes(&self, rank: usize) -> Vec<(usize, &'static [Arg])> {
        let others = (0..rank).filter(|&axis| axis != self.axis);
        others
            .map(|axis| (axis, &[Arg::Src(0), Arg::Restarts][..]))
            .collect()
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }
}
