//! What a run gives.

use std::fmt;
use std::sync::Arc;

use xpu_codegen::{DeviceTensor, Element, Stream};

use super::inputs::unknown;
use crate::error::{Result, error, quoted};
use crate::host_tensor::HostTensor;
use crate::program::Program;

/// The results of one run, by name. They stay on the device until they are downloaded, and can be
/// the next run's [inputs](crate::Inputs::device_tensor) with no wait.
pub struct Outputs {
    pub(super) program: Arc<Program>,
    pub(super) stream: Stream,
    /// In the model's order. `None` once taken.
    pub(super) tensors: Vec<Option<DeviceTensor>>,
}

fn taken(name: &str) -> crate::error::Error {
    error!(InvalidInput, "output {} has been taken", quoted(name))
}

impl Outputs {
    fn position(&self, name: &str) -> Result<usize> {
        let ports = &self.program.outputs;
        (ports.iter().position(|port| port.name == name))
            .ok_or_else(|| unknown("output", name, ports))
    }

    /// An output on the device, with its type and shape.
    ///
    /// # Errors
    ///
    /// There is no such output, or it has been taken.
    pub fn get(&self, name: &str) -> Result<&DeviceTensor> {
        self.tensors[self.position(name)?]
            .as_ref()
            .ok_or_else(|| taken(name))
    }

    /// Takes an output, which stays on the device.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get).
    pub fn take(&mut self, name: &str) -> Result<DeviceTensor> {
        let position = self.position(name)?;
        self.tensors[position].take().ok_or_else(|| taken(name))
    }

    /// Waits for an output, and downloads its row-major elements; `u8` for a `Bool` tensor.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get), `T` is not its type, or the device fails.
    pub fn to_vec<T: Element>(&self, name: &str) -> Result<Vec<T>> {
        Ok(self.get(name)?.to_vec(&self.stream)?)
    }

    /// Waits for an output, and downloads it with its type and shape.
    ///
    /// # Errors
    ///
    /// As [`get`](Self::get), or the device fails.
    pub fn to_host(&self, name: &str) -> Result<HostTensor> {
        HostTensor::from_device(&self.stream, self.get(name)?)
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.program.outputs.iter().map(|port| &port.name);
        f.debug_map().entries(names.zip(&self.tensors)).finish()
    }
}
