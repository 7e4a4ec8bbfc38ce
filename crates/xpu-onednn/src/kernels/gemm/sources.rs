//! The OpenCL C files of the design, and the order in which they make a program.

use super::tiling::Product;
use crate::cl;
use crate::runtime::program::Source;

pub(crate) const INTEGERS: &str = include_str!("cl/integers.cl");
pub(crate) const WINDOWS: &str = include_str!("cl/windows.cl");
pub(crate) const OUTPUT: &str = include_str!("cl/output.cl");
pub(crate) const TILE: &str = include_str!("cl/tile.cl");

macro_rules! product {
    ($product:literal, $($pipeline:literal),+) => {
        concat!(include_str!($product), include_str!("cl/source.cl"), $(include_str!($pipeline)),+)
    };
}

/// Each of these defines `multiply`, after [`TILE`] and, for a convolution, [`WINDOWS`].
pub(crate) const FMA: &str = product!("cl/product_fma.cl", "cl/loader.cl", "cl/pipeline.cl");
pub(crate) const MMA: &str = product!("cl/product_mma.cl", "cl/loader.cl", "cl/pipeline.cl");
pub(crate) const XMX: &str = product!("cl/product_xmx.cl", "cl/loader.cl", "cl/pipeline.cl");
pub(crate) const CPU: &str = product!("cl/product_cpu.cl", "cl/pipeline_cpu.cl");

macro_rules! program {
    ($name:literal, $($file:expr),+) => {
        &Source { name: $name, files: &[cl::TYPES, cl::MATHS, cl::POST_OPS, INTEGERS, $($file),+] }
    };
}

pub(super) const SUM_SPLITS: &Source =
    program!("sum_splits", OUTPUT, include_str!("cl/sum_splits.cl"));

/// The program whose kernel `gemm` uses `product`.
pub(super) fn gemm(product: Product) -> &'static Source {
    const GEMM: &str = include_str!("cl/gemm.cl");
    const SKINNY: &str = include_str!("cl/skinny.cl");
    match product {
        Product::Fma => program!("gemm_fma", TILE, WINDOWS, FMA, OUTPUT, GEMM),
        Product::Mma => program!("gemm_mma", TILE, WINDOWS, MMA, OUTPUT, GEMM),
        Product::Xmx { .. } => program!("gemm_xmx", TILE, WINDOWS, XMX, OUTPUT, GEMM),
        Product::Cpu { .. } => program!("gemm_cpu", TILE, WINDOWS, CPU, OUTPUT, GEMM),
        Product::Skinny { .. } => program!("gemm_skinny", TILE, OUTPUT, SKINNY),
    }
}
