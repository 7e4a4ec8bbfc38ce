//! Running sums, products, minima and maxima along one axis.

mod kernel;

use super::lines::{Lines, check_lines};
use crate::desc::{MemoryDesc, shape_text};
use crate::error::Result;
use crate::framework::{
    Description, Implementation, Operands, Plan, Planned, Problem, Target, Tensor, dst_like,
    primitive,
};
use crate::runtime::args::Arg;

/// What a [`Scan`] makes of the elements up to each position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScanOp {
    /// Their sum. One of `n` floats errs by at most `min(n, 200) * 2^-24` of the sum of their
    /// magnitudes.
    Sum,
    /// Their product. One of `n` floats errs by at most `n * 2^-24` of the result, unless that of
    /// some neighbours overflows or underflows.
    Product,
    /// The smallest.
    Min,
    /// The largest.
    Max,
}

primitive! {
    /// Running sums, products, minima or maxima along one axis: each result combines the elements up
    /// to its own position, that one included. It can run in place.
    ///
    /// From `I32` to `I32` the results are exact, and wrap. Other types are combined in `f32`, in an
    /// order that is the same on every device.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Memory, MemoryDesc, Scan, ScanOp, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::new([3], DataType::F32, "a")?;
    /// let mut x = Memory::from_slice(&stream, &desc, &[1.0f32, 2.0, 4.0])?;
    /// let cumsum = Scan::builder(ScanOp::Sum, &desc, &desc, 0).build(stream.engine())?;
    /// cumsum.execute(&stream, Args::new().in_place(&mut x))?;
    /// assert_eq!(x.to_vec::<f32>(&stream)?, [1.0, 3.0, 7.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Scan, ScanBuilder, ScanProblem
}

impl Scan {
    /// The scan of `src` along `axis`. A `dst` of `any` gets the layout of `src`.
    pub fn builder(op: ScanOp, src: &MemoryDesc, dst: &MemoryDesc, axis: usize) -> ScanBuilder {
        ScanBuilder(ScanProblem {
            src: src.clone(),
            dst: dst.clone(),
            axis,
            op,
            restarts: None,
        })
    }
}

impl ScanBuilder {
    /// Makes it a segmented scan: it starts afresh at each element where this tensor is not 0. It
    /// broadcasts to `src`, and is passed as [`Arg::Restarts`].
    pub fn restarts(mut self, restarts: &MemoryDesc) -> Self {
        self.0.restarts = Some(restarts.clone());
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ScanProblem {
    src: MemoryDesc,
    dst: MemoryDesc,
    axis: usize,
    op: ScanOp,
    restarts: Option<MemoryDesc>,
}

impl ScanProblem {
    fn plan(&self, target: &Target) -> Planned {
        let mut inputs = vec![Tensor::new(Arg::Src(0), &self.src)];
        if let Some(restarts) = &self.restarts {
            let desc = restarts.broadcast(self.src.dims())?;
            inputs.push(Tensor::new(Arg::Restarts, &desc));
        }
        let mut plan = Plan::new();
        let lines = Lines::new(&mut plan, target, &self.dst, inputs, self.axis)?;
        kernel::plan(&mut plan, target, &lines, self.op)?;
        lines.finish(plan, target)
    }
}

impl Problem for ScanProblem {
    const KIND: &'static str = "scan";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[Implementation {
        name: "ocl:ref",
        plan: Self::plan,
    }];
    const IN_PLACE: bool = true;

    fn resolve(&self) -> Result<Self> {
        check_lines(&self.src, self.axis)?;
        if let Some(restarts) = &self.restarts {
            restarts.broadcast(self.src.dims())?;
        }
        Ok(Self {
            dst: dst_like(&self.src, &self.dst)?,
            ..self.clone()
        })
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst)
            .input(Arg::Src(0), &self.src)
            .input(Arg::Restarts, &self.restarts)
    }

    fn describe(&self) -> Description {
        let algorithm = match self.op {
            ScanOp::Sum => "sum",
            ScanOp::Product => "product",
            ScanOp::Min => "min",
            ScanOp::Max => "max",
        };
        Description {
            auxiliary: format!("alg:scan_{algorithm} axis:{}", self.axis),
            problem: shape_text(self.src.dims()),
            ..Description::default()
        }
    }
}
