//! The settings of a compilation.

use xpu_core::Device;
use xpu_onednn::hardware::{Architecture, Processor, Quirks};

use crate::dtype::DataType;
use crate::emit::Emitter;
use crate::error::{Error, ErrorKind, Result};
use crate::plan::{Schedule, Target};
use crate::rewrite::Settings;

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
    rewrite: Option<bool>,
    float_type: Option<DataType>,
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

    /// Whether patterns of operations may be replaced with faster forms, which round differently.
    /// The default is true.
    ///
    /// Attention, layer norm, RMS norm and GELU that are spelt out become the fused operations, a
    /// batch norm folds into the convolution before it, and linear layers of one input become one
    /// product. Chains of convolutions stay channels-last. The results have the accuracy and the
    /// special cases of those operations: a query whose scores are all minus infinity gives zeros,
    /// where a softmax gives NaN.
    pub fn rewrite(self, rewrite: bool) -> Self {
        Self {
            rewrite: Some(rewrite),
            ..self
        }
    }

    /// Computes the `F32` products of the graph in `F16` or `Bf16`. `F32`, the default, changes
    /// nothing, and any other type is an error of the compilation.
    ///
    /// The factors of matmuls, convolutions and attention get that type, as do the tensors between
    /// them. Weights are converted once. Inputs, outputs and states keep their types. Reductions,
    /// norms, softmax, masks, and values that become angles or integers stay `F32`.
    ///
    /// `F16` ends at 65,504. A model with larger activations needs `Bf16`.
    ///
    /// ```
    /// use xpu_codegen::{CompileOptions, DataType, Graph};
    ///
    /// let graph = Graph::new();
    /// let x = graph.input("x", DataType::F32, [64, 32]);
    /// graph.output("y", x.matmul(graph.constant(&[0.5f32; 32 * 32], [32, 32])));
    /// let options = CompileOptions::new().float_type(DataType::F16);
    /// assert!(graph.explain_with(&options)?.to_string().contains("f16"));
    /// # Ok::<(), xpu_codegen::Error>(())
    /// ```
    pub fn float_type(self, float_type: DataType) -> Self {
        Self {
            float_type: Some(float_type),
            ..self
        }
    }

    pub(super) fn target(&self, device: &Device) -> Result<Target> {
        let properties = device.properties();
        let processor = self
            .schedule
            .map_or_else(|| Processor::of(properties), Schedule::processor);
        Ok(Target {
            architecture: Architecture::of(properties, processor),
            quirks: Quirks::of(properties),
            ..self.target_without_device()?
        })
    }

    pub(super) fn target_without_device(&self) -> Result<Target> {
        let float_type = self.float_type.unwrap_or(DataType::F32);
        if !float_type.is_float() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("cannot compute floats in {float_type}; choose f32, f16 or bf16"),
            ));
        }
        let mut target = Target::GPU;
        target.architecture.processor = self.schedule.unwrap_or(Schedule::Gpu).processor();
        target.graph_rewrites = Settings {
            patterns: self.rewrite.unwrap_or(true),
            float_type,
            ..Settings::DEFAULT
        };
        Ok(target)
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
