use bytemuck::{Pod, Zeroable};

use super::work::{FORMULA_SOURCE, FormulaValues, Pointwise};
use crate::cl::{self, Layout, Shape};
use crate::desc::Dims;
use crate::framework::{Launch, Plan, Planned, Target};
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "pointwise_general",
    files: &[
        cl::TYPES,
        cl::LAYOUT,
        cl::MATHS,
        FORMULA_SOURCE,
        include_str!("general.cl"),
    ],
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    shape: Shape,
    shifted_axis: u64,
    shift: u64,
    formula: FormulaValues,
}

/// `General` of the kernel. Packing moves nothing, since every field is a multiple of 8 bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct General<Layouts> {
    header: Header,
    layouts: Layouts,
}

pub(super) fn plan(plan: &mut Plan, target: &Target, work: &Pointwise) -> Planned<()> {
    // Neighbouring work-items then write neighbouring elements.
    let order = work.operands[0].desc.axis_order();
    let mut layouts = Vec::new();
    for (operand, data_type) in work.operands.iter().zip(work.type_codes()) {
        let mut layout = Layout::of(&operand.desc.permute(&order)?);
        layout.data_type = data_type;
        layouts.push(layout);
    }
    let dims: Dims = order.iter().map(|&axis| work.dims()[axis]).collect();
    let (axis, shift) = work.shift.unwrap_or_default();
    let header = Header {
        shape: Shape::new(&dims),
        shifted_axis: order.iter().take_while(|&&other| other != axis).count() as u64,
        shift: shift as u64,
        formula: work.formula_values(),
    };

    let kernel = target.kernel(&SOURCE, "pointwise", &work.formula_defines(Defines::new()))?;
    let grid = target.looping_grid(&kernel, dims.iter().product());
    let with_values = match layouts.len() {
        2 => with_values::<2>,
        3 => with_values::<3>,
        _ => with_values::<4>,
    };
    // SAFETY: every operand is indexed by its own layout within its dimensions, and each item
    // writes the one element whose inputs it read.
    unsafe { plan.push(with_values(work.launch(kernel, grid), header, &layouts)) };
    Ok(())
}

fn with_values<const N: usize>(launch: Launch, header: Header, layouts: &[Layout]) -> Launch {
    launch.value(General {
        header,
        layouts: std::array::from_fn::<_, N, _>(|index| layouts[index]),
    })
}
