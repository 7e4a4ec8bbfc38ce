//! Estimates the registers that a kernel needs to keep its row resident.

use super::kernel::ScheduledKernel;
use crate::fuse::body::{Expr, Store};
use crate::id::{IdVec, ValueId};
use crate::index::Lanes;
use crate::ops::Reduction;

/// The most 32-bit registers that one vector of the row takes at once.
///
/// A pass over the row holds what earlier passes left for it or for a later one, and all that it
/// loads, since the loads come first. For `x / sum(x) * y` that is `x`, and then `x` and `y`.
pub(super) fn registers_for_a_vector(kernel: &ScheduledKernel) -> usize {
    let body = &kernel.body;
    let (varies, levels) = (body.varies_in_row(), body.levels());
    let storing_pass = levels.iter().max().map_or(0, |last| last + 1);
    // The pass that computes each value, and the last one that uses it.
    let mut lives: IdVec<ValueId, Option<(usize, usize)>> = varies.map(|_| None);
    let with_use = |life: Option<(usize, usize)>, pass: usize| {
        Some(life.map_or((pass, pass), |(first, last)| {
            (first.min(pass), last.max(pass))
        }))
    };
    for id in body.stores.iter().flat_map(Store::operands) {
        lives[id] = with_use(lives[id], storing_pass);
    }
    for id in varies.ids().rev() {
        let expr = &body.values[id].expr;
        let pass = match (expr, lives[id]) {
            // It reads one element for itself, and keeps nothing of the row.
            (Expr::Reduce(Reduction::First, _), _) => continue,
            (Expr::Reduce(..), _) if body.short_length(id).is_some() => continue,
            (Expr::Reduce(..), _) => levels[id],
            (_, Some((first, _))) => first,
            (_, None) => continue,
        };
        for operand in expr.operands() {
            lives[operand] = with_use(lives[operand], pass);
        }
    }

    let held_in = |pass: usize| {
        let registers = |id: ValueId| {
            let (value, (first, last)) = (&body.values[id], lives[id]?);
            let is_loaded = pass == first && matches!(value.expr, Expr::Load { .. });
            let is_held = varies[id] && (is_loaded || (first < pass && pass <= last));
            let is_uniform = |index| kernel.across_lanes(index) == Lanes::Uniform;
            let lanes = if value.expr.index().is_some_and(is_uniform) {
                1
            } else {
                kernel.lanes
            };
            // Even a single element takes the two registers of its address while it is loaded.
            is_held.then(|| (lanes * value.dtype.size_in_bytes().div_ceil(4)).max(2))
        };
        varies.ids().filter_map(registers).sum()
    };
    (0..=storing_pass).map(held_in).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use xpu_onednn::hardware::XeThread;

    use super::super::{Target, plan};
    use super::*;
    use crate::dtype::DataType;
    use crate::graph::{Graph, Tensor};

    type Formula = for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>;

    const SOFTMAX: Formula = |x, _| x.softmax(1);
    const WEIGHTED: Formula = |x, y| x / x.sum_keepdim(1) * y;

    /// The one kernel of `formula`, on an Intel GPU if that has `register_lanes`.
    fn kernel(formula: Formula, length: usize, register_lanes: Option<usize>) -> ScheduledKernel {
        let graph = Graph::new();
        let [x, y] = ["x", "y"].map(|name| graph.input(name, DataType::F32, [64, length]));
        graph.output("z", formula(x, y));
        let mut target = Target::GPU;
        target.architecture.xe_thread = register_lanes.map(|lanes| XeThread {
            lanes,
            large_registers: false,
        });
        let plan = plan(&graph, target).unwrap();
        assert_eq!(plan.kernels.len(), 1);
        plan.kernels.iter().next().unwrap().clone()
    }

    #[test]
    fn a_pass_holds_what_it_loads_and_what_is_left_for_it() {
        let registers = |formula| registers_for_a_vector(&kernel(formula, 4096, None));
        assert_eq!(registers(SOFTMAX), 4);
        assert_eq!(registers(WEIGHTED), 8);
        // `x` and `y` are loaded in the first pass, and only their sum is kept.
        assert_eq!(registers(|x, y| (x + y).softmax(1)), 8);
    }

    #[test]
    fn an_intel_gpu_keeps_a_row_only_in_half_of_its_registers() {
        for lanes in [Some(8), Some(16)] {
            assert_eq!(kernel(SOFTMAX, 16384, lanes).resident, Some(16));
            assert_eq!(kernel(WEIGHTED, 8192, lanes).resident, Some(8));
            assert_eq!(kernel(WEIGHTED, 16384, lanes).resident, None);
        }
        assert_eq!(kernel(WEIGHTED, 16384, None).resident, Some(16));
    }

    #[test]
    fn only_a_row_on_wide_registers_names_its_sub_group() {
        let sub_groups =
            [None, Some(8), Some(16)].map(|lanes| kernel(SOFTMAX, 4096, lanes).sub_group);
        assert_eq!(sub_groups, [None, None, Some(16)]);
        assert_eq!(kernel(|x, y| x + y, 4096, Some(16)).sub_group, None);
    }
}
