//! Compiled graphs on real drivers. Random graphs are the conformance runner's job.

mod accuracy;
mod builds;
mod conv_transpose;
mod decoding;
mod footprint;
#[path = "../../../crates/xpu-codegen/tests/compiler/graphs.rs"]
mod graphs;
mod integer_products;
mod layers;
mod layouts;
mod library;
mod miscompiles;
mod names;
mod numerics;
mod operations;
mod peaks;
mod recurrent;
mod rewrites;
mod running;
mod schedules;
mod sizes;
mod small_products;
#[path = "../../../crates/xpu-codegen/tests/compiler/spelt_out.rs"]
mod spelt_out;
mod state;
mod support;
mod variance;
mod views;
mod weights;

#[global_allocator]
static ALLOCATOR: xpu_tests::CountingHeap = xpu_tests::CountingHeap;

fn main() -> std::process::ExitCode {
    xpu_tests::run([
        accuracy::cases(),
        builds::cases(),
        footprint::cases(),
        conv_transpose::cases(),
        integer_products::cases(),
        layers::cases(),
        layouts::cases(),
        library::cases(),
        miscompiles::cases(),
        names::cases(),
        numerics::cases(),
        peaks::cases(),
        recurrent::cases(),
        rewrites::cases(),
        running::cases(),
        schedules::cases(),
        sizes::cases(),
        variance::cases(),
        state::cases(),
        small_products::cases(),
        operations::cases(),
        decoding::cases(),
        views::cases(),
        weights::cases(),
    ])
}
