//! The fifth stage: writes a plan's kernels in one IR, and prints that as SPIR-V or OpenCL C.

mod access;
mod builder;
mod elements;
mod ir;
mod loops;
mod opencl;
mod pointwise;
mod row;
mod spirv;
mod team;
mod total;
mod workarounds;

pub(crate) use access::Addressing;

use crate::error::{Error, ErrorKind, Result};
use crate::id::KernelId;
use crate::plan::steps::Plan;

/// The language that kernels are generated in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Emitter {
    /// Kernel-flavour SPIR-V 1.0, which Level Zero takes with no other compiler present.
    SpirV,
    /// OpenCL C 1.2 with no extension.
    OpenClC,
}

fn functions(
    plan: &Plan,
    kernels: impl IntoIterator<Item = KernelId>,
    addressing: Addressing,
) -> Vec<ir::Function> {
    let function = |id: KernelId| {
        let kernel = plan.kernels[id].in_terms_of_arguments();
        loops::function(&kernel, kernel.name(id), addressing, plan.quirks)
    };
    kernels.into_iter().map(function).collect()
}

/// One program with these of the plan's kernels, each under its
/// [name](crate::plan::schedule::ScheduledKernel::name).
pub(crate) fn opencl_c(
    plan: &Plan,
    kernels: impl IntoIterator<Item = KernelId>,
    addressing: Addressing,
) -> String {
    opencl::source(&functions(plan, kernels, addressing))
}

/// The same program as [`opencl_c`] gives, as the words of a module.
pub(crate) fn spirv(
    plan: &Plan,
    kernels: impl IntoIterator<Item = KernelId>,
    addressing: Addressing,
) -> Result<Vec<u32>> {
    spirv::module(&functions(plan, kernels, addressing)).map_err(|error| {
        Error::new(
            ErrorKind::Unsupported,
            format!("cannot write SPIR-V: {error}"),
        )
    })
}
