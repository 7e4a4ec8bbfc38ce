//! Convolution.

use xpu_onednn::{Arg, Convolution, ConvolutionBuilder, Engine, MemoryDesc, Primitive};

use super::{
    Absorbs, Arguments, BiasAxis, Definition, Executable, OperandSpec, RustPrimitive, Signature,
    TorchSetting, TypeRule,
};
use crate::error::Result;
use crate::layout::Layout;
use crate::ops::Slide;

/// `[batch, channels, spatial..]` with weights `[outputs, channels / groups, window..]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Conv {
    /// One for each spatial axis.
    pub slides: Vec<Slide>,
    pub groups: usize,
    /// The result and the operands of its post-ops are `[batch, spatial.., outputs]`.
    pub stores_channels_last: bool,
}

impl Conv {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "conv",
        operands: &[
            OperandSpec::new(Arg::Src(0), TypeRule::FLOAT),
            OperandSpec::new(Arg::Weights, TypeRule::SameAs(Arg::Src(0))),
        ],
        results: &[TypeRule::SameAs(Arg::Src(0))],
        absorbs: Absorbs::gemm_epilogue(BiasAxis::Channels),
        empty_operand_gives_zeros: true,
        has_torch_function: true,
    };

    pub(crate) fn new(slides: Vec<Slide>, groups: usize) -> Self {
        Self {
            slides,
            groups,
            stores_channels_last: false,
        }
    }

    fn each_axis(&self, setting: fn(&Slide) -> usize) -> Vec<usize> {
        self.slides.iter().map(setting).collect()
    }

    /// The strides, the dilations, and the padding before and after. oneDNN's dilation counts the
    /// gaps between a window's elements, so a dense window has 0 where the graph says 1.
    pub(super) fn library_settings(&self) -> [Vec<usize>; 4] {
        [
            self.each_axis(|slide| slide.stride),
            self.each_axis(|slide| slide.dilation - 1),
            self.each_axis(|slide| slide.padding[0]),
            self.each_axis(|slide| slide.padding[1]),
        ]
    }

    /// The convolution of the source and the weights, with the call's bias and post-ops.
    pub(super) fn builder(&self, descs: &Arguments<MemoryDesc>) -> ConvolutionBuilder {
        let (src, weights) = (&descs[Arg::Src(0)], &descs[Arg::Weights]);
        let [strides, dilations, before, after] = self.library_settings();
        let mut builder = Convolution::builder(src, weights, &descs.results[0])
            .strides(strides)
            .dilations(dilations)
            .padding(&before, &after)
            .groups(self.groups)
            .post_ops(descs.library_post_ops());
        if let Some(bias) = descs.get(Arg::Bias) {
            builder = builder.bias(bias);
        }
        builder
    }

    /// The calls on a builder that give it the window and the groups, as source code.
    pub(super) fn rust_settings(&self) -> String {
        let ([strides, dilations, before, after], groups) = (self.library_settings(), self.groups);
        format!(
            ".strides(&{strides:?}).dilations(&{dilations:?})\
             .padding(&{before:?}, &{after:?}).groups({groups})"
        )
    }
}

impl Definition for Conv {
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
        let mut primitive = variables.rust_primitive("Convolution", &[Arg::Src(0), Arg::Weights]);
        primitive.settings.push(self.rust_settings());
        vec![primitive]
    }

    fn independent_axes(&self, _rank: usize) -> Vec<(usize, &'static [Arg])> {
        vec![(0, &[Arg::Src(0)])]
    }

    /// The library always has the channels as axis 1, and learns their place from the strides.
    fn simplify_layouts(&self, layouts: &mut [(Arg, &mut Layout)]) {
        for (role, layout) in layouts {
            if self.stores_channels_last && matches!(role, Arg::Dst | Arg::PostOp(_)) {
                layout.dims[1..].rotate_right(1);
                layout.strides[1..].rotate_right(1);
            }
        }
    }

    fn setting_that_torch_lacks(&self) -> Option<&'static str> {
        let is_uneven = |slide: &Slide| slide.padding[0] != slide.padding[1];
        (self.slides.iter().any(is_uneven)).then_some("padding that differs between the ends")
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        vec![
            TorchSetting::Counts(self.each_axis(|slide| slide.stride)),
            TorchSetting::Counts(self.each_axis(|slide| slide.padding[0])),
            TorchSetting::Counts(self.each_axis(|slide| slide.dilation)),
            TorchSetting::Count(self.groups),
        ]
    }
}
