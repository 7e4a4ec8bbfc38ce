//! Runs a program as a chain of compiled graphs, called *segments*.
//!
//! Most models are one segment. A segment ends where the host needs a number that the device
//! computes, and at a loop's ends. Each is traced when a run first reaches it, and serves every
//! later run that meets its assumptions.

mod compiled;
mod inputs;
mod loops;
mod outputs;
mod plan;
mod segment;
mod tracer;
mod walk;

pub use compiled::Compiled;
pub use inputs::Inputs;
pub use outputs::Outputs;
pub use plan::Plan;
