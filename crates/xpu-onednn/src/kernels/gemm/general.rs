//! The matmul that takes every problem, and that the others are checked against.

use bytemuck::{Pod, Zeroable};

use super::sources::ZERO_POINTS;
use super::zero_points::IntegerSums;
use crate::cl::{self, Layout, Shape};
use crate::desc::{Dims, MemoryDesc};
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::kernels::epilogue::Epilogue;
use crate::runtime::args::Arg;
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "matmul",
    files: &[
        cl::TYPES,
        cl::PACKED,
        cl::LAYOUT,
        cl::MATHS,
        cl::POST_OPS,
        cl::SUM,
        ZERO_POINTS,
        include_str!("cl/general.cl"),
    ],
};

/// `Parameters` of `cl/general.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Parameters {
    shape: Shape,
    src: Layout,
    weights: Layout,
    dst: Layout,
    k: u64,
}

/// `Grouped` of `cl/general.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Grouped {
    layout: Layout,
    group: u64,
}

/// Appends the product of the `src` and `weights` arguments. `scaling` has the weights' scales and
/// zero points, as far as they have any. `integers` is there if both factors are integers.
///
/// # Safety
/// The descriptors must be those of the arguments, and make a matmul. The epilogue and
/// `integers` must be for `dst`, in groups of batch, row and column.
pub(crate) unsafe fn general(
    plan: &mut Plan,
    target: &Target,
    [src, weights, dst]: [&MemoryDesc; 3],
    scaling: &[Tensor],
    integers: Option<&IntegerSums>,
    epilogue: &Epilogue,
) -> Planned<()> {
    let batch_axes = dst.rank() - 2;
    let layout = |factor: &MemoryDesc| {
        let dims: Dims = dst.dims()[..batch_axes]
            .iter()
            .chain(&factor.dims()[batch_axes..])
            .copied()
            .collect();
        factor.broadcast(&dims).map(|spread| Layout::of(&spread))
    };
    let parameters = Parameters {
        shape: Shape::new(dst.dims()),
        src: layout(src)?,
        weights: layout(weights)?,
        dst: Layout::of(dst),
        k: src.dims()[batch_axes + 1] as u64,
    };
    let defines = Defines::new().set("SCALINGS", scaling.len());
    let defines = IntegerSums::define(integers, defines);
    let kernel = target.kernel(&SOURCE, "matmul", &epilogue.define(defines))?;
    let grid = target.looping_grid(&kernel, dst.element_count());
    let mut launch = Launch::new(kernel, grid)
        .read(&Tensor::new(Arg::Src(0), src))
        .read(&Tensor::new(Arg::Weights, weights))
        .write(&Tensor::new(Arg::Dst, dst))
        .value(parameters);
    for tensor in scaling {
        let (k, dims) = (weights.dims()[batch_axes], tensor.desc.dims());
        let mut spread = Dims::from(dst.dims());
        spread[batch_axes] = dims[batch_axes];
        launch = launch.read(tensor).value(Grouped {
            layout: Layout::of(&tensor.desc.broadcast(&spread)?),
            group: (k / dims[batch_axes].max(1)) as u64,
        });
    }
    // SAFETY: each item writes its own result, and reads its row and column by their layouts.
    unsafe { plan.push(epilogue.bind(IntegerSums::bind(integers, launch))) };
    Ok(())
}
