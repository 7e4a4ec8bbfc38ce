//! Plans attention as one launch of a family's kernel.

use xpu_core::Grid;

use super::heads::Heads;
use super::kernel::{AttentionFamily, AttentionKernel, Job, detour_for, plain};
use super::sequences::SequenceArguments;
use super::shapes::AttentionProblem;
use crate::framework::{Launch, Plan, Planned, Target, Tensor, require, suitable};
use crate::kernels::gemm::{self, Loader, Tiling, forced, runs};
use crate::runtime::args::Arg;

/// The keys in a run of a long sum: see [`runs`]. It is a power of two, and whole steps of any tiling.
const KEY_RUN: usize = 512;

/// Refuses a kernel's tiling that may not be used.
pub(super) type Vet<'a> = &'a dyn Fn(&dyn AttentionKernel, &Tiling) -> Planned<()>;

/// Plans `problem` with `family`'s kernels, or says why they cannot run it.
pub(super) fn plan(
    problem: &AttentionProblem,
    target: &Target,
    family: &AttentionFamily,
    vet: Vet<'_>,
) -> Planned {
    let target = &target.never_cpu_on_gpu();
    let [query, key, value] = problem.loaders()?;
    // One variant does both products, so it must support a B of either type.
    let loaders = [query, Loader::common([key, value])];
    let select =
        || gemm::first_supported(target, family.kernels, |kernel| kernel.variant(), loaders);
    let Some(name) = &problem.forced_tiling else {
        return plan_with(problem, target, select()?, vet);
    };
    let has_it = |kernel: &dyn AttentionKernel| {
        let mut tilings = kernel.tilings().into_iter();
        tilings.any(|tiling| kernel.variant().tiling_name(&tiling) == *name)
    };
    let can_run = || {
        require!(
            has_it(select()?),
            "{name} is not for this device and these types"
        );
        Ok(())
    };
    let is_ours = family.kernels.iter().any(|&kernel| has_it(kernel));
    forced::plan(is_ours, can_run, || {
        plan_with(problem, target, select()?, vet)
    })
}

fn plan_with(
    problem: &AttentionProblem,
    target: &Target,
    kernel: &dyn AttentionKernel,
    vet: Vet<'_>,
) -> Planned {
    let variant = kernel.variant();
    let [query, key, value] = problem.loaders()?;
    let mut plan = Plan::new();
    let mut readable = |arg, desc| kernel.readable(&mut plan, target, &Tensor::new(arg, desc));
    let inputs = [
        readable(Arg::Query, &problem.query)?,
        readable(Arg::Key, &problem.key)?,
        readable(Arg::Value, &problem.value)?,
    ];
    let mask = plain(&mut plan, target, Arg::Mask, &problem.mask)?;
    let sequences =
        (problem.is_ragged()).then(|| SequenceArguments::new(&mut plan, target, problem));
    let sequences = sequences.transpose()?;

    let detour = detour_for(&problem.dst);
    gemm::with_writable_dst(&mut plan, target, &problem.dst, detour, |plan, dst| {
        let mut heads = Heads::new(problem, &inputs, mask.as_ref(), dst)?;
        heads.turn_heads_into_queries(problem);
        let batch = problem.dst.dims()[0];
        require!(
            problem.forced_tiling.is_some() || kernel.is_worthwhile(target, &heads, batch),
            "it is too small"
        );
        let mut tilings = kernel.candidates(target, &heads, batch)?;
        if let Some(name) = &problem.forced_tiling {
            tilings.retain(|tiling| variant.tiling_name(tiling) == *name);
        }
        let tiling = suitable(tilings.first(), "no tiling takes these depths")?;
        vet(kernel, tiling)?;
        let tiles = batch * heads.heads as usize * (heads.queries as usize).div_ceil(tiling.m);
        let shares = tiles * kernel.value_parts(tiling, &heads);
        let group_size = variant.group_size(tiling);
        require!(
            shares < (1 << 32) / group_size,
            "it needs more than 2^32 work-items"
        );

        let mut defines = value
            .define(target.vector_defines(), "SECOND_B_LOADER")
            .flag("RAGGED", sequences.is_some())
            .flag("PAGED", problem.is_paged())
            .data_type("DST_TYPE", dst.desc.data_type());
        if let Some(mask) = &mask {
            defines = defines.data_type("MASK_TYPE", mask.desc.data_type());
        }
        let limit = variant.plain_sum_limit(tiling, 1);
        let key_run = if heads.keys as usize > limit {
            KEY_RUN
        } else {
            0
        };
        let defines = runs::define(defines, heads.depth as usize, limit).set("KEY_RUN", key_run);
        let job = Job {
            heads: &heads,
            tiling,
            query,
            mask: mask.as_ref(),
            has_window: problem.window.is_some(),
            dst,
        };
        let defines = kernel.define(plan, target, &job, defines);
        let built = variant.kernel(
            target,
            (kernel.source(), "attention"),
            tiling,
            [query, key],
            defines,
        )?;
        let groups = kernel.groups(target, shares);
        let launch = Launch::new(built, Grid::groups([groups, 1, 1], [group_size, 1, 1]));
        let launch = inputs
            .iter()
            .fold(launch, Launch::read)
            .read(&mask)
            .write(dst)
            .value(heads);
        let launch = (sequences.iter()).fold(launch, |launch, own| own.append_to(launch));
        // SAFETY: the strides and extents are those of the checked descriptors, the kernel made
        // the inputs readable, and the tiling is one of the kernel's candidates.
        unsafe { plan.push(kernel.bind(launch, &job, shares)) };
        Ok(())
    })?;
    Ok(plan)
}
