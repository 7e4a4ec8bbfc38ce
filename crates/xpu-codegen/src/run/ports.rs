//! What a run takes and what it gives.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use xpu_core::{Buffer, Device, View};

use super::bound::Bound;
use super::names::PortNames;
use super::workspace::Buffers;
use crate::dtype::{DataType, Element};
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
    tensors: Vec<(&'a str, (DataType, View<'a, u8>))>,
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
            .push((name, (T::DATA_TYPE, elements.into().into_bytes())));
        self
    }

    /// The values of the plan's named symbols, in its order.
    pub(super) fn symbol_values(&self, names: &PortNames) -> Result<SmallVec<[usize; 8]>> {
        names.symbols.arrange(&self.symbols)
    }

    /// The plan's inputs, in its order, each checked against its port.
    pub(super) fn views(
        &self,
        plan: &Plan,
        names: &PortNames,
        bound: &Bound,
        device: &Device,
    ) -> Result<SmallVec<[View<'a, u8>; 8]>> {
        let given = names.inputs.arrange(&self.tensors)?;
        for ((port, extent), (dtype, view)) in plan.inputs.iter().zip(&bound.inputs).zip(&given) {
            let width = dtype.size_in_bytes();
            let problem = if *dtype != port.dtype.stored_as() {
                format!(
                    "needs a buffer of {}, not of {dtype}",
                    port.dtype.stored_as()
                )
            } else if view.len() != extent.bytes {
                let (needed, len) = (extent.bytes / width, view.len() / width);
                format!(
                    "has shape {:?} and needs {needed} elements, not {len}",
                    extent.shape
                )
            } else if view.device() != device {
                format!(
                    "is on {}, but the graph was compiled for {device}",
                    view.device()
                )
            } else {
                continue;
            };
            return Err(Error::input(format!(
                "input {:?} {problem}",
                shorten(&port.name)
            )));
        }
        Ok(given.into_iter().map(|(_, view)| view).collect())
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
        let buffer = self.buffers[id].take();
        Ok(buffer
            .ok_or_else(|| Error::input(format!("output {:?} has been taken", shorten(name))))?
            .cast()?)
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
