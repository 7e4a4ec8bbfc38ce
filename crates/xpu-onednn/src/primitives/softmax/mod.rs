//! Softmax and log-softmax, on the row kernels.

mod kernel;

use crate::desc::{MemoryDesc, shape_text};
use crate::error::Result;
use crate::framework::{
    Description, Implementation, Operands, Problem, check_axis, dst_like, primitive,
};
use crate::kernels::rows::RowProblem;
use crate::runtime::args::Arg;

primitive! {
    /// `exp(x) / sum(exp(x))` along one axis, or its logarithm. It can run in place.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Memory, MemoryDesc, Softmax, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::new([1, 2], DataType::F32, "ab")?;
    /// let mut x = Memory::from_slice(&stream, &desc, &[3.0f32, f32::NEG_INFINITY])?;
    /// let softmax = Softmax::builder(&desc, &desc, 1).build(stream.engine())?;
    /// softmax.execute(&stream, Args::new().in_place(&mut x))?;
    /// assert_eq!(x.to_vec::<f32>(&stream)?, [1.0, 0.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Softmax, SoftmaxBuilder, SoftmaxProblem
}

impl Softmax {
    /// Softmax of `src` along `axis`. A `dst` of `any` gets the layout of `src`.
    pub fn builder(src: &MemoryDesc, dst: &MemoryDesc, axis: usize) -> SoftmaxBuilder {
        SoftmaxBuilder(SoftmaxProblem {
            src: src.clone(),
            dst: dst.clone(),
            axis,
            log: false,
        })
    }
}

impl SoftmaxBuilder {
    /// Computes log-softmax instead.
    pub fn log(mut self) -> Self {
        self.0.log = true;
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct SoftmaxProblem {
    src: MemoryDesc,
    dst: MemoryDesc,
    axis: usize,
    log: bool,
}

impl Problem for SoftmaxProblem {
    const KIND: &'static str = "softmax";
    const PROPAGATION: &'static str = "forward_inference";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &Self::ROW_IMPLEMENTATIONS;
    const IN_PLACE: bool = true;

    fn resolve(&self) -> Result<Self> {
        check_axis(self.axis, &self.src)?;
        Ok(Self {
            dst: dst_like(&self.src, &self.dst)?,
            ..self.clone()
        })
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst).input(Arg::Src(0), &self.src)
    }

    fn describe(&self) -> Description {
        let algorithm = if self.log {
            "softmax_log"
        } else {
            "softmax_accurate"
        };
        Description {
            auxiliary: format!("alg:{algorithm} axis:{}", self.axis),
            problem: shape_text(self.src.dims()),
            ..Description::default()
        }
    }
}
