//! Runs one kernel on a product of made-up data, to check its results or to time it.

use std::fmt;
use std::time::{Duration, Instant};

use super::family::Variant;
use super::geometry::{Batch, Divisor, Windows};
use super::launch::Scheduled;
use super::loader::Loader;
use super::operand::Factor;
use super::product::{Destination, Gemm};
use super::samples::{self, small_integer};
use super::schedule::Schedule;
use crate::desc::data_type::DataType;
use crate::desc::{MemoryDesc, shape_text};
use crate::error::{Result, ensure};
use crate::framework::{
    Description, Implementation, Operands, Plan, Planned, Primitive, Problem, Target, Tensor,
};
use crate::runtime::args::{Arg, Args};
use crate::runtime::engine::Engine;
use crate::runtime::memory::Memory;
use crate::runtime::stream::Stream;

/// The factors are made on the host, so their size is limited. A convolution is timed as the matmul
/// of its windows, whose A can be many times larger than the convolution's source.
const MAX_FACTOR_ELEMENTS: usize = 1 << 28;

/// With windows, A is one image of this many channels and pixels in a row. The window is 2 x 2, and
/// the padding before each axis is 1.
const CHANNELS: usize = 32;
const IMAGE_WIDTH: usize = 8;

const A_SEED: u32 = 1;
const B_SEED: u32 = 2;

/// A kernel to run.
type Candidate = (&'static dyn Variant, Schedule);

/// What kind of product to make up.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// The batches, and m, n and k. With windows: 1, whole rows of the image, any n, and `WINDOW_K`.
    pub extents: [usize; 4],
    pub along_k: [bool; 2],
    pub loaders: [Loader; 2],
    /// 0 for a matmul.
    pub spatial_axes: usize,
    pub dst_type: DataType,
    /// Whether the destination is column-major.
    pub dst_along_m: bool,
}

impl Shape {
    pub(super) const WINDOW_K: usize = 2 * 2 * CHANNELS;
}

/// All but the extents, such as `bf16:f32 ntn`. As in BLAS, `n` is row-major and `t` transposed.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row_major = [self.along_k[0], !self.along_k[1], !self.dst_along_m];
        let [a, b, dst] = row_major.map(|is| if is { 'n' } else { 't' });
        let factors = Loader::common(self.loaders).data_type();
        write!(f, "{factors}:{} {a}{b}{dst}", self.dst_type)?;
        match self.spatial_axes {
            0 => Ok(()),
            axes => write!(f, " conv{axes}d"),
        }
    }
}

/// A primitive that is a plain product by one given kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Trial {
    /// Of A, B and the destination.
    descs: [MemoryDesc; 3],
    spatial_axes: usize,
    candidate: Candidate,
}

impl Trial {
    fn plan(&self, target: &Target) -> Planned {
        let mut plan = Plan::new();
        let ([src, weights, dst], (variant, schedule)) = (&self.descs, self.candidate);
        let mut factor = |arg, desc, axes| {
            let (tensor, along_k) = (Tensor::new(arg, desc), Factor::lies_along_k(desc, axes));
            Factor::new(&mut plan, target, &tensor, axes, along_k, variant.chunk())
        };
        let a = factor(Arg::Src(0), src, [1, 2])?;
        let b = factor(Arg::Weights, weights, [2, 1])?;
        let (m, has_windows) = (dst.dims()[1], self.spatial_axes > 0);
        let gemm = &Gemm {
            extents: [m, dst.dims()[2], weights.dims()[1]],
            batch: Batch::over(1, [&a.tensor.desc, &b.tensor.desc, dst])?,
            a,
            b,
            windows: has_windows.then_some((windows(m)?, self.spatial_axes)),
            dst: Destination {
                row_stride: dst.strides()[1],
                column_stride: dst.strides()[2],
                images: has_windows.then_some((m, 0)),
                ..Destination::row_major(Tensor::new(Arg::Dst, dst), 0)
            },
        };
        variant.check_factors(&mut plan, target, gemm)?;
        // SAFETY: every extent and stride comes from the tensors' own descriptors, and the windows
        // are those of A's image. The variant gave the tiling for a product of this kind.
        unsafe {
            Scheduled {
                gemm,
                variant,
                schedule,
                vet: &|_| Ok(()),
            }
            .append(&mut plan, target)?
        };
        Ok(plan)
    }
}

fn windows(pixels: usize) -> Planned<Windows> {
    let size = [IMAGE_WIDTH, pixels / IMAGE_WIDTH, 1];
    Ok(Windows {
        stride: [CHANNELS as u64, (IMAGE_WIDTH * CHANNELS) as u64, 0, 0],
        input: size.map(|extent| extent as u32),
        step: [1; 3],
        dilation: [1; 3],
        padding: [1, 1, 0],
        output: [Divisor::new(size[0])?, Divisor::new(size[1])?, Divisor::ONE],
        channels: Divisor::new(CHANNELS)?,
        window: [Divisor::new(2)?; 2],
    })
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
        let (variant, Schedule { tiling, splits, .. }) = self.candidate;
        Description {
            auxiliary: format!("{} splits:{splits}", variant.tiling_name(&tiling)),
            problem: format!(
                "{}:{}",
                shape_text(self.descs[0].dims()),
                shape_text(self.descs[1].dims())
            ),
            ..Description::default()
        }
    }
}

/// The factors of one product, on a stream of their own.
pub(super) struct Probe {
    engine: Engine,
    stream: Stream,
    src: Memory<'static>,
    weights: Memory<'static>,
    dst: MemoryDesc,
    spatial_axes: usize,
}

impl Probe {
    pub(super) fn new(target: &Target, shape: Shape) -> Result<Self> {
        let [batches, m, n, k] = shape.extents;
        ensure!(
            batches.saturating_mul(m.max(n)).saturating_mul(k) <= MAX_FACTOR_ELEMENTS,
            "a factor has more than {MAX_FACTOR_ELEMENTS} elements"
        );
        let (engine, stream) = samples::engine_and_stream(target)?;
        let desc = |[rows, columns]: [usize; 2], row_major: bool, data_type: DataType| {
            let tag = if row_major { "abc" } else { "acb" };
            MemoryDesc::new([batches, rows, columns], data_type, tag)
        };
        let [a_type, b_type] = shape.loaders.map(Loader::data_type);
        let a_columns = if shape.spatial_axes > 0 { CHANNELS } else { k };
        let a = desc([m, a_columns], shape.along_k[0], a_type)?;
        let b = desc([k, n], !shape.along_k[1], b_type)?;
        Ok(Self {
            src: samples::upload(&stream, &a, |at| small_integer(A_SEED, at))?,
            weights: samples::upload(&stream, &b, |at| small_integer(B_SEED, at))?,
            dst: desc([m, n], !shape.dst_along_m, shape.dst_type)?,
            spatial_axes: shape.spatial_axes,
            engine,
            stream,
        })
    }

    /// An element of the first batch's A.
    pub(super) fn a(&self, row: usize, k: usize) -> f32 {
        if self.spatial_axes == 0 {
            let strides = self.src.desc().strides();
            return small_integer(A_SEED, row * strides[1] + k * strides[2]);
        }
        let tap = k / CHANNELS;
        let w = (row % IMAGE_WIDTH + tap % 2).checked_sub(1);
        let h = (row / IMAGE_WIDTH + tap / 2).checked_sub(1);
        h.zip(w).map_or(0.0, |(h, w)| {
            small_integer(A_SEED, (h * IMAGE_WIDTH + w) * CHANNELS + k % CHANNELS)
        })
    }

    /// An element of the first batch's B.
    pub(super) fn b(&self, k: usize, column: usize) -> f32 {
        let strides = self.weights.desc().strides();
        small_integer(B_SEED, k * strides[1] + column * strides[2])
    }

    pub(super) fn dst(&self) -> &MemoryDesc {
        &self.dst
    }

    fn run(&self, candidate: Candidate, dst: &mut Memory<'_>, times: usize) -> Result<Duration> {
        let trial = Trial {
            descs: [self.src.desc(), self.weights.desc(), &self.dst].map(Clone::clone),
            spatial_axes: self.spatial_axes,
            candidate,
        };
        let primitive = Primitive::new(&trial, &self.engine)?;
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

    /// The results of `candidate`, in the order of their offsets.
    pub(super) fn results(&self, candidate: Candidate) -> Result<Vec<f32>> {
        let mut dst = Memory::zeros(&self.stream, &self.dst)?;
        self.run(candidate, &mut dst, 1)?;
        samples::download(&self.stream, &dst)
    }

    /// The shortest of a few rounds, so that the first one's warm-up does not count.
    pub(super) fn time(&self, candidate: Candidate) -> Result<Duration> {
        let mut dst = Memory::zeros(&self.stream, &self.dst)?;
        (0..4).try_fold(Duration::MAX, |best, _| {
            Ok(best.min(self.run(candidate, &mut dst, 4)?))
        })
    }
}
