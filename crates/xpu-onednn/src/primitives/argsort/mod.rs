//! Sorting along one axis. Each element becomes a 64-bit key that is unique in its line, so every
//! algorithm gives the same, stable order.

mod keys;
mod merge;
mod serial;

use super::lines::{Lines, check_lines};
use crate::desc::data_type::DataType;
use crate::desc::{MemoryDesc, shape_text};
use crate::error::{Result, ensure};
use crate::framework::{
    Description, Implementation, Operands, Plan, Planned, Problem, Target, Tensor, primitive,
    require,
};
use crate::runtime::args::Arg;
use keys::Sorting;

primitive! {
    /// The positions that put the elements along one axis in order, or the first few of them.
    ///
    /// Equal elements keep their order, whichever way it sorts. 0 and -0 are equal, and so are all
    /// NaNs, which are greater than every number. Integers are compared exactly.
    ///
    /// ```
    /// use xpu_onednn::{Args, Argsort, DataType, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let desc = MemoryDesc::new([4], DataType::F32, "a")?;
    /// let x = Memory::from_slice(&stream, &desc, &[1.0f32, 7.0, 3.0, 7.0])?;
    /// let mut top = Memory::zeros(&stream, &MemoryDesc::new([3], DataType::I32, "a")?)?;
    /// let argsort = Argsort::builder(&desc, top.desc(), 0).descending().build(stream.engine())?;
    /// argsort.execute(&stream, Args::new().src(&x).dst(&mut top))?;
    /// assert_eq!(top.to_vec::<i32>(&stream)?, [1, 3, 2]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Argsort, ArgsortBuilder, ArgsortProblem
}

impl Argsort {
    /// Sorts `src` along `axis`, smallest first. `dst` is `I32`, and has the dimensions of `src`,
    /// except that it may be shorter along `axis`, which is faster. A `dst` of `any` is row-major.
    pub fn builder(src: &MemoryDesc, dst: &MemoryDesc, axis: usize) -> ArgsortBuilder {
        ArgsortBuilder(ArgsortProblem {
            src: src.clone(),
            dst: dst.clone(),
            axis,
            descending: false,
        })
    }
}

impl ArgsortBuilder {
    /// Puts the largest first. With a short `dst`, that is top-k.
    pub fn descending(mut self) -> Self {
        self.0.descending = true;
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ArgsortProblem {
    src: MemoryDesc,
    dst: MemoryDesc,
    axis: usize,
    descending: bool,
}

type Planner = fn(&mut Plan, &Target, &Lines, Sorting) -> Planned<()>;

impl ArgsortProblem {
    fn plan(&self, target: &Target, planner: Planner) -> Planned {
        let mut plan = Plan::new();
        let src = Tensor::new(Arg::Src(0), &self.src);
        let lines = Lines::new(&mut plan, target, &self.dst, vec![src], self.axis)?;
        let sorting = Sorting::new(&lines, self.descending);
        planner(&mut plan, target, &lines, sorting)?;
        lines.finish(plan, target)
    }
}

impl Problem for ArgsortProblem {
    const KIND: &'static str = "argsort";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation {
            name: "ocl:merge",
            plan: |p, target| {
                require!(target.is_gpu(), "it is for GPUs");
                p.plan(target, merge::plan)
            },
        },
        Implementation {
            name: "ocl:radix",
            plan: |p, target| p.plan(target, serial::plan_radix),
        },
        Implementation {
            name: "ocl:ref",
            plan: |p, target| p.plan(target, serial::plan_heap),
        },
    ];

    fn resolve(&self) -> Result<Self> {
        let (src, dst, axis) = (&self.src, &self.dst, self.axis);
        check_lines(src, axis)?;
        ensure!(
            dst.data_type() == DataType::I32,
            "dst is {dst}, but positions are s32"
        );
        let fits = |other: usize| match other == axis {
            true => dst.dims()[other] <= src.dims()[other],
            false => dst.dims()[other] == src.dims()[other],
        };
        ensure!(
            src.rank() == dst.rank() && (0..src.rank()).all(fits),
            "src is {src} and dst is {dst}: dst may only be shorter along axis {axis}"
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
        let order = if self.descending {
            "descending"
        } else {
            "ascending"
        };
        let [src, dst] = [&self.src, &self.dst].map(|desc| shape_text(desc.dims()));
        Description {
            auxiliary: format!("alg:{order} axis:{}", self.axis),
            problem: format!("{src}:{dst}"),
            ..Description::default()
        }
    }
}
