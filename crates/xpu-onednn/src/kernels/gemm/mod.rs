//! The matrix product (GEMM) behind matmul, convolution and attention.
//!
//! A primitive describes its problem as a [`Gemm`], and tries each [`Family`] of kernels in turn:
//!
//! | Step | Module |
//! |-|-|
//! | Find the family's variant for this device and these types | `choose` |
//! | Copy any factor that cannot be read in aligned chunks | `operand` |
//! | Rank the variant's tilings | `schedule`, `tuning` |
//! | Try a kernel that has not run on its hardware | `self_check`, `known_product` |
//! | Build the kernel, and append its launches | `launch` |
//!
//! `families` has one module for each family. Most share one main loop, which `cl/tile.cl` maps.
//! Integer factors need exact sums, so they have a kernel of their own, in `integer_product`.

mod choose;
pub(crate) mod families;
mod family;
pub(crate) mod forced;
mod general;
mod geometry;
mod integer_product;
mod known_product;
mod launch;
mod loader;
mod operand;
mod pipeline;
mod probe;
mod product;
mod quantized;
pub(crate) mod runs;
pub(crate) mod samples;
mod schedule;
pub(crate) mod self_check;
pub(crate) mod sources;
mod surface;
mod tiling;
mod tuning;
mod tuning_file;
mod zero_points;

pub(crate) use choose::{GemmProblem, append, first_supported, select};
pub(crate) use families::Implementations;
pub(crate) use family::{Family, Variant};
pub(crate) use general::general;
pub(crate) use geometry::{Batch, Divisor, Geometry, Windows, extent_as_u32};
pub(crate) use integer_product::IntegerProduct;
pub(crate) use loader::{Format, Loader, check_floats};
pub(crate) use operand::{
    Detour, Factor, chunked_copy, copy_keeping_broadcasts, has_chunks, in_chunks, with_writable_dst,
};
pub(crate) use product::{Destination, Gemm};
pub(crate) use quantized::Scaling;
pub(crate) use surface::Surface;
pub(crate) use tiling::Tiling;
pub use tuning::set_autotune;
pub(crate) use zero_points::{IntegerSums, ZeroPoints, are_integer_factors};
