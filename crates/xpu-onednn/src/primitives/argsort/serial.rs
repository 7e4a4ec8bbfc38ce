//! Plans `serial.cl`, the sorts in which one work-item does a whole line.

use bytemuck::{Pod, Zeroable};
use xpu_core::Grid;

use super::keys::{KEYS, Sorting, key_scratch};
use crate::cl;
use crate::framework::{Launch, Plan, Planned, Target, require};
use crate::primitives::lines::Lines;
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "argsort_serial",
    files: &[cl::TYPES, cl::LOOPS, KEYS, include_str!("serial.cl")],
};

/// The struct of the same name in `serial.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SerialParams {
    sorting: Sorting,
    lines_per_item: u64,
    keys_per_item: u64,
}

pub(super) fn plan_radix(
    plan: &mut Plan,
    target: &Target,
    lines: &Lines,
    sorting: Sorting,
) -> Planned<()> {
    require!(
        sorting.kept > 32 && sorting.kept > sorting.length / 64,
        "a heap is faster for so few results"
    );
    let keys = 2 * sorting.length as usize;
    launch(plan, target, lines, sorting, "radix_sort", keys)
}

pub(super) fn plan_heap(
    plan: &mut Plan,
    target: &Target,
    lines: &Lines,
    sorting: Sorting,
) -> Planned<()> {
    let keys = sorting.kept as usize;
    launch(plan, target, lines, sorting, "heap_sort", keys)
}

/// Appends the kernel `name`, which needs scratch memory for `keys` keys in each work-item.
fn launch(
    plan: &mut Plan,
    target: &Target,
    lines: &Lines,
    sorting: Sorting,
    name: &str,
    keys: usize,
) -> Planned<()> {
    const ITEMS_PER_CORE: usize = 4;
    const KEYS_PER_CACHE_LINE: usize = 8;
    let defines = Defines::new().set("WIDTH", 16).flag("WIDE_ITEMS", true);
    let kernel = target.kernel(&SOURCE, name, &defines)?;
    let lines_per_item = (lines.count).div_ceil(ITEMS_PER_CORE * target.architecture.cores);
    let items = lines.count.div_ceil(lines_per_item);
    let keys_per_item = keys.next_multiple_of(KEYS_PER_CACHE_LINE);
    let scratch = key_scratch(plan, items, keys_per_item)?;
    let params = SerialParams {
        sorting,
        lines_per_item: lines_per_item as u64,
        keys_per_item: keys_per_item as u64,
    };
    let launch = Launch::new(kernel, Grid::groups([items, 1, 1], [1, 1, 1]));
    let launch = launch
        .read(&lines.inputs[0])
        .write(&lines.dst)
        .write(&scratch);
    // SAFETY: each work-item has lines, scratch keys and, being a whole work-group, local memory of
    // its own. It reads each element of a line once, so the radix sort's counts match its keys.
    unsafe { plan.push(launch.value(params)) };
    Ok(())
}
