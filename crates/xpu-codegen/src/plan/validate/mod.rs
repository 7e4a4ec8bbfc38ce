//! Checks a finished plan, trusting none of the stages that made it.
//!
//! Launches are `unsafe`, and what makes them sound is the plan. So a fault in fusion or in memory
//! planning must become an error here, and never a wild access on the device. Every plan is checked,
//! in release builds too, in time that is close to linear in its size.
//!
//! Ranges that depend on symbols are checked when a run gives their values. A wrapper runs without
//! this crate, so its plan is checked only for [a few values](validate_samples).

mod flow;
mod kernels;
mod products;
mod ranges;
mod sharing;
#[cfg(test)]
mod tests;

use super::packing::Packing;
use super::steps::{Place, Plan, Stacked, Step, StoredTensor};
use super::values::SymbolValues;
use crate::error::{Error, Result};
use crate::id::{IdVec, SymbolId};

/// What is wrong with a plan.
type Verdict<T = ()> = Result<T, String>;

/// Fails with this message unless the condition holds.
macro_rules! check {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}
use check;

/// Checks all that does not depend on the values of symbols. [`validate_run`] checks the rest.
pub(super) fn validate(plan: &Plan) -> Result<()> {
    for (id, kernel) in plan.kernels.entries() {
        kernels::check_kernel(kernel, &plan.symbols)
            .map_err(|fault| invalid(format!("kernel {id} {fault}")))?;
    }
    for (id, kernel) in plan.product_kernels.entries() {
        products::check_kernel(kernel, &plan.symbols)
            .map_err(|fault| invalid(format!("product kernel {id} {fault}")))?;
    }
    let mut memory = flow::Memory::new(plan);
    let no_symbols = IdVec::new();
    each_step("setup step", &plan.setup, |step| {
        memory.run(step, flow::Phase::Setup)?;
        kernels::check_arguments(plan, step)?;
        ranges::check_step(plan, step, &no_symbols)
    })?;
    each_step("step", &plan.steps, |step| {
        memory.run(step, flow::Phase::Run)?;
        kernels::check_arguments(plan, step)
    })?;
    memory.check_outputs().map_err(invalid)?;
    if plan.symbols.list.is_empty() {
        validate_run(plan, &no_symbols)?;
    }
    Ok(())
}

/// Checks that with these values of its symbols, no step of a run reads or updates outside a tensor.
///
/// This waits for numbers because a bound such as `tokens <= 512` may hold only by one of the plan's
/// requirements, which comparing polynomials cannot see.
pub(crate) fn validate_run(plan: &Plan, symbols: &IdVec<SymbolId, i64>) -> Result<()> {
    each_step("step", &plan.steps, |step| {
        ranges::check_step(plan, step, symbols)
    })
}

/// [`validate_run`] for those of a few small values that the plan's requirements allow. That finds
/// most faults, but proves nothing of other values.
pub(crate) fn validate_samples(plan: &Plan) -> Result<()> {
    /// The first symbol's value, and how much more each further one has.
    const SAMPLES: [(usize, usize); 6] = [(0, 0), (1, 0), (2, 0), (17, 0), (256, 0), (3, 1)];
    let count = plan.symbols.names().count();
    if count == 0 {
        // `validate` has checked the only run that there is.
        return Ok(());
    }
    for (first, step) in SAMPLES {
        let named: Vec<usize> = (0..count).map(|position| first + position * step).collect();
        if let Ok(values) = SymbolValues::new(plan, &named) {
            validate_run(plan, &values.0)?;
        }
    }
    Ok(())
}

/// Checks the layout of scratch memory for these values of the symbols.
pub(crate) fn validate_packing(
    plan: &Plan,
    packing: &Packing,
    symbols: &IdVec<SymbolId, i64>,
) -> Result<()> {
    sharing::check_packing(plan, packing, symbols).map_err(invalid)
}

/// Checks a wrapper's layout of scratch memory, for all values of the symbols.
pub(super) fn validate_stacking(plan: &Plan, stacking: &[Stacked]) -> Result<()> {
    sharing::check_stacking(plan, stacking).map_err(invalid)
}

fn each_step<'a>(
    name: &str,
    steps: &'a [Step],
    mut check: impl FnMut(&'a Step) -> Verdict,
) -> Result<()> {
    steps.iter().enumerate().try_for_each(|(position, step)| {
        check(step).map_err(|fault| invalid(format!("{name} {position} {fault}")))
    })
}

fn invalid(fault: String) -> Error {
    Error::graph(format!(
        "the compiler made an invalid plan, so nothing was run: {fault}. This is a fault in xpu; \
         please report it with the graph"
    ))
}

/// The tensor that a step expects in a buffer, among those that it reads or those that it writes.
fn tensor_in(tensors: &[StoredTensor], place: Place) -> Verdict<&StoredTensor> {
    let found = tensors.iter().find(|tensor| tensor.place == place);
    found.ok_or_else(|| format!("uses {place:?}, which holds none of its tensors"))
}
