//! Lays scratch tensors out in memory, so that those which are never alive together share bytes.
//!
//! Picture each tensor as a rectangle: as wide as the steps that it lives for, and as tall as its
//! bytes. The task is to stack the rectangles as low as possible. No stack is lower than the *live
//! peak*, the most bytes that are alive at one step. Finding the lowest is NP-hard, so a greedy
//! method is tried with several orders of preference, until one comes close to that peak.

mod loan;
mod skyline;
#[cfg(test)]
mod tests;
mod waiting;

use std::cmp::Reverse;
use std::ops::Range;

pub(crate) use loan::Loan;
use skyline::Skyline;
use waiting::Waiting;

use crate::id::{ArenaId, Id, IdVec, OutputId, ScratchId};

/// Every tensor starts at a multiple of this, as a buffer of its own would.
pub(crate) const ALIGNMENT: u64 = 128;
/// For a packing that no device's limit applies to.
pub(crate) const UNLIMITED: u64 = 1 << 44;
/// How often to pack again with the tensors that stuck out placed first.
const MAX_REPAIRS: usize = 8;

/// The steps from the one that writes a tensor to the last that reads it, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lifetime {
    pub first: usize,
    pub last: usize,
}

impl Lifetime {
    pub(crate) fn encloses(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    fn steps(self) -> u64 {
        (self.last - self.first + 1) as u64
    }
}

/// A tensor that needs room.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub bytes: u64,
    pub life: Lifetime,
}

pub(crate) type Requests = IdVec<ScratchId, Request>;

/// A buffer that holds scratch tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Home {
    Arena(ArenaId),
    /// The output of the packing's [`Loan`].
    Output(OutputId),
}

/// The room that a tensor got.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub home: Home,
    pub bytes: Range<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Packing {
    /// The bytes of each buffer to allocate. There is one, unless it would pass the device's limit.
    pub arenas: IdVec<ArenaId, usize>,
    pub regions: IdVec<ScratchId, Region>,
    pub loan: Option<Loan>,
}

impl Packing {
    /// No arena is larger than `limit`, unless one tensor is.
    pub(crate) fn new(requests: &Requests, limit: u64) -> Self {
        let limit = limit.clamp(ALIGNMENT, UNLIMITED) / ALIGNMENT * ALIGNMENT;
        let padded = requests.map(|&request| Request {
            bytes: request.bytes.min(limit).next_multiple_of(ALIGNMENT),
            ..request
        });
        let mut arenas: IdVec<ArenaId, usize> = IdVec::new();
        let region = |(request, address): (&Request, u64)| {
            let (arena, start) = (address / limit, (address % limit) as usize);
            let (arena, end) = (ArenaId::new(arena as usize), start + request.bytes as usize);
            while arenas.get(arena).is_none() {
                arenas.push(0);
            }
            arenas[arena] = arenas[arena].max(end);
            Region {
                home: Home::Arena(arena),
                bytes: start..end,
            }
        };
        let addresses = lowest_stack(&padded, limit);
        let regions = requests.iter().zip(addresses).map(region).collect();
        Self {
            arenas,
            regions,
            loan: None,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.arenas.iter().sum()
    }
}

/// The step at which most bytes are alive, and those bytes.
pub(crate) fn live_peak<'a>(requests: impl IntoIterator<Item = &'a Request>) -> (usize, u64) {
    let mut changes = Vec::new();
    for request in requests {
        let bytes = i128::from(request.bytes);
        changes.extend([(request.life.first, bytes), (request.life.last + 1, -bytes)]);
    }
    changes.sort_unstable();
    let (mut live, mut peak) = (0, (0, 0));
    for (step, change) in changes {
        live += change;
        if live as u64 > peak.1 {
            peak = (step, live as u64);
        }
    }
    peak
}

/// An address for each tensor, as if arenas of `limit` bytes lay end to end.
fn lowest_stack(requests: &Requests, limit: u64) -> IdVec<ScratchId, u64> {
    // Oldest first is perfect for a chain, and the others suit tensors of unlike lives.
    const PREFERENCES: [fn(&Request) -> [u128; 2]; 4] = [
        |_| [0, 0],
        |own| [own.bytes.into(), own.life.steps().into()],
        |own| [own.life.steps().into(), own.bytes.into()],
        |own| [u128::from(own.bytes) * u128::from(own.life.steps()), 0],
    ];
    let (_, peak) = live_peak(requests);
    let mut order: Vec<ScratchId> = (requests.ids())
        .filter(|&id| requests[id].bytes > 0)
        .collect();
    let mut best = (u64::MAX, IdVec::new());
    for round in 0..PREFERENCES.len() + MAX_REPAIRS {
        if let Some(preference) = PREFERENCES.get(round) {
            order.sort_unstable_by_key(|&id| (Reverse(preference(&requests[id])), id));
        }
        let addresses = stack(requests, &order, limit);
        let top = |id: ScratchId| addresses[id] + requests[id].bytes;
        let height = order.iter().map(|&id| top(id)).max().unwrap_or(0);
        // Repairs gain little, so they are tried only while more than a quarter is wasted.
        let is_repairing = round + 1 >= PREFERENCES.len();
        let good_enough = peak + peak / if is_repairing { 4 } else { 16 };
        if is_repairing {
            order.sort_by_key(|&id| top(id) <= good_enough);
        }
        if height < best.0 {
            best = (height, addresses);
        }
        if best.0 <= good_enough {
            break;
        }
    }
    best.1
}

/// Again and again, covers the lowest level of the skyline with the first tensor in `order` that is
/// no wider than the level. If there is none, the gap is given up, and joins its lower neighbour.
fn stack(requests: &Requests, order: &[ScratchId], limit: u64) -> IdVec<ScratchId, u64> {
    let lives = || order.iter().map(|&id| requests[id].life);
    let last = lives().map(|life| life.last).max().unwrap_or(0);
    let mut skyline = Skyline::flat(Lifetime { first: 0, last });
    let mut waiting = Waiting::new(lives());
    let mut addresses = requests.map(|_| 0);
    while let Some((level, height)) = skyline.lowest().filter(|_| !waiting.is_empty()) {
        let Some(id) = waiting.take_within(level).map(|position| order[position]) else {
            // Some tensor is wider than this level, so it has a neighbour.
            let neighbour = skyline.lower_neighbour(level).unwrap_or(height);
            skyline.raise(level, level, neighbour);
            continue;
        };
        let Request { bytes, life } = requests[id];
        addresses[id] = match height % limit + bytes <= limit {
            true => height,
            false => height.next_multiple_of(limit),
        };
        skyline.raise(level, life, addresses[id] + bytes);
    }
    addresses
}
