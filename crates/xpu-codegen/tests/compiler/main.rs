//! Tests of the compiler that need no device.

mod broadcasts;
mod errors;
mod fusion;
mod graphs;
mod memory;
mod output;
mod rewrites;
mod sizes;
mod specialize;
mod spelt_out;
