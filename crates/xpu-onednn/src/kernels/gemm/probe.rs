//! A plain product with a given schedule, run on made-up data: to check it, or to time it.

use std::time::{Duration, Instant};

use xpu_core::Priority;

use super::general::general;
use super::geometry::Batch;
use super::launch::{Gemm, Output, Schedule};
use super::operand::Factor;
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

/// The factors are made on the host, and a convolution's windows can far outgrow its source.
const MAX_FACTOR_ELEMENTS: usize = 1 << 28;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Trial {
    descs: [MemoryDesc; 3],
    /// Any but a skinny one, or `None` for the general kernel.
    schedule: Option<Schedule>,
}

impl Trial {
    fn plan(&self, target: &Target) -> Planned {
        let mut plan = Plan::new();
        let [src, weights, dst] = &self.descs;
        let Some(schedule) = self.schedule else {
            // SAFETY: `Probe::new` made a matmul's descriptors, and there are no post-ops.
            unsafe { general(&mut plan, target, [src, weights, dst], &Epilogue::default())? };
            return Ok(plan);
        };
        let (input, chunk) = (src.data_type(), schedule.tiling.product.chunk());
        let a = Factor::new(
            &mut plan,
            target,
            &Tensor::new(Arg::Src(0), src),
            ([1, 2], Factor::lies_along_k(src, [1, 2])),
            input,
            chunk,
        )?;
        let b = Factor::new(
            &mut plan,
            target,
            &Tensor::new(Arg::Weights, weights),
            ([2, 1], Factor::lies_along_k(weights, [2, 1])),
            input,
            chunk,
        )?;
        let gemm = Gemm {
            extents: [dst.dims()[1], dst.dims()[2], src.dims()[2]],
            batch: Batch::over(1, [&a.tensor.desc, &b.tensor.desc, dst])?,
            a,
            b,
            windows: None,
            output: Output {
                dst: Tensor::new(Arg::Dst, dst),
                row: dst.dims()[2],
                column: 1,
                images: None,
                transposed: false,
                epilogue: Epilogue::default(),
            },
        };
        // SAFETY: every extent and stride comes from the tensors' own descriptors.
        unsafe { gemm.append(&mut plan, target, &schedule)? };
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
                .schedule
                .map(|it| format!("{} splits:{}", it.tiling, it.splits))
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
        [input, output]: [DataType; 2],
    ) -> Result<Self> {
        ensure!(
            batches.saturating_mul(m.max(n)).saturating_mul(k) <= MAX_FACTOR_ELEMENTS,
            "a factor has more than {MAX_FACTOR_ELEMENTS} elements"
        );
        // The caller's stream may be recording a graph.
        let stream = Stream::of(&target.device.dedicated_stream(Priority::Normal)?);
        let factor = |dims: [usize; 3], row_major: bool| {
            let desc = MemoryDesc::new(dims, input, if row_major { "abc" } else { "acb" })?;
            let values = (0..desc.element_count())
                .map(|i| ((i as u32).wrapping_mul(0x9e37_79b9) >> 28) as f32 - 7.0);
            match input {
                DataType::F16 => Memory::from_slice(
                    &stream,
                    &desc,
                    &values.map(half::f16::from_f32).collect::<Vec<_>>(),
                ),
                DataType::Bf16 => Memory::from_slice(
                    &stream,
                    &desc,
                    &values.map(half::bf16::from_f32).collect::<Vec<_>>(),
                ),
                _ => Memory::from_slice(&stream, &desc, &values.collect::<Vec<_>>()),
            }
        };
        Ok(Self {
            engine: stream.engine().with_dispatch(target.dispatch),
            src: factor([batches, m, k], along_k[0])?,
            weights: factor([batches, k, n], !along_k[1])?,
            dst: MemoryDesc::contiguous([batches, m, n], output)?,
            stream,
        })
    }

    fn run(
        &self,
        schedule: Option<Schedule>,
        dst: &mut Memory<'_>,
        times: usize,
    ) -> Result<Duration> {
        let descs = [self.src.desc(), self.weights.desc(), &self.dst].map(Clone::clone);
        let primitive = Primitive::new(&Trial { descs, schedule }, &self.engine)?;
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

    /// The `f32` results of `schedule`, or of the general kernel.
    pub(super) fn results(&self, schedule: Option<Schedule>) -> Result<Vec<f32>> {
        let mut dst = Memory::zeros(&self.stream, &self.dst)?;
        self.run(schedule, &mut dst, 1)?;
        dst.to_vec(&self.stream)
    }

    /// The best of a few rounds, the first of which warms up.
    pub(super) fn time(&self, schedule: Schedule) -> Result<Duration> {
        let mut dst = Memory::zeros(&self.stream, &self.dst)?;
        (0..4).try_fold(Duration::MAX, |best, _| {
            Ok(best.min(self.run(Some(schedule), &mut dst, 4)?))
        })
    }
}
