//! Lets scratch tensors live in an output's buffer until the output is written.
//!
//! A run allocates its outputs before it queues anything, so a large one would lie idle beside all
//! the tensors that lead up to it.

use super::{Home, Packing, Region, Request, Requests};
use crate::id::{ArenaId, Id, OutputId};

/// Less scratch than this is not worth packing two more times for each set of symbol values.
const MIN_BYTES: u64 = 1 << 20;
/// Nor is an output that could save less than one part in this many.
const MIN_SHARE: u64 = 8;

/// An output's buffer, while it is idle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loan {
    pub output: OutputId,
    pub bytes: u64,
    /// The step that writes the output.
    pub until: usize,
}

impl Packing {
    /// As [`Self::new`], but with the use of the best of `offers`, if that makes the arenas smaller.
    pub(crate) fn borrowing(
        requests: &Requests,
        limit: u64,
        offers: impl IntoIterator<Item = Loan>,
    ) -> Self {
        let plain = Self::new(requests, limit);
        let bytes = plain.bytes() as u64;
        (offers.into_iter())
            .max_by_key(|loan| u128::from(loan.bytes) * loan.until as u128)
            .filter(|loan| bytes >= MIN_BYTES && loan.bytes >= bytes / MIN_SHARE)
            .map(|loan| Self::with_loan(requests, limit, loan))
            .filter(|packing| packing.bytes() < plain.bytes())
            .unwrap_or(plain)
    }

    fn with_loan(requests: &Requests, limit: u64, loan: Loan) -> Self {
        let emptied = |request: Request| Request {
            bytes: 0,
            ..request
        };
        let suits = |own: Request| own.life.last < loan.until && own.bytes <= loan.bytes;
        // Newest first: what the output is made from cannot move in, so what comes just before must.
        let suitable =
            (requests.iter().rev()).map(|&own| if suits(own) { own } else { emptied(own) });
        // Packed into arenas of the output's size, those in the first are the ones that move in.
        let packed = Self::new(&suitable.collect(), loan.bytes).regions;
        let guests = || packed.iter().rev();
        let is_guest = |region: &Region| {
            region.home == Home::Arena(ArenaId::new(0)) && !region.bytes.is_empty()
        };
        let rest = (requests.iter().zip(guests()))
            .map(|(&own, region)| if is_guest(region) { emptied(own) } else { own });
        let mut packing = Self::new(&rest.collect(), limit);
        for (region, guest) in packing.regions.iter_mut().zip(guests()) {
            if is_guest(guest) {
                *region = Region {
                    home: Home::Output(loan.output),
                    bytes: guest.bytes.clone(),
                };
            }
        }
        packing.loan = Some(loan);
        packing
    }
}
