//! Plans `general.cl`, the slow kernel that takes any pointwise operation.

use bytemuck::{Pod, Zeroable};

use super::work::{FORMULA_SOURCE, FormulaParams, Pointwise};
use crate::cl::{self, Layout, Shape};
use crate::desc::{Dims, MemoryDesc};
use crate::framework::{Launch, Plan, Planned, Target, require};
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "pointwise_general",
    files: &[
        cl::TYPES,
        cl::PACKED,
        cl::LAYOUT,
        cl::MATHS,
        FORMULA_SOURCE,
        include_str!("general.cl"),
    ],
};

/// The fields whose size does not depend on the number of inputs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FixedParams {
    shape: Shape,
    shifted_axis: u64,
    shift: u64,
    formula: FormulaParams,
}

/// The struct of the same name in `general.cl`. A generic struct must be `packed` to derive `Pod`.
/// That moves no field, since each is a multiple of 8 bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct GeneralPointwiseParams<Layouts> {
    fixed: FixedParams,
    layouts: Layouts,
}

pub(super) fn plan(plan: &mut Plan, target: &Target, work: &Pointwise) -> Planned<()> {
    // Go through the axes in the destination's memory order, so that writes are coalesced.
    let order = work.operands[0].desc.axis_order();
    let mut layouts = Vec::new();
    for (operand, data_type) in work.operands.iter().zip(work.type_codes()) {
        let mut layout = Layout::of(&operand.desc.permute(&order)?);
        layout.data_type = data_type;
        layouts.push(layout);
    }
    let mut dims: Dims = order.iter().map(|&axis| work.dims()[axis]).collect();
    let writes_pairs = work.operands[0].desc.data_type().is_packed();
    if writes_pairs {
        let pair_axis = pair_axis(&work.operands[0].desc.permute(&order)?);
        require!(
            pair_axis.is_some() && work.shift.is_none(),
            "the lines of a 4-bit dst ({}) must be contiguous, and whole bytes",
            work.operands[0].desc
        );
        // The kernel takes the last axis for the contiguous one, and any after that have size 1.
        dims.truncate(pair_axis.map_or(0, |axis| axis + 1));
    }
    let (axis, shift) = work.shift.unwrap_or_default();
    let fixed = FixedParams {
        shape: Shape::new(&dims),
        shifted_axis: order.iter().take_while(|&&other| other != axis).count() as u64,
        shift: shift as u64,
        formula: work.formula_params(),
    };

    let defines = Defines::new()
        .flag("PACKED", work.has_packed())
        .flag("WRITES_PAIRS", writes_pairs);
    let kernel = target.kernel(&SOURCE, "pointwise", &work.formula_defines(defines))?;
    let grid = target.looping_grid(&kernel, dims.iter().product());
    let with_params = match layouts.len() {
        2 => with_params::<2>,
        3 => with_params::<3>,
        _ => with_params::<4>,
    };
    // SAFETY: every operand is indexed by its own layout within its dimensions, and each item
    // writes the one element whose inputs it read, or the two that share a byte.
    unsafe { plan.push(with_params(work.launch(kernel, grid), fixed, &layouts)) };
    Ok(())
}

/// The innermost axis of a 4-bit tensor whose axes are in memory order, if its elements fill whole
/// bytes along that. Otherwise two work-items would write the same byte.
fn pair_axis(desc: &MemoryDesc) -> Option<usize> {
    let (dims, strides) = (desc.dims(), desc.strides());
    let axis = dims.iter().rposition(|&dim| dim > 1)?;
    let keeps_bytes = |outer: usize| dims[outer] == 1 || strides[outer].is_multiple_of(2);
    let has_pairs = strides[axis] == 1 && dims[axis].is_multiple_of(2);
    (desc.is_plain() && has_pairs && (0..axis).all(keeps_bytes)).then_some(axis)
}

fn with_params<const N: usize>(launch: Launch, fixed: FixedParams, layouts: &[Layout]) -> Launch {
    launch.value(GeneralPointwiseParams {
        fixed,
        layouts: std::array::from_fn::<_, N, _>(|index| layouts[index]),
    })
}
