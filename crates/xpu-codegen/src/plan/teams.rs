//! Chooses how a GPU's work-items share the rows of a kernel, and what they keep in registers.

use xpu_onednn::hardware::{Architecture, Shuffles};

use super::kernel::{ScheduledKernel, estimate};
use super::pressure::registers_for_a_vector;
use crate::fuse::body::Expr;
use crate::ops::Reduction;

/// The longest row that one work-item reduces faster than a team would.
pub(super) const SHORT_ROW: usize = 32;
/// The most operations that unrolling a row may write out. More would compile slowly.
const MAX_UNROLLED: usize = 640;
/// The most work-items that share a long row.
const MAX_GROUP: usize = 1024;
/// The fewest that share one which is not short. They read a cache line at once.
const MIN_TEAM: usize = 8;
/// The vectors that a work-item should have in flight, so that waiting and joining cost little.
const VECTORS_IN_FLIGHT: usize = 4;
/// The work-items that keep one core busy.
const ITEMS_FOR_A_CORE: usize = 1024;
/// A GPU starts only about one work-group a nanosecond, so each must move this much.
const ELEMENTS_FOR_A_GROUP: usize = 2048;
/// The registers that a work-group's resident rows may take, of the 65,536 that it has on NVIDIA.
const GROUP_REGISTERS: usize = 40 << 10;

/// The most work-items that a generated kernel's group has: a power of two.
pub(crate) fn largest_group(architecture: &Architecture) -> usize {
    1 << architecture.max_group_size.clamp(1, MAX_GROUP).ilog2()
}

/// The most that it has unless its rows are long.
pub(super) fn usual_group(architecture: &Architecture) -> usize {
    largest_group(architecture).min(1 << architecture.gpu_group_size.ilog2())
}

/// Whether so many work-items keep every core busy.
pub(super) fn fills_device(work_items: usize, architecture: &Architecture) -> bool {
    work_items >= architecture.cores * ITEMS_FOR_A_CORE
}

/// Chooses the teams and the work-group, and whether rows stay in registers.
pub(super) fn share_rows(kernel: &mut ScheduledKernel, architecture: &Architecture) {
    let group = if kernel.items_adjacent {
        share_columns(kernel, architecture)
    } else {
        kernel.team = team_for_a_row(kernel, architecture);
        kernel.team.max(group_of_short_rows(kernel, architecture))
    };
    kernel.items_per_group = group / kernel.team;
    kernel.resident = resident_vectors(kernel, kernel.team, architecture);
    if kernel.resident.is_none() {
        let steps = estimate(&kernel.steps(&kernel.body.inner)) / kernel.team;
        // The loop over what is left after the batches is one more copy of the body.
        let fits = |&batch: &usize| {
            batch <= steps && can_hold(kernel, kernel.team, batch + 1, architecture)
        };
        kernel.batch = [VECTORS_IN_FLIGHT, 2].into_iter().find(fits).unwrap_or(1);
    }
    // Where the choice is between 16 lanes and 32, the compiler may take 32 and spill, as it does
    // for Data Center GPU Max. Where 8 is possible too, it takes the widest that fits.
    let smallest = architecture.xe_thread.map(|thread| thread.lanes);
    kernel.sub_group = smallest.filter(|&lanes| lanes == 16 && !kernel.body.inner.is_empty());

    let joins = |expr: &Expr| matches!(expr, Expr::Reduce(op, _) if *op != Reduction::First);
    if let Some(kind) = architecture.shuffles
        && kernel.team > 1
        && !kernel.items_adjacent
        && group >= kind.lanes()
        && kernel.body.values.iter().any(|value| joins(&value.expr))
    {
        // Neighbours in the smallest sub-group are neighbours in any that the compiler takes.
        kernel.shuffles = Some((kind, smallest.unwrap_or(kind.lanes())));
        if kind == Shuffles::Intel && smallest.is_none() {
            kernel.sub_group = Some(kind.lanes());
        }
    }
}

/// The size of a group of several teams. Four warps are enough if they have work enough: a barrier
/// then holds up few rows, and the last groups leave few cores idle.
fn group_of_short_rows(kernel: &ScheduledKernel, architecture: &Architecture) -> usize {
    let (usual, small) = (usual_group(architecture), 4 * architecture.coalesced_items);
    let for_each = estimate(&kernel.steps(&kernel.body.inner)) * kernel.lanes;
    let has_work = small * for_each / kernel.team >= ELEMENTS_FOR_A_GROUP;
    match has_work || kernel.team > architecture.coalesced_items {
        true => small.min(usual),
        false => usual,
    }
}

/// Chooses the team where neighbouring work-items take neighbouring rows, and gives the group's size.
fn share_columns(kernel: &mut ScheduledKernel, architecture: &Architecture) -> usize {
    let length = estimate(&kernel.steps(&kernel.body.inner));
    if length <= SHORT_ROW {
        return group_of_short_rows(kernel, architecture);
    }
    // A warp's worth of columns side by side, or fewer if that leaves cores without a group. The rest
    // of the group splits their length, and is larger if each core has only one.
    let columns = estimate(&kernel.items());
    let mut neighbours = (columns.next_power_of_two()).min(architecture.coalesced_items);
    while neighbours * kernel.lanes > architecture.coalesced_items
        && 2 * columns / neighbours <= architecture.cores
    {
        neighbours /= 2;
    }
    let mut group = usual_group(architecture);
    while group < largest_group(architecture)
        && columns / neighbours <= architecture.cores
        && length >= 4 * VECTORS_IN_FLIGHT * group / neighbours
    {
        group *= 2;
    }
    let bytes = bytes_to_join(kernel);
    while (group * bytes * kernel.lanes) as u64 > architecture.light_local_memory {
        group /= 2;
    }
    kernel.team = (group / neighbours).min(length / 4).next_power_of_two();
    group
}

/// The local memory through which a member joins its accumulators with its team's, without shuffles.
fn bytes_to_join(kernel: &ScheduledKernel) -> usize {
    let values = kernel.body.values.iter();
    let accumulators = values.filter(|value| matches!(value.expr, Expr::Reduce(..)));
    accumulators
        .map(|value| value.dtype.size_in_bytes().max(4))
        .sum()
}

/// The team where neighbouring work-items take neighbouring elements of a row.
fn team_for_a_row(kernel: &ScheduledKernel, architecture: &Architecture) -> usize {
    let row = kernel.steps(&kernel.body.inner);
    let (rows, length) = (estimate(&kernel.items()), estimate(&row));
    let elements = estimate(&kernel.body.count(&kernel.body.inner));
    let for_two_each = |steps: usize| {
        steps
            .div_ceil(2)
            .next_power_of_two()
            .min(usual_group(architecture))
    };
    if elements <= SHORT_ROW {
        return 1;
    }
    if row.as_fixed().is_none() {
        // A row that may turn out long needs many members, however wide their vectors are.
        return for_two_each(if kernel.anchor.is_some() {
            elements
        } else {
            length
        });
    }
    let mut team = for_two_each(length);
    let share = VECTORS_IN_FLIGHT * if kernel.lanes < 4 { 2 } else { 1 };
    let has_room = |team: usize| (team * bytes_to_join(kernel)) as u64 <= architecture.local_memory;
    while team < largest_group(architecture) && length > team * share && has_room(2 * team) {
        team *= 2;
    }
    while team > MIN_TEAM
        && length <= team / 2 * share
        && fills_device(rows.saturating_mul(team / 2), architecture)
        && resident_vectors(kernel, team / 2, architecture).is_some()
    {
        team /= 2;
    }
    team
}

/// The vectors of its row that each member of such a team would keep in registers, if they fit.
fn resident_vectors(
    kernel: &ScheduledKernel,
    team: usize,
    architecture: &Architecture,
) -> Option<usize> {
    let vectors = (kernel.steps(&kernel.body.inner).as_fixed()? as usize).div_ceil(team);
    (kernel.anchor.is_none() && can_hold(kernel, team, vectors, architecture)).then_some(vectors)
}

/// Whether so many vectors can be unrolled, and leave registers for the arithmetic on them. On an
/// Intel GPU that is half of those in the smallest sub-group.
fn can_hold(
    kernel: &ScheduledKernel,
    team: usize,
    vectors: usize,
    architecture: &Architecture,
) -> bool {
    let most = (architecture.register_vectors).min(MAX_UNROLLED / kernel.body.values.len());
    let room = match architecture.xe_thread {
        Some(thread) => thread.floats_for_an_item(thread.lanes) / 2,
        None if team > usual_group(architecture) => GROUP_REGISTERS / team,
        None => usize::MAX,
    };
    vectors <= most && vectors * registers_for_a_vector(kernel) <= room
}
