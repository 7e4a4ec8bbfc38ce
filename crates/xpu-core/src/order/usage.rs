//! Who last used an allocation, and so what the next command must wait for.

use std::sync::{Arc, Mutex};

use super::timeline::{Mark, Marks, Submission, Timeline};
use super::turn::{Line, Turn};
use crate::error::{Error, Result};
use crate::kinds::Access;
use crate::sync::lock;

/// One record for an allocation and all its views. Disjoint mutable views may be on different
/// threads, hence the lock.
pub(crate) struct Usage {
    record: Mutex<Record>,
    pub(crate) line: Line,
}

/// Why a command cannot be enqueued yet.
enum Blocker {
    /// A use on another stream, which this one has not waited for.
    Work(Mark),
    /// An operation of several commands, which is not all enqueued.
    Turn,
}

struct Record {
    /// The stream of the last write, and the last use there.
    home: Mark,
    last_write: u64,
    /// Readers on other streams since that write.
    readers: Marks,
    host_readers: usize,
    host_writers: usize,
}

impl Usage {
    /// A recycled block may still be in use by anything submitted to its stream so far.
    pub(crate) fn new(timeline: &Arc<Timeline>) -> Self {
        let home = timeline.end();
        let readers = Marks::default();
        let record = Mutex::new(Record {
            last_write: home.seq,
            home,
            readers,
            host_readers: 0,
            host_writers: 0,
        });
        let line = Line::default();
        Self { record, line }
    }

    /// The uses that are not known to be complete.
    pub(crate) fn pending(&self) -> Marks {
        lock(&self.record).pending(Access::Write)
    }

    /// Bars conflicting commands until [`Self::release_from_host`], and waits for earlier ones.
    pub(crate) fn claim_for_host(&self, access: Access) -> Result<()> {
        // Otherwise an upload to another part of the buffer could be refused halfway.
        let turn = Turn::take([(&self.line, access)]);
        let mut record = lock(&self.record);
        *record.host_count(access) += 1;
        let pending = record.pending(access);
        drop((record, turn));
        pending
            .0
            .iter()
            .try_for_each(Mark::wait)
            .inspect_err(|_| self.release_from_host(access))
    }

    pub(crate) fn release_from_host(&self, access: Access) {
        *lock(&self.record).host_count(access) -= 1;
    }
}

impl Record {
    fn host_count(&mut self, access: Access) -> &mut usize {
        match access {
            Access::Read => &mut self.host_readers,
            Access::Write => &mut self.host_writers,
        }
    }

    /// A reader comes after the last write, and a writer after every use.
    #[inline]
    fn conflicts(&self, access: Access) -> impl Iterator<Item = (&Arc<Timeline>, u64)> {
        let (seq, readers) = match access {
            Access::Read => (self.last_write, &[][..]),
            Access::Write => (self.home.seq, &self.readers.0[..]),
        };
        let readers = readers.iter().map(|reader| (&reader.timeline, reader.seq));
        std::iter::once((&self.home.timeline, seq)).chain(readers)
    }

    fn pending(&self, access: Access) -> Marks {
        let open = self
            .conflicts(access)
            .filter(|(timeline, seq)| !timeline.has_reached(*seq));
        Marks(
            open.map(|(timeline, seq)| Mark {
                timeline: timeline.clone(),
                seq,
            })
            .collect(),
        )
    }

    /// A use on another stream that `submission` has yet to wait for.
    #[inline]
    fn blocker(&self, submission: &Submission<'_>, access: Access) -> Result<Option<Mark>> {
        if self.host_writers > 0 || access == Access::Write && self.host_readers > 0 {
            return Err(Error::invalid(
                "the buffer is mapped on the host; drop the mapping first",
            ));
        }
        let blocker = self
            .conflicts(access)
            .find(|(timeline, seq)| !submission.follows(timeline, *seq));
        Ok(blocker.map(|(timeline, seq)| Mark {
            timeline: timeline.clone(),
            seq,
        }))
    }

    #[inline]
    fn note(&mut self, submission: &Submission<'_>, access: Access) {
        let at_home = Arc::ptr_eq(&self.home.timeline, submission.timeline);
        if access == Access::Read && !at_home {
            return self.readers.note(submission);
        }
        if !at_home {
            self.home.timeline = submission.timeline.clone();
        }
        self.home.seq = submission.seq;
        if access == Access::Write {
            self.last_write = submission.seq;
            self.readers.0.clear();
        }
    }
}

/// Takes the submit lock once the stream has waited for all that conflicts with `uses`, and
/// records those uses. A `turn` covers all of them that anyone else can reach.
///
/// A use that is recorded for a command that never gets enqueued is harmless: the stream has
/// already waited for all that it replaces.
#[inline]
pub(crate) fn acquire<'a, 'u>(
    timeline: &'a Arc<Timeline>,
    uses: impl Iterator<Item = (&'u Usage, Access)> + Clone,
    turn: Option<&Turn<'_>>,
) -> Result<Submission<'a>> {
    timeline.throttle()?;
    let (mut contended, mut own_turn) = (false, None);
    loop {
        let submission = timeline.begin()?;
        let has_turn = turn.is_some() || own_turn.is_some();
        // Looking before recording keeps two threads from displacing each other for ever.
        let mut blocker = if contended {
            visit(&submission, uses.clone(), has_turn, false)?
        } else {
            None
        };
        if blocker.is_none() {
            blocker = visit(&submission, uses.clone(), has_turn, true)?;
        }
        let Some(blocker) = blocker else {
            return Ok(submission);
        };
        drop(submission);
        match blocker {
            Blocker::Work(mark) => timeline.order_after(&mark)?,
            Blocker::Turn => {
                let lines = uses.clone().map(|(usage, access)| (&usage.line, access));
                own_turn = Some(Turn::take(lines));
            }
        }
        contended = true;
    }
}

#[inline]
fn visit<'u>(
    submission: &Submission<'_>,
    uses: impl Iterator<Item = (&'u Usage, Access)>,
    has_turn: bool,
    record_uses: bool,
) -> Result<Option<Blocker>> {
    for (usage, access) in uses {
        let mut record = lock(&usage.record);
        if !has_turn && usage.line.bars(access) {
            return Ok(Some(Blocker::Turn));
        }
        if let Some(mark) = record.blocker(submission, access)? {
            return Ok(Some(Blocker::Work(mark)));
        }
        if record_uses {
            record.note(submission, access);
        }
    }
    Ok(None)
}
