mod fast;
mod integer;
mod quantized;
mod shapes;

use crate::desc::post_ops::PostOps;
use crate::desc::{MemoryDesc, shape_text};
use crate::error::Result;
use crate::framework::{
    Description, Implementation, Operands, Plan, Planned, Problem, Target, Tensor, embed,
    primitive, require,
};
use crate::kernels::gemm::{self, Family, Format, GemmProblem, Implementations, Loader};
use crate::runtime::args::Arg;
use shapes::MatmulProblem;

primitive! {
    /// `dst = post_ops(src * weights + bias)`: `[.., M, K]` times `[.., K, N]` gives `[.., M, N]`.
    ///
    /// All descriptors have the same rank. The factors' batch dimensions and the bias broadcast
    /// where they are 1. A transposed factor is a matter of strides, such as the tag `ba`. The
    /// factors are `f32`, `f16` or `bf16`, and sums are `f32`. The weights may also be
    /// [quantised](MatmulBuilder::weights_scales). Or both factors are `u8` or `s8`, and sums are
    /// [exact](MatmulBuilder::src_zero_points).
    ///
    /// Matrix instructions need both factors to be `f16`, or both `bf16`. A factor is read in place
    /// if its rows are a multiple of 16 bytes, or of 8 elements on a CPU. Others may be copied to
    /// scratch memory first.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, EltwiseOp, Matmul, Memory, MemoryDesc, PostOps, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let matrix = |rows, columns| MemoryDesc::new([rows, columns], DataType::F32, "ab");
    /// let x = Memory::from_slice(&stream, &matrix(1, 2)?, &[1.0f32, 2.0])?;
    /// let w = Memory::from_slice(&stream, &matrix(2, 2)?, &[1.0f32, -1.0, 3.0, -3.0])?;
    /// let b = Memory::from_slice(&stream, &matrix(1, 2)?, &[0.5f32, 0.5])?;
    /// let mut y = Memory::zeros(&stream, &matrix(1, 2)?)?;
    ///
    /// let layer = Matmul::builder(x.desc(), w.desc(), y.desc())
    ///     .bias(b.desc())
    ///     .post_ops(PostOps::new().eltwise(EltwiseOp::Relu))
    ///     .build(stream.engine())?;
    /// layer.execute(&stream, Args::new().src(&x).weights(&w).bias(&b).dst(&mut y))?;
    /// assert_eq!(y.to_vec::<f32>(&stream)?, [7.5, 0.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Matmul, MatmulBuilder, MatmulProblem
}

impl Matmul {
    /// The product of `src` and `weights`. A descriptor of `any` becomes row-major, but for quantised
    /// weights, their scales and their zero points it becomes the fast layout, `ba`.
    pub fn builder(src: &MemoryDesc, weights: &MemoryDesc, dst: &MemoryDesc) -> MatmulBuilder {
        let [src, weights, dst] = [src, weights, dst].map(Clone::clone);
        MatmulBuilder(MatmulProblem {
            src,
            weights,
            dst,
            scales: None,
            zero_points: None,
            src_zero_points: None,
            bias: None,
            post_ops: PostOps::new(),
            forced_tiling: None,
        })
    }

    /// For this crate's tests: the implementation, name and `[m, n, k]` of every tiling.
    #[doc(hidden)]
    pub fn tilings() -> Vec<(&'static str, String, [usize; 3])> {
        gemm::families::tilings::<MatmulProblem>()
    }
}

impl MatmulBuilder {
    /// Adds a bias, which broadcasts to the destination: `[1, N]` for one value per column.
    pub fn bias(mut self, bias: &MemoryDesc) -> Self {
        self.0.bias = Some(bias.clone());
        self
    }

    /// Makes the weights quantised: each is `scale * (code - zero_point)`, where the codes are `u4`,
    /// `s4`, `u8` or `s8`. The scales are `f32`, `f16` or `bf16`, passed as [`Arg::WeightsScales`].
    ///
    /// Their shape is `[.., K / group, N]`, and so says how many neighbours along K share one. A
    /// dimension of 1 repeats. No float copy of the weights is made. With a 16-bit `src`, each weight
    /// may be rounded to that type before it is multiplied.
    ///
    /// The fast kernels need K to be a multiple of 32, and the group one of 16. They read the codes
    /// in place if those are contiguous along K: the tag `ba`, which suits the scales best too.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Matmul, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let matrix = |dims: [usize; 2], data_type| MemoryDesc::new(dims, data_type, "ba");
    /// let x = Memory::from_slice(&stream, &matrix([1, 4], DataType::F32)?, &[1.0f32; 4])?;
    /// // One column of the codes 1, 2, 3 and -1, in two groups.
    /// let w = Memory::from_slice(&stream, &matrix([4, 1], DataType::I4)?, &[0x21u8, 0xf3])?;
    /// let scales = Memory::from_slice(&stream, &matrix([2, 1], DataType::F32)?, &[0.5f32, 10.0])?;
    /// let mut y = Memory::zeros(&stream, &matrix([1, 1], DataType::F32)?)?;
    ///
    /// let layer = Matmul::builder(x.desc(), w.desc(), y.desc())
    ///     .weights_scales(scales.desc())
    ///     .build(stream.engine())?;
    /// let args = Args::new().src(&x).weights(&w).weights_scales(&scales);
    /// layer.execute(&stream, args.dst(&mut y))?;
    /// assert_eq!(y.to_vec::<f32>(&stream)?, [21.5]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    pub fn weights_scales(mut self, scales: &MemoryDesc) -> Self {
        self.0.scales = Some(scales.clone());
        self
    }

    /// Gives quantised weights zero points, passed as [`Arg::WeightsZeroPoints`]. They have any
    /// integer or float type, and a shape that follows the same rule as
    /// [the scales'](Self::weights_scales).
    ///
    /// With an [integer source](Self::src_zero_points) they are `u8`, `s8` or `s32`, and broadcast
    /// to `[.., 1, N]`.
    pub fn weights_zero_points(mut self, zero_points: &MemoryDesc) -> Self {
        self.0.zero_points = Some(zero_points.clone());
        self
    }

    /// Gives an integer source zero points, passed as [`Arg::SrcZeroPoints`]. They are `u8`, `s8` or
    /// `s32`, and broadcast to `[.., M, 1]`.
    ///
    /// If both factors are `u8` or `s8`, the product is `(src - its zero point) * (weights - theirs)`,
    /// in 32-bit integers that wrap. An `s32` destination with no bias and no post-op gets every bit.
    /// Otherwise each sum is first rounded to `f32`. Apply scales as post-ops.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Matmul, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let matrix = |dims: [usize; 2], data_type| MemoryDesc::contiguous(dims, data_type);
    /// let x = Memory::from_slice(&stream, &matrix([1, 2], DataType::U8)?, &[130u8, 125])?;
    /// let zero = Memory::from_slice(&stream, &matrix([1, 1], DataType::U8)?, &[128u8])?;
    /// let w = Memory::from_slice(&stream, &matrix([2, 1], DataType::I8)?, &[100i8, -10])?;
    /// let mut y = Memory::zeros(&stream, &matrix([1, 1], DataType::I32)?)?;
    ///
    /// let layer = Matmul::builder(x.desc(), w.desc(), y.desc())
    ///     .src_zero_points(zero.desc())
    ///     .build(stream.engine())?;
    /// let args = Args::new().src(&x).src_zero_points(&zero).weights(&w);
    /// layer.execute(&stream, args.dst(&mut y))?;
    /// assert_eq!(y.to_vec::<i32>(&stream)?, [230]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    pub fn src_zero_points(mut self, zero_points: &MemoryDesc) -> Self {
        self.0.src_zero_points = Some(zero_points.clone());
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

/// Appends `dst = src * weights + bias` to the plan of another primitive.
///
/// # Safety
/// `dst` must be writable and overlap no other tensor, and those must have been written.
pub(super) unsafe fn append(
    plan: &mut Plan,
    target: &Target,
    [src, weights, dst]: [&Tensor; 3],
    bias: Option<&Tensor>,
) -> Result<()> {
    let mut builder = Matmul::builder(&src.desc, &weights.desc, &dst.desc);
    let mut bound = vec![(Arg::Src(0), src), (Arg::Weights, weights), (Arg::Dst, dst)];
    if let Some(bias) = bias {
        builder = builder.bias(&bias.desc);
        bound.push((Arg::Bias, bias));
    }
    // SAFETY: a matmul has no loop, and the caller vouches for the tensors.
    unsafe { embed(plan, target, &builder.0, &bound) }
}

const IMPLEMENTATIONS: Implementations<MatmulProblem> = Implementations::new();

impl GemmProblem for MatmulProblem {
    const SPECIAL: &'static [Implementation<Self>] = &[Implementation {
        name: "ocl:integer",
        plan: integer::plan,
    }];
    const GENERAL: Implementation<Self> = Implementation {
        name: "ocl:ref",
        plan: general,
    };
    const IS_CONVOLUTION: bool = false;

    fn loaders(&self) -> Result<[Loader; 2]> {
        let weights = match &self.scales {
            Some(scales) => {
                Loader::Quantized(Format::of(&self.weights, scales, self.zero_points.as_ref()))
            }
            None => Loader::of(&self.weights)?,
        };
        Ok([Loader::of(&self.src)?, weights])
    }

    fn forced_tiling(&self) -> Option<&str> {
        self.forced_tiling.as_deref()
    }

    fn plan_with(&self, target: &Target, family: &Family) -> Planned {
        require!(!self.is_integer(), "the factors are integers");
        fast::plan(self, target, family)
    }
}

impl Problem for MatmulProblem {
    const KIND: &'static str = "matmul";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = IMPLEMENTATIONS.as_slice();

    fn takes_packed(operand: Arg) -> bool {
        matches!(operand, Arg::Weights | Arg::WeightsZeroPoints)
    }

    fn resolve(&self) -> Result<Self> {
        self.checked()
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst)
            .input(Arg::Src(0), &self.src)
            .input(Arg::Weights, &self.weights)
            .input(Arg::WeightsScales, &self.scales)
            .input(Arg::WeightsZeroPoints, &self.zero_points)
            .input(Arg::SrcZeroPoints, &self.src_zero_points)
            .input(Arg::Bias, &self.bias)
            .post_ops(&self.post_ops)
    }

    fn describe(&self) -> Description {
        let grouped = |name, desc: &Option<MemoryDesc>| {
            (desc.as_ref()).map(|desc| quantized::verbose(name, &self.weights, desc))
        };
        let attributes = [
            grouped("scales", &self.scales),
            match self.is_integer() {
                true => self.integer_zero_points().verbose(),
                false => grouped("zero-points", &self.zero_points),
            },
            Some(self.post_ops.verbose()).filter(|text| !text.is_empty()),
        ];
        Description {
            attributes: Vec::from_iter(attributes.into_iter().flatten()).join(" "),
            problem: format!(
                "{}:{}",
                shape_text(self.src.dims()),
                shape_text(self.weights.dims())
            ),
            ..Description::default()
        }
    }
}

fn general(problem: &MatmulProblem, target: &Target) -> Planned {
    gemm::forced::require_none(problem.forced_tiling())?;
    let mut plan = Plan::new();
    let epilogue = problem.epilogue(&mut plan, target, problem.row_axis())?;
    let integers = (problem.is_integer())
        .then(|| problem.integer_sums(&mut plan, target))
        .transpose()?;
    // SAFETY: `resolve` has checked that these make a matmul.
    unsafe {
        gemm::general(
            &mut plan,
            target,
            [&problem.src, &problem.weights, &problem.dst],
            &problem.scaling(),
            integers.as_ref(),
            &epilogue,
        )?
    };
    Ok(plan)
}
