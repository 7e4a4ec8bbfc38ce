//! Transposed convolution as one matrix product and a gather (col2im), and the depthwise case.

use super::gather::{self, Strides, Terms};
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::framework::{Plan, Planned, Target, Tensor, require};
use crate::kernels::gemm::{self, Batch, Destination, Factor, Family, Gemm, Loader};
use crate::kernels::pointwise;
use crate::primitives::convolution::fast::reshaped;
use crate::primitives::convolution::shapes::ConvolutionProblem;
use crate::runtime::args::Arg;

/// Multiplies each source pixel by all the weights of its group, into scratch memory. Each result
/// then adds up the products that land on it. No zero between the strides is ever multiplied.
pub(super) fn product_and_gather(
    problem: &ConvolutionProblem,
    target: &Target,
    family: &Family,
    loaders: [Loader; 2],
) -> Planned {
    require!(!problem.src.is_empty(), "the source is empty");
    let variant = gemm::select(target, family, loaders)?;
    let (dims, groups) = (problem.src.dims(), problem.groups());
    let [inputs, outputs] = problem.group_channels();
    let (images, pixels) = (dims[0], dims[2..].iter().product());
    let columns = outputs * problem.kernel().iter().product::<usize>();
    let products = [images, groups, pixels, columns];
    let bytes = (products.iter()).fold(size_of::<f32>(), |bytes, &dim| bytes.saturating_mul(dim));
    require!(
        bytes as u64 <= target.device.properties().max_allocation,
        "its products do not fit in one buffer"
    );

    let mut plan = Plan::new();
    let grouped = [images, groups, inputs, pixels];
    let src = reshaped(&mut plan, target, Arg::Src(0), &problem.src, &grouped)?;
    let (weights, [channel, tap]) = weights_matrix(&mut plan, target, problem)?;
    let (extents, chunk) = ([pixels, columns, inputs], variant.chunk());
    // In both factors, k is axis 2.
    let axes = [3, 2];
    let lie_along_k = [&src, &weights].map(|factor| Factor::lies_along_k(&factor.desc, axes));
    let [a_along_k, b_along_k] = variant.reads_along_k(extents, lie_along_k);
    let a = Factor::new(&mut plan, target, &src, axes, a_along_k, chunk)?;
    let b = Factor::new(&mut plan, target, &weights, axes, b_along_k, chunk)?;
    let products = plan.scratch(&MemoryDesc::contiguous(products, DataType::F32)?);
    let gemm = Gemm {
        extents,
        batch: Batch::over(2, [&a.tensor.desc, &b.tensor.desc, &products.desc])?,
        a,
        b,
        scaling: None,
        windows: None,
        dst: Destination::row_major(products.clone(), columns),
    };
    // SAFETY: every extent and stride comes from the descriptors, and the factors were made for this
    // variant.
    unsafe { gemm::append(&mut plan, target, variant, &gemm, None)? };

    let terms = Terms {
        values: products,
        strides: Strides {
            image: groups * pixels * columns,
            group: pixels * columns,
            channel,
            pixel: columns,
            tap,
        },
        weights: None,
    };
    // SAFETY: the product has written a value for each image, group, pixel, channel and tap.
    unsafe { gather::finish(problem, target, plan, &terms) }
}

/// The weights as B: `[1, group, input, column]`, with a column for each output and tap. Also gives
/// how many columns lie between two outputs, and between two taps. Either may be innermost, so that
/// both `any` and PyTorch's layout are read in place.
fn weights_matrix(
    plan: &mut Plan,
    target: &Target,
    problem: &ConvolutionProblem,
) -> Planned<(Tensor, [usize; 2])> {
    let (groups, taps) = (problem.groups(), problem.kernel().iter().product());
    let [inputs, outputs] = problem.group_channels();
    let matrix = [1, groups, inputs, outputs * taps];
    let dims = [groups, outputs, inputs, taps];
    let weights = reshaped(plan, target, Arg::Weights, &problem.weights, &dims)?;
    let by_output = weights.desc.permute([0, 2, 1, 3])?;
    if let Ok(view) = by_output.reshape(matrix) {
        return Ok((weights.viewed(view), [taps, 1]));
    }
    let mut by_tap = weights.viewed(weights.desc.permute([0, 2, 3, 1])?);
    if by_tap.desc.reshape(matrix).is_err() {
        let dense = MemoryDesc::contiguous(by_tap.desc.dims(), by_tap.desc.data_type())?;
        by_tap = pointwise::staged(plan, target, &by_tap, &dense)?;
    }
    Ok((by_tap.viewed(by_tap.desc.reshape(matrix)?), [1, outputs]))
}

/// With one input and one output in each group, the gather multiplies as it goes.
pub(super) fn depthwise(problem: &ConvolutionProblem, target: &Target) -> Planned {
    require!(
        problem.is_depthwise() && !problem.src.is_empty(),
        "a group does not have one input and one output"
    );
    let (dims, taps) = (problem.src.dims(), problem.kernel().iter().product());
    let mut plan = Plan::new();
    let flat = [dims[0], dims[1], dims[2..].iter().product()];
    let src = reshaped(&mut plan, target, Arg::Src(0), &problem.src, &flat)?;
    let weights = reshaped(
        &mut plan,
        target,
        Arg::Weights,
        &problem.weights,
        &[dims[1], taps],
    )?;
    let terms = Terms {
        strides: Strides {
            image: src.desc.strides()[0],
            group: 0,
            channel: src.desc.strides()[1],
            pixel: src.desc.strides()[2],
            tap: 0,
        },
        values: src,
        weights: Some(weights),
    };
    // SAFETY: the strides are the source's own.
    unsafe { gather::finish(problem, target, plan, &terms) }
}
