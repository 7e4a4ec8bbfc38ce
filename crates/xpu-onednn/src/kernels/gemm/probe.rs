//! Runs one kernel on a product of made-up data, to check its results or to time it.

use std::fmt;
use std::time::{Duration, Instant};

use super::family::Variant;
use super::geometry::{Batch, Divisor, Windows};
use super::launch::Scheduled;
use super::loader::{Format, Loader};
use super::operand::Factor;
use super::product::{Destination, Gemm};
use super::quantized::{K_MULTIPLE, PACKET_K, Scaling};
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
const SCALES_SEED: u32 = 3;
const ZERO_POINTS_SEED: u32 = 4;

const SCALING_ARGS: [Arg; 2] = [Arg::WeightsScales, Arg::WeightsZeroPoints];

/// A kernel to run.
type Candidate = (&'static dyn Variant, Schedule);

/// What kind of product to make up.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// The batches, and m, n and k. With windows: 1, whole rows of the image, any n, and `WINDOW_K`.
    pub extents: [usize; 4],
    pub along_k: [bool; 2],
    pub loaders: [Loader; 2],
    /// How many of a quantised B's codes share a scale. `None` is the fewest that its format allows.
    pub group_size: Option<usize>,
    /// 0 for a matmul.
    pub spatial_axes: usize,
    pub dst_type: DataType,
    /// Whether the destination is column-major.
    pub dst_along_m: bool,
    /// Rows that the destination's memory has beyond the results'.
    pub dst_spare_rows: usize,
}

impl Shape {
    pub(super) const WINDOW_K: usize = 2 * 2 * CHANNELS;
}

/// All but the extents, such as `bf16:f32 ntn`. As in BLAS, `n` is row-major and `t` transposed.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row_major = [self.along_k[0], !self.along_k[1], !self.dst_along_m];
        let [a, b, dst] = row_major.map(|is| if is { 'n' } else { 't' });
        let factors = Loader::name_of_pair(self.loaders);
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
    /// Of a quantised B's scales, and perhaps its zero points.
    scaling: Vec<MemoryDesc>,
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
        let b = match self.scaling.first() {
            Some(scales) => {
                let format = Format::of(weights, scales, self.scaling.get(1));
                Factor::quantized(
                    &mut plan,
                    target,
                    &Tensor::new(Arg::Weights, weights),
                    format,
                )?
            }
            None => factor(Arg::Weights, weights, [2, 1])?,
        };
        let (k, batch) = (
            weights.dims()[1],
            Batch::over(1, [&a.tensor.desc, &b.tensor.desc, dst])?,
        );
        let scaling = SCALING_ARGS.into_iter().zip(&self.scaling);
        let scaling = Vec::from_iter(scaling.map(|(arg, desc)| Tensor::new(arg, desc)));
        let (m, has_windows) = (dst.dims()[1], self.spatial_axes > 0);
        let gemm = &Gemm {
            extents: [m, dst.dims()[2], k],
            scaling: Scaling::new(&mut plan, target, &scaling, k, (&batch, dst))?,
            batch,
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

    fn takes_packed(operand: Arg) -> bool {
        matches!(operand, Arg::Weights | Arg::WeightsZeroPoints)
    }

    fn resolve(&self) -> Result<Self> {
        Ok(self.clone())
    }

    fn operands(&self) -> Operands {
        Operands::new(&self.descs[2])
            .input(Arg::Src(0), &self.descs[0])
            .input(Arg::Weights, &self.descs[1])
            .input(Arg::WeightsScales, self.scaling.first())
            .input(Arg::WeightsZeroPoints, self.scaling.get(1))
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

/// An element of B, or its code. The codes of a 4-bit type take all its values.
fn b_element(data_type: DataType, at: usize) -> f32 {
    let value = small_integer(B_SEED, at);
    match data_type {
        DataType::U4 | DataType::U8 => value + 7.0,
        DataType::I4 | DataType::I8 => -value,
        DataType::F32 | DataType::F16 | DataType::Bf16 | DataType::I32 => value,
    }
}

/// A power of two, so that no weight or sum is rounded.
fn scale(at: usize) -> f32 {
    let choice = small_integer(SCALES_SEED, at).rem_euclid(4.0);
    [0.25, -0.5, 1.0, -1.0][choice as usize]
}

/// From 0 to 7, which every type holds.
fn zero_point(at: usize) -> f32 {
    small_integer(ZERO_POINTS_SEED, at).rem_euclid(8.0)
}

/// The factors of one product, on a stream of their own.
pub(super) struct Probe {
    engine: Engine,
    stream: Stream,
    src: Memory<'static>,
    weights: Memory<'static>,
    /// A quantised B's scales, and perhaps its zero points.
    scaling: Vec<Memory<'static>>,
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
        let mut scaling = Vec::new();
        if let Loader::Quantized(format) = shape.loaders[1] {
            let smallest = if format.whole_groups {
                K_MULTIPLE
            } else {
                PACKET_K
            };
            let groups = k / shape.group_size.unwrap_or(smallest);
            let scales = desc([groups, n], false, format.scales)?;
            scaling.push(samples::upload(&stream, &scales, scale)?);
            if let Some(data_type) = format.zero_points {
                let zero_points = desc([groups, n], false, data_type)?;
                scaling.push(samples::upload(&stream, &zero_points, zero_point)?);
            }
        }
        Ok(Self {
            scaling,
            src: samples::upload(&stream, &a, |at| small_integer(A_SEED, at))?,
            weights: samples::upload(&stream, &b, |at| b_element(b_type, at))?,
            dst: desc(
                [m + shape.dst_spare_rows, n],
                !shape.dst_along_m,
                shape.dst_type,
            )?
            .sub_view([batches, m, n], [0; 3])?,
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
        let desc = self.weights.desc();
        let stored = b_element(
            desc.data_type(),
            k * desc.strides()[1] + column * desc.strides()[2],
        );
        let Some(scales) = self.scaling.first() else {
            return stored;
        };
        let groups = scales.desc().dims()[1];
        let at = column * groups + k * groups / desc.dims()[1];
        scale(at) * (stored - self.scaling.get(1).map_or(0.0, |_| zero_point(at)))
    }

    pub(super) fn dst(&self) -> &MemoryDesc {
        &self.dst
    }

    fn run(&self, candidate: Candidate, dst: &mut Memory<'_>, times: usize) -> Result<Duration> {
        let trial = Trial {
            descs: [self.src.desc(), self.weights.desc(), &self.dst].map(Clone::clone),
            scaling: Vec::from_iter(self.scaling.iter().map(|it| it.desc().clone())),
            spatial_axes: self.spatial_axes,
            candidate,
        };
        let primitive = Primitive::new(&trial, &self.engine)?;
        let started = Instant::now();
        for _ in 0..times {
            let mut args = Args::new().src(&self.src).weights(&self.weights);
            for (arg, memory) in SCALING_ARGS.into_iter().zip(&self.scaling) {
                args = args.input(arg, memory);
            }
            primitive.execute(&self.stream, args.dst(dst))?;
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
