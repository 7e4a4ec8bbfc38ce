//! Makes an operation of several commands one step.
//!
//! A large download is several copies, and another thread's replay must not write the buffer
//! between two of them. Holding the submit lock throughout would stop all else on the stream.
//! Instead the operation takes a turn at its allocations, and only commands that conflict wait.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::kinds::Access;
use crate::sync::{lock, unique_id};

/// Those who have a turn at one allocation or wait for one, in order of arrival, so that a loop
/// of downloads cannot starve a writer.
#[derive(Default)]
pub(crate) struct Line {
    /// Spares ordinary commands the lock. They read it under the allocation's usage lock, which
    /// orders them with the first command of a turn.
    is_occupied: AtomicBool,
    tickets: Mutex<Vec<(u64, Access)>>,
    moved: Condvar,
}

fn conflict(one: Access, other: Access) -> bool {
    one == Access::Write || other == Access::Write
}

impl Line {
    /// Whether a command must take a turn before it uses the allocation.
    #[inline]
    pub(super) fn bars(&self, access: Access) -> bool {
        self.is_occupied.load(Ordering::Acquire)
            && lock(&self.tickets)
                .iter()
                .any(|&(_, other)| conflict(access, other))
    }

    /// Blocks until nobody ahead conflicts, and returns a ticket.
    fn join(&self, access: Access) -> u64 {
        let (ticket, mut tickets) = (unique_id(), lock(&self.tickets));
        tickets.push((ticket, access));
        self.is_occupied.store(true, Ordering::Release);
        let must_wait = |tickets: &mut Vec<(u64, Access)>| {
            let mut ahead = tickets.iter().take_while(|(other, _)| *other != ticket);
            ahead.any(|&(_, other)| conflict(access, other))
        };
        let waited = self.moved.wait_while(tickets, must_wait);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        ticket
    }

    fn leave(&self, ticket: u64) {
        let mut tickets = lock(&self.tickets);
        tickets.retain(|(other, _)| *other != ticket);
        self.is_occupied
            .store(!tickets.is_empty(), Ordering::Release);
        self.moved.notify_all();
    }
}

/// While this lives, the only conflicting commands on its allocations are those that are given it.
pub(crate) struct Turn<'a>(Vec<(&'a Line, u64)>);

impl<'a> Turn<'a> {
    /// Blocks for earlier turns. The caller holds no lock, and no other turn.
    #[cold]
    pub(crate) fn take(uses: impl IntoIterator<Item = (&'a Line, Access)>) -> Self {
        // All join lines in order of address, so that no two wait for each other. A line that is
        // named twice is joined once, for writing if either use writes.
        let mut uses: Vec<_> = uses.into_iter().collect();
        uses.sort_by_key(|&(line, access)| (std::ptr::from_ref(line), access == Access::Read));
        uses.dedup_by_key(|(line, _)| std::ptr::from_ref(*line));
        let join = |(line, access): (&'a Line, Access)| (line, line.join(access));
        Self(uses.into_iter().map(join).collect())
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        for &(line, ticket) in &self.0 {
            line.leave(ticket);
        }
    }
}
