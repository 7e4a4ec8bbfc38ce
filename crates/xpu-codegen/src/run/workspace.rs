//! The buffers that one run writes.

use smallvec::SmallVec;
use xpu_core::{AsView, AsViewMut, Buffer, ErrorKind, Stream, StreamCache, View, ViewMut};

use super::arenas::Arenas;
use super::bound::Bound;
use super::destinations::Borrowed;
use super::resident::missing;
use crate::error::Result;
use crate::id::{ArenaId, IdVec, InputId, OutputId};
use crate::plan::packing::Home;
use crate::plan::steps::Place;

/// A step takes out the buffers that it writes, so that it can borrow the others.
pub(super) type Buffers<I> = IdVec<I, Option<Buffer<u8>>>;

/// Scratch memory between runs, by stream: sharing it would make streams wait for each other.
pub(super) type IdleScratch = StreamCache<Buffers<ArenaId>>;

/// The memory of a state or an output.
enum Memory<'a> {
    New(Buffer<u8>),
    Borrowed(ViewMut<'a, u8>),
}

impl Memory<'_> {
    fn view_mut(&mut self) -> ViewMut<'_, u8> {
        match self {
            Self::New(buffer) => buffer.as_view_mut(),
            Self::Borrowed(view) => view.as_view_mut(),
        }
    }
}

/// The states and the outputs.
struct Results<'a> {
    new: Buffers<OutputId>,
    borrowed: Borrowed<'a>,
}

impl<'a> Results<'a> {
    fn take(&mut self, place: Place) -> Option<Memory<'a>> {
        match place {
            Place::Input(id) => self.borrowed.states[id].take().map(Memory::Borrowed),
            Place::Output(id) => match self.new[id].take() {
                Some(buffer) => Some(Memory::New(buffer)),
                None => self.borrowed.outputs[id].take().map(Memory::Borrowed),
            },
            Place::Constant(_) | Place::Folded(_) | Place::Scratch(_) => None,
        }
    }

    fn put_back(&mut self, place: Place, memory: Memory<'a>) {
        match (place, memory) {
            (Place::Input(id), Memory::Borrowed(view)) => self.borrowed.states[id] = Some(view),
            (Place::Output(id), Memory::Borrowed(view)) => self.borrowed.outputs[id] = Some(view),
            (Place::Output(id), Memory::New(buffer)) => self.new[id] = Some(buffer),
            _ => {}
        }
    }
}

pub(super) struct Workspace<'a> {
    results: Results<'a>,
    scratch: Buffers<ArenaId>,
}

impl<'a> Workspace<'a> {
    /// New outputs where the caller has given no memory, and the stream's scratch memory, grown if need be.
    ///
    /// # Safety
    ///
    /// No buffer is read before it is written.
    pub(super) unsafe fn new(
        bound: &Bound,
        borrowed: Borrowed<'a>,
        stream: &Stream,
        idle: &IdleScratch,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let allocate = |scratch| unsafe { Self::allocate(scratch, bound, &borrowed, stream) };
        let (new, scratch) = match idle.take(stream).map(allocate) {
            Some(Ok(buffers)) => buffers,
            Some(Err(error)) if error.kind() != ErrorKind::OutOfMemory => return Err(error.into()),
            // An earlier run may have left more scratch than this one needs. That is gone now.
            Some(Err(_)) | None => allocate(bound.scratch.arenas.map(|_| None))?,
        };
        Ok(Self {
            results: Results { new, borrowed },
            scratch,
        })
    }

    /// # Safety
    ///
    /// As [`Self::new`].
    unsafe fn allocate(
        mut scratch: Buffers<ArenaId>,
        bound: &Bound,
        borrowed: &Borrowed<'_>,
        stream: &Stream,
    ) -> xpu_core::Result<(Buffers<OutputId>, Buffers<ArenaId>)> {
        // SAFETY: the caller's promise.
        let allocate = |bytes: usize| unsafe { stream.uninit::<u8>(bytes) }.map(Some);

        // Only a capture asks for the quickest kind, since it has a kernel object for every launch.
        // Other runs share those, and NVIDIA's driver needs a new one when an argument changes kind.
        let kind = stream
            .is_capturing()
            .then(|| stream.device().quickest_memory_kind());

        while scratch.len() < bound.scratch.arenas.len() {
            scratch.push(None);
        }
        for (buffer, &bytes) in scratch.iter_mut().zip(&bound.scratch.arenas) {
            buffer.take_if(|buffer| {
                buffer.len() < bytes || kind.is_some_and(|kind| kind != buffer.kind())
            });
            if buffer.is_none() {
                *buffer = match kind {
                    // SAFETY: the caller's promise.
                    Some(kind) => Some(unsafe { stream.uninit_in(kind, bytes) }?),
                    None => allocate(bytes)?,
                };
            }
        }
        let outputs = bound
            .outputs
            .entries()
            .map(|(id, extent)| match borrowed.outputs.get(id) {
                Some(Some(_)) => Ok(None),
                _ => allocate(extent.bytes),
            });
        Ok((outputs.collect::<Result<_, _>>()?, scratch))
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
        let mut taken = SmallVec::<[(Place, Memory<'a>); 4]>::new();
        for &place in writes {
            taken.extend(self.results.take(place).map(|memory| (place, memory)));
        }
        let mut lent = (bound.scratch.loan)
            .filter(|loan| position < loan.until)
            .and_then(|loan| Some((loan.output, self.results.take(Place::Output(loan.output))?)));
        {
            let whole = (self.scratch.ids().zip(self.scratch.iter_mut()))
                .filter_map(|(id, buffer)| Some((Home::Arena(id), buffer.as_mut()?.as_view_mut())))
                .chain(
                    lent.as_mut()
                        .map(|(id, memory)| (Home::Output(*id), memory.view_mut())),
                );
            let mut arenas = Arenas::new(whole, &bound.scratch.regions);
            let mut results = taken.iter_mut().map(|(_, memory)| memory.view_mut());
            let mut written = SmallVec::<[ViewMut<'_, u8>; 4]>::new();
            for &place in writes {
                let view = match place {
                    Place::Input(_) | Place::Output(_) => results.next(),
                    Place::Scratch(id) => Some(arenas.cut_out(id)?),
                    Place::Constant(_) | Place::Folded(_) => None,
                };
                written.push(view.ok_or_else(|| missing(place))?);
            }
            let results = &self.results;
            step(&mut written, &Readable { results, arenas })?;
        }
        let lent = lent.map(|(id, memory)| (Place::Output(id), memory));
        for (place, memory) in taken.into_iter().chain(lent) {
            self.results.put_back(place, memory);
        }
        Ok(())
    }

    /// Returns the outputs, and leaves the scratch memory for the stream's next run.
    pub(super) fn finish(self, stream: &Stream, idle: &IdleScratch) -> Buffers<OutputId> {
        // A captured graph keeps these buffers, and its replays must not share them with runs.
        if !stream.is_capturing() {
            idle.put(stream, self.scratch);
        }
        self.results.new
    }
}

/// What a step does not write.
pub(super) struct Readable<'a> {
    results: &'a Results<'a>,
    pub arenas: Arenas<'a>,
}

impl Readable<'_> {
    pub(super) fn output(&self, id: OutputId) -> Result<View<'_, u8>> {
        let new = self.results.new[id].as_ref().map(Buffer::as_view);
        let borrowed = || Some(self.results.borrowed.outputs.get(id)?.as_ref()?.as_view());
        new.or_else(borrowed)
            .ok_or_else(|| missing(Place::Output(id)))
    }

    pub(super) fn state(&self, id: InputId) -> Result<View<'_, u8>> {
        let view = self
            .results
            .borrowed
            .states
            .get(id)
            .and_then(Option::as_ref);
        (view.map(ViewMut::as_view)).ok_or_else(|| missing(Place::Input(id)))
    }
}
