//! The constants that stay on the device, and the setup steps that fold them.

use std::collections::HashMap;
use std::sync::Arc;

use xpu_core::{AsViewMut, Buffer, MemoryKind, Stream, View};

use super::bound::BoundStep;
use super::program::Kernels;
use crate::error::{Error, Result};
use crate::graph::constant::{Constant, DeviceBytes, LazyConstant};
use crate::id::{ConstantId, FoldedId, IdVec};
use crate::plan::steps::{Place, Plan, Step};
use crate::plan::values::SymbolValues;

/// The constants and folded buffers that runs read. Those that only the setup reads are freed.
#[derive(Debug)]
pub(super) struct Resident {
    constants: IdVec<ConstantId, Option<Arc<dyn DeviceBytes>>>,
    folded: IdVec<FoldedId, Option<Arc<dyn DeviceBytes>>>,
}

impl Resident {
    /// Uploads each constant when a step first reads it, and frees what only the setup needs as
    /// soon as it can, so that a model is never on the device twice over.
    ///
    /// # Safety
    ///
    /// `kernels` are the plan's, with an addressing that suits its fixed sizes and its weights.
    pub(super) unsafe fn new(plan: &Plan, kernels: &Kernels, stream: &Stream) -> Result<Self> {
        let mut resident = Self {
            constants: plan.constants.map(|_| None),
            folded: plan.folded.map(|_| None),
        };
        let mut last_read = HashMap::new();
        for (turn, step) in plan.setup.iter().chain(&plan.steps).enumerate() {
            last_read.extend(step.reads().into_iter().map(|place| (place, turn)));
        }
        for (turn, step) in plan.setup.iter().enumerate() {
            resident.upload(plan, step, stream)?;
            let writes = step.writes();
            let folded = writes.iter().filter_map(|place| match place {
                Place::Folded(id) => Some(*id),
                Place::Input(_) | Place::Output(_) | Place::Constant(_) | Place::Scratch(_) => None,
            });
            let mut written = Vec::new();
            for id in folded.clone() {
                let bytes = SymbolValues::NONE.of(&plan.folded[id])?;
                // SAFETY: the step below writes all of it.
                written.push(unsafe { stream.uninit_in(memory_kind(stream), bytes) }?);
            }
            let bound = BoundStep::new(plan, step, &SymbolValues::NONE, stream.device())?;
            let mut views: Vec<_> = written.iter_mut().map(Buffer::as_view_mut).collect();
            // SAFETY: the caller vouches for the kernels. The step reads constants, whose lengths
            // the graph checked, and results of earlier steps.
            unsafe { bound.execute(stream, kernels, |place| resident.view(place), &mut views) }?;
            for (id, buffer) in folded.zip(written) {
                // A call with several results may write one that nothing reads.
                if last_read.contains_key(&Place::Folded(id)) {
                    resident.folded[id] = Some(Arc::new(buffer));
                }
            }
            for place in step
                .reads()
                .into_iter()
                .filter(|place| last_read[place] == turn)
            {
                match place {
                    Place::Constant(id) => resident.constants[id] = None,
                    Place::Folded(id) => resident.folded[id] = None,
                    Place::Input(_) | Place::Output(_) | Place::Scratch(_) => {}
                }
            }
        }
        plan.steps
            .iter()
            .try_for_each(|step| resident.upload(plan, step, stream))?;
        Ok(resident)
    }

    fn upload(&mut self, plan: &Plan, step: &Step, stream: &Stream) -> Result<()> {
        for place in step.reads() {
            if let Place::Constant(id) = place
                && self.constants[id].is_none()
            {
                self.constants[id] = Some(match &plan.constants[id] {
                    Constant::Host(bytes) => {
                        Arc::new(stream.upload_in(memory_kind(stream), bytes)?)
                    }
                    Constant::Lazy(lazy) => Arc::new(upload_in_pieces(lazy, stream)?),
                    Constant::Device(buffer) => buffer.clone(),
                });
            }
        }
        Ok(())
    }

    pub(super) fn view(&self, place: Place) -> Result<View<'_, u8>> {
        let buffer = match place {
            Place::Constant(id) => self.constants[id].as_ref(),
            Place::Folded(id) => self.folded[id].as_ref(),
            Place::Input(_) | Place::Output(_) | Place::Scratch(_) => None,
        };
        buffer
            .map(|buffer| buffer.bytes())
            .ok_or_else(|| missing(place))
    }
}

/// No caller sees these buffers, so they are of the kind that adds least to a launch.
fn memory_kind(stream: &Stream) -> MemoryKind {
    stream.device().quickest_memory_kind()
}

fn upload_in_pieces(lazy: &LazyConstant, stream: &Stream) -> Result<Buffer<u8>> {
    // SAFETY: the pieces cover the buffer, and an error drops it.
    let mut buffer = unsafe { stream.uninit_in(memory_kind(stream), lazy.size_in_bytes) }?;
    lazy.each_piece(|offset, piece| {
        // Each queued piece holds staging memory, so a slow bus would let them all pile up there.
        stream.synchronize()?;
        Ok(stream.write(piece, &mut buffer.slice_mut(offset..offset + piece.len())?)?)
    })?;
    Ok(buffer)
}

pub(super) fn missing(place: Place) -> Error {
    Error::graph(format!(
        "the compiler planned a step that uses {place:?} while it is not there"
    ))
}
