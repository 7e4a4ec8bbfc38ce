//! The project's commands.

mod api;
mod bindings;
mod ci;
mod environment;
mod hardware;
mod install;
mod package;
mod paths;
mod process;
mod profile;
mod programs;
mod soak;
mod wrappers;
mod xe;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser};

use crate::profile::Profile;

/// The project's commands.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Embed sentences with a real model; installs a CPU driver if there is no device
    Demo(PassedOn),
    /// Talk to a language model; installs a CPU driver if there is no device
    Chat(PassedOn),
    /// Inspect, run, time or test an ONNX model; installs a CPU driver if there is no device
    Onnx(PassedOn),
    /// List the devices, and why any backend or device was passed over
    Info,
    /// Run the benchmarks
    Bench(PassedOn),
    /// Compare primitives or random graphs with an independent reference, `wrappers` with PyTorch, `chat` with llama.cpp, or `onnx` with its node cases
    Check(PassedOn),
    /// Run a command under one driver profile, installing the driver if needed
    With {
        profile: Profile,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Run every lint and test, and the quicker tests again on every other profile
    Ci {
        /// Run only the tests, all of them, on only these profiles
        profiles: Vec<Profile>,
        /// Run the costly tests on every profile too, which takes about twice as long
        #[arg(long)]
        full: bool,
    },
    /// Run the tests and benchmarks on this machine's own devices, and write a report to send
    Hardware(hardware::Options),
    /// Run buffers, chat requests and ONNX models under injected faults, and fail if anything grows
    Soak {
        /// How long to run
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        minutes: u32,
    },
    /// Count what Intel's compiler makes of the benchmark's and the examples' kernels
    Xe(xe::Arguments),
    /// Check the order of the crates, and that no modules form a cycle
    Layering,
    /// Pack the crates, use each from outside the checkout, and check them for Windows
    Package,
    /// Regenerate the snapshots of the public API
    Api,
    /// Regenerate the Level Zero bindings
    Bindgen {
        /// Change nothing, and fail if the committed bindings differ
        #[arg(long)]
        check: bool,
    },
}

#[derive(Args)]
#[command(disable_help_flag = true)]
struct PassedOn {
    /// Passed to the program; try --help
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

fn main() -> ExitCode {
    // `cargo run` describes xtask's own package in these. Build scripts watch some of them, so
    // passing them on would rebuild crates whenever xtask and plain cargo take turns.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            // SAFETY: no other thread exists yet.
            unsafe { env::remove_var(name) };
        }
    }
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Demo(passed) => return programs::demo(&passed.arguments),
        Task::Chat(passed) => return programs::chat(&passed.arguments),
        Task::Onnx(passed) => return programs::onnx(&passed.arguments),
        Task::Check(passed) if passed.arguments == ["onnx"] => return programs::check_onnx(),
        Task::Info => return programs::info(),
        Task::Bench(passed) => return programs::bench(&passed.arguments),
        Task::Check(passed) if passed.arguments == ["wrappers"] => return wrappers::check(),
        Task::Check(passed) if passed.arguments.first().is_some_and(|name| name == "chat") => {
            return programs::check_chat(&passed.arguments[1..]);
        }
        Task::Check(passed) => return programs::check(&passed.arguments),
        Task::With { profile, command } => return programs::with(profile, &command),
        Task::Ci { profiles, full } => return ci::run(&profiles, full),
        Task::Hardware(options) => return hardware::run(&options),
        Task::Package => package::run()?,
        Task::Api => api::write(&api::build_lister()?)?,
        Task::Soak { minutes } => return soak::run(minutes),
        Task::Xe(arguments) => xe::run(&arguments)?,
        Task::Layering => ci::layering::check()?,
        Task::Bindgen { check: true } => bindings::check(&bindings::build_generator()?)?,
        Task::Bindgen { check: false } => bindings::write(&bindings::build_generator()?)?,
    }
    Ok(ExitCode::SUCCESS)
}
