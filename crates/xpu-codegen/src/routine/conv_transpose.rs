//! Transposed convolution.

use xpu_onednn::{Arg, Deconvolution, Engine, MemoryDesc, Primitive};

use super::{Arguments, Conv, Definition, Executable, RustPrimitive, Signature, TorchSetting};
use crate::error::Result;

/// `[batch, channels, spatial..]` with weights `[groups, outputs / groups, channels / groups, window..]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConvTranspose {
    /// The convolution that this is the transpose of, whose window slides over the result.
    pub conv: Conv,
    pub output_padding: Vec<usize>,
}

impl ConvTranspose {
    pub(crate) const SIGNATURE: Signature = Signature {
        name: "conv_transpose",
        has_torch_function: false,
        ..Conv::SIGNATURE
    };
}

impl Definition for ConvTranspose {
    fn create(
        &self,
        descs: &Arguments<MemoryDesc>,
        engine: &Engine,
    ) -> Result<Box<dyn Executable>> {
        let [strides, dilations, before, after] = self.conv.library_settings();
        let mut builder =
            Deconvolution::builder(&descs[Arg::Src(0)], &descs[Arg::Weights], &descs.results[0])
                .strides(strides)
                .dilations(dilations)
                .padding(before, after)
                .output_padding(&self.output_padding)
                .post_ops(descs.library_post_ops());
        if let Some(bias) = descs.get(Arg::Bias) {
            builder = builder.bias(bias);
        }
        Ok(Box::new(Primitive::from(builder.build(engine)?)))
    }

    fn rust_source(&self, variables: &Arguments<String>) -> Vec<RustPrimitive> {
        let mut primitive = variables.rust_primitive("Deconvolution", &[Arg::Src(0), Arg::Weights]);
        let extra = format!(".output_padding(&{:?})", self.output_padding);
        primitive
            .settings
            .extend([self.conv.rust_settings(), extra]);
        vec![primitive]
    }

    fn independent_axes(&self, rank: usize) -> Vec<(usize, &'static [Arg])> {
        self.conv.independent_axes(rank)
    }

    fn torch_settings(&self) -> Vec<TorchSetting> {
        Vec::new()
    }
}
