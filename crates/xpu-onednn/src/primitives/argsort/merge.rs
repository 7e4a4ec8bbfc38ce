//! Plans `merge.cl`, the sort for GPUs.

use bytemuck::{Pod, Zeroable};
use xpu_core::Grid;

use super::keys::{KEYS, Sorting, key_scratch};
use crate::cl;
use crate::framework::{Launch, Plan, Planned, Target, require};
use crate::primitives::lines::Lines;
use crate::runtime::program::{Defines, Source};

const SOURCE: Source = Source {
    name: "argsort_merge",
    files: &[
        cl::TYPES,
        cl::LAYOUT,
        cl::LOOPS,
        KEYS,
        include_str!("merge.cl"),
    ],
};

/// 16 KiB of local memory, which leaves room for other work-groups on every GPU.
const TILE: usize = 2048;

/// The struct of the same name in `merge.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Runs {
    keys: u32,
    run: u32,
}

impl Runs {
    /// What is left of `keys` once each `span` of them is sorted, and cut off after `kept`.
    fn sorted(keys: u32, span: u32, kept: u32) -> Self {
        let run = span.min(kept);
        Self {
            keys: keys / span * run + (keys % span).min(run),
            run,
        }
    }

    fn count(self) -> usize {
        self.keys.div_ceil(self.run) as usize
    }

    /// How many runs the next launch joins into one. Each key searches all of them, so few are the
    /// least work. But while there are too few keys to fill a GPU, saving a launch is worth more.
    fn ways(self, lines: usize) -> usize {
        let most: usize = match lines * self.keys as usize {
            ..=0x2000 => 128,
            0x2001..=0x4_0000 => 16,
            _ => 4,
        };
        // The fewest ways that need no more launches than the most would.
        let launches = (self.count() - 1).ilog(most) + 1;
        let is_enough = |ways: &usize| ways.saturating_pow(launches) >= self.count();
        (2..most).find(is_enough).unwrap_or(most)
    }
}

/// The struct of the same name in `merge.cl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct MergeParams {
    sorting: Sorting,
    from: Runs,
    to: Runs,
    span: u32,
    is_last: u32,
}

pub(super) fn plan(
    plan: &mut Plan,
    target: &Target,
    lines: &Lines,
    sorting: Sorting,
) -> Planned<()> {
    let defines = Defines::new().set("TILE", TILE);
    let mut kernel = target.kernel(&SOURCE, "sort_tiles", &defines)?;
    let mut span = sorting.length.next_power_of_two().clamp(2, TILE as u32);
    let spans = lines.count * sorting.length.div_ceil(span) as usize;
    let (tiles, group) = (
        spans.div_ceil(TILE / span as usize),
        target.group_size(&kernel),
    );
    require!(
        tiles * group <= 1 << 31,
        "there are too many tiles for one launch"
    );
    let mut grid = Grid::groups([tiles, 1, 1], [group, 1, 1]);

    let mut from = Runs {
        keys: sorting.length,
        run: 1,
    };
    let mut src = lines.inputs[0].clone();
    // The keys only get fewer, so the first two scratch buffers can take turns.
    let mut buffers = Vec::new();
    for launch in 0.. {
        let to = Runs::sorted(from.keys, span, sorting.kept);
        let is_last = to.count() == 1;
        if !is_last && launch < 2 {
            buffers.push(key_scratch(plan, lines.count, to.keys as usize)?);
        }
        let dst = if is_last {
            &lines.dst
        } else {
            &buffers[launch % 2]
        };
        let params = MergeParams {
            sorting,
            from,
            to,
            span,
            is_last: is_last.into(),
        };
        // SAFETY: a line's keys are all different, so each gets a place of its own, and together
        // they fill the `to.keys` places that the next launch reads. No address depends on an
        // element's value, except through a search that stays within its run.
        unsafe {
            plan.push(
                Launch::new(kernel, grid)
                    .read(&src)
                    .write(dst)
                    .value(params),
            )
        };
        if is_last {
            break;
        }
        (src, from) = (dst.clone(), to);
        span = (from.ways(lines.count) * from.run as usize).min(from.keys as usize) as u32;
        kernel = target.kernel(&SOURCE, "merge_runs", &defines)?;
        grid = target.looping_grid(&kernel, lines.count * from.keys as usize);
    }
    Ok(())
}
