//! The last stage: builds a plan's kernels on a device, and runs its steps there.

mod arenas;
mod bound;
mod compiled;
mod destinations;
mod explanation;
mod form;
mod library;
mod names;
mod options;
mod ports;
mod program;
mod resident;
mod workspace;

pub use compiled::Compiled;
pub use destinations::Destinations;
pub use explanation::Explanation;
pub use options::CompileOptions;
pub use ports::{Inputs, Outputs};
