//! The primitives that are matrix products: matmul, convolution and attention.

mod attention;
mod chain;
mod convolution;
mod cost;
mod decoding;
mod deconvolution;
mod edges;
mod extreme_attention;
mod hopper;
mod instructions;
mod integers;
mod kv_cache;
mod long_sums;
mod matmul;
mod mixed_types;
mod quantized;
mod self_checks;
mod tilings;
mod tuning;
mod undefined;
mod xmx;

use xpu_tests::Case;

use crate::child::Role;

pub(crate) fn roles() -> Vec<Role> {
    [self_checks::ROLES, tuning::ROLES].concat()
}

pub(crate) fn cases() -> Vec<Case> {
    [
        attention::cases(),
        convolution::cases(),
        deconvolution::cases(),
        edges::cases(),
        extreme_attention::cases(),
        hopper::cases(),
        instructions::cases(),
        integers::cases(),
        long_sums::cases(),
        matmul::cases(),
        mixed_types::cases(),
        self_checks::cases(),
        tilings::cases(),
        tuning::cases(),
        undefined::cases(),
        quantized::cases(),
        decoding::cases(),
        xmx::cases(),
    ]
    .concat()
}
