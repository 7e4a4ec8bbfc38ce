//! Joins the parts that have the same input into one launch, where the order of the others allows.

use std::collections::HashMap;

use super::parts::{PartDraft, Step};
use crate::id::NodeId;

/// Each part is a branch of its own in the kernel, which makes that slower to compile.
const MAX_PARTS: usize = 4;
/// With those of the input and the symbols, these are within what every device takes.
const MAX_BUFFERS: usize = 40;

/// The tensors that a step reads, writes and overwrites.
#[derive(Default)]
struct Uses {
    reads: Vec<NodeId>,
    writes: Vec<NodeId>,
    overwrites: Vec<NodeId>,
}

impl Uses {
    fn of(step: &Step<'_>) -> Self {
        let mut uses = Self::default();
        match step {
            Step::Other(group) => {
                uses.reads.extend(&group.reads);
                uses.writes.extend(&group.writes);
                uses.overwrites.extend(&group.overwrites);
            }
            Step::Parts(parts) => {
                for part in parts {
                    uses.reads
                        .extend(part.other_reads().chain([part.input().0]));
                    uses.writes.extend(&part.writes);
                    uses.overwrites.extend(&part.overwrites);
                }
            }
        }
        uses
    }

    /// Whether a step with these uses must stay before a `later` one.
    fn precedes(&self, later: &Self) -> bool {
        let needed = || later.reads.iter().chain(&later.overwrites);
        needed().any(|id| self.writes.contains(id))
            || later.overwrites.iter().any(|id| self.reads.contains(id))
    }
}

/// A part is not moved past more steps than this, which keeps the work linear.
const MAX_DISTANCE: usize = 32;

pub(super) fn join(steps: Vec<Step<'_>>) -> Vec<Step<'_>> {
    let mut joined: Vec<Option<(Step<'_>, Uses)>> = Vec::new();
    // The position of the last launch on each input.
    let mut latest: HashMap<_, usize> = HashMap::new();
    for mut step in steps {
        let uses = Uses::of(&step);
        let Step::Parts(parts) = &mut step else {
            joined.push(Some((step, uses)));
            continue;
        };
        let input = parts[0].input().clone();
        let mut position = joined.len();
        if let Some(&earlier) = latest.get(&input)
            && let Some(meeting) = meeting_place(&joined, earlier, parts, &uses)
            && let Some((Step::Parts(first), _)) = joined[earlier].take()
        {
            parts.splice(..0, first);
            position = meeting;
        }
        latest.insert(input, position);
        if position == joined.len() {
            joined.push(None);
        }
        let uses = Uses::of(&step);
        joined[position] = Some((step, uses));
    }
    joined.into_iter().flatten().map(|(step, _)| step).collect()
}

/// Where the launch at `earlier` and the new `parts` can run as one: at that place, or at the end.
fn meeting_place(
    joined: &[Option<(Step<'_>, Uses)>],
    earlier: usize,
    parts: &[PartDraft<'_>],
    uses: &Uses,
) -> Option<usize> {
    let Some((Step::Parts(first), first_uses)) = &joined[earlier] else {
        return None;
    };
    let buffers = |uses: &Uses| uses.reads.len() + uses.writes.len();
    if first.len() + parts.len() > MAX_PARTS
        || buffers(first_uses) + buffers(uses) > MAX_BUFFERS
        || joined.len() - earlier > MAX_DISTANCE
        || first_uses.precedes(uses)
    {
        return None;
    }
    let mut between = joined[earlier + 1..].iter().flatten().map(|(_, uses)| uses);
    if !between.clone().any(|other| other.precedes(uses)) {
        return Some(earlier);
    }
    (!between.any(|other| first_uses.precedes(other))).then_some(joined.len())
}
