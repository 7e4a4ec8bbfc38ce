//! What a run takes and what it gives.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use xpu_core::{Buffer, Device, View};

use super::bound::Bound;
use super::form::Form;
use super::names::PortNames;
use super::workspace::Buffers;
use crate::device_tensor::DeviceTensor;
use crate::dtype::Element;
use crate::error::{Error, Result, shorten};
use crate::id::{Id, OutputId};
use crate::plan::steps::Plan;

/// The tensors and symbol values of one run, by name and in any order. Each that the graph has
/// must be given, once.
///
/// ```
/// # use xpu_codegen::{Device, Inputs};
/// # let stream = Device::current()?.current_stream()?;
/// let ids = stream.upload(&[101i32, 7592, 102])?;
/// let inputs = Inputs::new().symbol("tokens", 3).tensor("ids", &ids);
/// # Ok::<(), xpu_codegen::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Inputs<'a> {
    symbols: Vec<(&'a str, usize)>,
    tensors: Vec<(&'a str, (Form<'a>, View<'a, u8>))>,
}

impl<'a> Inputs<'a> {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a [symbol](crate::Graph::symbol) its value.
    pub fn symbol(mut self, name: &'a str, value: usize) -> Self {
        self.symbols.push((name, value));
        self
    }

    /// Gives an [input](crate::Graph::input) its elements: exactly as many as its shape has,
    /// row-major, in a buffer or a view on the graph's device.
    pub fn tensor<T: Element>(mut self, name: &'a str, elements: impl Into<View<'a, T>>) -> Self {
        self.tensors
            .push((name, (Form::of_buffer::<T>(), elements.into().into_bytes())));
        self
    }

    /// Gives an input a tensor of its type and shape. `U8` and `Bool` count as one type.
    pub fn device_tensor(mut self, name: &'a str, tensor: &'a DeviceTensor) -> Self {
        let form = Form {
            stored_as: tensor.data_type().stored_as(),
            shape: Some(tensor.shape()),
        };
        self.tensors.push((name, (form, tensor.as_bytes())));
        self
    }

    /// The values of the plan's named symbols, in its order.
    pub(super) fn symbol_values(&self, names: &PortNames) -> Result<SmallVec<[usize; 8]>> {
        names.symbols.arrange(&self.symbols)
    }

    /// The plan's inputs, in its order, each checked against its port. A state's entry is `None`.
    pub(super) fn views(
        &self,
        plan: &Plan,
        names: &PortNames,
        bound: &Bound,
        device: &Device,
    ) -> Result<SmallVec<[Option<View<'a, u8>>; 8]>> {
        let mut given = names.inputs.arrange(&self.tensors)?.into_iter();
        let view = |(id, port)| {
            let Some((form, view)) = (!plan.states.contains(&id)).then(|| given.next()).flatten()
            else {
                return Ok(None);
            };
            form.check("input", view, port, &bound.inputs[id], device)?;
            Ok(Some(view))
        };
        plan.inputs.entries().map(view).collect()
    }
}

/// The results of one run, by name. They are ordered after the run like any other buffer, so
/// nothing needs to be waited for. See [`Compiled`](crate::Compiled) for an example.
pub struct Outputs {
    pub(super) plan: Arc<Plan>,
    pub(super) names: Arc<PortNames>,
    pub(super) bound: Arc<Bound>,
    pub(super) buffers: Buffers<OutputId>,
}

impl Outputs {
    fn id(&self, name: &str) -> Result<OutputId> {
        self.names.outputs.position(name).map(OutputId::new)
    }

    /// The shape of an output in this run.
    ///
    /// # Errors
    ///
    /// There is no such output.
    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        Ok(&self.bound.outputs[self.id(name)?].shape)
    }

    /// Takes an output's row-major elements; `u8` for a `Bool` tensor.
    ///
    /// # Errors
    ///
    /// There is no such output, it has been taken, or `T` is not its type; it then stays.
    pub fn take<T: Element>(&mut self, name: &str) -> Result<Buffer<T>> {
        let id = self.id(name)?;
        let stored = self.plan.outputs[id].dtype.stored_as();
        if stored != T::DATA_TYPE {
            return Err(Error::input(format!(
                "output {:?} is a buffer of {stored}, not of {}",
                shorten(name),
                T::DATA_TYPE
            )));
        }
        Ok(self.take_bytes(id)?.cast()?)
    }

    /// Takes an output with its type and its shape.
    ///
    /// # Errors
    ///
    /// There is no such output, or it has been taken.
    pub fn take_device_tensor(&mut self, name: &str) -> Result<DeviceTensor> {
        let id = self.id(name)?;
        let bytes = self.take_bytes(id)?;
        DeviceTensor::from_bytes(
            bytes,
            self.plan.outputs[id].dtype,
            &self.bound.outputs[id].shape,
        )
    }

    fn take_bytes(&mut self, id: OutputId) -> Result<Buffer<u8>> {
        self.buffers[id].take().ok_or_else(|| {
            let name = shorten(&self.plan.outputs[id].name);
            Error::input(format!(
                "output {name:?} has been taken, or was written to a destination"
            ))
        })
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.plan.outputs.iter().map(|port| &port.name);
        f.debug_map()
            .entries(names.zip(self.bound.outputs.iter().map(|extent| &extent.shape)))
            .finish()
    }
}
