//! The buffers that one run writes.

use std::sync::{Mutex, PoisonError};

use xpu_core::{Buffer, Stream};

use super::bound::Bound;
use crate::error::Result;
use crate::id::{IdVec, OutputId, ScratchId};
use crate::plan::steps::Place;

/// How many streams keep their scratch memory between runs.
const MAX_IDLE: usize = 16;

/// A step takes out the buffers that it writes, so that it can borrow the others.
pub(super) type Buffers<I> = IdVec<I, Option<Buffer<u8>>>;

/// Scratch memory between runs, by stream: sharing it would make streams wait for each other.
#[derive(Debug, Default)]
pub(super) struct IdleScratch(Mutex<Vec<(u64, Buffers<ScratchId>)>>);

pub(super) struct Workspace {
    outputs: Buffers<OutputId>,
    scratch: Buffers<ScratchId>,
}

impl Workspace {
    /// New outputs, and the stream's scratch memory, grown if need be.
    ///
    /// # Safety
    ///
    /// No buffer is read before it is written.
    pub(super) unsafe fn new(bound: &Bound, stream: &Stream, idle: &IdleScratch) -> Result<Self> {
        let mut scratch = {
            let mut idle = idle.0.lock().unwrap_or_else(PoisonError::into_inner);
            let own = idle.iter().position(|(id, _)| *id == stream.id());
            own.map_or_else(
                || bound.scratch_bytes.map(|_| None),
                |own| idle.remove(own).1,
            )
        };
        // SAFETY: the caller's promise.
        let allocate = |bytes: usize| unsafe { stream.uninit::<u8>(bytes) }.map(Some);

        for (buffer, &bytes) in scratch.iter_mut().zip(&bound.scratch_bytes) {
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

    pub(super) fn get(&self, place: Place) -> Option<&Buffer<u8>> {
        match place {
            Place::Output(id) => self.outputs[id].as_ref(),
            Place::Scratch(id) => self.scratch[id].as_ref(),
            Place::Input(_) | Place::Constant(_) | Place::Folded(_) => None,
        }
    }

    /// Puts `buffer` in a place, and returns what was there.
    pub(super) fn replace(
        &mut self,
        place: Place,
        buffer: Option<Buffer<u8>>,
    ) -> Option<Buffer<u8>> {
        match place {
            Place::Output(id) => std::mem::replace(&mut self.outputs[id], buffer),
            Place::Scratch(id) => std::mem::replace(&mut self.scratch[id], buffer),
            Place::Input(_) | Place::Constant(_) | Place::Folded(_) => None,
        }
    }

    /// Returns the outputs, and leaves the scratch memory for the stream's next run.
    pub(super) fn finish(self, stream: &Stream, idle: &IdleScratch) -> Buffers<OutputId> {
        // A captured graph keeps these buffers, and its replays must not share them with runs.
        if !stream.is_capturing() {
            let mut idle = idle.0.lock().unwrap_or_else(PoisonError::into_inner);
            if idle.len() == MAX_IDLE {
                idle.remove(0);
            }
            idle.push((stream.id(), self.scratch));
        }
        self.outputs
    }
}
