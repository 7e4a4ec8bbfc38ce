//! Plans `general.cl`, the slow kernel that takes any reduction.

use bytemuck::{Pod, Zeroable};

use super::recipe::{RECIPE, Recipe};
use crate::cl::{self, Layout, Shape};
use crate::desc::Dims;
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "reduction_general",
    files: &[
        cl::TYPES,
        cl::LAYOUT,
        cl::MATHS,
        cl::TEAM,
        cl::SUM,
        RECIPE,
        include_str!("general.cl"),
    ],
};

/// The struct of the same name in `general.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GeneralReductionParams {
    kept: Shape,
    reduced: Shape,
    src: Layout,
    dst: Layout,
    recipe: Recipe,
}

pub(super) fn plan(
    plan: &mut Plan,
    target: &Target,
    src: &Tensor,
    dst: &Tensor,
    recipe: Recipe,
) -> Planned<()> {
    let order = src.desc.axis_order();
    let (from, to) = (src.desc.permute(&order)?, dst.desc.permute(&order)?);
    let reduced: Dims = from
        .dims()
        .iter()
        .zip(to.dims())
        .map(|(from, to)| from / to)
        .collect();
    let params = GeneralReductionParams {
        kept: Shape::new(to.dims()),
        reduced: Shape::new(&reduced),
        src: Layout::of(&from),
        dst: Layout::of(&to),
        recipe,
    };
    let kernel = target.kernel(&SOURCE, "reduce", &Defines::new())?;
    let grid = target.looping_grid(&kernel, to.element_count());
    // SAFETY: the two shapes together index exactly src, and each item writes its own result.
    unsafe { plan.push(Launch::new(kernel, grid).read(src).write(dst).value(params)) };
    Ok(())
}
