//! The buffers that one run writes.

use smallvec::SmallVec;
use xpu_core::{AsView, AsViewMut, Buffer, ErrorKind, Stream, StreamCache, View, ViewMut};

use super::arenas::Arenas;
use super::bound::Bound;
use super::resident::missing;
use crate::error::Result;
use crate::id::{ArenaId, IdVec, OutputId};
use crate::plan::packing::Home;
use crate::plan::steps::Place;

/// A step takes out the buffers that it writes, so that it can borrow the others.
pub(super) type Buffers<I> = IdVec<I, Option<Buffer<u8>>>;

/// Scratch memory between runs, by stream: sharing it would make streams wait for each other.
pub(super) type IdleScratch = StreamCache<Buffers<ArenaId>>;

pub(super) struct Workspace {
    outputs: Buffers<OutputId>,
    scratch: Buffers<ArenaId>,
}

impl Workspace {
    /// New outputs, and the stream's scratch memory, grown if need be.
    ///
    /// # Safety
    ///
    /// No buffer is read before it is written.
    pub(super) unsafe fn new(bound: &Bound, stream: &Stream, idle: &IdleScratch) -> Result<Self> {
        if let Some(scratch) = idle.take(stream) {
            // SAFETY: the caller's promise.
            match unsafe { Self::reusing(scratch, bound, stream) } {
                // An earlier run may have left more scratch than this one needs. That is gone now.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                workspace => return Ok(workspace?),
            }
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { Self::reusing(bound.scratch.arenas.map(|_| None), bound, stream) }?)
    }

    /// # Safety
    ///
    /// As [`Self::new`].
    unsafe fn reusing(
        mut scratch: Buffers<ArenaId>,
        bound: &Bound,
        stream: &Stream,
    ) -> xpu_core::Result<Self> {
        // SAFETY: the caller's promise.
        let allocate = |bytes: usize| unsafe { stream.uninit::<u8>(bytes) }.map(Some);

        while scratch.len() < bound.scratch.arenas.len() {
            scratch.push(None);
        }
        for (buffer, &bytes) in scratch.iter_mut().zip(&bound.scratch.arenas) {
            buffer.take_if(|buffer| buffer.len() < bytes);
            if buffer.is_none() {
                *buffer = allocate(bytes)?;
            }
        }
        let outputs = bound
            .outputs
            .iter()
            .map(|extent| allocate(extent.bytes))
            .collect::<Result<_, _>>()?;
        Ok(Self { outputs, scratch })
    }

    /// Calls `step` with a view of each place in `writes`, and with the rest of the workspace.
    /// `position` is the step's, in the plan.
    pub(super) fn lend(
        &mut self,
        bound: &Bound,
        position: usize,
        writes: &[Place],
        step: impl FnOnce(&mut [ViewMut<'_, u8>], &Readable<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut taken = SmallVec::<[(OutputId, Buffer<u8>); 2]>::new();
        for &place in writes {
            if let Place::Output(id) = place {
                taken.extend(self.outputs[id].take().map(|buffer| (id, buffer)));
            }
        }
        let mut lent = (bound.scratch.loan)
            .filter(|loan| position < loan.until)
            .and_then(|loan| Some((loan.output, self.outputs[loan.output].take()?)));
        {
            let whole = (self.scratch.ids().zip(self.scratch.iter_mut()))
                .filter_map(|(id, buffer)| Some((Home::Arena(id), buffer.as_mut()?)))
                .chain(
                    lent.as_mut()
                        .map(|(id, buffer)| (Home::Output(*id), buffer)),
                )
                .map(|(home, buffer)| (home, buffer.as_view_mut()));
            let mut arenas = Arenas::new(whole, &bound.scratch.regions);
            let mut outputs = taken.iter_mut().map(|(_, buffer)| buffer.as_view_mut());
            let mut written = SmallVec::<[ViewMut<'_, u8>; 2]>::new();
            for &place in writes {
                let view = match place {
                    Place::Output(_) => outputs.next(),
                    Place::Scratch(id) => Some(arenas.cut_out(id)?),
                    Place::Input(_) | Place::Constant(_) | Place::Folded(_) => None,
                };
                written.push(view.ok_or_else(|| missing(place))?);
            }
            let outputs = &self.outputs;
            step(&mut written, &Readable { outputs, arenas })?;
        }
        for (id, buffer) in taken.into_iter().chain(lent) {
            self.outputs[id] = Some(buffer);
        }
        Ok(())
    }

    /// Returns the outputs, and leaves the scratch memory for the stream's next run.
    pub(super) fn finish(self, stream: &Stream, idle: &IdleScratch) -> Buffers<OutputId> {
        // A captured graph keeps these buffers, and its replays must not share them with runs.
        if !stream.is_capturing() {
            idle.put(stream, self.scratch);
        }
        self.outputs
    }
}

/// What a step does not write.
pub(super) struct Readable<'a> {
    outputs: &'a Buffers<OutputId>,
    pub arenas: Arenas<'a>,
}

impl Readable<'_> {
    pub(super) fn output(&self, id: OutputId) -> Result<View<'_, u8>> {
        let buffer = self.outputs[id].as_ref();
        (buffer.map(Buffer::as_view)).ok_or_else(|| missing(Place::Output(id)))
    }
}
