//! Concat: one pointwise copy for each source, into its part of the destination.

use smallvec::SmallVec;

use crate::desc::{MemoryDesc, shape_text};
use crate::error::{Result, ensure};
use crate::framework::{
    Description, Implementation, Operands, Plan, Planned, Problem, Target, Tensor, check_axis,
    primitive,
};
use crate::kernels::pointwise::{self, Pointwise};
use crate::runtime::args::Arg;

const MAX_SOURCES: usize = 4096;

primitive! {
    /// Tensors joined along one axis, with any layouts and types.
    ///
    /// ```
    /// use xpu_onednn::{Args, Concat, DataType, Memory, MemoryDesc, Stream};
    ///
    /// let stream = Stream::current()?;
    /// let column = MemoryDesc::new([2, 1], DataType::I32, "ab")?;
    /// let a = Memory::from_slice(&stream, &column, &[1, 2])?;
    /// let b = Memory::from_slice(&stream, &column, &[3, 4])?;
    /// let mut both = Memory::zeros(&stream, &MemoryDesc::new([2, 2], DataType::I32, "ab")?)?;
    /// let concat = Concat::builder([&column, &column], both.desc(), 1).build(stream.engine())?;
    /// concat.execute(&stream, Args::new().src_at(0, &a).src_at(1, &b).dst(&mut both))?;
    /// assert_eq!(both.to_vec::<i32>(&stream)?, [1, 3, 2, 4]);
    /// # Ok::<(), xpu_onednn::Error>(())
    /// ```
    Concat, ConcatBuilder, ConcatProblem
}

impl Concat {
    /// Joins 1 to 4,096 `sources` along `axis`. A `dst` of `any` gets the layout of the first.
    pub fn builder<'a>(
        sources: impl IntoIterator<Item = &'a MemoryDesc>,
        dst: &MemoryDesc,
        axis: usize,
    ) -> ConcatBuilder {
        // One more than the limit is enough for `build` to refuse, even if the iterator never ends.
        let sources = sources.into_iter().take(MAX_SOURCES + 1).cloned().collect();
        ConcatBuilder(ConcatProblem {
            sources,
            dst: dst.clone(),
            axis,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ConcatProblem {
    sources: SmallVec<[MemoryDesc; 4]>,
    dst: MemoryDesc,
    axis: usize,
}

impl ConcatProblem {
    /// One copy per source, each by the fastest kernel that takes it. This is also the general
    /// implementation, since under `Dispatch::General` only the general kernel is tried.
    fn copies(&self, target: &Target) -> Planned {
        let dst = Tensor::new(Arg::Dst, &self.dst);
        let mut plan = Plan::new();
        let mut start = 0;
        for (index, source) in self.sources.iter().enumerate() {
            let src = Tensor::new(Arg::Src(index), source);
            pointwise::append(
                &mut plan,
                target,
                &Pointwise::insertion(&src, &dst, self.axis, start),
            )?;
            start += source.dims()[self.axis];
        }
        Ok(plan)
    }
}

impl Problem for ConcatProblem {
    const KIND: &'static str = "concat";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[
        Implementation {
            name: "ocl:reorders",
            plan: Self::copies,
        },
        Implementation {
            name: "ocl:ref",
            plan: Self::copies,
        },
    ];

    fn resolve(&self) -> Result<Self> {
        let (dst, axis) = (&self.dst, self.axis);
        ensure!(
            (1..=MAX_SOURCES).contains(&self.sources.len()),
            "it takes 1 to {MAX_SOURCES} sources"
        );
        check_axis(axis, dst)?;
        let mut total = 0usize;
        for (index, source) in self.sources.iter().enumerate() {
            let agrees = |other: usize| other == axis || source.dims()[other] == dst.dims()[other];
            ensure!(
                source.rank() == dst.rank() && (0..dst.rank()).all(agrees),
                "source {index} is {source} and dst is {dst}: only axis {axis} may differ"
            );
            total = total.saturating_add(source.dims()[axis]);
        }
        ensure!(
            total == dst.dims()[axis],
            "dst is {dst}, but the sources have {total} along axis {axis}"
        );
        Ok(Self {
            dst: dst.or_like(&self.sources[0])?,
            ..self.clone()
        })
    }

    fn operands(&self) -> Operands {
        let add = |operands: Operands, (index, source)| operands.input(Arg::Src(index), source);
        self.sources
            .iter()
            .enumerate()
            .fold(Operands::new(&self.dst), add)
    }

    fn describe(&self) -> Description {
        let shapes: Vec<_> = self
            .sources
            .iter()
            .map(|source| shape_text(source.dims()))
            .collect();
        Description {
            auxiliary: format!("axis:{}", self.axis),
            problem: shapes.join(":"),
            ..Description::default()
        }
    }
}
