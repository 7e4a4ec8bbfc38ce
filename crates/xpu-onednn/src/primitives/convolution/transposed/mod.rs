//! Transposed convolution, which oneDNN calls deconvolution. It shares a convolution's descriptors,
//! rules and general kernel.

mod fast;
mod gather;

use super::general;
use super::shapes::ConvolutionProblem;
use crate::desc::post_ops::PostOps;
use crate::desc::window::window_settings;
use crate::desc::{Dims, MemoryDesc};
use crate::error::Result;
use crate::framework::{
    Description, Implementation, Operands, Planned, Problem, Target, primitive,
};
use crate::kernels::gemm::{Family, GemmProblem, Implementations, Loader};

primitive! {
    /// Transposed convolution, over one to three spatial axes: each element of `src`, times the
    /// weights, is added to a window of `dst`. The bias and the post-ops follow.
    ///
    /// The memories have the dimensions of a [`Convolution`](crate::Convolution)'s, so the weights are
    /// `[outputs, inputs / groups, kernel...]`. PyTorch stores them with those two axes swapped, which
    /// is the tag `bac` or `bacd`. The factors are `f32`, `f16` or `bf16`.
    ///
    /// Along each spatial axis, `dst` has `(input - 1) * stride + span - padding` elements, where `span`
    /// is `(kernel - 1) * (dilation + 1) + 1`: the padding is cut off. As in oneDNN, `dst` may be
    /// longer by less than a stride.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Deconvolution, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let line = |width| MemoryDesc::contiguous([1, 1, width], DataType::F32);
    /// let src = Memory::from_slice(&stream, &line(3)?, &[2.0f32, 4.0, 8.0])?;
    /// let weights = Memory::from_slice(&stream, &line(3)?, &[0.5f32, 1.0, 0.5])?;
    /// let mut dst = Memory::zeros(&stream, &line(5)?)?;
    ///
    /// let upsample = Deconvolution::builder(src.desc(), weights.desc(), dst.desc())
    ///     .strides([2])
    ///     .padding([1], [1])
    ///     .build(stream.engine())?;
    /// upsample.execute(&stream, Args::new().src(&src).weights(&weights).dst(&mut dst))?;
    /// assert_eq!(dst.to_vec::<f32>(&stream)?, [2.0, 3.0, 4.0, 6.0, 8.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Deconvolution, DeconvolutionBuilder, DeconvolutionProblem
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct DeconvolutionProblem {
    transposed: ConvolutionProblem,
}

impl Deconvolution {
    /// One with stride 1 and no padding. A `dst` of `any` gets the layout of `src`.
    pub fn builder(
        src: &MemoryDesc,
        weights: &MemoryDesc,
        dst: &MemoryDesc,
    ) -> DeconvolutionBuilder {
        let transposed = ConvolutionProblem {
            output_padding: Some(Dims::new()),
            ..ConvolutionProblem::new(src, weights, dst)
        };
        DeconvolutionBuilder(DeconvolutionProblem { transposed })
    }
}

impl DeconvolutionBuilder {
    window_settings!(transposed);

    /// Makes each spatial axis of `dst` this much longer at its end, as a negative padding does in
    /// oneDNN. An element that no window reaches has only the bias.
    pub fn output_padding(mut self, extra: impl AsRef<[usize]>) -> Self {
        self.0.transposed.output_padding = Some(extra.as_ref().into());
        self
    }

    /// Splits the channels into independent groups. Weights with an axis of groups imply it.
    pub fn groups(mut self, groups: usize) -> Self {
        self.0.transposed.groups = Some(groups);
        self
    }

    /// Adds one value per output channel.
    pub fn bias(mut self, bias: &MemoryDesc) -> Self {
        self.0.transposed.bias = Some(bias.clone());
        self
    }

    /// Applies a chain of operations to each result, after the bias.
    pub fn post_ops(mut self, post_ops: PostOps) -> Self {
        self.0.transposed.post_ops = post_ops;
        self
    }
}

const IMPLEMENTATIONS: Implementations<DeconvolutionProblem> = Implementations::new();

impl GemmProblem for DeconvolutionProblem {
    const SPECIAL: &'static [Implementation<Self>] = &[Implementation {
        name: "ocl:depthwise",
        plan: |problem, target| fast::depthwise(&problem.transposed, target),
    }];
    const GENERAL: Implementation<Self> = Implementation {
        name: "ocl:ref",
        plan: |problem, target| general::plan(&problem.transposed, target),
    };
    const IS_CONVOLUTION: bool = true;

    fn loaders(&self) -> Result<[Loader; 2]> {
        self.transposed.loaders()
    }

    fn forced_tiling(&self) -> Option<&str> {
        None
    }

    fn plan_with(&self, target: &Target, family: &Family) -> Planned {
        fast::product_and_gather(&self.transposed, target, family, self.loaders()?)
    }
}

impl Problem for DeconvolutionProblem {
    const KIND: &'static str = "deconvolution";
    const PROPAGATION: &'static str = "forward_inference";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = IMPLEMENTATIONS.as_slice();

    fn resolve(&self) -> Result<Self> {
        let transposed = self.transposed.checked()?;
        Ok(Self { transposed })
    }

    fn operands(&self) -> Operands {
        self.transposed.operands()
    }

    fn describe(&self) -> Description {
        Description {
            auxiliary: "alg:deconvolution_direct".to_owned(),
            ..self.transposed.describe()
        }
    }
}
