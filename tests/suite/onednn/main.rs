//! xpu-onednn on every device: its framework and its primitives.

mod allocations;
mod builds;
mod child;
mod concat;
mod division;
mod extremes;
mod kernels;
mod large;
mod memory;
mod order;
mod pointwise;
mod pooling;
mod process;
mod products;
mod reduction;
mod refusals;
mod reorder;
mod resampling;
mod reuse;
mod rnn;
mod rows;
mod stream;
mod support;
mod views;

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(status) =
        child::run_if_asked(&[process::ROLES, kernels::ROLES, &products::roles()].concat())
    {
        return status;
    }
    xpu_tests::run([
        allocations::cases(),
        builds::cases(),
        concat::cases(),
        division::cases(),
        extremes::cases(),
        kernels::cases(),
        large::cases(),
        memory::cases(),
        order::cases(),
        pointwise::cases(),
        pooling::cases(),
        process::cases(),
        products::cases(),
        reduction::cases(),
        refusals::cases(),
        reorder::cases(),
        resampling::cases(),
        reuse::cases(),
        rnn::cases(),
        rows::cases(),
        stream::cases(),
        views::cases(),
    ])
}
