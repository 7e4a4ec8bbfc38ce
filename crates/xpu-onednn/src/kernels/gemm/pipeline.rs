//! The host side of the shared main loop on a GPU (`cl/pipeline.cl` and `cl/gemm.cl`), for the
//! families that use it.

use super::family::Stores;
use super::product::Destination;
use super::tiling::Tiling;
use crate::framework::Target;
use crate::runtime::program::Defines;

/// Adds the loop's settings.
pub(super) fn define(target: &Target, defines: Defines) -> Defines {
    defines
        .flag("ASYNC_COPY", target.architecture.async_copy)
        .flag("READ_AHEAD", target.architecture.spare_registers)
}

/// On an Intel GPU, asks for the smallest sub-groups, whose work-items have the most registers. Left
/// to itself, its compiler takes larger ones even if they spill.
pub(super) fn define_smallest_sub_groups(target: &Target, defines: Defines) -> Defines {
    match target.architecture.xe_thread {
        Some(thread) => defines.set("SIMD", thread.lanes),
        None => defines,
    }
}

/// The local memory of all stages, where tiles hold 16-bit values without padding.
pub(super) fn bytes_of_half_stages(tiling: &Tiling) -> u64 {
    (tiling.stages * tiling.k * (tiling.m + tiling.n) * size_of::<u16>()) as u64
}

/// Vectors of `width` along each row. A column-major destination is written one element at a time
/// instead, with neighbouring work-items going down a column.
pub(super) fn stores(dst: &Destination, width: usize) -> Stores {
    let along_m = dst.is_column_major();
    Stores {
        width: if along_m { 1 } else { width },
        aligned_vectors: true,
        along_m,
        blocks: false,
    }
}
