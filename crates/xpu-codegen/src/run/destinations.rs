//! The caller's buffers that a run writes.

use xpu_core::{AsView, AsViewMut, Device, ViewMut};

use super::bound::Bound;
use super::form::Form;
use super::names::PortNames;
use crate::device_tensor::DeviceTensor;
use crate::dtype::Element;
use crate::error::{Error, Result, shorten};
use crate::id::{IdVec, InputId, OutputId};
use crate::plan::steps::{Place, Plan};

/// The buffers that [`Compiled::run_into`](crate::Compiled::run_into) writes, by name and in any
/// order: every [state](crate::Graph::state), and any of the outputs.
///
/// They are borrowed mutably, so none can be an input too, or overlap another:
///
/// ```compile_fail,E0502
/// # use xpu_codegen::{Compiled, Destinations, Inputs, Stream};
/// # fn run(compiled: Compiled, stream: Stream) -> xpu_codegen::Result<()> {
/// let mut x = stream.zeros::<f32>(4)?;
/// let inputs = Inputs::new().tensor("x", &x);
/// compiled.run_into(&stream, &inputs, &mut Destinations::new().tensor("y", &mut x))?;
/// # Ok(()) }
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct Destinations<'a> {
    tensors: Vec<(&'a str, Form<'a>, ViewMut<'a, u8>)>,
}

impl<'a> Destinations<'a> {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a state or an output its memory: exactly as many elements as its shape has, in a buffer
    /// or a view on the graph's device.
    pub fn tensor<T: Element>(
        mut self,
        name: &'a str,
        elements: impl Into<ViewMut<'a, T>>,
    ) -> Self {
        self.tensors
            .push((name, Form::of_buffer::<T>(), elements.into().into_bytes()));
        self
    }

    /// Gives a state or an output a tensor of its type and shape. `U8` and `Bool` count as one type.
    pub fn device_tensor(mut self, name: &'a str, tensor: &'a mut DeviceTensor) -> Self {
        let stored_as = tensor.data_type().stored_as();
        let (shape, bytes) = tensor.shape_and_bytes_mut();
        self.tensors.push((
            name,
            Form {
                stored_as,
                shape: Some(shape),
            },
            bytes,
        ));
        self
    }

    pub(super) fn views(&self) -> impl Iterator<Item = xpu_core::View<'_, u8>> {
        self.tensors.iter().map(|(.., bytes)| bytes.as_view())
    }

    /// Checks each against its port, and that every state is there.
    pub(super) fn borrow(
        &mut self,
        plan: &Plan,
        names: &PortNames,
        bound: &Bound,
        device: &Device,
    ) -> Result<Borrowed<'_>> {
        let mut borrowed = Borrowed::default();
        if !(self.tensors.is_empty() && plan.states.is_empty()) {
            borrowed.states = plan.inputs.map(|_| None);
            borrowed.outputs = plan.outputs.map(|_| None);
        }
        for (name, form, bytes) in &mut self.tensors {
            let (kind, port, extent, slot) =
                match names.destination_places[names.destinations.position(name)?] {
                    Place::Input(id) => (
                        "state",
                        &plan.inputs[id],
                        &bound.inputs[id],
                        &mut borrowed.states[id],
                    ),
                    Place::Output(id) => (
                        "output",
                        &plan.outputs[id],
                        &bound.outputs[id],
                        &mut borrowed.outputs[id],
                    ),
                    Place::Constant(_) | Place::Folded(_) | Place::Scratch(_) => continue,
                };
            form.check(kind, bytes.as_view(), port, extent, device)?;
            if slot.replace(bytes.as_view_mut()).is_some() {
                return Err(Error::input(format!(
                    "{kind} {:?} was given more than once",
                    shorten(name)
                )));
            }
        }
        match plan
            .states
            .iter()
            .find(|&&id| borrowed.states[id].is_none())
        {
            Some(&id) => Err(Error::input(format!(
                "state {:?} was not given; pass it to `Compiled::run_into` as a destination",
                shorten(&plan.inputs[id].name)
            ))),
            None => Ok(borrowed),
        }
    }
}

/// The destinations of one run, by their positions in the plan. Both lists are empty if there are
/// none, so that such a run allocates nothing for them.
#[derive(Default)]
pub(super) struct Borrowed<'a> {
    pub states: IdVec<InputId, Option<ViewMut<'a, u8>>>,
    pub outputs: IdVec<OutputId, Option<ViewMut<'a, u8>>>,
}
