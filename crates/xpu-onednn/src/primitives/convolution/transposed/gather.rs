//! The last launch of a fast transposed convolution: the host's side of `gather.cl`.

use bytemuck::{Pod, Zeroable};

use crate::framework::{Launch, Plan, Planned, Target, Tensor, require};
use crate::kernels::gemm::sources::{OUTPUT, program};
use crate::kernels::gemm::{Divisor, extent_as_u32};
use crate::primitives::convolution::fast::{output_pixels, with_destination};
use crate::primitives::convolution::shapes::{Axis, ConvolutionProblem};
use crate::runtime::program::Source;

const SOURCE: &Source = program!("deconvolution", OUTPUT, include_str!("gather.cl"));

/// The kernel multiplies two remainders of a stride, and divides the product in 31 bits.
const MAX_STRIDE: usize = 1 << 15;

/// What the results are sums of: one term for each source pixel, output channel and tap.
pub(super) struct Terms {
    pub values: Tensor,
    pub strides: Strides,
    /// For a depthwise problem, what the values must still be multiplied by: `[channel, tap]`. All
    /// its channels then count as one group.
    pub weights: Option<Tensor>,
}

/// In elements. Pixels and taps are counted in row-major order.
pub(super) struct Strides {
    pub image: usize,
    pub group: usize,
    /// Between the outputs of a group.
    pub channel: usize,
    pub pixel: usize,
    pub tap: usize,
}

/// `Reach` of `gather.cl`, which describes the fields.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Reach {
    output: Divisor,
    common: Divisor,
    tap_step: Divisor,
    pixel_step: u32,
    inverse: u32,
    input: u32,
    window: u32,
    padding: u32,
}

impl Reach {
    fn along(axis: Axis) -> Planned<Self> {
        require!(axis.step <= MAX_STRIDE, "a stride is more than 2^15");
        extent_as_u32(axis.window * axis.dilation)?;
        let common = greatest_common_divisor(axis.step, axis.dilation);
        let (tap_step, pixel_step) = (axis.step / common, axis.dilation / common);
        // They are coprime, so there is one, unless `tap_step` is 1 and every tap will do.
        let inverse = (1..tap_step).find(|factor| factor * pixel_step % tap_step == 1);
        Ok(Self {
            output: Divisor::new(axis.output)?,
            common: Divisor::new(common)?,
            tap_step: Divisor::new(tap_step)?,
            pixel_step: extent_as_u32(pixel_step)?,
            inverse: extent_as_u32(inverse.unwrap_or(0))?,
            input: extent_as_u32(axis.input)?,
            window: extent_as_u32(axis.window)?,
            padding: extent_as_u32(axis.padding)?,
        })
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}

/// `Gather` of `gather.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Gather {
    /// [`Strides`], and then the two of the weights.
    strides: [u64; 7],
    axes: [Reach; 3],
    items: u32,
    inner: Divisor,
    outer: Divisor,
    follows_channels: u32,
}

/// Finishes `plan` with the launch that writes the destination.
///
/// # Safety
/// The strides must stay inside the values for every image, group, channel, source pixel and tap of
/// the problem, and all of those must have been written.
pub(super) unsafe fn finish(
    problem: &ConvolutionProblem,
    target: &Target,
    plan: Plan,
    terms: &Terms,
) -> Planned {
    let weights = terms.weights.as_ref();
    let groups = if weights.is_some() {
        1
    } else {
        problem.groups()
    };
    let (pixels, channels) = (output_pixels(problem), problem.dst.dims()[1] / groups);
    let vectors = channels.div_ceil(target.width());
    let items = groups * pixels * vectors;
    require!(items < 1 << 31, "it needs more than 2^31 work-items");
    let [w, h, d] = problem.axes().map(Reach::along);
    let axes = [w?, h?, d?];
    let Strides {
        image,
        group,
        channel,
        pixel,
        tap,
    } = terms.strides;
    // A stride of 0 lets the kernel load a lone channel once, not once for each lane.
    let channel = if channels == 1 { 0 } else { channel };
    let of_weights = |axis: usize| weights.map_or(0, |weights| weights.desc.strides()[axis]);
    let strides = [
        image,
        group,
        channel,
        pixel,
        tap,
        of_weights(0),
        of_weights(1),
    ];

    with_destination(problem, target, plan, |plan, dst| {
        let follows_channels = dst.column_stride == 1;
        let [inner, outer] = if follows_channels {
            [vectors, pixels]
        } else {
            [pixels, vectors]
        };
        let gather = Gather {
            strides: strides.map(|stride| stride as u64),
            axes,
            items: items as u32,
            inner: Divisor::new(inner)?,
            outer: Divisor::new(outer)?,
            follows_channels: follows_channels.into(),
        };
        let mut defines = dst
            .define(target.vector_defines(), problem.kernel().len(), false)
            .set("SPATIAL_AXES", problem.kernel().len())
            .data_type("VALUES_TYPE", terms.values.desc.data_type());
        if let Some(weights) = weights {
            defines = defines.data_type("WEIGHTS_TYPE", weights.desc.data_type());
        }
        let kernel = target.kernel(SOURCE, "gather_windows", &defines)?;
        let grid = target.grid(&kernel, items);
        let launch = Launch::new(kernel, grid)
            .read(&terms.values)
            .read(weights)
            .write(&dst.tensor)
            .value(dst.geometry([pixels, channels, 0])?)
            .value(gather);
        // SAFETY: the caller's contract. Each item writes its own channels of one pixel, and reads
        // only taps of the window, and pixels of the source.
        unsafe { plan.push(dst.epilogue.bind(launch)) };
        Ok(())
    })
}
