mod depthwise;
mod fast;
mod general;
mod integer;
mod shapes;
mod sliding;
mod transposed;

use crate::desc::MemoryDesc;
use crate::desc::post_ops::PostOps;
use crate::desc::window::window_settings;
use crate::error::Result;
use crate::framework::{
    Description, Implementation, Operands, Planned, Problem, Target, primitive, require,
};
use crate::kernels::gemm::{self, Family, GemmProblem, Implementations, Loader};
use crate::runtime::args::Arg;
use shapes::ConvolutionProblem;
pub use transposed::{Deconvolution, DeconvolutionBuilder};

primitive! {
    /// `dst = post_ops(convolve(src, weights) + bias)`, over one to three spatial axes.
    ///
    /// | Memory | Dimensions |
    /// |-|-|
    /// | src | `[batch, inputs, spatial...]` |
    /// | weights | `[outputs, inputs / groups, kernel...]`, or oneDNN's `[groups, outputs / groups, inputs / groups, kernel...]` |
    /// | bias | `[outputs]` |
    /// | dst | `[batch, outputs, spatial...]` |
    ///
    /// Along each spatial axis, `dst` has `(input + padding - span) / stride + 1` elements, where
    /// `span` is `(kernel - 1) * (dilation + 1) + 1`. The factors are `f32`, `f16` or `bf16`. Or
    /// both are `u8` or `s8`, and sums are [exact](ConvolutionBuilder::src_zero_points).
    ///
    /// The implementations that multiply matrices take the padding as zeros, so an infinite or NaN
    /// weight over it gives NaN. `ocl:depthwise` and `ocl:ref` skip the padding.
    ///
    /// It is fastest with the layouts that `any` resolves to: channels last, and weights that were
    /// reordered once. Others are copied to scratch memory on every execution.
    ///
    /// ```
    /// use xpu_onednn::{Args, Convolution, DataType, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let line = |width| MemoryDesc::contiguous([1, 1, width], DataType::F32);
    /// let src = Memory::from_slice(&stream, &line(3)?, &[1.0f32, 4.0, 9.0])?;
    /// let weights = Memory::from_slice(&stream, &line(2)?, &[-1.0f32, 1.0])?;
    /// let mut dst = Memory::zeros(&stream, &line(3)?)?;
    ///
    /// let difference = Convolution::builder(src.desc(), weights.desc(), dst.desc())
    ///     .padding([1], [0])
    ///     .build(stream.engine())?;
    /// difference.execute(&stream, Args::new().src(&src).weights(&weights).dst(&mut dst))?;
    /// assert_eq!(dst.to_vec::<f32>(&stream)?, [1.0, 3.0, 5.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Convolution, ConvolutionBuilder, ConvolutionProblem
}

impl Convolution {
    /// A convolution with stride 1 and no padding. A `dst` of `any` gets the layout of `src`.
    pub fn builder(src: &MemoryDesc, weights: &MemoryDesc, dst: &MemoryDesc) -> ConvolutionBuilder {
        ConvolutionBuilder(ConvolutionProblem::new(src, weights, dst))
    }

    /// For this crate's tests: the implementation, name and `[m, n, k]` of every tiling.
    #[doc(hidden)]
    pub fn tilings() -> Vec<(&'static str, String, [usize; 3])> {
        gemm::families::tilings::<ConvolutionProblem>()
    }
}

impl ConvolutionBuilder {
    window_settings!();

    /// Splits the channels into independent groups. Weights with an axis of groups imply it.
    pub fn groups(mut self, groups: usize) -> Self {
        self.0.groups = Some(groups);
        self
    }

    /// Adds one value per output channel.
    pub fn bias(mut self, bias: &MemoryDesc) -> Self {
        self.0.bias = Some(bias.clone());
        self
    }

    /// Gives an integer source a zero point, passed as [`Arg::SrcZeroPoints`]. It is `[1]`, and
    /// `u8`, `s8` or `s32`. Padding counts as the zero point, and so adds nothing.
    ///
    /// Integer factors are summed as in a [matmul](crate::MatmulBuilder::src_zero_points).
    pub fn src_zero_points(mut self, zero_points: &MemoryDesc) -> Self {
        self.0.zero_points.src = Some(zero_points.clone());
        self
    }

    /// Gives integer weights zero points, passed as [`Arg::WeightsZeroPoints`]. They are `[1]` or
    /// `[outputs]`, and `u8`, `s8` or `s32`.
    pub fn weights_zero_points(mut self, zero_points: &MemoryDesc) -> Self {
        self.0.zero_points.weights = Some(zero_points.clone());
        self
    }

    /// Applies a chain of operations to each result, after the bias.
    pub fn post_ops(mut self, post_ops: PostOps) -> Self {
        self.0.post_ops = post_ops;
        self
    }

    /// For this crate's tests: builds with the tiling of this name, or fails.
    #[doc(hidden)]
    pub fn force_tiling(mut self, name: &str) -> Self {
        self.0.forced_tiling = Some(name.to_owned());
        self
    }
}

const IMPLEMENTATIONS: Implementations<ConvolutionProblem> = Implementations::new();

impl GemmProblem for ConvolutionProblem {
    const SPECIAL: &'static [Implementation<Self>] = &[
        Implementation {
            name: "ocl:depthwise",
            plan: depthwise::plan,
        },
        Implementation {
            name: "ocl:integer",
            plan: integer::plan,
        },
    ];
    const GENERAL: Implementation<Self> = Implementation {
        name: "ocl:ref",
        plan: general::plan,
    };
    const IS_CONVOLUTION: bool = true;

    fn loaders(&self) -> Result<[Loader; 2]> {
        Ok([Loader::of(&self.src)?, Loader::of(&self.weights)?])
    }

    fn forced_tiling(&self) -> Option<&str> {
        self.forced_tiling.as_deref()
    }

    fn plan_with(&self, target: &Target, family: &Family) -> Planned {
        require!(!self.is_integer(), "the factors are integers");
        fast::implicit_gemm(self, target, family)
    }
}

impl Problem for ConvolutionProblem {
    const KIND: &'static str = "convolution";
    const PROPAGATION: &'static str = "forward_inference";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = IMPLEMENTATIONS.as_slice();

    fn resolve(&self) -> Result<Self> {
        self.checked()
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst)
            .input(Arg::Src(0), &self.src)
            .input(Arg::Weights, &self.weights)
            .input(Arg::SrcZeroPoints, &self.zero_points.src)
            .input(Arg::WeightsZeroPoints, &self.zero_points.weights)
            .input(Arg::Bias, &self.bias)
            .post_ops(&self.post_ops)
    }

    fn describe(&self) -> Description {
        let (src, dst) = (self.src.dims(), self.dst.dims());
        let groups = if self.groups() > 1 {
            format!("g{}", self.groups())
        } else {
            String::new()
        };
        let spatial = self.window.verbose(&self.src, &self.dst, self.kernel());
        let post_ops = Some(self.post_ops.verbose()).filter(|text| !text.is_empty());
        let attributes = self.zero_points.verbose().into_iter().chain(post_ops);
        Description {
            attributes: Vec::from_iter(attributes).join(" "),
            auxiliary: "alg:convolution_direct".to_owned(),
            problem: format!("{groups}mb{}_ic{}oc{}{spatial}", src[0], src[1], dst[1]),
        }
    }
}
