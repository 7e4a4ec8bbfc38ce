//! Running sums, products, minima and maxima along one axis.

mod kernel;

use super::lines::{Lines, check_lines};
use crate::desc::ops::BinaryOp;
use crate::desc::{MemoryDesc, shape_text};
use crate::error::{Result, ensure};
use crate::framework::{
    Description, Implementation, Operands, Plan, Planned, Problem, Target, Tensor, dst_like,
    primitive,
};
use crate::runtime::args::Arg;

primitive! {
    /// Running sums along one axis: each result is the sum of the elements up to its own position,
    /// that one included. It can run in place, and with [another operation](CumsumBuilder::operation).
    ///
    /// From `I32` to `I32` the sums are exact, and wrap. Other types add up in `f32`, in an order
    /// that is the same on every device. A sum of `n` terms errs by at most `min(n, 200) * 2^-24` of
    /// the sum of their magnitudes.
    ///
    /// ```
    /// use xpu_onednn::{Args, Cumsum, DataType, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::new([3], DataType::F32, "a")?;
    /// let mut x = Memory::from_slice(&stream, &desc, &[1.0f32, 2.0, 4.0])?;
    /// let cumsum = Cumsum::builder(&desc, &desc, 0).build(stream.engine())?;
    /// cumsum.execute(&stream, Args::new().in_place(&mut x))?;
    /// assert_eq!(x.to_vec::<f32>(&stream)?, [1.0, 3.0, 7.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Cumsum, CumsumBuilder, CumsumProblem
}

impl Cumsum {
    /// The running sums of `src` along `axis`. A `dst` of `any` gets the layout of `src`.
    pub fn builder(src: &MemoryDesc, dst: &MemoryDesc, axis: usize) -> CumsumBuilder {
        CumsumBuilder(CumsumProblem {
            src: src.clone(),
            dst: dst.clone(),
            axis,
            op: BinaryOp::Add,
            restarts: None,
        })
    }
}

impl CumsumBuilder {
    /// How elements are combined: with `Add`, which is the default, or with `Mul`, `Min` or `Max`
    /// for running products, minima or maxima. Any other is refused.
    ///
    /// From `I32` to `I32` all are exact, and products wrap. A product of `n` floats errs by at most
    /// `n * 2^-24` of the result, unless that of some neighbours overflows or underflows.
    pub fn operation(mut self, op: BinaryOp) -> Self {
        self.0.op = op;
        self
    }

    /// Makes it a segmented scan: a new sum starts at each element where this tensor is not 0. It
    /// broadcasts to `src`, and is passed as [`Arg::Condition`].
    pub fn restarts(mut self, condition: &MemoryDesc) -> Self {
        self.0.restarts = Some(condition.clone());
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct CumsumProblem {
    src: MemoryDesc,
    dst: MemoryDesc,
    axis: usize,
    op: BinaryOp,
    restarts: Option<MemoryDesc>,
}

impl CumsumProblem {
    fn plan(&self, target: &Target) -> Planned {
        let mut inputs = vec![Tensor::new(Arg::Src(0), &self.src)];
        if let Some(restarts) = &self.restarts {
            let desc = restarts.broadcast(self.src.dims())?;
            inputs.push(Tensor::new(Arg::Condition, &desc));
        }
        let mut plan = Plan::new();
        let lines = Lines::new(&mut plan, target, &self.dst, inputs, self.axis)?;
        kernel::plan(&mut plan, target, &lines, self.op)?;
        lines.finish(plan, target)
    }
}

impl Problem for CumsumProblem {
    const KIND: &'static str = "cumsum";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[Implementation {
        name: "ocl:ref",
        plan: Self::plan,
    }];
    const IN_PLACE: bool = true;

    fn resolve(&self) -> Result<Self> {
        check_lines(&self.src, self.axis)?;
        ensure!(
            matches!(
                self.op,
                BinaryOp::Add | BinaryOp::Mul | BinaryOp::Min | BinaryOp::Max
            ),
            "the operation is {:?}, but must be Add, Mul, Min or Max",
            self.op
        );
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
            .input(Arg::Condition, &self.restarts)
    }

    fn describe(&self) -> Description {
        Description {
            auxiliary: match self.op {
                BinaryOp::Add => format!("axis:{}", self.axis),
                op => format!("alg:{op} axis:{}", self.axis),
            },
            problem: shape_text(self.src.dims()),
            ..Description::default()
        }
    }
}
