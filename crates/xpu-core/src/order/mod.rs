//! Orders work across streams, and keeps things alive until their work is complete.
//!
//! Locks are taken in this order: a turn, one timeline, then a kernel or a usage record. No thread holds
//! two timelines' locks, and none waits for the device while it holds a lock that others need.
//! A turn may last through such a wait, but stops only the commands that conflict with it.

mod clock;
mod health;
mod timeline;
mod turn;
mod usage;

pub(crate) use clock::Reading;
pub(crate) use health::Health;
pub(crate) use timeline::{Mark, Marks, Signal, Submission, Timeline};
pub(crate) use turn::Turn;
pub(crate) use usage::{Usage, acquire};
