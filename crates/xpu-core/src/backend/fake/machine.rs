//! The simulated hardware. It runs nothing until it must, and then in any order that is allowed.

use std::collections::{HashSet, VecDeque};

use crate::backend::command::{Address, Rows, Transfer};
use crate::error::{Error, ErrorKind, Result};

pub(super) enum Operation {
    Transfer(Transfer),
    /// The one kernel there is: see `tests/programs.rs`.
    Mix {
        kernel: u64,
        src: Address,
        dst: Address,
        len: usize,
        key: u8,
    },
    Signal(u64),
    Wait(u64),
}

impl Operation {
    fn addresses(&self) -> Vec<Address> {
        match *self {
            Self::Transfer(
                Transfer::Copy { src, dst, .. } | Transfer::CopyRows { src, dst, .. },
            )
            | Self::Mix { src, dst, .. } => vec![src, dst],
            Self::Transfer(Transfer::Fill { dst, .. }) => vec![dst],
            Self::Signal(_) | Self::Wait(_) => Vec::new(),
        }
    }
}

/// The state of a fake device, which tests inspect and upset.
#[derive(Default)]
pub(crate) struct Machine {
    /// Each broken promise of the backend interface.
    pub(crate) violations: Vec<String>,
    /// Every wait and query fails with this kind.
    pub(crate) failing_waits: Option<ErrorKind>,
    /// Queries make no progress, as behind a kernel that never ends.
    pub(crate) stalled: bool,
    /// A wait for the event with this handle does not return.
    pub(crate) endless: Option<usize>,
    pub(crate) failing_frees: bool,
    pub(crate) has_narrow_offsets: bool,
    pub(crate) capacity: Option<usize>,
    pub(crate) allocated: usize,
    pub(crate) events_created: usize,
    pub(crate) live_events: usize,
    pub(crate) queries: usize,
    pub(crate) programs_compiled: usize,
    pub(super) random: fastrand::Rng,
    pub(super) queues: Vec<VecDeque<Operation>>,
    pub(super) unsignalled: HashSet<u64>,
}

impl Machine {
    pub(crate) fn queued(&self) -> usize {
        self.queues.iter().map(VecDeque::len).sum()
    }

    /// Runs until `done`, mostly on queue `first`, so that it overtakes all that it may.
    pub(super) fn run(&mut self, first: usize, done: impl Fn(&Self) -> bool) -> Result<()> {
        self.check_waits()?;
        while !done(self) {
            let favoured = self.random.u8(..8) > 0 && self.is_ready(first);
            if favoured {
                self.step(first);
            } else {
                assert!(self.step_any(), "every queue is blocked");
            }
        }
        Ok(())
    }

    pub(super) fn check_waits(&self) -> Result<()> {
        self.failing_waits.map_or(Ok(()), |kind| {
            Err(Error::driver(kind, "fakeWait", "FAKE_FAILURE"))
        })
    }

    pub(super) fn step_any(&mut self) -> bool {
        let ready: Vec<_> = (0..self.queues.len())
            .filter(|&queue| self.is_ready(queue))
            .collect();
        self.random
            .choice(ready)
            .map(|queue| self.step(queue))
            .is_some()
    }

    /// Notes a violation, and drops the work, if any that is queued `uses` an object that is going.
    pub(super) fn forbid(&mut self, what: &str, uses: impl Fn(&Operation) -> bool) {
        let before = self.queued();
        self.queues
            .iter_mut()
            .for_each(|queue| queue.retain(|operation| !uses(operation)));
        if self.queued() != before {
            self.violations
                .push(format!("{what} in flight was dropped"));
        }
    }

    pub(super) fn forbid_memory(&mut self, memory: Address) {
        self.forbid("memory", |operation| {
            operation
                .addresses()
                .iter()
                .any(|used| used.base == memory.base)
        });
    }

    fn is_ready(&self, queue: usize) -> bool {
        match self.queues[queue].front() {
            Some(Operation::Wait(event)) => !self.unsignalled.contains(event),
            front => front.is_some(),
        }
    }

    fn step(&mut self, queue: usize) {
        let at = |address: Address, offset: usize| address.add(offset).pointer().cast::<u8>();
        // SAFETY: `forbid_memory` removes the work on freed memory, and ranges were checked above.
        unsafe {
            match self.queues[queue].pop_front() {
                Some(Operation::Transfer(Transfer::Copy { src, dst, bytes })) => {
                    at(dst, 0).copy_from(at(src, 0), bytes)
                }
                Some(Operation::Transfer(Transfer::CopyRows { src, dst, rows })) => {
                    let Rows {
                        count,
                        width,
                        src_pitch,
                        dst_pitch,
                    } = rows;
                    (0..count).for_each(|row| {
                        at(dst, row * dst_pitch).copy_from(at(src, row * src_pitch), width)
                    });
                }
                Some(Operation::Transfer(Transfer::Fill {
                    dst,
                    pattern,
                    bytes,
                })) => {
                    let pattern = pattern.bytes();
                    if !(dst.pointer().addr() | bytes).is_multiple_of(pattern.len()) {
                        self.violations
                            .push("a fill is not aligned to its pattern".to_owned());
                    }
                    at(dst, 0).copy_from(
                        pattern.repeat(bytes.div_ceil(pattern.len())).as_ptr(),
                        bytes,
                    );
                }
                Some(Operation::Mix {
                    src, dst, len, key, ..
                }) => {
                    (0..len).for_each(|i| {
                        *at(dst, i) =
                            (*at(dst, i)).wrapping_mul(3) ^ (*at(src, i)).wrapping_add(key)
                    });
                }
                Some(Operation::Signal(event)) => _ = self.unsignalled.remove(&event),
                Some(Operation::Wait(_)) | None => {}
            }
        }
    }
}
