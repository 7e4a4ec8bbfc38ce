//! Turns a problem into a plan: makes the checks that all primitives share, and then takes the
//! first implementation that accepts it.

use std::sync::OnceLock;

use super::compiled::{Chosen, Compiled, ErasedProblem};
use super::padding;
use super::plan::Plan;
use super::problem::Problem;
use super::refusal::Refusal;
use super::target::Target;
use super::verbose_line;
use crate::error::{Error, Result, ensure};
use crate::runtime::engine::{Dispatch, Engine};
use crate::runtime::verbose::{self, Topics};

pub(super) fn compile<P: Problem>(problem: &P, engine: &Engine) -> Result<Compiled> {
    let problem = problem.resolve()?;
    let operands = problem.operands();
    for (arg, desc) in &operands.inputs {
        ensure!(!desc.is_any(), "{arg} needs a layout, not `any`");
    }
    let dst = &operands.dst;
    ensure!(!dst.is_any(), "dst needs a layout, not `any`");
    ensure!(
        !dst.repeats_elements(),
        "dst is {dst}: a stride of 0 would write one element twice"
    );
    Ok(Compiled {
        kind: P::KIND,
        engine: engine.clone(),
        operands,
        in_place: P::IN_PLACE,
        chosen: problem.choose(engine, true)?,
        unaligned: OnceLock::new(),
        problem: Box::new(problem),
    })
}

impl<P: Problem> ErasedProblem for P {
    fn choose(&self, engine: &Engine, may_assume_aligned: bool) -> Result<Chosen> {
        let target = Target::new(engine, may_assume_aligned)?;
        let operands = self.operands();
        if operands.dst.is_empty() {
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
        let mut last_reason = String::new();
        for implementation in &P::IMPLEMENTATIONS[first..] {
            match (implementation.plan)(self, &target) {
                Ok(mut plan) => {
                    padding::clear(&mut plan, &target, &operands.dst)?;
                    return Ok(Chosen {
                        name: implementation.name,
                        plan,
                    });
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
        Err(Error::unsupported(format!("on {engine}, {last_reason}")))
    }

    fn verbose_fields(&self, implementation: &str) -> String {
        verbose_line::fields(self, implementation)
    }
}
