//! The settings of a compilation.

use xpu_core::Device;
use xpu_onednn::hardware::{Architecture, Processor, Quirks};

use crate::emit::Emitter;
use crate::error::{Error, ErrorKind, Result};
use crate::plan::{Schedule, Target};

/// The settings of [`Graph::compile_with`](crate::Graph::compile_with).
///
/// ```
/// use xpu_codegen::{CompileOptions, Emitter};
///
/// let options = CompileOptions::new().emitter(Emitter::OpenClC);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CompileOptions {
    emitter: Option<Emitter>,
    schedule: Option<Schedule>,
}

impl CompileOptions {
    /// Leaves every choice to the device.
    pub fn new() -> Self {
        Self::default()
    }

    /// The default is SPIR-V where the device takes it, else OpenCL C.
    pub fn emitter(self, emitter: Emitter) -> Self {
        Self {
            emitter: Some(emitter),
            ..self
        }
    }

    /// The default is [`Schedule::Cpu`] on CPU devices, else [`Schedule::Gpu`].
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self {
            schedule: Some(schedule),
            ..self
        }
    }

    pub(super) fn target(&self, device: &Device) -> Target {
        let properties = device.properties();
        let processor = self
            .schedule
            .map_or_else(|| Processor::of(properties), Schedule::processor);
        Target {
            architecture: Architecture::of(properties, processor),
            quirks: Quirks::of(properties),
            ..Target::GPU
        }
    }

    pub(super) fn emitter_for(&self, device: &Device) -> Result<Emitter> {
        match (self.emitter, device.properties().spirv) {
            (Some(Emitter::SpirV), false) => Err(Error::new(
                ErrorKind::Unsupported,
                format!("cannot compile for {device}: it takes no SPIR-V; use Emitter::OpenClC"),
            )),
            (Some(Emitter::OpenClC), _) | (None, false) => Ok(Emitter::OpenClC),
            (_, true) => Ok(Emitter::SpirV),
        }
    }
}
