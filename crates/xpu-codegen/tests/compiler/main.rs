//! Tests of the compiler that need no device.

mod errors;
mod fusion;
mod graphs;
mod output;
mod sizes;
mod specialize;
