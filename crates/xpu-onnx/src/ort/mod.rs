//! A backend for the [`ort`](https://docs.rs/ort) crate, whose sessions then run on xpu.
//!
//! It needs this crate's feature `ort`, and `ort` 2.0.0-rc.15. Since [`api`] returns a type of that
//! release candidate, the feature stays with it, and a later `ort` will get a feature of its own.
//!
//! The feature turns on `ort`'s `alternative-backend`, so ONNX Runtime is neither downloaded nor
//! linked. Call `ort::set_api` before anything else of `ort`:
//!
//! ```no_run
//! use ort::{session::Session, value::Tensor};
//!
//! ort::set_api(xpu_onnx::ort::api());
//!
//! let environment = ort::init().build()?;
//! let mut session = Session::builder(&environment)?.commit_from_file("resnet50.onnx")?;
//! let image = Tensor::from_array(([1, 3, 224, 224], vec![0.0f32; 3 * 224 * 224]))?;
//! let outputs = session.run(ort::inputs![image])?;
//! let (shape, logits) = outputs[0].try_extract_tensor::<f32>()?;
//! # Ok::<(), ort::Error>(())
//! ```
//!
//! A session is compiled for the [current device](crate::Device::current) of the thread that
//! commits it, and [`with_options`] gives it settings. Tensors are in the host's memory, so each run
//! uploads its inputs and downloads the outputs that are asked for.
//!
//! | In `ort` | Here |
//! |-|-|
//! | Sessions, tensors, output selection, `IoBinding`, custom metadata | Work |
//! | `with_dimension_override` | [`Options::dim`](crate::Options::dim), if an input has that dimension |
//! | `RunOptions::terminate` | Fails a run before it starts, or before its outputs are downloaded |
//! | Threads, optimisation levels, memory patterns, logging, other tuning | Accepted and ignored |
//! | Producer, graph name, domain, description, version | `None` |
//! | Strings, sequences, maps, device memory, execution providers, custom operators, replaced initializers, adapters, profiling, `run_async`, `.ort` files | An error with the code `NotImplemented` |
//! | The model editor and compiler | An error |

mod allocator;
mod binding;
mod boundary;
mod copier;
mod environment;
mod memory_info;
mod metadata;
mod refusals;
mod run;
mod run_options;
mod session;
mod session_options;
mod status;
mod tensor;
mod type_info;
mod value;

pub use session_options::with_options;

/// The functions to give to `ort::set_api`. See [the module](self).
pub fn api() -> ort::sys::OrtApi {
    // The stub has every function of whichever `api-NN` the build ends up with. It handles statuses,
    // accepts tuning hints, and answers the rest with "not implemented".
    let mut api = ort::sys::stub::api();
    allocator::install(&mut api);
    binding::install(&mut api);
    environment::install(&mut api);
    memory_info::install(&mut api);
    metadata::install(&mut api);
    refusals::install(&mut api);
    run::install(&mut api);
    run_options::install(&mut api);
    session::install(&mut api);
    session_options::install(&mut api);
    type_info::install(&mut api);
    value::install(&mut api);
    api
}
