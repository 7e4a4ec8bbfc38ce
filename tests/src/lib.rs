//! The harness of the suites under `suite/`, which run every case on every device.

mod case;
mod emulation;
mod heap;
#[cfg(any(test, doctest))]
mod manual;
mod programs;
mod quotients;
mod runner;

pub use anyhow::Result;
pub use case::Case;
pub use emulation::can_emulate_xmx;
pub use heap::{CountingHeap, heap_allocations, heap_peak};
pub use programs::{check_without_a_driver, output_of};
pub use quotients::hard_quotients;
pub use runner::{executes, is_brief, is_slow, profile, run};
