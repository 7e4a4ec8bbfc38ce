//! Kernels in which each result depends on the inputs at its own position. Reorder, eltwise,
//! binary and concat are made of them, and other primitives use them to change a layout.

mod general;
mod transpose;
mod vector;
mod work;

pub(crate) use work::{Formula, Pointwise};

use crate::desc::MemoryDesc;
use crate::framework::{Implementation, Operands, Plan, Planned, Problem, Refusal, Target, Tensor};
use crate::runtime::args::Arg;
use crate::runtime::engine::Dispatch;

/// A problem that one pointwise kernel computes. Its operands, in order, are the formula's inputs
/// `a`, `b` and `c`. The constants are implementations for it to list.
pub(crate) trait PointwiseProblem: Problem {
    const TRANSPOSE: Implementation<Self> = Implementation {
        name: "ocl:transpose",
        plan: |p, target| plan_with(p, target, transpose::plan),
    };
    const VECTOR: Implementation<Self> = Implementation {
        name: "ocl:vector",
        plan: |p, target| plan_with(p, target, vector::plan),
    };
    const GENERAL: Implementation<Self> = Implementation {
        name: "ocl:ref",
        plan: |p, target| plan_with(p, target, general::plan),
    };

    fn formula(&self) -> Formula;
}

type KernelPlanner = fn(&mut Plan, &Target, &Pointwise) -> Planned<()>;

/// The plan of a whole problem, as one launch of `planner`'s kernel.
fn plan_with(problem: &impl PointwiseProblem, target: &Target, planner: KernelPlanner) -> Planned {
    let mut plan = Plan::new();
    let Operands { inputs, dst, .. } = problem.operands();
    let inputs: Vec<_> = inputs
        .iter()
        .map(|(arg, desc)| Tensor::new(*arg, desc))
        .collect();
    let work = Pointwise::new(problem.formula(), &inputs, &Tensor::new(Arg::Dst, &dst))?;
    planner(&mut plan, target, &work)?;
    Ok(plan)
}

/// Appends the fastest kernel that can do `work`.
pub(crate) fn append(plan: &mut Plan, target: &Target, work: &Pointwise) -> Planned<()> {
    if work.dims().contains(&0) {
        return Ok(());
    }
    if target.dispatch != Dispatch::General {
        for planner in [transpose::plan, vector::plan] {
            match planner(plan, target, work) {
                Err(Refusal::Unsuitable(_)) => {}
                outcome => return outcome,
            }
        }
    }
    general::plan(plan, target, work)
}

/// Appends a copy from `src` to `dst` that converts layout and type, and broadcasts.
pub(crate) fn copy(plan: &mut Plan, target: &Target, src: &Tensor, dst: &Tensor) -> Planned<()> {
    append(
        plan,
        target,
        &Pointwise::new(Formula::Copy, std::slice::from_ref(src), dst)?,
    )
}

/// Appends a copy of `src` to scratch memory that has the layout and type of `desc`, and returns
/// that. If `desc` is blocked, its padding stays uninitialised, and must not be read.
pub(crate) fn staged(
    plan: &mut Plan,
    target: &Target,
    src: &Tensor,
    desc: &MemoryDesc,
) -> Planned<Tensor> {
    let scratch = plan.scratch(desc);
    copy(plan, target, src, &scratch)?;
    Ok(scratch)
}

/// `src` itself if it is not blocked, else a row-major copy in scratch memory.
pub(crate) fn unblocked(plan: &mut Plan, target: &Target, src: &Tensor) -> Planned<Tensor> {
    if src.desc.is_plain() {
        return Ok(src.clone());
    }
    staged(
        plan,
        target,
        src,
        &MemoryDesc::contiguous(src.desc.dims(), src.desc.data_type())?,
    )
}
