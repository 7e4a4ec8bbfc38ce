//! Compiles tensor arithmetic into few, fast, safe kernels.
//!
//! Write a [`Graph`] with [`Tensor`]s, [compile](Graph::compile) it for a device, and
//! [run](Compiled::run) it on a stream. Pointwise operations, views and reductions are fused into
//! generated kernels; matrix products, convolutions and attention call `xpu-onednn`.
//!
//! ```
//! use xpu_codegen::{DataType, Device, Graph, Inputs};
//!
//! let graph = Graph::new();
//! let x = graph.input("x", DataType::F32, (graph.symbol("rows"), 2));
//! graph.output("y", x * (x.square().sum_keepdim(-1) + 1e-12).rsqrt());
//!
//! let device = Device::current()?;
//! let stream = device.current_stream()?;
//! let compiled = graph.compile(&device)?;
//! let x = stream.upload(&[3.0f32, 4.0, 0.0, 2.0])?;
//! let mut outputs = compiled.run(&stream, &Inputs::new().symbol("rows", 2).tensor("x", &x))?;
//! let y = stream.download(&outputs.take::<f32>("y")?)?;
//! assert!((y[0] - 0.6).abs() < 1e-6 && (y[3] - 1.0).abs() < 1e-6);
//! # Ok::<(), xpu_codegen::Error>(())
//! ```

mod device_tensor;
mod dtype;
mod effort;
mod emit;
mod error;
mod estimate;
mod fuse;
mod graph;
#[cfg(test)]
mod growth;
mod id;
mod index;
mod layout;
mod lower;
mod ops;
pub mod overrides;
mod plan;
mod rewrite;
mod routine;
mod run;
mod size;
mod symbols;
mod wrapper;

pub use device_tensor::DeviceTensor;
pub use dtype::{DataType, Element};
pub use emit::Emitter;
pub use error::{Error, ErrorKind, Result};
pub use graph::{
    AttentionOptions, Axes, ConvOptions, ConvTransposeOptions, Dim, Graph, MAX_ELEMENTS,
    MAX_OPERATIONS, MAX_RANK, Operand, PoolOptions, Quantized, Recurrent, RecurrentOptions, Shape,
    Tensor,
};
pub use graph::{
    Border, Combine, Coordinates, GridSampleOptions, Interpolation, ResizeOptions, Rounding,
};
pub use graph::{Formula, Integer};
pub use half::{self, bf16, f16};
pub use plan::Schedule;
pub use routine::QuantizedType;
pub use run::{CompileOptions, Compiled, Destinations, Explanation, Inputs, Outputs};
pub use wrapper::{Artifacts, Wrapper};
pub use xpu_core::{self, AsView, Buffer, Device, Stream};
pub use xpu_onednn::{self, Causal, Cell, Direction};
