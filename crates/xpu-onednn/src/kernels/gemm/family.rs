//! What a family of GEMM kernels declares about itself.

use std::hash::{Hash, Hasher};

use xpu_core::Kernel;

use super::loader::Loader;
use super::product::{Destination, Gemm};
use super::runs;
use super::schedule::{Estimate, Schedule};
use super::tiling::Tiling;
use crate::error::ErrorKind;
use crate::framework::{Launch, Plan, Planned, Refusal, Target, require};
use crate::hardware::Shuffles;
use crate::runtime::program::{Defines, Source};

/// The GEMM kernels that are built on one instruction or technique, such as XMX. Each family is an
/// implementation of matmul, and perhaps of convolution.
pub(crate) struct Family {
    /// What `implementation()` and verbose lines call it.
    pub implementation: &'static str,
    /// Whether its kernels can read A as the windows of a convolution's source.
    pub convolves: bool,
    /// A problem gets the first that supports its device and types.
    pub variants: &'static [&'static dyn Variant],
}

/// Refuses a kernel that may not be used. It is told whether that stores whole vectors or blocks.
pub(super) type Vet<'a> = &'a dyn Fn(bool) -> Planned<()>;

/// A family's kernels for one kind of device, such as XMX with sub-groups of 16.
///
/// # Safety
/// [`source`](Self::source) must have a kernel `gemm` with the parameters of `cl/gemm.cl`. It is
/// launched with one work-group for each tile, batch and split of a schedule. The tiling is one
/// that [`estimate`](Self::estimate) accepted for a product of the same kind, the tile is the
/// estimate's or the whole tiling's, and [`check_factors`](Self::check_factors) has passed. The
/// kernel must then read only inside the factors, and write only the results, each from one work-item.
/// A launch from [`own_launch`](Self::own_launch) may have any parameters and grid, but must do the same.
pub(crate) unsafe trait Variant: Sync {
    /// Starts the names of its tilings, and its classes in tuning files, so it must never change.
    fn name(&self) -> &'static str;

    /// Refuses a device that lacks what the kernels need, and factors that they cannot read.
    fn check_support(&self, target: &Target, loaders: [Loader; 2]) -> Planned<()>;

    /// Refuses a matmul whose M and N do not suit the kernels.
    fn check_extents(
        &self,
        _target: &Target,
        _loaders: [Loader; 2],
        _extents: [usize; 2],
    ) -> Planned<()> {
        Ok(())
    }

    /// Refuses factors that are in chunks, but that the kernels still cannot read.
    fn check_factors(&self, _plan: &mut Plan, _target: &Target, _gemm: &Gemm) -> Planned<()> {
        Ok(())
    }

    /// False for a product that a later family runs as fast. A forced tiling overrides it.
    fn is_worthwhile(&self, _gemm: &Gemm) -> bool {
        true
    }

    /// Whether to compute a matmul of this M and N as its transpose, with the weights as A.
    fn swaps_factors(&self, _extents: [usize; 2]) -> bool {
        false
    }

    /// Whether the kernels should read A and B along k, given whether each lies along k in memory.
    /// A factor for which the two differ is transposed into scratch memory first.
    fn reads_along_k(&self, _extents: [usize; 3], lies_along_k: [bool; 2]) -> [bool; 2] {
        lies_along_k
    }

    /// How many neighbouring elements of a factor one load reads: a chunk.
    fn chunk(&self) -> usize;

    /// Every tile shape. Of two that are estimated to be equally fast, the earlier is used.
    fn tilings(&self) -> Vec<Tiling>;

    /// The work-items in a work-group.
    fn group_size(&self, tiling: &Tiling) -> usize;

    /// Whether the device has room for such a work-group, and its local memory.
    fn fits(&self, target: &Target, tiling: &Tiling) -> bool;

    /// The best way to run `gemm` with `tiling`, and its cost. `None` if the tiling cannot run it.
    fn estimate(&self, target: &Target, gemm: &Gemm, tiling: Tiling) -> Option<Estimate>;

    /// The longest k for which the kernel is built without [`runs`].
    fn plain_sum_limit(&self, _tiling: &Tiling, _splits: usize) -> usize {
        runs::PLAIN_SUM_LIMIT
    }

    /// The program that has the kernel `gemm`.
    fn source(&self, tiling: &Tiling) -> &'static Source;

    /// Adds the settings of the variant's own `.cl` files to those that every kernel gets.
    fn define(&self, _target: &Target, _loaders: [Loader; 2], defines: Defines) -> Defines {
        defines
    }

    /// Adds the settings that only the host can work out from a tiling.
    fn define_for_tiling(&self, _tiling: &Tiling, defines: Defines) -> Defines {
        defines
    }

    /// Whether the kernel needs Intel's large register file. With [`runs`] it holds its sums twice.
    fn needs_large_registers(
        &self,
        _tiling: &Tiling,
        _loaders: [Loader; 2],
        _has_runs: bool,
    ) -> bool {
        false
    }

    /// How the kernel writes its results to `dst`.
    fn stores(&self, dst: &Destination, loaders: [Loader; 2]) -> Stores;

    /// The whole product as one launch, for a kernel that `launch.rs` cannot launch. It must call `vet`.
    fn own_launch(
        &self,
        _plan: &mut Plan,
        _target: &Target,
        _gemm: &Gemm,
        _schedule: Schedule,
        _vet: Vet<'_>,
    ) -> Option<Planned<Launch>> {
        None
    }

    /// Whether the kernel finds A through a convolution's windows, and not as a plain matrix.
    fn gathers(&self, gemm: &Gemm) -> bool {
        gemm.windows.is_some()
    }

    /// Whether the times of a plain matmul of the same size say which tiling suits `gemm`.
    fn is_tunable(&self, _gemm: &Gemm) -> bool {
        true
    }

    /// Whether its own launch adds up the parts of split-K itself.
    fn merges_splits(&self) -> bool {
        false
    }

    /// Whether a device must show that each kernel works before it is used: see `self_check.rs`.
    fn needs_self_check(&self) -> bool {
        false
    }
}

/// The settings of a kernel's stores.
pub(crate) struct Stores {
    /// How many neighbours in a row a work-item applies post-ops to and stores at once: `WIDTH`.
    pub width: usize,
    /// Whether the kernel can use `DST_VECTORS`, where the destination's layout allows it.
    pub aligned_vectors: bool,
    /// Whether neighbouring work-items take neighbouring rows, rather than columns: `DST_ALONG_M`.
    pub along_m: bool,
    /// Whether the kernel can use `DST_BLOCKS`, where the destination is a surface for 2D block I/O.
    pub blocks: bool,
}

impl Stores {
    /// Stores that assume nothing about the destination.
    pub(super) fn unaligned(width: usize) -> Self {
        Self {
            width,
            aligned_vectors: false,
            along_m: false,
            blocks: false,
        }
    }
}

impl dyn Variant {
    /// The name in tuning files and messages, such as `mma:128x256x64`.
    pub(crate) fn tiling_name(&self, tiling: &Tiling) -> String {
        let Tiling {
            m, n, k, suffix, ..
        } = tiling;
        format!("{}:{m}x{n}x{k}{suffix}", self.name())
    }

    /// Builds the kernel `name` of `source`. It adds the settings of the tiling, the loaders and the
    /// variant to `defines`.
    pub(crate) fn kernel(
        &self,
        target: &Target,
        (source, name): (&Source, &str),
        tiling: &Tiling,
        loaders: [Loader; 2],
        defines: Defines,
    ) -> Planned<Kernel> {
        let mut defines = loaders[0].define(defines, "A_LOADER");
        if loaders[1].is_quantized() {
            defines = defines.flag("PTX", target.architecture.shuffles == Some(Shuffles::Ptx));
        }
        let defines = loaders[1]
            .define(defines, "B_LOADER")
            .set("CHUNK", self.chunk())
            .set("TILE_M", tiling.m)
            .set("TILE_N", tiling.n)
            .set("TILE_K", tiling.k)
            .set("STAGES", tiling.stages)
            .set("PARTS_M", tiling.parts[0])
            .set("PARTS_N", tiling.parts[1])
            .set("GROUP_SIZE", self.group_size(tiling));
        let defines = self.define_for_tiling(tiling, self.define(target, loaders, defines));
        let kernel = match target.kernel(source, name, &defines) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                return Err(Refusal::Unsuitable(error.to_string()));
            }
            built => built?,
        };
        require!(
            kernel.max_work_group_size() >= self.group_size(tiling),
            "{} needs larger work-groups",
            self.tiling_name(tiling)
        );
        Ok(kernel)
    }
}

/// Variants are told apart by name in the keys of caches.
impl PartialEq for dyn Variant {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for dyn Variant {}

impl Hash for dyn Variant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

/// The needs that `mma.sync` and `dpas` have in common.
pub(super) fn require_halves_on_a_gpu(target: &Target, loaders: [Loader; 2]) -> Planned<()> {
    require!(
        loaders == [Loader::F16; 2] || loaders == [Loader::Bf16; 2],
        "the factors are not both f16 or both bf16"
    );
    require!(target.is_gpu(), "it is for GPUs");
    Ok(())
}
