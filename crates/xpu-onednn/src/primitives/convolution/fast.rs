//! Convolution as a product whose rows are the source's windows (implicit GEMM).

use bytemuck::Zeroable;

use super::shapes::ConvolutionProblem;
use crate::desc::{Dims, MemoryDesc};
use crate::framework::{Plan, Planned, Target, Tensor, require, suitable};
use crate::kernels::gemm::{
    self, Batch, Destination, Detour, Divisor, Factor, Family, Gemm, GemmProblem, Windows,
    extent_as_u32,
};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;

/// One product for each group: its rows are output pixels, its columns are output channels, and k
/// runs over the taps of a window and, within each, over the input channels.
pub(super) fn implicit_gemm(
    problem: &ConvolutionProblem,
    target: &Target,
    family: &Family,
) -> Planned {
    let loaders = problem.loaders()?;
    let variant = gemm::select(target, family, loaders)?;
    let chunk = variant.chunk();
    let mut plan = Plan::new();
    let (src, windows, extents) = source_matrix(&mut plan, target, problem, chunk)?;
    let weights = weights_matrix(&mut plan, target, problem, chunk)?;
    let lie_along_k = [true, Factor::lies_along_k(&weights.desc, [1, 2])];
    let [_, along_k] = variant.reads_along_k(extents, lie_along_k);
    let b = Factor::new(&mut plan, target, &weights, [1, 2], along_k, chunk)?;

    with_destination(problem, target, plan, |plan, dst| {
        let gemm = Gemm {
            extents,
            batch: batch_of_groups(problem, [&src, &b.tensor], &dst),
            a: Factor {
                tensor: src,
                loader: loaders[0],
                along_k: true,
                pitch: 0,
            },
            b,
            scaling: None,
            windows: Some((windows, problem.kernel().len())),
            dst,
        };
        // SAFETY: the kernel skips taps outside the source, both factors have `channels` values
        // for each tap, and the other strides are the descriptors' own.
        unsafe { gemm::append(plan, target, variant, &gemm, problem.forced_tiling()) }
    })
}

/// The source as A: `[image, group, input, spatial..]` with the inputs in chunks, its windows, and
/// the product's `[m, n, k]`.
pub(super) fn source_matrix(
    plan: &mut Plan,
    target: &Target,
    problem: &ConvolutionProblem,
    chunk: usize,
) -> Planned<(Tensor, Windows, [usize; 3])> {
    require!(!problem.src.is_empty(), "the source is empty");
    let (dims, groups) = (problem.src.dims(), problem.groups());
    let [inputs, outputs] = problem.group_channels();
    let channels = inputs.next_multiple_of(chunk);
    let k = channels.saturating_mul(problem.kernel().iter().product());
    extent_as_u32(k)?;
    // The kernel numbers the channels of all groups in 32 bits.
    extent_as_u32(problem.dst.dims()[1])?;

    let grouped = [&[dims[0], groups, inputs], &dims[2..]].concat();
    let src = reshaped(plan, target, Arg::Src(0), &problem.src, &grouped)?;
    let src = gemm::in_chunks(plan, target, &src, 2, chunk)?;
    let windows = windows(problem, &src.desc, channels)?;
    Ok((src, windows, [output_pixels(problem), outputs, k]))
}

/// The groups as a batch of products of [`source_matrix`] and [`weights_matrix`].
pub(super) fn batch_of_groups(
    problem: &ConvolutionProblem,
    [src, weights]: [&Tensor; 2],
    dst: &Destination,
) -> Batch {
    let (groups, [_, outputs]) = (problem.groups(), problem.group_channels());
    let strides = [
        src.desc.strides()[1],
        weights.desc.strides()[0],
        outputs * dst.column_stride,
    ];
    Batch::flat(
        groups,
        strides.map(|stride| if groups > 1 { stride } else { 0 }),
    )
}

/// The weights as B: `[group, output, k]`. Each tap's input channels are padded with zeros to whole
/// chunks, as the source's are.
pub(super) fn weights_matrix(
    plan: &mut Plan,
    target: &Target,
    problem: &ConvolutionProblem,
    chunk: usize,
) -> Planned<Tensor> {
    let (groups, taps) = (problem.groups(), problem.kernel().iter().product());
    let [inputs, outputs] = problem.group_channels();
    let data_type = problem.weights.data_type();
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
        let padded = gemm::chunked_copy(plan, target, &weights, 3, chunk)?;
        return Ok(padded.viewed(MemoryDesc::contiguous(matrix, data_type)?));
    }
    if weights.desc.merged_stride(2..4).is_none() {
        // No one stride steps through k, so copy. The outputs go innermost if they make whole chunks.
        let tag = if outputs.is_multiple_of(chunk) {
            "acdb"
        } else {
            "abcd"
        };
        weights = pointwise::staged(
            plan,
            target,
            &weights,
            &MemoryDesc::new(weights.desc.dims(), data_type, tag)?,
        )?;
    }
    Ok(weights.viewed(weights.desc.reshape(matrix)?))
}

/// The output pixels of all images.
pub(super) fn output_pixels(problem: &ConvolutionProblem) -> usize {
    problem.dst.element_count() / problem.dst.dims()[1]
}

/// An argument with other dimensions and no blocks: a view if its layout allows, else a copy.
pub(super) fn reshaped(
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

/// The windows over `src`, whose first axis is the images and whose last are the spatial ones.
/// `channels` is how many values of k each tap has.
pub(super) fn windows(
    problem: &ConvolutionProblem,
    src: &MemoryDesc,
    channels: usize,
) -> Planned<Windows> {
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
        // The kernels compute a tap's coordinate in 32 bits, so the largest must fit.
        extent_as_u32(
            axis.output
                .saturating_mul(axis.step)
                .saturating_add(axis.window * axis.dilation),
        )?;
        windows.stride[index] = spatial.get(index).map_or(0, |&stride| stride as u64);
        windows.input[index] = extent_as_u32(axis.input)?;
        windows.step[index] = extent_as_u32(axis.step)?;
        windows.dilation[index] = extent_as_u32(axis.dilation)?;
        windows.padding[index] = extent_as_u32(axis.padding)?;
        windows.output[index] = Divisor::new(axis.output)?;
        if let Some(window) = windows.window.get_mut(index) {
            *window = Divisor::new(axis.window)?;
        }
    }
    Ok(windows)
}

/// Finishes `plan` with `write`, which gets a destination whose rows are pixels and whose columns
/// are channels.
pub(super) fn with_destination(
    problem: &ConvolutionProblem,
    target: &Target,
    mut plan: Plan,
    write: impl FnOnce(&mut Plan, Destination) -> Planned<()>,
) -> Planned {
    let (dst, spatial) = (&problem.dst, 2..problem.dst.rank());
    let epilogue = problem.epilogue(&mut plan, target)?;
    let writable = dst.is_plain() && dst.merged_stride(spatial.clone()).is_some();
    let detour = (!writable).then_some(Detour {
        inner_axis: 1,
        reads_dst: problem.post_ops.has_sum(),
    });
    gemm::with_writable_dst(&mut plan, target, dst, detour, |plan, dst| {
        let pixel_stride = dst.desc.merged_stride(spatial.clone());
        let pixels = dst.desc.dims()[spatial].iter().product();
        let destination = Destination {
            tensor: dst.clone(),
            row_stride: suitable(pixel_stride, "the pixels of dst do not merge")?,
            column_stride: dst.desc.strides()[1],
            images: Some((pixels, dst.desc.strides()[0])),
            transposed: false,
            epilogue,
        };
        write(plan, destination)
    })?;
    Ok(plan)
}
