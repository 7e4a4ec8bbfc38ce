//! What an attention kernel declares about itself.

use super::heads::Heads;
use crate::framework::{Plan, Planned, Target, Tensor};
use crate::kernels::gemm::{Loader, Tiling, Variant};
use crate::runtime::program::{Defines, Source};

/// One implementation of attention.
pub(super) struct AttentionFamily {
    /// What `implementation()` and verbose lines call it.
    pub implementation: &'static str,
    /// A problem gets the first whose variant supports its device and types.
    pub kernels: &'static [&'static dyn AttentionKernel],
}

/// A kernel `attention`, with the parameters of `tiled.cl`. In its tilings, `m` counts queries and
/// `n` counts keys.
///
/// # Safety
/// It is launched with [`value_parts`](Self::value_parts) work-groups for each `m` queries of each
/// head. With any of its [`candidates`](Self::candidates), it must then read only inside the inputs,
/// and write only the results, each from one work-item.
pub(super) unsafe trait AttentionKernel: Sync {
    /// The GEMM variant whose instruction it uses, and whose needs and self-check it shares.
    fn variant(&self) -> &'static dyn Variant;

    fn source(&self) -> &'static Source;

    fn tilings(&self) -> Vec<Tiling>;

    /// The tilings that can run a batch of these heads, the best first.
    fn candidates(&self, target: &Target, heads: &Heads, batch: usize) -> Planned<Vec<Tiling>>;

    /// How many work-groups divide up the values' depth.
    fn value_parts(&self, tiling: &Tiling, heads: &Heads) -> usize;

    /// Adds the settings that only this kernel has.
    fn define(
        &self,
        _plan: &mut Plan,
        _target: &Target,
        _dst: &Tensor,
        _query: Loader,
        defines: Defines,
    ) -> Defines {
        defines
    }
}

/// An attention program: a GEMM family's file, a pipeline, and the kernel's own file.
macro_rules! attention_program {
    ($name:literal, $family:expr, $pipeline:expr, $kernel:expr) => {
        &$crate::runtime::program::Source {
            name: $name,
            files: &[
                $crate::cl::TYPES,
                $crate::cl::MATHS,
                $crate::cl::TEAM,
                $crate::cl::SUM,
                $crate::kernels::gemm::sources::INTEGERS,
                $crate::kernels::gemm::sources::LOADERS,
                $crate::kernels::gemm::sources::TILE,
                $family,
                $pipeline,
                include_str!("head.cl"),
                $kernel,
            ],
        }
    };
}
pub(super) use attention_program;
