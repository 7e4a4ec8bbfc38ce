//! Checks that scratch tensors which are alive together share no byte.

use std::collections::{BTreeMap, HashSet};

use super::{Verdict, check};
use crate::id::{IdVec, SymbolId};
use crate::plan::packing::{ALIGNMENT, Home, Packing, Region};
use crate::plan::steps::{Place, Plan, Stacked};

pub(super) fn check_packing(
    plan: &Plan,
    packing: &Packing,
    symbols: &IdVec<SymbolId, i64>,
) -> Verdict {
    let lent = lent_bytes(plan, packing, symbols)?;
    // From the home and the start of each living tensor, to its end and its id.
    let mut living = BTreeMap::new();
    for (id, is_born) in plan.scratch_events() {
        let Some(Region { home, bytes }) = packing.regions.get(id) else {
            return Err(format!("scratch{id} has no memory"));
        };
        let room = match *home {
            Home::Arena(arena) => packing.arenas.get(arena).copied(),
            Home::Output(output) => {
                let last = plan.scratch[id].life.last;
                check!(
                    (packing.loan).is_some_and(|loan| loan.output == output && last < loan.until),
                    "scratch{id} is in output {output} while that is not lent"
                );
                lent
            }
        };
        let needed = plan.scratch[id].bytes.evaluate(|id| symbols[id]);
        check!(
            needed.is_some_and(|needed| u64::try_from(needed) == Ok(bytes.len() as u64))
                && (bytes.start as u64).is_multiple_of(ALIGNMENT)
                && room.is_some_and(|room| bytes.end <= room),
            "scratch{id} does not fit bytes {bytes:?} of {home:?}"
        );
        if bytes.is_empty() {
            continue;
        }
        if !is_born {
            living.remove(&(*home, bytes.start));
            continue;
        }
        // The living do not overlap each other, so only the last that starts in time can reach it.
        let mut earlier = living.range((*home, 0)..(*home, bytes.end));
        if let Some((_, &(end, other))) = earlier.next_back() {
            check!(
                end <= bytes.start,
                "scratch{id} overlaps scratch{other} while both are live"
            );
        }
        living.insert((*home, bytes.start), (bytes.end, id));
    }
    Ok(())
}

/// The bytes of the output that is lent, if any, after checking when the loan ends.
fn lent_bytes(
    plan: &Plan,
    packing: &Packing,
    symbols: &IdVec<SymbolId, i64>,
) -> Verdict<Option<usize>> {
    let Some(loan) = packing.loan else {
        return Ok(None);
    };
    // Only one step writes an output other than by an update, and no earlier step uses it.
    let made = (plan.steps.get(loan.until))
        .filter(|step| !step.updates(Place::Output(loan.output)))
        .map_or(&[][..], |step| &step.makes);
    let output = made
        .iter()
        .find(|tensor| tensor.place == Place::Output(loan.output));
    let output = output.ok_or_else(|| {
        format!(
            "output {} is lent until a step that does not write it",
            loan.output
        )
    })?;
    let bytes = output.bytes().evaluate(|id| symbols[id]);
    Ok(bytes.and_then(|bytes| usize::try_from(bytes).ok()))
}

/// If each new tensor rests on the living one below it, and carries the one above, then a chain of
/// such ties separates any two that live together, whatever their sizes are.
pub(super) fn check_stacking(plan: &Plan, stacking: &[Stacked]) -> Verdict {
    let (mut levels, mut ties) = (plan.scratch.map(|_| None), HashSet::new());
    for (level, Stacked { tensor, rests_on }) in stacking.iter().enumerate() {
        check!(
            levels.get(*tensor) == Some(&None)
                && (rests_on.iter()).all(|&below| matches!(levels.get(below), Some(Some(_)))),
            "scratch{tensor} is stacked twice, or before one that it rests on"
        );
        levels[*tensor] = Some(level);
        ties.extend(rests_on.iter().map(|&below| (below, *tensor)));
    }
    let mut living = BTreeMap::new();
    for (id, is_born) in plan.scratch_events() {
        let level = levels[id].ok_or_else(|| format!("scratch{id} has no memory"))?;
        if !is_born {
            living.remove(&level);
            continue;
        }
        let below = (living.range(..level).next_back()).map(|(_, &below)| (below, id));
        let above = living.range(level..).next().map(|(_, &above)| (id, above));
        for (lower, upper) in below.into_iter().chain(above) {
            check!(
                ties.contains(&(lower, upper)),
                "scratch{upper} may overlap scratch{lower} while both are live"
            );
        }
        living.insert(level, id);
    }
    Ok(())
}
