//! Turns a problem into a plan: makes the checks that all primitives share, and then takes the
//! first implementation that accepts it.

use super::compiled::{Chosen, Compiled, ErasedProblem};
use super::padding;
use super::plan::{Alignment, Plan, Tensor};
use super::problem::Problem;
use super::refusal::Refusal;
use super::target::Target;
use super::verbose_line;
use crate::error::{Error, Result, ensure};
use crate::runtime::args::Arg;
use crate::runtime::engine::{Dispatch, Engine};
use crate::runtime::verbose::{self, Topics};

pub(super) fn compile<P: Problem>(problem: &P, engine: &Engine) -> Result<Compiled> {
    let problem = problem.resolve()?;
    let operands = problem.operands();
    for (arg, desc) in &operands.inputs {
        ensure!(!desc.is_any(), "{arg} needs a layout, not `any`");
    }
    for (arg, desc) in operands.all() {
        ensure!(
            !desc.data_type().is_packed() || P::takes_packed(arg),
            "{arg} is {desc}, but only reorder and a matmul's weights take 4-bit types"
        );
    }
    for (arg, desc) in operands.outputs() {
        ensure!(!desc.is_any(), "{arg} needs a layout, not `any`");
        ensure!(
            !desc.repeats_elements(),
            "{arg} is {desc}: a stride of 0 would write one element twice"
        );
    }
    Ok(Compiled {
        kind: P::KIND,
        engine: engine.clone(),
        operands,
        in_place: P::IN_PLACE,
        chosen: problem.choose(engine, Alignment::CACHE_LINE)?,
        less_aligned: Default::default(),
        problem: Box::new(problem),
    })
}

/// Appends the best plan for `problem` to that of another primitive. `bound` has the tensor that
/// stands for each operand.
///
/// # Safety
/// The tensors of the outputs must be writable and overlap no input, and the inputs must have been
/// written. The problem's plans must have no loop.
pub(crate) unsafe fn embed<P: Problem>(
    plan: &mut Plan,
    target: &Target,
    problem: &P,
    bound: &[(Arg, &Tensor)],
) -> Result<()> {
    let problem = problem.resolve()?;
    for (arg, desc) in problem.operands().all() {
        ensure!(
            (bound.iter().find(|(role, _)| *role == arg))
                .is_some_and(|(_, tensor)| tensor.desc == *desc),
            "an inner {} has no tensor for its {arg}, {desc}",
            P::KIND
        );
    }
    let chosen = problem.choose(&target.engine, target.aligned.of_args)?;
    // SAFETY: every operand has a tensor of its descriptor, and the caller vouches for the rest.
    unsafe { plan.embed(chosen.plan, bound) };
    Ok(())
}

impl<P: Problem> ErasedProblem for P {
    fn choose(&self, engine: &Engine, args_aligned_to: usize) -> Result<Chosen> {
        let target = Target::new(engine, args_aligned_to)?;
        let operands = self.operands();
        if operands.outputs().all(|(_, desc)| desc.is_empty()) {
            return Ok(Chosen {
                name: "empty",
                plan: Plan::new(),
            });
        }
        let general = P::IMPLEMENTATIONS.len().saturating_sub(1);
        let first = if target.dispatch == Dispatch::General {
            general
        } else {
            0
        };
        let (mut last_reason, mut failed_build) = (String::new(), None);
        for implementation in &P::IMPLEMENTATIONS[first..] {
            match (implementation.plan)(self, &target) {
                Ok(mut plan) => {
                    for (arg, desc) in operands.outputs() {
                        padding::clear(&mut plan, &target, &Tensor::new(arg, desc))?;
                    }
                    plan.label(&verbose_line::summary(self));
                    return Ok(Chosen {
                        name: implementation.name,
                        plan,
                    });
                }
                // The kernels are known to be valid, so the fault is this compiler's, and it may
                // well build the next implementation's.
                Err(Refusal::Failed(error)) if error.is_of_a_build() => {
                    let name = implementation.name;
                    tracing::warn!("cannot use {name} for {} on {engine}: {error}", P::KIND);
                    last_reason = "the driver cannot build its kernel".to_owned();
                    failed_build.get_or_insert(error);
                }
                Err(Refusal::Failed(error)) => return Err(error),
                Err(Refusal::Unsuitable(reason)) => last_reason = reason,
            }
            if verbose::enabled(Topics::DISPATCH) {
                let fields = self.verbose_fields(implementation.name);
                verbose::print(format_args!(
                    "create:dispatch,{},{fields},{last_reason}",
                    P::KIND
                ));
            }
        }
        Err(failed_build
            .unwrap_or_else(|| Error::unsupported(format!("on {engine}, {last_reason}"))))
    }

    fn verbose_fields(&self, implementation: &str) -> String {
        verbose_line::fields(self, implementation)
    }
}
