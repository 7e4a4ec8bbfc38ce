//! Plans what comes before and after a recurrent layer's steps.

use super::cost::Method;
use super::kernels::{CellTensors, StartParams, Strided, kernel};
use super::problem::RnnProblem;
use super::steps;
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::kernels::gemm::{self, Detour};
use crate::kernels::pointwise;
use crate::primitives::matmul;
use crate::runtime::args::Arg;

pub(super) fn plan(problem: &RnnProblem, target: &Target, method: Method) -> Planned {
    let mut plan = Plan::new();
    let (states, factors) = start_states(&mut plan, target, problem, method)?;
    if !problem.dst.is_empty() {
        let detour = (!problem.dst.is_plain()).then_some(Detour {
            inner_axis: 3,
            reads_dst: false,
        });
        gemm::with_writable_dst(&mut plan, target, &problem.dst, detour, |plan, dst| {
            let tensors = CellTensors {
                projected: project_inputs(plan, target, problem)?,
                bias: optional(plan, target, Arg::RecurrentBias, &problem.recurrent_bias)?,
                peepholes: optional(plan, target, Arg::Peepholes, &problem.peepholes)?,
                lengths: optional(plan, target, Arg::Lengths, &problem.lengths)?,
                states: states.clone(),
                factors,
                dst: dst.clone(),
            };
            steps::append(plan, target, problem, &tensors, method)
        })?;
    }
    let finals = [
        (Arg::FinalHidden, &problem.final_hidden),
        (Arg::FinalCell, &problem.final_cell),
    ];
    for (index, (arg, desc)) in finals.into_iter().enumerate() {
        if let Some(desc) = desc {
            let state = states
                .desc
                .sub_view([&[1], desc.dims()].concat(), [index, 0, 0, 0])?;
            let state = states.viewed(state.reshape(desc.dims())?);
            pointwise::copy(&mut plan, target, &state, &Tensor::new(arg, desc))?;
        }
    }
    Ok(plan)
}

/// An optional input, without blocks.
fn optional(
    plan: &mut Plan,
    target: &Target,
    arg: Arg,
    desc: &Option<MemoryDesc>,
) -> Planned<Option<Tensor>> {
    let tensor = desc.as_ref().map(|desc| Tensor::new(arg, desc));
    tensor
        .map(|tensor| pointwise::unblocked(plan, target, &tensor))
        .transpose()
}

/// Makes the `states` and the `factors` of `cell.cl`, and fills them from the initial states.
fn start_states(
    plan: &mut Plan,
    target: &Target,
    problem: &RnnProblem,
    method: Method,
) -> Planned<(Tensor, Tensor)> {
    let sizes = problem.extents();
    let mut copies_of_a_state = |copies, data_type| -> Planned<Tensor> {
        let dims = [copies, sizes.directions, sizes.batch, sizes.hidden];
        Ok(plan.scratch(&MemoryDesc::contiguous(dims, data_type)?))
    };
    let states = copies_of_a_state(2, DataType::F32)?;
    let factors = match method {
        // The fused kernel writes the next factor while other work-items still read this one.
        Method::Sequence | Method::Step => copies_of_a_state(2, DataType::F32)?,
        // Matrix instructions need both factors to have one type.
        Method::Matmul => copies_of_a_state(1, problem.recurrent_weights.data_type())?,
    };
    let hidden = optional(plan, target, Arg::InitialHidden, &problem.initial_hidden)?;
    let cell = optional(plan, target, Arg::InitialCell, &problem.initial_cell)?;
    let elements = states.desc.element_count() / 2;
    let params = StartParams {
        hidden_state: Strided::of(hidden.as_ref()),
        cell_state: Strided::of(cell.as_ref()),
        batch: sizes.batch as u64,
        hidden: sizes.hidden as u64,
        elements: elements as u64,
        factor_type: factors.desc.data_type().code().into(),
    };
    let kernel = kernel(problem, target, "start_states")?;
    let grid = target.looping_grid(&kernel, elements);
    let launch = Launch::new(kernel, grid).read(&hidden).read(&cell);
    // SAFETY: each item reads its own element of the initial states, by their strides, and writes
    // that element of both states and of the first copy of the factors.
    unsafe { plan.push(launch.write(&states).write(&factors).value(params)) };
    Ok((states, factors))
}

/// Multiplies the inputs of all steps by the weights, and adds the bias: `projected` of `cell.cl`.
fn project_inputs(plan: &mut Plan, target: &Target, problem: &RnnProblem) -> Planned<Tensor> {
    let sizes = problem.extents();
    let positions = sizes.steps * sizes.batch;
    let mut src = Tensor::new(Arg::Src(0), &problem.src);
    let matrix = [1, positions, sizes.inputs];
    if src.desc.reshape(matrix).is_err() {
        let dense = MemoryDesc::contiguous(src.desc.dims(), src.desc.data_type())?;
        src = pointwise::staged(plan, target, &src, &dense)?;
    }
    let src = src.viewed(src.desc.reshape(matrix)?);
    let weights = Tensor::new(Arg::Weights, &problem.weights.permute([0, 2, 1])?);
    let bias = match optional(plan, target, Arg::Bias, &problem.bias)? {
        Some(bias) => Some(bias.viewed(bias.desc.reshape([sizes.directions, 1, sizes.rows])?)),
        None => None,
    };
    let dims = [sizes.directions, positions, sizes.rows];
    let projected = plan.scratch(&MemoryDesc::contiguous(dims, DataType::F32)?);
    // SAFETY: it writes new scratch memory, and reads inputs or finished copies of them.
    unsafe { matmul::append(plan, target, [&src, &weights, &projected], bias.as_ref())? };
    Ok(projected)
}
