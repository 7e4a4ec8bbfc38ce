//! Zeroes a blocked destination's padding, so that no other kernel has to.
//!
//! `nChw16c` stores 3 channels in a block of 16, and oneDNN promises that the other 13 are zero.

use bytemuck::{Pod, Zeroable};

use super::plan::{Launch, Plan, Tensor};
use super::target::Target;
use crate::cl::{self, Layout, Shape};
use crate::desc::Dims;
use crate::error::Result;
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "padding",
    files: &[cl::TYPES, cl::LAYOUT, include_str!("padding.cl")],
};

/// The struct of the same name in `padding.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PaddingParams {
    others: Shape,
    layout: Layout,
    axis: u64,
    start: u64,
    width: u64,
}

/// Appends a launch for each axis of `output` that is padded.
pub(super) fn clear(plan: &mut Plan, target: &Target, output: &Tensor) -> Result<()> {
    let dst = &output.desc;
    for (axis, (&dim, &padded)) in dst.dims().iter().zip(dst.padded_dims()).enumerate() {
        if dim == padded {
            continue;
        }
        let mut others = Dims::from(dst.padded_dims());
        others[axis] = 1;
        let kernel = target.kernel(&SOURCE, "clear_padding", &Defines::new())?;
        let grid = target.looping_grid(&kernel, others.iter().product::<usize>() * (padded - dim));
        let padding = PaddingParams {
            others: Shape::new(&others),
            layout: Layout::of(dst),
            axis: axis as u64,
            start: dim as u64,
            width: (padded - dim) as u64,
        };
        // SAFETY: each item writes its own element, inside the padded dimensions.
        unsafe { plan.push(Launch::new(kernel, grid).write(output).value(padding)) };
    }
    Ok(())
}
