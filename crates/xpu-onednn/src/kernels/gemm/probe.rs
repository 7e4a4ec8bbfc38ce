//! Runs one kernel on a matmul of made-up data, to check its results or to time it.

use std::time::{Duration, Instant};

use xpu_core::Priority;

use super::family::Variant;
use super::general::general;
use super::geometry::Batch;
use super::launch::Scheduled;
use super::loader::Loader;
use super::operand::Factor;
use super::product::{Destination, Gemm};
use super::schedule::Schedule;
use crate::desc::data_type::DataType;
use crate::desc::{MemoryDesc, shape_text};
use crate::error::{Result, ensure};
use crate::framework::{
    Description, Implementation, Operands, Plan, Planned, Primitive, Problem, Target, Tensor,
};
use crate::kernels::epilogue::Epilogue;
use crate::runtime::args::{Arg, Args};
use crate::runtime::engine::Engine;
use crate::runtime::memory::Memory;
use crate::runtime::stream::Stream;

/// The factors are made on the host, so their size is limited. A convolution is probed as the matmul
/// of its windows, whose A can be many times larger than the convolution's source.
const MAX_FACTOR_ELEMENTS: usize = 1 << 28;

/// A kernel to run.
type Candidate = (&'static dyn Variant, Schedule);

/// A primitive that is a plain matmul by one given kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Trial {
    /// Of A, B and the destination.
    descs: [MemoryDesc; 3],
    /// `None` for the general kernel.
    candidate: Option<Candidate>,
}

impl Trial {
    fn plan(&self, target: &Target) -> Planned {
        let mut plan = Plan::new();
        let [src, weights, dst] = &self.descs;
        let Some((variant, schedule)) = self.candidate else {
            // SAFETY: `Probe::new` made a matmul's descriptors, and there are no post-ops.
            unsafe { general(&mut plan, target, [src, weights, dst], &Epilogue::default())? };
            return Ok(plan);
        };
        let mut factor = |arg, desc, axes| {
            let (tensor, along_k) = (Tensor::new(arg, desc), Factor::lies_along_k(desc, axes));
            Factor::new(&mut plan, target, &tensor, axes, along_k, variant.chunk())
        };
        let a = factor(Arg::Src(0), src, [1, 2])?;
        let b = factor(Arg::Weights, weights, [2, 1])?;
        let gemm = &Gemm {
            extents: [dst.dims()[1], dst.dims()[2], src.dims()[2]],
            batch: Batch::over(1, [&a.tensor.desc, &b.tensor.desc, dst])?,
            a,
            b,
            windows: None,
            dst: Destination::row_major(Tensor::new(Arg::Dst, dst), dst.dims()[2]),
        };
        // SAFETY: every extent and stride comes from the tensors' own descriptors. The variant gave
        // the schedule for a product of these extents and layouts, or listed it as a self-check.
        unsafe {
            Scheduled {
                gemm,
                variant,
                schedule,
            }
            .append(&mut plan, target)?
        };
        Ok(plan)
    }
}

impl Problem for Trial {
    const KIND: &'static str = "matmul";
    const PROPAGATION: &'static str = "undef";
    const IMPLEMENTATIONS: &'static [Implementation<Self>] = &[Implementation {
        name: "ocl:probe",
        plan: Self::plan,
    }];

    fn resolve(&self) -> Result<Self> {
        Ok(self.clone())
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.descs[2])
            .input(Arg::Src(0), &self.descs[0])
            .input(Arg::Weights, &self.descs[1])
    }

    fn describe(&self) -> Description {
        Description {
            auxiliary: self
                .candidate
                .map(|(variant, Schedule { tiling, splits, .. })| {
                    format!("{} splits:{splits}", variant.tiling_name(&tiling))
                })
                .unwrap_or_default(),
            problem: format!(
                "{}:{}",
                shape_text(self.descs[0].dims()),
                shape_text(self.descs[1].dims())
            ),
            ..Description::default()
        }
    }
}

/// The factors of one matmul, on a stream of their own.
pub(super) struct Probe {
    engine: Engine,
    stream: Stream,
    src: Memory<'static>,
    weights: Memory<'static>,
    dst: MemoryDesc,
}

impl Probe {
    /// The factors hold small integers, so every order of summation gives the same result.
    pub(super) fn new(
        target: &Target,
        [batches, m, n, k]: [usize; 4],
        along_k: [bool; 2],
        loaders: [Loader; 2],
        dst_type: DataType,
    ) -> Result<Self> {
        ensure!(
            batches.saturating_mul(m.max(n)).saturating_mul(k) <= MAX_FACTOR_ELEMENTS,
            "a factor has more than {MAX_FACTOR_ELEMENTS} elements"
        );
        // Not the caller's stream, which may be recording a graph and so would run nothing.
        let stream = Stream::of(&target.device.dedicated_stream(Priority::Normal)?);
        let factor = |dims: [usize; 3], row_major: bool, loader: Loader| {
            let desc = MemoryDesc::new(
                dims,
                loader.data_type(),
                if row_major { "abc" } else { "acb" },
            )?;
            let values = (0..desc.element_count())
                .map(|i| ((i as u32).wrapping_mul(0x9e37_79b9) >> 28) as f32 - 7.0);
            match loader {
                Loader::F16 => Memory::from_slice(
                    &stream,
                    &desc,
                    &values.map(half::f16::from_f32).collect::<Vec<_>>(),
                ),
                Loader::Bf16 => Memory::from_slice(
                    &stream,
                    &desc,
                    &values.map(half::bf16::from_f32).collect::<Vec<_>>(),
                ),
                Loader::F32 => Memory::from_slice(&stream, &desc, &values.collect::<Vec<_>>()),
            }
        };
        Ok(Self {
            engine: stream.engine().with_dispatch(target.dispatch),
            src: factor([batches, m, k], along_k[0], loaders[0])?,
            weights: factor([batches, k, n], !along_k[1], loaders[1])?,
            dst: MemoryDesc::contiguous([batches, m, n], dst_type)?,
            stream,
        })
    }

    fn run(
        &self,
        candidate: Option<Candidate>,
        dst: &mut Memory<'_>,
        times: usize,
    ) -> Result<Duration> {
        let descs = [self.src.desc(), self.weights.desc(), &self.dst].map(Clone::clone);
        let primitive = Primitive::new(&Trial { descs, candidate }, &self.engine)?;
        let started = Instant::now();
        for _ in 0..times {
            primitive.execute(
                &self.stream,
                Args::new().src(&self.src).weights(&self.weights).dst(dst),
            )?;
        }
        self.stream.synchronize()?;
        Ok(started.elapsed())
    }

    /// The `f32` results of `candidate`, or of the general kernel.
    pub(super) fn results(&self, candidate: Option<Candidate>) -> Result<Vec<f32>> {
        let mut dst = Memory::zeros(&self.stream, &self.dst)?;
        self.run(candidate, &mut dst, 1)?;
        dst.to_vec(&self.stream)
    }

    /// The shortest of a few rounds, so that the first one's warm-up does not count.
    pub(super) fn time(&self, candidate: Candidate) -> Result<Duration> {
        let mut dst = Memory::zeros(&self.stream, &self.dst)?;
        (0..4).try_fold(Duration::MAX, |best, _| {
            Ok(best.min(self.run(Some(candidate), &mut dst, 4)?))
        })
    }
}
