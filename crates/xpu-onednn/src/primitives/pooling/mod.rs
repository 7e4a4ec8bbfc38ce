//! Max and average pooling.

mod kernel;
mod problem;
mod unrolled;

pub use problem::PoolingOp;
use problem::PoolingProblem;

use crate::desc::MemoryDesc;
use crate::desc::window::{Window, window_settings};
use crate::error::{Result, ensure};
use crate::framework::{Description, Implementation, Operands, Problem, primitive};
use crate::runtime::args::Arg;

primitive! {
    /// The maximum or the average of a window that slides over one to three spatial axes.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Memory, MemoryDesc, Pooling, PoolingOp, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let line = |width| MemoryDesc::new([1, 1, width], DataType::F32, "ncw");
    /// let src = Memory::from_slice(&stream, &line(4)?, &[1.0f32, 5.0, 3.0, 2.0])?;
    /// let mut dst = Memory::zeros(&stream, &line(2)?)?;
    /// let pool = Pooling::builder(PoolingOp::Max, src.desc(), dst.desc(), [2]).strides([2]);
    /// pool.build(stream.engine())?.execute(&stream, Args::new().src(&src).dst(&mut dst))?;
    /// assert_eq!(dst.to_vec::<f32>(&stream)?, [5.0, 3.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Pooling, PoolingBuilder, PoolingProblem
}

impl Pooling {
    /// Pools `src`, of dimensions `[batch, channels, spatial...]`, with a window of `kernel` taps.
    ///
    /// Along each spatial axis, `dst` has `(input + padding - span) / stride + 1` elements, where
    /// `span` is `(kernel - 1) * (dilation + 1) + 1`. A `dst` of `any` gets the layout of `src`.
    pub fn builder(
        op: PoolingOp,
        src: &MemoryDesc,
        dst: &MemoryDesc,
        kernel: impl AsRef<[usize]>,
    ) -> PoolingBuilder {
        let (src, dst, kernel) = (src.clone(), dst.clone(), kernel.as_ref().into());
        PoolingBuilder(PoolingProblem {
            op,
            src,
            dst,
            kernel,
            window: Window::default(),
        })
    }
}

impl PoolingBuilder {
    window_settings!();
}

impl Problem for PoolingProblem {
    const KIND: &'static str = "pooling";
    const PROPAGATION: &'static str = "forward_inference";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation {
            name: "ocl:unrolled",
            plan: unrolled::plan,
        },
        Implementation {
            name: "ocl:vector",
            plan: kernel::vector,
        },
        Implementation {
            name: "ocl:ref",
            plan: kernel::general,
        },
    ];

    fn resolve(&self) -> Result<Self> {
        let (src, dst) = (&self.src, &self.dst);
        let window = self.window.resolve(src, dst, &self.kernel)?;
        ensure!(
            src.dims()[..2] == dst.dims()[..2],
            "src is {src} and dst is {dst}: their batches or channels differ"
        );
        Ok(Self {
            dst: dst.or_like(src)?,
            window,
            ..self.clone()
        })
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst).input(Arg::Src(0), &self.src)
    }

    fn describe(&self) -> Description {
        let algorithm = match self.op {
            PoolingOp::Max => "max",
            PoolingOp::AverageIncludePadding => "avg_include_padding",
            PoolingOp::AverageExcludePadding => "avg_exclude_padding",
        };
        let spatial = self.window.verbose(&self.src, &self.dst, &self.kernel);
        Description {
            auxiliary: format!("alg:pooling_{algorithm}"),
            problem: format!("mb{}ic{}{spatial}", self.src.dims()[0], self.src.dims()[1]),
            ..Description::default()
        }
    }
}
