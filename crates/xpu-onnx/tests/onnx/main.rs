//! `xpu-onnx` on every device: small models that are written here, ONNX's own cases, and a real one.

mod command;
mod control;
mod edges;
mod files;
mod minilm;
mod mutations;
mod net;
mod node_cases;
mod operators;
mod running;
mod sizes;

use std::process::ExitCode;

use xpu_tests::CountingHeap;

#[global_allocator]
static ALLOCATOR: CountingHeap = CountingHeap;

fn main() -> ExitCode {
    xpu_tests::run([
        files::cases(),
        mutations::cases(),
        running::cases(),
        sizes::cases(),
        control::cases(),
        operators::cases(),
        edges::cases(),
        command::cases(),
        node_cases::cases(),
        minilm::cases(),
    ])
}
