//! What an attention kernel declares about itself.

use super::heads::Heads;
use crate::desc::MemoryDesc;
use crate::framework::{Launch, Plan, Planned, Target, Tensor};
use crate::kernels::gemm::{self, Detour, Loader, Tiling, Variant};
use crate::kernels::pointwise;
use crate::runtime::args::Arg;
use crate::runtime::program::{Defines, Source};

pub(super) const DEPTH_AXIS: usize = 3;

/// An optional input with plain strides: itself, or a copy if its layout is blocked.
pub(super) fn plain(
    plan: &mut Plan,
    target: &Target,
    arg: Arg,
    desc: &Option<MemoryDesc>,
) -> Planned<Option<Tensor>> {
    let tensor = desc.as_ref().map(|desc| Tensor::new(arg, desc));
    (tensor.map(|tensor| pointwise::unblocked(plan, target, &tensor))).transpose()
}

/// The kernels write any strides, but a blocked destination through scratch memory.
pub(super) fn detour_for(dst: &MemoryDesc) -> Option<Detour> {
    (!dst.is_plain()).then_some(Detour {
        inner_axis: DEPTH_AXIS,
        reads_dst: false,
    })
}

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
/// It has [`value_parts`](Self::value_parts) shares for each `m` queries of each head, and is
/// launched with [`groups`](Self::groups) for them. With any of its
/// [`candidates`](Self::candidates), it must then read only inside the inputs, and
/// write only the results, each from one work-item. It finds keys through `sequence.cl`.
pub(super) unsafe trait AttentionKernel: Sync {
    /// The GEMM variant whose instruction it uses, and whose needs it shares.
    fn variant(&self) -> &'static dyn Variant;

    fn source(&self) -> &'static Source;

    fn tilings(&self) -> Vec<Tiling>;

    /// The query, the key or the value in a form that the kernel can read: itself, or a copy.
    fn readable(&self, plan: &mut Plan, target: &Target, input: &Tensor) -> Planned<Tensor> {
        gemm::in_chunks(plan, target, input, DEPTH_AXIS, self.variant().chunk())
    }

    /// The tilings that can run a batch of these heads, the best first.
    fn candidates(&self, target: &Target, heads: &Heads, batch: usize) -> Planned<Vec<Tiling>>;

    /// False for heads that a later family runs as fast. A forced tiling overrides it.
    fn is_worthwhile(&self, _target: &Target, _heads: &Heads, _batch: usize) -> bool {
        true
    }

    /// How many work-groups divide up the values' depth.
    fn value_parts(&self, tiling: &Tiling, heads: &Heads) -> usize;

    /// Adds the settings that only this kernel has.
    fn define(
        &self,
        _plan: &mut Plan,
        _target: &Target,
        _job: &Job<'_>,
        defines: Defines,
    ) -> Defines {
        defines
    }

    /// The work-groups to launch. Fewer than `shares` must divide those among themselves.
    fn groups(&self, _target: &Target, shares: usize) -> usize {
        shares
    }

    /// Appends the parameters that only this kernel has.
    fn bind(&self, launch: Launch, _job: &Job<'_>, _shares: usize) -> Launch {
        launch
    }
}

/// What a kernel is being built for.
pub(super) struct Job<'a> {
    pub heads: &'a Heads,
    pub tiling: &'a Tiling,
    pub query: Loader,
    pub mask: Option<&'a Tensor>,
    pub has_window: bool,
    pub dst: &'a Tensor,
}

impl Job<'_> {
    /// Whether results can be rounded in pairs, which gives the inputs' type, and stored in chunks.
    pub(super) fn stores_chunks(&self, plan: &mut Plan, target: &Target, chunk: usize) -> bool {
        self.dst.desc.data_type() == self.query.data_type()
            && gemm::has_chunks(plan, target, self.dst, DEPTH_AXIS, chunk)
    }
}

/// What every attention kernel needs.
pub(super) const HEADS: &str = concat!(include_str!("heads.cl"), include_str!("sequence.cl"));
pub(super) const PTX: &str = include_str!("ptx.cl");
pub(super) const HEAD: &str = include_str!("head.cl");

/// An attention program: the files that it takes from GEMM, and then its own.
macro_rules! attention_program {
    ($name:literal, [$($shared:expr),+], $($own:expr),+) => {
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
                $($shared,)+
                $crate::primitives::attention::kernel::HEADS,
                $crate::primitives::attention::kernel::HEAD,
                $($own,)+
            ],
        }
    };
}
pub(super) use attention_program;
