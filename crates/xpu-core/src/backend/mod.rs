//! The drivers, behind one interface.

mod command;
#[cfg(test)]
pub(crate) mod fake;
mod interface;
mod level_zero;
mod opencl;
pub(crate) mod spirv;

pub(crate) use command::*;
pub(crate) use interface::*;

use crate::kinds::Backend;

type Discover = fn() -> Discovery;

/// Every backend, in the order in which global indices count them.
pub(crate) const BACKENDS: &[(Backend, Discover)] = &[
    (Backend::LevelZero, level_zero::discover),
    (Backend::OpenCl, opencl::discover),
];
