//! The primitives that are matrix products: matmul, convolution and attention.

mod attention;
mod chain;
mod convolution;
mod cost;
mod edges;
mod instructions;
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
        instructions::cases(),
        matmul::cases(),
        mixed_types::cases(),
        tilings::cases(),
        tuning::cases(),
        xmx::cases(),
    ]
    .concat()
}
