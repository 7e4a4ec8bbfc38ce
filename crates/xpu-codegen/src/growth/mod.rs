//! Tests that the compiler's work, and the memory that it plans, grow no faster than the graph.
//!
//! Each of the [`shapes`] is built at a size and at ten times that, with a fixed and with a symbolic
//! number of rows. Everything is counted and nothing is timed, so a busy machine changes no result.

mod heap;
mod shapes;

use std::collections::HashMap;

use crate::effort;
use crate::emit::{self, Addressing};
use crate::graph::{Dim, Graph};
use crate::id::IdVec;
use crate::plan::packing::{Packing, Request, UNLIMITED};
use crate::plan::stacking::stack;
use crate::plan::steps::{Place, Plan};
use crate::plan::{Target, plan};
use crate::size::Size;
use crate::symbols::Symbol;

const SMALL: usize = 48;
/// For ten times the graph. It leaves room for a logarithm, and for vectors that double their
/// capacity. A quadratic count grows about a hundredfold.
const MAX_GROWTH: usize = 20;
const ROWS: usize = 4096;

/// Writes a graph of `n` parts, whose tensors have this many rows.
type Shape = for<'g> fn(&'g Graph, Dim<'g>, usize);

/// Writes the graph and compiles it as far as no device is needed.
fn measure(shape: Shape, is_symbolic: bool, n: usize) -> [(&'static str, usize); 7] {
    let (_, steps_before) = (heap::take(), effort::steps());
    let graph = Graph::new();
    let rows = match is_symbolic {
        true => graph.symbol("rows"),
        false => ROWS.into(),
    };
    shape(&graph, rows, n);
    let plan = plan(&graph, Target::GPU).unwrap();
    let code = emit::spirv(&plan, plan.kernels.ids(), Addressing::Fast).unwrap();
    let ties: usize = (stack(&plan).unwrap().iter())
        .map(|tensor| tensor.rests_on.len())
        .sum();
    let scratch = checked_scratch(&plan, ROWS);
    let (heap, steps) = (heap::take(), effort::steps() - steps_before);
    if is_symbolic {
        checked_scratch(&plan, 1000 * ROWS);
    }
    // What the graph does not need at one size, it may need a little of at the other.
    let tensor = 4 * ROWS * shapes::COLUMNS;
    [
        ("heap allocations", heap.allocations),
        ("allocated bytes", heap.bytes),
        ("peak heap bytes", heap.peak_bytes),
        ("counted steps", steps),
        ("words of SPIR-V", code.len()),
        ("launches and ties", plan.steps.len() + ties + 4),
        ("scratch bytes", scratch + tensor),
    ]
}

/// The planned scratch bytes, which must be within 1.5 times the most that is alive at once.
fn checked_scratch(plan: &Plan, rows: usize) -> usize {
    let mut values = IdVec::new();
    for symbol in &plan.symbols.list {
        values.push(match symbol {
            Symbol::Named(_) => rows as i64,
            Symbol::Quotient { numerator, divisor } => {
                numerator.evaluate(|id| values[id]).unwrap() / divisor
            }
        });
    }
    let value = |size: &Size| size.evaluate(|id| values[id]).unwrap() as usize;
    let requests = plan.scratch.map(|tensor| Request {
        bytes: value(&tensor.bytes) as u64,
        life: tensor.life,
    });
    let planned = Packing::new(&requests, UNLIMITED).bytes();

    // This follows what the steps read and write, and uses none of the planner's lifetimes.
    let (mut needed, mut bytes, mut peak) = (HashMap::new(), 0, 0);
    for step in plan.steps.iter().rev() {
        for tensor in step.needs.iter().chain(&step.makes) {
            if matches!(tensor.place, Place::Scratch(_)) && !needed.contains_key(&tensor.node) {
                needed.insert(tensor.node, value(&tensor.bytes()));
                bytes += needed[&tensor.node];
            }
        }
        peak = bytes.max(peak);
        let written = step.makes.iter();
        bytes -= (written.filter_map(|tensor| needed.remove(&tensor.node))).sum::<usize>();
    }
    assert!(
        peak <= planned && 2 * planned <= 3 * peak,
        "{planned} bytes of scratch for a live peak of {peak}, with {rows} rows"
    );
    planned
}

/// The counts that grow too fast.
fn outgrown(shape: Shape, is_symbolic: bool) -> Vec<String> {
    let [small, large] = [SMALL, 10 * SMALL].map(|n| measure(shape, is_symbolic, n));
    let pairs = small.into_iter().zip(large);
    pairs
        .filter(|((_, small), (_, large))| *large > MAX_GROWTH * small)
        .map(|((name, small), (_, large))| format!("{name}: from {small} to {large}"))
        .collect()
}

macro_rules! grow_linearly {
    ($($shape:ident)*) => {$(
        #[test]
        fn $shape() {
            for is_symbolic in [false, true] {
                let outgrown = outgrown(shapes::$shape, is_symbolic);
                assert!(outgrown.is_empty(), "symbolic: {is_symbolic}, {outgrown:#?}");
            }
        }
    )*};
}

grow_linearly! {
    pointwise_chain residual_layers growing_sizes shrinking_sizes skip_connections phases
    fan_out fan_in stacked_terms diamonds branches tree_of_sums two_accumulators many_reductions
    wide_concat growing_concat gathers many_ports many_constants
    nested_slices nested_mixed_views nested_shuffles slices_between_operations
    decoder_layers small_products_of_one_input versions_of_a_state
    exported_layers scales_after_a_convolution
}

#[test]
fn a_graph_of_quadratic_size_is_caught() {
    let outgrown = outgrown(
        |graph, rows, n| shapes::branches(graph, rows, n * n / 768),
        false,
    );
    assert!(outgrown.len() >= 5, "{outgrown:#?}");
}
