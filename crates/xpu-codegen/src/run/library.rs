//! Runs a plan's library calls on `xpu-onednn`.

use smallvec::SmallVec;
use xpu_core::{AsViewMut, Device, Stream, View, ViewMut};
use xpu_onednn::{Engine, Memory, MemoryDesc};

use crate::error::Result;
use crate::plan::packing::ALIGNMENT;
use crate::plan::steps::{Place, PlacedTensor, PlannedCall};
use crate::plan::values::SymbolValues;
use crate::routine::{Arg, Executable, library_type};

#[derive(Debug)]
struct BoundOperand {
    role: Arg,
    place: Place,
    byte_offset: usize,
    desc: MemoryDesc,
}

/// A library call that has been built for one set of symbol values.
#[derive(Debug)]
pub(super) struct BoundCall {
    executable: Box<dyn Executable>,
    operands: Vec<BoundOperand>,
    results: Vec<MemoryDesc>,
}

fn describe(view: &PlacedTensor, values: &SymbolValues) -> Result<MemoryDesc> {
    Ok(MemoryDesc::strided(
        values.of_all(&view.layout.dims)?,
        library_type(view.dtype)?,
        values.of_all(&view.layout.strides)?,
    )?)
}

impl BoundCall {
    /// `None` if every result is empty, so that there is nothing to run.
    pub(super) fn new(
        call: &PlannedCall,
        values: &SymbolValues,
        device: &Device,
    ) -> Result<Option<Self>> {
        let mut has_work = false;
        for result in call.writes() {
            has_work |= !describe(result, values)?.is_empty();
        }
        if !has_work {
            return Ok(None);
        }
        let descs = call.arguments.try_map(|view| describe(view, values))?;
        let mut operands = Vec::new();
        for (view, (role, desc)) in call.reads().zip(&descs.operands) {
            // The offset of an empty view may lie past the end of its buffer.
            let offset = match desc.is_empty() {
                true => 0,
                false => values.of(&view.layout.offset)?,
            };
            operands.push(BoundOperand {
                role: *role,
                place: view.place,
                byte_offset: offset * view.dtype.size_in_bytes(),
                desc: desc.clone(),
            });
        }
        let definition = call.routine.definition();
        Ok(Some(Self {
            executable: definition.create(&descs, &Engine::of(device))?,
            operands,
            results: descs.results,
        }))
    }

    /// How many kernels it launches, if the graph's inputs and weights are whole buffers.
    pub(super) fn launch_count(&self) -> Result<usize> {
        self.executable.launch_count(&|role| {
            let operand = self.operands.iter().find(|operand| operand.role == role);
            let offset = operand.map_or(0, |operand| operand.byte_offset);
            1 << (offset | ALIGNMENT as usize).trailing_zeros()
        })
    }

    /// `written` has a buffer for each result.
    pub(super) fn execute<'a>(
        &self,
        stream: &Stream,
        read: impl Fn(Place) -> Result<View<'a, u8>>,
        written: &mut [ViewMut<'_, u8>],
    ) -> Result<()> {
        let mut operands: SmallVec<[(Arg, Memory<'_>); 6]> = SmallVec::new();
        for operand in &self.operands {
            let bytes = read(operand.place)?.slice(operand.byte_offset..)?;
            operands.push((operand.role, Memory::from_view(&operand.desc, bytes)?));
        }
        let mut results: SmallVec<[Memory<'_>; 2]> = SmallVec::new();
        for (desc, buffer) in self.results.iter().zip(written) {
            results.push(Memory::from_view_mut(desc, buffer.as_view_mut())?);
        }
        let stream = xpu_onednn::Stream::of(stream);
        self.executable.execute(&stream, &operands, &mut results)
    }
}
