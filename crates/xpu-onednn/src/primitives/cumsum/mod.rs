//! Running sums along one axis.

mod kernel;

use super::lines::{Lines, check_lines};
use crate::desc::{MemoryDesc, shape_text};
use crate::error::Result;
use crate::framework::{
    Description, Implementation, Operands, Plan, Planned, Problem, Target, Tensor, dst_like,
    primitive,
};
use crate::runtime::args::Arg;

primitive! {
    /// Running sums along one axis: each result is the sum of the elements up to its own position,
    /// that one included. It can run in place.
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
            restarts: None,
        })
    }
}

impl CumsumBuilder {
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
        kernel::plan(&mut plan, target, &lines)?;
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
            auxiliary: format!("axis:{}", self.axis),
            problem: shape_text(self.src.dims()),
            ..Description::default()
        }
    }
}
