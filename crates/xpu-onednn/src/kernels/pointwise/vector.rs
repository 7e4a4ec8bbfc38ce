//! Plans `vector.cl`, the fast kernel for operands whose layouts simplify to a few loops.

use bytemuck::{Pod, Zeroable};

use super::work::{FORMULA_SOURCE, FormulaParams, Pointwise};
use crate::cl::{self, Loops};
use crate::framework::{Plan, Planned, Target, require, suitable};
use crate::runtime::program::Source;

const SOURCE: Source = Source {
    name: "pointwise_vector",
    files: &[
        cl::TYPES,
        cl::LOOPS,
        cl::MATHS,
        FORMULA_SOURCE,
        include_str!("vector.cl"),
    ],
};

/// The elements that a CPU's work-item computes: enough to outweigh the cost of starting one, and
/// few enough that a small tensor still spreads over the cores.
const CPU_PIECE: usize = 1024;

/// The struct of the same name in `vector.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct VectorPointwiseParams {
    outer: Loops,
    length: u64,
    strides: [u64; 4],
    pieces: u32,
    items: u32,
    formula: FormulaParams,
}

pub(super) fn plan(plan: &mut Plan, target: &Target, work: &Pointwise) -> Planned<()> {
    let mut nest = work.nest()?;
    let inner = nest.take(0);
    let piece = if target.is_gpu() {
        target.width()
    } else {
        CPU_PIECE
    };
    let pieces = inner.size.div_ceil(piece);
    let items = pieces * nest.count();
    require!(items <= 1 << 31, "it needs more than 2^31 work-items");
    let params = VectorPointwiseParams {
        outer: suitable(nest.loops(), "too many axes do not merge")?,
        length: inner.size as u64,
        strides: cl::widen(&inner.strides),
        pieces: pieces as u32,
        items: items as u32,
        formula: work.formula_params(),
    };
    let defines = work.type_defines(work.formula_defines(target.vector_defines()));
    let kernel = target.kernel(&SOURCE, "pointwise", &defines.set("PIECE", piece))?;
    let grid = target.grid(&kernel, items);
    // SAFETY: the nest visits each element once, inside every operand, and the kernel makes a
    // vector access only where it is whole and aligned.
    unsafe { plan.push(work.launch(kernel, grid).value(params)) };
    Ok(())
}
