//! Compiled graphs on real drivers. Random graphs are the conformance runner's job.

mod accuracy;
mod builds;
mod footprint;
#[path = "../../../crates/xpu-codegen/tests/compiler/graphs.rs"]
mod graphs;
mod layers;
mod library;
mod numerics;
mod peaks;
mod running;
mod sizes;
mod support;
mod variance;

fn main() -> std::process::ExitCode {
    xpu_tests::run([
        accuracy::cases(),
        builds::cases(),
        footprint::cases(),
        layers::cases(),
        library::cases(),
        numerics::cases(),
        peaks::cases(),
        running::cases(),
        variance::cases(),
        sizes::cases(),
    ])
}
