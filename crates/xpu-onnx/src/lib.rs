//! Runs ONNX models as they are, on Intel GPUs and any OpenCL device.
//!
//! [Load](Model::load) a model, [compile](Model::compile) it for a device, and
//! [run](Compiled::run) it on named tensors. Named dimensions may differ from run to run.
//!
//! ```no_run
//! use xpu_onnx::{Device, Inputs, Model};
//!
//! let model = Model::load("resnet50.onnx")?.compile(&Device::current()?)?;
//! let image = vec![0.0f32; 3 * 224 * 224];
//! let outputs = model.run(&Inputs::new().slice("pixel_values", &image, &[1, 3, 224, 224]))?;
//! let logits: Vec<f32> = outputs.to_vec("logits")?;
//! # Ok::<(), xpu_onnx::Error>(())
//! ```

mod assumptions;
mod elements;
mod error;
mod file;
mod held;
mod host_tensor;
mod model;
mod ops;
mod options;
#[cfg(feature = "ort")]
pub mod ort;
mod port;
mod program;
mod run;
mod trace;
mod weight;

pub use error::{Error, ErrorKind, Result};
pub use host_tensor::HostTensor;
pub use model::Model;
pub use ops::{MAX_OPSET, supported_operators};
pub use options::Options;
pub use port::{Dimension, Port};
pub use run::{Compiled, Inputs, Outputs, Plan};
pub use xpu_codegen::{self, DataType, Device, DeviceTensor, Element, Stream, bf16, f16};
