mod kernel;
mod problem;

use crate::desc::MemoryDesc;
use crate::desc::post_ops::PostOps;
use crate::error::{Result, ensure};
use crate::framework::{Description, Implementation, Operands, Problem, primitive};
use crate::runtime::args::Arg;
pub use problem::ResamplingOp;
use problem::ResamplingProblem;

/// The longest spatial axis, so that the kernel's product of two lengths fits in 64 bits.
const MAX_LENGTH: usize = i32::MAX as usize;

primitive! {
    /// Resizes the one to three spatial axes of `[batch, channels, spatial...]` to those of `dst`.
    ///
    /// Elements are cells, and the outer edges of `src` and `dst` coincide. So position `o` of `dst`
    /// lies at `(o + 0.5) * input / output - 0.5` in `src`, as with PyTorch's `align_corners=False`.
    /// Past the first or the last element, that one is repeated. Shrinking does not antialias.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Memory, MemoryDesc, Resampling, ResamplingOp, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let line = |width| MemoryDesc::contiguous([1, 1, width], DataType::F32);
    /// let src = Memory::from_slice(&stream, &line(2)?, &[0.0f32, 4.0])?;
    /// let mut dst = Memory::zeros(&stream, &line(4)?)?;
    ///
    /// let stretch = Resampling::builder(ResamplingOp::Linear, src.desc(), dst.desc());
    /// let stretch = stretch.build(stream.engine())?;
    /// stretch.execute(&stream, Args::new().src(&src).dst(&mut dst))?;
    /// assert_eq!(dst.to_vec::<f32>(&stream)?, [0.0, 1.0, 3.0, 4.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Resampling, ResamplingBuilder, ResamplingProblem
}

impl Resampling {
    /// Resizes `src` to `dst`. A `dst` of `any` gets the layout of `src`.
    pub fn builder(op: ResamplingOp, src: &MemoryDesc, dst: &MemoryDesc) -> ResamplingBuilder {
        ResamplingBuilder(ResamplingProblem {
            op,
            src: src.clone(),
            dst: dst.clone(),
            post_ops: PostOps::new(),
        })
    }
}

impl ResamplingBuilder {
    /// Applies a chain of operations to each result.
    pub fn post_ops(mut self, post_ops: PostOps) -> Self {
        self.0.post_ops = post_ops;
        self
    }
}

impl Problem for ResamplingProblem {
    const KIND: &'static str = "resampling";
    const PROPAGATION: &'static str = "forward_inference";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[Implementation {
        name: "ocl:ref",
        plan: kernel::plan,
    }];

    fn resolve(&self) -> Result<Self> {
        let Self { src, dst, .. } = self;
        ensure!(
            (3..=5).contains(&src.rank())
                && dst.rank() == src.rank()
                && src.dims()[..2] == dst.dims()[..2],
            "src is {src} and dst is {dst}: both need the same batch and channels, and then as many spatial axes, 1 to 3"
        );
        ensure!(
            !src.is_empty() || dst.is_empty(),
            "src is {src}, so it has no element to fill dst ({dst}) with"
        );
        let mut lengths = src.dims()[2..].iter().chain(&dst.dims()[2..]);
        ensure!(
            lengths.all(|&length| length <= MAX_LENGTH),
            "src is {src} and dst is {dst}: a spatial axis has at most {MAX_LENGTH} elements"
        );
        let dst = dst.or_like(src)?;
        Ok(Self {
            post_ops: self.post_ops.resolve(&dst)?,
            dst,
            ..self.clone()
        })
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst)
            .input(Arg::Src(0), &self.src)
            .post_ops(&self.post_ops)
    }

    fn describe(&self) -> Description {
        let (src, dst) = (self.src.dims(), self.dst.dims());
        let axes = "dhw"[5 - src.len()..]
            .chars()
            .zip(src[2..].iter().zip(&dst[2..]));
        let spatial: Vec<_> = axes
            .map(|(letter, (input, output))| format!("i{letter}{input}o{letter}{output}"))
            .collect();
        let algorithm = match self.op {
            ResamplingOp::Nearest => "nearest",
            ResamplingOp::Linear => "linear",
        };
        Description {
            attributes: self.post_ops.verbose(),
            auxiliary: format!("alg:resampling_{algorithm}"),
            problem: format!("mb{}ic{}_{}", src[0], src[1], spatial.join("_")),
        }
    }
}
