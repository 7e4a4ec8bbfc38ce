//! Which variant of a family a device gets, and which schedule a problem gets.

use super::family::{Family, Variant};
use super::launch::Scheduled;
use super::loader::Loader;
use super::product::Gemm;
use super::schedule::Schedule;
use super::{forced, known_product, tuning};
use crate::error::Result;
use crate::framework::{Implementation, Plan, Planned, Problem, Refusal, Target, require};

/// A primitive that has each family as one of its implementations.
pub(crate) trait GemmProblem: Problem {
    /// One or two implementations to try before the families.
    const SPECIAL: &'static [Implementation<Self>];
    /// The implementation for what they all refuse.
    const GENERAL: Implementation<Self>;
    /// Whether it needs a family that [`convolves`](Family::convolves).
    const IS_CONVOLUTION: bool;

    /// The loaders of the source and the weights.
    fn loaders(&self) -> Result<[Loader; 2]>;

    /// The name of the tiling that a test has asked for: see [`forced`].
    fn forced_tiling(&self) -> Option<&str>;

    /// Describes the problem as a [`Gemm`] for the variant that [`select`] gives, and [`append`]s it.
    fn plan_with(&self, target: &Target, family: &Family) -> Planned;
}

/// Plans `problem` with `family`'s kernels, or says why they cannot run it.
pub(super) fn plan<P: GemmProblem>(problem: &P, target: &Target, family: &Family) -> Planned {
    let target = &target.never_cpu_on_gpu();
    let Some(name) = problem.forced_tiling() else {
        return problem.plan_with(target, family);
    };
    let find = |variant: &'static dyn Variant| {
        let mut tilings = variant.tilings().into_iter();
        tilings.find(|tiling| variant.tiling_name(tiling) == name)
    };
    let can_run = || {
        let variant = select(target, family, problem.loaders()?)?;
        require!(
            find(variant).is_some_and(|tiling| variant.fits(target, &tiling)),
            "{name} is not for this device and these types"
        );
        Ok(())
    };
    let is_ours = family
        .variants
        .iter()
        .any(|&variant| find(variant).is_some());
    forced::plan(is_ours, can_run, || problem.plan_with(target, family))
}

/// The family's variant for this device and these factors.
pub(crate) fn select(
    target: &Target,
    family: &Family,
    loaders: [Loader; 2],
) -> Planned<&'static dyn Variant> {
    first_supported(target, family.variants, |variant| variant, loaders)
}

/// The first of `options` whose variant supports this device and these factors. If there is none,
/// the reason is the last one's.
pub(crate) fn first_supported<T: Copy>(
    target: &Target,
    options: &[T],
    variant_of: impl Fn(T) -> &'static dyn Variant,
    loaders: [Loader; 2],
) -> Planned<T> {
    let supported = |&option: &T| {
        variant_of(option)
            .check_support(target, loaders)
            .map(|()| option)
    };
    first_suitable(options, supported, "it has no kernels")
}

/// Appends the launches of `gemm`, with the best schedule that the device can run.
///
/// # Safety
/// The extents, pitches, windows and strides must stay inside their tensors, and give each result
/// its own element. `variant` must be the one that [`select`] gave for these factors, which must be
/// readable in its chunks. Only a family that convolves may be given windows. A quantised B must come
/// from `Factor::quantized`, with its scaling, and A must then lie along k.
pub(crate) unsafe fn append(
    plan: &mut Plan,
    target: &Target,
    variant: &'static dyn Variant,
    gemm: &Gemm,
    forced_tiling: Option<&str>,
) -> Planned<()> {
    require!(
        forced_tiling.is_some() || variant.is_worthwhile(gemm),
        "it is too small"
    );
    variant.check_factors(plan, target, gemm)?;
    let mut schedules = cheapest_first(target, variant, gemm);
    if let Some(name) = forced_tiling {
        schedules.retain(|schedule| variant.tiling_name(&schedule.tiling) == name);
        // A CPU's schedule may use only part of the tile, but a test should reach all of it.
        for schedule in &mut schedules {
            *schedule = Schedule::whole_tiles(schedule.tiling, schedule.splits);
        }
    }
    tuning::put_fastest_first(target, variant, gemm, &mut schedules);
    let append = |&schedule: &Schedule| {
        let vet = &|stores_whole| {
            known_product::require_right(target, variant, gemm, schedule, stores_whole)
        };
        // SAFETY: the caller's contract, the factors are checked, and the schedule is the
        // variant's own.
        unsafe {
            Scheduled {
                gemm,
                variant,
                schedule,
                vet,
            }
            .append(plan, target)
        }
    };
    first_suitable(&schedules, append, "no tiling fits the device")
}

/// The best schedule of each tiling that can run `gemm` on the device.
fn cheapest_first(target: &Target, variant: &dyn Variant, gemm: &Gemm) -> Vec<Schedule> {
    let mut estimates: Vec<_> = (variant.tilings().into_iter())
        .filter(|tiling| variant.fits(target, tiling))
        .filter_map(|tiling| variant.estimate(target, gemm, tiling))
        .collect();
    estimates.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    estimates.iter().map(|estimate| estimate.schedule).collect()
}

/// Tries each option until one is not refused as unsuitable, and gives the last outcome.
fn first_suitable<T, R>(
    options: &[T],
    mut attempt: impl FnMut(&T) -> Planned<R>,
    if_none: &str,
) -> Planned<R> {
    let mut outcome = Err(Refusal::Unsuitable(if_none.to_owned()));
    for option in options {
        outcome = attempt(option);
        if !matches!(outcome, Err(Refusal::Unsuitable(_))) {
            break;
        }
    }
    outcome
}
