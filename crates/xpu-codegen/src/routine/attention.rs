//! Scaled dot-product attention.

use xpu_onednn::{Arg, Causal, Engine, MemoryDesc, Primitive};

use super::source::rust_float;
use super::{
    Absorbs, Arguments, Definition, Executable, OperandSpec, RustPrimitive, Signature,
    TorchSetting, TypeRule,
};
use crate::dtype::Literal;
use crate::error::Result;

/// Every tensor is `[batch, heads, rows, columns]`. The mask is added to the scores.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attention {
    /// `None` is `1 / sqrt(depth)`, where the depth is the query's last axis.
    pub scale: Option<Literal>,
    pub causal: Option<Causal>,
}

impl Attention {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "attention",
        operands: &[
            OperandSpec::new(Arg::Query, TypeRule::FLOAT),
            OperandSpec::new(Arg::Key, TypeRule::SameAs(Arg::Query)),
            OperandSpec::new(Arg::Value, TypeRule::SameAs(Arg::Query)),
            OperandSpec {
                optional: true,
                shrinks_broadcast_axes: true,
                ..OperandSpec::new(Arg::Mask, TypeRule::SameAs(Arg::Query))
            },
        ],
        results: &[TypeRule::SameAs(Arg::Query)],
        absorbs: Absorbs {
            // A model merges the heads next: `[batch, heads, rows, width]` becomes
            // `[batch, rows, heads * width]`. Storing them in that order saves a copy.
            transpose: Some([1, 2]),
            ..Absorbs::NOTHING
        },
        empty_operand_gives_zeros: true,
        has_torch_function: true,
    };
}

impl Definition for Attention {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let [query, key, value] = [Arg::Query, Arg::Key, Arg::Value].map(|role| &descs[role]);
        let mut builder = xpu_onednn::Attention::builder(query, key, value, &descs.results[0]);
        if let Some(mask) = descs.get(Arg::Mask) {
            builder = builder.mask(mask);
        }
        if let Some(scale) = self.scale {
            builder = builder.scale(scale.to_f32());
        }
        if let Some(causal) = self.causal {
            builder = builder.causal(causal);
        }
        Ok(Box::new(Primitive::from(builder.build(engine)?)))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let mut primitive =
            variables.rust_primitive("Attention", &[Arg::Query, Arg::Key, Arg::Value]);
        let settings = [
            variables.rust_optional("mask", Arg::Mask),
            self.scale
                .map(|scale| format!(".scale({})", rust_float(scale.to_f32()))),
            self.causal
                .map(|causal| format!(".causal(dnn::Causal::{causal:?})")),
        ];
        primitive.settings.extend(settings.into_iter().flatten());
        vec![primitive]
    }

    fn independent_axes(&self, _rank: usize) -> Vec<(usize, &'static [Arg])> {
        let all = &[Arg::Query, Arg::Key, Arg::Value, Arg::Mask];
        let mut axes: Vec<(_, &[_])> = vec![(0, all), (1, all), (3, &[Arg::Value])];
        // Under a causal mask, equal queries see different keys.
        if self.causal.is_none() {
            axes.push((2, &[Arg::Query, Arg::Mask]));
        }
        axes
    }

    fn grouped_operands(&self) -> Option<(&'static [Arg], usize)> {
        Some((&[Arg::Key, Arg::Value], 1))
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        vec![
            TorchSetting::OptionalFloat(self.scale.map(Literal::to_f32)),
            TorchSetting::Bool(self.causal.is_some()),
            TorchSetting::Bool(self.causal == Some(Causal::BottomRight)),
        ]
    }
}
