//! Reduction along any axes. `recipe` breaks each operation into the same three steps, so that the
//! kernels serve them all.

mod general;
mod op;
mod recipe;
mod vector;

pub use op::ReductionOp;
use recipe::{Recipe, ReductionAlgorithm};

use crate::desc::{MemoryDesc, shape_text};
use crate::error::{Result, ensure};
use crate::framework::{
    Description, Implementation, Operands, Plan, Planned, Problem, Target, Tensor, primitive,
};
use crate::runtime::args::Arg;

primitive! {
    /// Combines the elements along any axes.
    ///
    /// ```
    /// use xpu_onednn::{Args, DataType, Memory, MemoryDesc, Reduction, ReductionOp, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::new([2, 2], DataType::F32, "ab")?;
    /// let src = Memory::from_slice(&stream, &desc, &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let mut sums = Memory::zeros(&stream, &MemoryDesc::new([2, 1], DataType::F32, "ab")?)?;
    /// let sum = Reduction::builder(ReductionOp::Sum, &desc, sums.desc()).build(stream.engine())?;
    /// sum.execute(&stream, Args::new().src(&src).dst(&mut sums))?;
    /// assert_eq!(sums.to_vec::<f32>(&stream)?, [3.0, 7.0]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Reduction, ReductionBuilder, ReductionProblem
}

impl Reduction {
    /// Reduces `src` along each axis where `dst` has a dimension of 1. A `dst` of `any` is
    /// row-major.
    pub fn builder(op: ReductionOp, src: &MemoryDesc, dst: &MemoryDesc) -> ReductionBuilder {
        ReductionBuilder(ReductionProblem {
            algorithm: op.into(),
            src: src.clone(),
            dst: dst.clone(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ReductionProblem {
    algorithm: ReductionAlgorithm,
    src: MemoryDesc,
    dst: MemoryDesc,
}

type PassPlanner = fn(&mut Plan, &Target, &Tensor, &Tensor, Recipe) -> Planned<()>;

impl ReductionProblem {
    fn plan(&self, target: &Target, planner: PassPlanner) -> Planned {
        let recipe = self
            .algorithm
            .recipe(self.src.element_count() / self.dst.element_count());
        let (src, dst) = (
            Tensor::new(Arg::Src(0), &self.src),
            Tensor::new(Arg::Dst, &self.dst),
        );
        let mut plan = Plan::new();
        planner(&mut plan, target, &src, &dst, recipe)?;
        Ok(plan)
    }
}

impl Problem for ReductionProblem {
    const KIND: &'static str = "reduction";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation {
            name: "ocl:vector",
            plan: |p, target| p.plan(target, vector::plan),
        },
        Implementation {
            name: "ocl:ref",
            plan: |p, target| p.plan(target, general::plan),
        },
    ];

    fn resolve(&self) -> Result<Self> {
        let (src, dst) = (&self.src, &self.dst);
        self.algorithm.check()?;
        ensure!(
            dst.broadcast(src.dims()).is_ok(),
            "src is {src} and dst is {dst}: the ranks must be equal, and each dimension of dst equal or 1"
        );
        Ok(Self {
            dst: dst.or_tag("abx")?,
            ..self.clone()
        })
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.dst).input(Arg::Src(0), &self.src)
    }

    fn describe(&self) -> Description {
        Description {
            auxiliary: self.algorithm.verbose(),
            problem: format!(
                "{}:{}",
                shape_text(self.src.dims()),
                shape_text(self.dst.dims())
            ),
            ..Description::default()
        }
    }
}
