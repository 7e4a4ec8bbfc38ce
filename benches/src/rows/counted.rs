//! Problems that no row times, but whose instructions `cargo xtask xe` counts and bounds.

use xpu_onednn::DataType::{Bf16, F16};

use super::attention;
use super::matmul::Product;
use crate::bench::Bench;
use crate::dry_run;

pub(super) fn all(bench: &mut Bench) {
    if !dry_run::is_enabled() {
        return;
    }
    for (name, b_transposed) in [("hgemm-f16", false), ("hgemm-f16-bt", true)] {
        let product = Product {
            extents: [4096; 3],
            data_type: F16,
            transposed: [false, b_transposed],
        };
        bench.run(name, |bench| product.time(bench).map(drop));
    }
    for data_type in [F16, Bf16] {
        for (suffix, causal) in [("", false), ("-causal", true)] {
            let name = format!("sdpa-128-{data_type}{suffix}");
            bench.run(&name, |bench| {
                attention::time(bench, [8, 16, 2048, 128], data_type, causal).map(drop)
            });
        }
    }
}
