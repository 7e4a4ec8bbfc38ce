//! Scaled dot-product attention.

use xpu_onednn::{Arg, AttentionBuilder, Causal, Engine, MemoryDesc, Primitive};

use super::source::rust_float;
use super::{
    Absorbs, Arguments, Definition, Executable, OperandSpec, RustPrimitive, Signature,
    TorchSetting, TypeRule,
};
use crate::dtype::{DataType, Literal};
use crate::error::Result;

/// Every tensor is `[batch, heads, rows, columns]`. The mask is added to the scores.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attention {
    /// `None` is `1 / sqrt(depth)`, where the depth is the query's last axis.
    pub scale: Option<Literal>,
    pub causal: Option<Causal>,
}

/// Attention with lengths, a page table or a window. PyTorch's has none of them, so this is a
/// routine of its own, which the C++ and Python wrappers refuse.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CachedAttention {
    pub attention: Attention,
    pub window: Option<usize>,
}

const QUERY: OperandSpec = OperandSpec::new(Arg::Query, TypeRule::FLOAT);
const KEY: OperandSpec = OperandSpec::new(Arg::Key, TypeRule::SameAs(Arg::Query));
const VALUE: OperandSpec = OperandSpec::new(Arg::Value, TypeRule::SameAs(Arg::Query));
const MASK: OperandSpec = OperandSpec {
    optional: true,
    shrinks_broadcast_axes: true,
    ..OperandSpec::new(Arg::Mask, TypeRule::SameAs(Arg::Query))
};

/// An optional operand that has integers for each sequence.
const fn for_each_sequence(role: Arg) -> OperandSpec {
    OperandSpec {
        optional: true,
        takes_result_rank: false,
        ..OperandSpec::new(role, TypeRule::OneOf(&[DataType::I32]))
    }
}

impl Attention {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "attention",
        operands: &[QUERY, KEY, VALUE, MASK],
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

    fn builder(&self, descs: &Arguments<MemoryDesc>) -> AttentionBuilder {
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
        builder
    }
}

impl Definition for Attention {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Primitive::from(
            self.builder(descs).build(engine)?,
        )))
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

impl CachedAttention {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "cached_attention",
        operands: &[
            QUERY,
            KEY,
            VALUE,
            MASK,
            for_each_sequence(Arg::Lengths),
            for_each_sequence(Arg::PageTable),
        ],
        has_torch_function: false,
        ..Attention::SIGNATURE
    };
}

impl Definition for CachedAttention {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let mut builder = self.attention.builder(descs);
        if let Some(lengths) = descs.get(Arg::Lengths) {
            builder = builder.lengths(lengths);
        }
        if let Some(page_table) = descs.get(Arg::PageTable) {
            builder = builder.page_table(page_table);
        }
        if let Some(window) = self.window {
            builder = builder.window(window);
        }
        Ok(Box::new(Primitive::from(builder.build(engine)?)))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let mut primitives = self.attention.rust_source(variables);
        let settings = [
            variables.rust_optional("lengths", Arg::Lengths),
            variables.rust_optional("page_table", Arg::PageTable),
            self.window.map(|keys| format!(".window({keys})")),
        ];
        primitives[0]
            .settings
            .extend(settings.into_iter().flatten());
        primitives
    }

    /// Not the batch: equal queries and keys may have different lengths or pages.
    fn independent_axes(&self, rank: usize) -> Vec<(usize, &'static [Arg])> {
        let mut axes = self.attention.independent_axes(rank);
        axes.retain(|&(axis, _)| axis != 0);
        axes
    }

    fn grouped_operands(&self) -> Option<(&'static [Arg], usize)> {
        self.attention.grouped_operands()
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }
}
