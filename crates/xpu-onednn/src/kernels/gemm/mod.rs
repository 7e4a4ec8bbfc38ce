//! The matrix product behind matmul, convolution and attention.
//!
//! There is one tiled design (`cl/tile.cl` is its map), with an inner product for each kind of
//! hardware. Its kernels read only aligned chunks, so `operand` copies whatever else it is given.

mod choose;
mod general;
mod geometry;
mod launch;
mod operand;
mod probe;
mod schedule;
mod self_check;
mod sources;
mod tiling;
mod tuning;
mod tuning_file;

pub(crate) use choose::{Family, append};
pub(crate) use general::general;
pub(crate) use geometry::{Batch, Divisor, Geometry, Windows, narrow};
pub(crate) use launch::{Gemm, Output};
pub(crate) use operand::{Factor, check_floats, chunked, common_type, has_chunks, through};
pub(crate) use schedule::SKINNY_ROWS;
pub(crate) use sources::{CPU, FMA, INTEGERS, MMA, OUTPUT, TILE, WINDOWS, XMX};
pub(crate) use tiling::{Product, Tiling};
pub use tuning::set_autotune;
