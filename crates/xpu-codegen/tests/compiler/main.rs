//! Tests of the compiler that need no device.

mod broadcasts;
mod errors;
mod fusion;
mod graphs;
mod memory;
mod output;
mod sizes;
mod specialize;
