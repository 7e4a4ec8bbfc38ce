//! What is particular to Level Zero. The other suites run on it as on any backend.

mod capture;
mod child;
mod compilers;
mod devices;
mod faults;
mod fills;
mod generations;
mod graphs;
mod interop;
mod memory;
mod offsets;
mod raw;
mod released_tuning;
mod shim;
mod streams;
mod transfers;
mod workload;

use std::process::ExitCode;

fn main() -> ExitCode {
    let scenarios = [
        capture::scenarios(),
        compilers::scenarios(),
        devices::scenarios(),
        faults::scenarios(),
        fills::scenarios(),
        generations::scenarios(),
        graphs::scenarios(),
        memory::scenarios(),
        offsets::scenarios(),
        released_tuning::scenarios(),
        streams::scenarios(),
        transfers::scenarios(),
    ]
    .concat();
    if let Some(status) = child::run_if_asked(&scenarios) {
        return status;
    }
    xpu_tests::run([
        capture::cases(),
        faults::cases(),
        fills::cases(),
        generations::cases(),
        graphs::cases(),
        interop::cases(),
        memory::cases(),
        offsets::cases(),
        streams::cases(),
        scenarios
            .into_iter()
            .filter_map(child::Scenario::into_case)
            .collect(),
    ])
}
