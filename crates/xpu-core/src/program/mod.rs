//! Programs, their kernels, and what a launch is made of.

mod args;
mod build;
mod cache;
mod declarations;
mod dump;
mod elf;
mod grid;
mod handle;
mod inclusion;
mod kernel;
mod options;
mod spirv;
#[cfg(test)]
mod tests;

pub use args::{ArgList, KernelArg, KernelArgs, Local};
pub use cache::cache_dir;
pub use grid::Grid;
pub use handle::Program;
pub use kernel::Kernel;
pub use options::BuildOptions;
pub use spirv::{check_spirv, is_spirv};
