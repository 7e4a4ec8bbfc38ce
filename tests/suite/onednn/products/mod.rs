//! The primitives that are matrix products: matmul, convolution and attention.

mod attention;
mod chain;
mod convolution;
mod cost;
mod edges;
mod extreme_attention;
mod instructions;
mod long_sums;
mod matmul;
mod mixed_types;
mod tilings;
mod tuning;
mod xmx;

use xpu_tests::Case;

pub(crate) use tuning::ROLES;

pub(crate) fn cases() -> Vec<Case> {
    [
        attention::cases(),
        convolution::cases(),
        edges::cases(),
        extreme_attention::cases(),
        instructions::cases(),
        long_sums::cases(),
        matmul::cases(),
        mixed_types::cases(),
        tilings::cases(),
        tuning::cases(),
        xmx::cases(),
    ]
    .concat()
}
