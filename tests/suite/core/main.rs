//! `xpu-core` on every device.

mod arguments;
mod cost;
mod devices;
mod division;
mod graphs;
mod headers;
mod interop;
mod kernels;
mod memory;
mod pieces;
mod processes;
#[path = "../../../crates/xpu-core/src/tests/programs.rs"]
mod programs;
mod reserving;
mod streams;
mod support;

fn main() -> std::process::ExitCode {
    processes::play_child();
    xpu_tests::run([
        devices::cases(),
        memory::cases(),
        reserving::cases(),
        streams::cases(),
        pieces::cases(),
        kernels::cases(),
        arguments::cases(),
        division::cases(),
        headers::cases(),
        graphs::cases(),
        interop::cases(),
        cost::cases(),
        processes::cases(),
    ])
}
