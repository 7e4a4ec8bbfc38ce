//! A layout of scratch memory that holds for any values of the symbols. Wrappers use it, since
//! they run without the compiler and so cannot pack their tensors afresh.
//!
//! The tensors are packed once, at typical sizes, and only their order from bottom to top is kept.
//! A run then starts each tensor where the highest of those below it ends.

use std::collections::BTreeSet;

use super::packing::{Packing, UNLIMITED};
use super::steps::{Plan, Stacked};
use super::validate::validate_stacking;
use crate::error::Result;
use crate::id::ScratchId;

pub(crate) fn stack(plan: &Plan) -> Result<Vec<Stacked>> {
    let regions = Packing::new(&plan.typical_scratch(), UNLIMITED).regions;
    let mut order: Vec<ScratchId> = regions.ids().collect();
    order.sort_by_key(|&id| (regions[id].home, regions[id].bytes.start));
    let mut stacking: Vec<Stacked> = (order.iter())
        .map(|&tensor| Stacked {
            tensor,
            rests_on: Vec::new(),
        })
        .collect();
    let mut levels = regions.map(|_| 0);
    (order.iter().enumerate()).for_each(|(level, &id)| levels[id] = level);

    // A new tensor is tied only to its two neighbours among the living. They are tied to theirs.
    let mut living = BTreeSet::new();
    for (id, is_born) in plan.scratch_events() {
        let level = levels[id];
        if !is_born {
            living.remove(&level);
            continue;
        }
        if let Some(&below) = living.range(..level).next_back() {
            stacking[level].rests_on.push(order[below]);
        }
        if let Some(&above) = living.range(level..).next() {
            let above: &mut Stacked = &mut stacking[above];
            above.rests_on.push(id);
        }
        living.insert(level);
    }
    validate_stacking(plan, &stacking)?;
    Ok(stacking)
}
