//! Convolution as a product whose rows are the source's windows, and the depthwise case.

use bytemuck::Zeroable;

use super::shapes::ConvolutionProblem;
use crate::cl;
use crate::desc::data_type::DataType;
use crate::desc::{Dims, MemoryDesc};
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require, suitable};
use crate::kernels::gemm::{
    self, Batch, Divisor, Factor, Family, Gemm, Geometry, Output, Windows, narrow,
};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;
use crate::runtime::program::Source;

const DEPTHWISE: Source = Source {
    name: "depthwise",
    files: &[
        cl::TYPES,
        cl::MATHS,
        cl::POST_OPS,
        gemm::INTEGERS,
        gemm::WINDOWS,
        gemm::OUTPUT,
        include_str!("depthwise.cl"),
    ],
};

pub(super) fn implicit(problem: &ConvolutionProblem, target: &Target, family: Family) -> Planned {
    let target = &target.never_cpu_on_gpu();
    require!(!problem.src.is_empty(), "the source is empty");
    let input = gemm::common_type(&[&problem.src, &problem.weights]);
    let product = family.product(target, input)?;
    let (groups, chunk) = (problem.groups(), product.chunk());
    let (inputs, outputs) = (
        problem.src.dims()[1] / groups,
        problem.dst.dims()[1] / groups,
    );
    let (taps, channels) = (
        problem.kernel().iter().product::<usize>(),
        inputs.next_multiple_of(chunk),
    );
    narrow(taps.saturating_mul(channels))?;

    let mut plan = Plan::new();
    let dims = problem.src.dims();
    let src = reshaped(
        &mut plan,
        target,
        Arg::Src(0),
        &problem.src,
        &[&[dims[0], groups, inputs], &dims[2..]].concat(),
    )?;
    let src = gemm::chunked(&mut plan, target, &src, 2, input, chunk)?;
    let windows = windows(problem, &src.desc, channels)?;

    let extents = [rows(problem), outputs, taps * channels];
    let weights = weights_matrix(&mut plan, target, problem, input, chunk)?;
    let along_k =
        Factor::lies_along_k(&weights.desc, [1, 2]) && !product.gains_by_transposing_b(extents);
    let b = Factor::new(&mut plan, target, &weights, ([1, 2], along_k), input, chunk)?;

    with_output(problem, target, plan, |plan, output| {
        let strides = [
            src.desc.strides()[1],
            b.tensor.desc.strides()[0],
            outputs * output.column,
        ];
        let gemm = Gemm {
            extents,
            batch: Batch::flat(
                groups,
                strides.map(|stride| if groups > 1 { stride } else { 0 }),
            ),
            a: Factor {
                tensor: src,
                along_k: true,
                pitch: 0,
            },
            b,
            windows: Some((windows, problem.kernel().len())),
            output,
        };
        // SAFETY: the kernel skips taps outside the source, both factors have `channels` values
        // for each tap, and the other strides are the descriptors' own.
        unsafe { gemm::append(plan, target, product, &gemm) }
    })
}

/// The weights as [group, output, k], where k runs over the taps, and within each over the input
/// channels, filled up with zeros to whole chunks.
fn weights_matrix(
    plan: &mut Plan,
    target: &Target,
    problem: &ConvolutionProblem,
    input: DataType,
    chunk: usize,
) -> Planned<Tensor> {
    let (groups, taps) = (problem.groups(), problem.kernel().iter().product());
    let (inputs, outputs) = (
        problem.src.dims()[1] / groups,
        problem.dst.dims()[1] / groups,
    );
    let matrix = [groups, outputs, taps * inputs.next_multiple_of(chunk)];
    let weights = reshaped(
        plan,
        target,
        Arg::Weights,
        &problem.weights,
        &[groups, outputs, inputs, taps],
    )?;
    let mut weights = weights.viewed(weights.desc.permute([0, 1, 3, 2])?);
    if !inputs.is_multiple_of(chunk) {
        let padded = gemm::chunked(plan, target, &weights, 3, input, chunk)?;
        return Ok(padded.viewed(MemoryDesc::contiguous(matrix, input)?));
    }
    if weights.desc.merged_stride(2..4).is_none() {
        let tag = if outputs.is_multiple_of(chunk) {
            "acdb"
        } else {
            "abcd"
        };
        weights = pointwise::staged(
            plan,
            target,
            &weights,
            &MemoryDesc::new(weights.desc.dims(), input, tag)?,
        )?;
    }
    Ok(weights.viewed(weights.desc.reshape(matrix)?))
}

pub(super) fn depthwise(problem: &ConvolutionProblem, target: &Target) -> Planned {
    require!(
        problem.is_depthwise() && !problem.src.is_empty(),
        "a group does not have one input and one output"
    );
    let (channels, taps) = (problem.groups(), problem.kernel().iter().product());
    let mut plan = Plan::new();
    let src = pointwise::unblocked(&mut plan, target, &Tensor::new(Arg::Src(0), &problem.src))?;
    let weights = reshaped(
        &mut plan,
        target,
        Arg::Weights,
        &problem.weights,
        &[channels, taps],
    )?;
    let windows = windows(problem, &src.desc, 1)?;
    let items = rows(problem) * channels.div_ceil(target.width());
    require!(items < 1 << 31, "it needs more than 2^31 work-items");

    with_output(problem, target, plan, |plan, output| {
        let geometry = Geometry {
            a_pitch: src.desc.strides()[1] as u64,
            b_pitch: weights.desc.strides()[0] as u64,
            ..output.geometry([rows(problem), channels, taps])?
        };
        let defines = output
            .define(target.vector_defines(), problem.kernel().len(), false)
            .data_type("SRC_TYPE", src.desc.data_type())
            .data_type("WEIGHTS_TYPE", weights.desc.data_type());
        let kernel = target.kernel(&DEPTHWISE, "depthwise", &defines)?;
        let grid = target.grid(&kernel, items);
        let launch = Launch::new(kernel, grid)
            .read(&src)
            .read(&weights)
            .write(&output.dst);
        let launch = launch
            .value(geometry)
            .value(windows)
            .value(weights.desc.strides()[1] as u64);
        // SAFETY: each item writes its own channels of one pixel, and skips taps outside the source.
        unsafe { plan.push(output.epilogue.bind(launch)) };
        Ok(())
    })
}

/// The output pixels of all images.
fn rows(problem: &ConvolutionProblem) -> usize {
    problem.dst.element_count() / problem.dst.dims()[1]
}

/// An argument with other dimensions and no blocks: a view if its layout allows, else a copy.
fn reshaped(
    plan: &mut Plan,
    target: &Target,
    arg: Arg,
    desc: &MemoryDesc,
    dims: &[usize],
) -> Planned<Tensor> {
    let tensor = Tensor::new(arg, desc);
    if let Some(view) = desc.reshape(dims).ok().filter(MemoryDesc::is_plain) {
        return Ok(tensor.viewed(view));
    }
    let copy = pointwise::staged(
        plan,
        target,
        &tensor,
        &MemoryDesc::contiguous(desc.dims(), desc.data_type())?,
    )?;
    Ok(copy.viewed(copy.desc.reshape(dims)?))
}

/// `src` starts with the images, and ends with the spatial axes.
fn windows(problem: &ConvolutionProblem, src: &MemoryDesc, channels: usize) -> Planned<Windows> {
    let mut windows = Windows {
        channels: Divisor::new(channels)?,
        ..Windows::zeroed()
    };
    windows.stride[3] = src.strides()[0] as u64;
    let spatial: Dims = src
        .strides()
        .iter()
        .rev()
        .take(problem.kernel().len())
        .copied()
        .collect();
    for (index, axis) in problem.axes().into_iter().enumerate() {
        // Every coordinate that a tap can have must fit.
        narrow(
            axis.output
                .saturating_mul(axis.step)
                .saturating_add(axis.window * axis.dilation),
        )?;
        windows.stride[index] = spatial.get(index).map_or(0, |&stride| stride as u64);
        windows.input[index] = narrow(axis.input)?;
        windows.step[index] = narrow(axis.step)?;
        windows.dilation[index] = narrow(axis.dilation)?;
        windows.padding[index] = narrow(axis.padding)?;
        windows.output[index] = Divisor::new(axis.output)?;
        if let Some(window) = windows.window.get_mut(index) {
            *window = Divisor::new(axis.window)?;
        }
    }
    Ok(windows)
}

/// Finishes `plan` with `write`, whose rows are pixels and whose columns are channels.
fn with_output(
    problem: &ConvolutionProblem,
    target: &Target,
    mut plan: Plan,
    write: impl FnOnce(&mut Plan, Output) -> Planned<()>,
) -> Planned {
    let (dst, spatial) = (&problem.dst, 2..problem.dst.rank());
    let epilogue = problem.epilogue(&mut plan, target)?;
    let usable = dst.is_plain() && dst.merged_stride(spatial.clone()).is_some();
    gemm::through(
        &mut plan,
        target,
        dst,
        (usable, 1, problem.post_ops.has_sum()),
        |plan, dst| {
            let output = Output {
                row: suitable(
                    dst.desc.merged_stride(spatial.clone()),
                    "the pixels of dst do not merge",
                )?,
                column: dst.desc.strides()[1],
                images: Some((
                    dst.desc.dims()[spatial].iter().product(),
                    dst.desc.strides()[0],
                )),
                transposed: false,
                dst: dst.clone(),
                epilogue,
            };
            write(plan, output)
        },
    )?;
    Ok(plan)
}
