//! Plans the steps of a recurrent layer, by each [`Method`].

use xpu_core::Grid;

use super::cost::Method;
use super::kernels::{CellTensors, PackParams, RnnParams, Strided, kernel, width};
use super::problem::RnnProblem;
use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::kernels::pointwise;
use crate::primitives::matmul;
use crate::runtime::args::Arg;

/// On a GPU, a block has at least this many units. With fewer, the work-items that finish them would
/// spend longer on gathering the partial sums than the others do on the products.
const NARROWEST_BLOCK: usize = 8;

/// The problem has at least one step, sequence and unit, and suits the method.
pub(super) fn append(
    plan: &mut Plan,
    target: &Target,
    problem: &RnnProblem,
    tensors: &CellTensors,
    method: Method,
) -> Planned<()> {
    let weights = Tensor::new(Arg::RecurrentWeights, &problem.recurrent_weights);
    let weights = pointwise::unblocked(plan, target, &weights)?;
    match method {
        Method::Sequence => fused(plan, target, problem, tensors, &weights, true),
        Method::Step => fused(plan, target, problem, tensors, &weights, false),
        Method::Matmul => with_matmuls(plan, target, problem, tensors, &weights),
    }
}

/// Launches `recur`, either once for all steps or for each phase of each.
fn fused(
    plan: &mut Plan,
    target: &Target,
    problem: &RnnProblem,
    tensors: &CellTensors,
    weights: &Tensor,
    in_one_launch: bool,
) -> Planned<()> {
    let (sizes, phases) = (problem.extents(), problem.cell.phases().len());
    let chains = sizes.directions * sizes.batch;
    let recur = kernel(problem, target, "recur")?;
    let group = if target.is_gpu() {
        target.group_size(&recur)
    } else {
        1
    };
    let wanted = match in_one_launch {
        true => sizes.hidden,
        // Narrow blocks make more work-groups, until every core has enough.
        false => {
            chains * sizes.hidden
                / (target.architecture.cores * target.architecture.streaming_groups)
        }
    };
    let block_items = wanted
        .min(sizes.hidden)
        .next_power_of_two()
        .max(NARROWEST_BLOCK)
        .min(group);
    let blocks = sizes.hidden.div_ceil(block_items * width(target));
    let packed = pack_weights(plan, target, problem, weights, [blocks, block_items])?;

    let launch = |phase, rounds: usize, group_blocks: usize| {
        let params = RnnParams {
            rounds: rounds as u32,
            block_items: block_items as u32,
            group_blocks: group_blocks as u32,
            ..tensors.params(problem, phase)
        };
        let grid = Grid::groups([chains * blocks / group_blocks, 1, 1], [group, 1, 1]);
        tensors.bind(Launch::new(recur.clone(), grid).read(&packed), params)
    };
    if in_one_launch {
        // SAFETY: a work-group touches only its own chain, whose length it clamps, and one work-item
        // has each unit. A round reads the copy of the factors that the one before wrote, before a
        // barrier, and writes the other.
        unsafe { plan.push(launch(0, sizes.steps * phases, blocks)) };
        return Ok(());
    }
    plan.repeat(sizes.steps as u32, weights, |plan| {
        for phase in 0..phases {
            // SAFETY: as above, but the launch before wrote the factors that this one reads.
            unsafe { plan.push(launch(phase, 1, 1)) };
        }
        Ok(())
    })
}

fn pack_weights(
    plan: &mut Plan,
    target: &Target,
    problem: &RnnProblem,
    weights: &Tensor,
    [blocks, block_items]: [usize; 2],
) -> Planned<Tensor> {
    let sizes = problem.extents();
    let block_units = block_items * width(target);
    let dims = [sizes.directions, blocks, sizes.rows, block_units];
    let packed = plan.scratch(&MemoryDesc::contiguous(dims, weights.desc.data_type())?);
    let items = packed.desc.element_count() / width(target);
    let params = PackParams {
        weights: Strided::of(Some(weights)),
        hidden: sizes.hidden as u32,
        block_items: block_items as u32,
        blocks: blocks as u32,
        items: items as u32,
    };
    let kernel = kernel(problem, target, "pack_weights")?;
    let grid = target.looping_grid(&kernel, items);
    // SAFETY: each item writes its own vector, and reads the weights of units that exist. `can_fuse`
    // keeps the number of items within 32 bits.
    unsafe {
        plan.push(
            Launch::new(kernel, grid)
                .read(weights)
                .write(&packed)
                .value(params),
        )
    };
    Ok(packed)
}

/// For each phase of each step, a matmul and `apply_gates`.
fn with_matmuls(
    plan: &mut Plan,
    target: &Target,
    problem: &RnnProblem,
    tensors: &CellTensors,
    weights: &Tensor,
) -> Planned<()> {
    let sizes = problem.extents();
    let (directions, batch, hidden) = (sizes.directions, sizes.batch, sizes.hidden);
    let products = plan.scratch(&MemoryDesc::contiguous(
        [directions, batch, sizes.rows],
        DataType::F32,
    )?);
    let factors =
        (tensors.factors).viewed(tensors.factors.desc.reshape([directions, batch, hidden])?);
    let transposed = weights.desc.permute([0, 2, 1])?;
    let gates = kernel(problem, target, "apply_gates")?;
    let grid = target.looping_grid(&gates, directions * batch * hidden.div_ceil(width(target)));
    plan.repeat(sizes.steps as u32, weights, |plan| {
        for (phase, &(first_gate, count)) in problem.cell.phases().iter().enumerate() {
            let (origin, columns) = ([0, 0, first_gate * hidden], count * hidden);
            let weights =
                weights.viewed(transposed.sub_view([directions, hidden, columns], origin)?);
            let written = products.viewed(
                products
                    .desc
                    .sub_view([directions, batch, columns], origin)?,
            );
            // SAFETY: it writes scratch memory of its own, and `start_states` has filled the factors.
            unsafe { matmul::append(plan, target, [&factors, &weights, &written], None)? };
            let launch = Launch::new(gates.clone(), grid).read(&products);
            // SAFETY: an item reads the products that this phase wrote, and touches only its own
            // units of a chain, whose length it clamps.
            unsafe { plan.push(tensors.bind(launch, tensors.params(problem, phase))) };
        }
        Ok(())
    })
}
