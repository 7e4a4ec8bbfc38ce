//! The fifth stage: writes a plan's kernels in one IR, and prints that as SPIR-V or OpenCL C.

mod access;
mod builder;
mod elements;
mod ir;
mod loops;
mod opencl;
mod pairs;
mod pointwise;
mod products;
mod ptx;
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
    /// Kernel-flavour SPIR-V 1.0, which Level Zero takes with no other compiler present. It is 1.1
    /// where a kernel for an Intel GPU names its sub-group size, and has Intel's shuffles where the
    /// device does.
    SpirV,
    /// OpenCL C 1.2 with no extension, but for those two. For NVIDIA's driver it has inline PTX.
    OpenClC,
}

fn functions(
    plan: &Plan,
    kernels: impl IntoIterator<Item = KernelId>,
    addressing: Addressing,
    emitter: Emitter,
) -> Vec<ir::Function> {
    let takes_ptx = emitter == Emitter::OpenClC;
    let function = |id: KernelId| {
        let kernel = plan.kernels[id].in_terms_of_arguments();
        loops::function(&kernel, kernel.name(id), addressing, plan.quirks, takes_ptx)
    };
    let products = (plan.product_kernels.entries())
        .map(|(id, kernel)| products::function(kernel, kernel.name(id), addressing, plan.quirks));
    kernels.into_iter().map(function).chain(products).collect()
}

/// One program with these of the plan's kernels and all its products, each under its
/// [name](crate::plan::kernel::ScheduledKernel::name).
pub(crate) fn opencl_c(
    plan: &Plan,
    kernels: impl IntoIterator<Item = KernelId>,
    addressing: Addressing,
) -> String {
    opencl::source(&functions(plan, kernels, addressing, Emitter::OpenClC))
}

/// The same program as [`opencl_c`] gives, as the words of a module.
pub(crate) fn spirv(
    plan: &Plan,
    kernels: impl IntoIterator<Item = KernelId>,
    addressing: Addressing,
) -> Result<Vec<u32>> {
    spirv::module(&functions(plan, kernels, addressing, Emitter::SpirV)).map_err(|error| {
        Error::new(
            ErrorKind::Unsupported,
            format!("cannot write SPIR-V: {error}"),
        )
    })
}

#[cfg(test)]
mod tests {
    use rspirv::binary::Disassemble;
    use spirv_tools::TargetEnv;
    use spirv_tools::val::{self, Validator};
    use xpu_onednn::hardware::{Shuffles, XeThread};

    use super::*;
    use crate::dtype::DataType;
    use crate::graph::Graph;
    use crate::plan::{Target, plan};

    #[test]
    fn shuffles_and_ptx_are_written_only_where_the_language_has_them() {
        let graph = Graph::new();
        graph.output("y", graph.input("x", DataType::Bf16, [8, 4096]).softmax(1));
        for shuffles in [None, Some(Shuffles::Intel), Some(Shuffles::Ptx)] {
            let [is_intels, is_ptx] =
                [Shuffles::Intel, Shuffles::Ptx].map(|kind| shuffles == Some(kind));
            let mut target = Target::GPU;
            (target.architecture.shuffles, target.architecture.async_copy) = (shuffles, is_ptx);
            let plan = plan(&graph, target).unwrap();
            let source = opencl_c(&plan, plan.kernels.ids(), Addressing::Fast);
            assert_eq!(source.contains("intel_sub_group_shuffle_xor"), is_intels);
            for instruction in ["asm", "shfl.sync", "cvt.rn.bf16x2", "max.NaN"] {
                assert_eq!(source.contains(instruction), is_ptx, "{instruction}");
            }

            let words = spirv(&plan, plan.kernels.ids(), Addressing::Fast).unwrap();
            val::create(Some(TargetEnv::Universal_1_1))
                .validate(&words, None)
                .unwrap();
            let listing = rspirv::dr::load_words(&words).unwrap().disassemble();
            assert_eq!(listing.contains("ShuffleXorINTEL"), is_intels);
            assert!(!listing.contains("OpNop"));
        }
    }

    #[test]
    fn both_languages_name_a_sub_group_only_where_it_is_asked_for() {
        let graph = Graph::new();
        graph.output("y", graph.input("x", DataType::F32, [8, 512]).softmax(1));
        for (lanes, asks, environment) in [
            (8, false, TargetEnv::OpenCL_1_2),
            (16, true, TargetEnv::Universal_1_1),
        ] {
            let mut target = Target::GPU;
            target.architecture.xe_thread = Some(XeThread {
                lanes,
                large_registers: true,
            });
            let plan = plan(&graph, target).unwrap();
            let source = opencl_c(&plan, plan.kernels.ids(), Addressing::Fast);
            assert_eq!(source.contains("intel_reqd_sub_group_size(16)"), asks);

            let words = spirv(&plan, plan.kernels.ids(), Addressing::Fast).unwrap();
            val::create(Some(environment))
                .validate(&words, None)
                .unwrap();
            let listing = rspirv::dr::load_words(&words).unwrap().disassemble();
            assert_eq!(listing.contains("SubgroupSize 16"), asks);
        }
    }
}
