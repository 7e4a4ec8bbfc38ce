//! The `xpu-onnx` command.

mod bench;
mod build;
mod inspect;
mod npy;
mod numbers;
mod run;
mod settings;
mod test;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Runs ONNX models on Intel GPUs and any OpenCL device. ONEAPI_DEVICE_SELECTOR chooses the device.
#[derive(Parser)]
#[command(name = "xpu-onnx", version)]
enum Command {
    /// List a model's ports, its operators, everything that is unsupported, and its launches
    Inspect(inspect::Arguments),
    /// Build a model's kernels into the kernel cache, without running it
    Build(build::Arguments),
    /// Run a model on .npy files, and write its outputs as .npy files
    Run(run::Arguments),
    /// Time loading, compiling and running a model on random inputs, and list the costliest kernels
    Bench(bench::Arguments),
    /// Run folders in ONNX's test layout, and compare the results
    Test(test::Arguments),
}

fn main() -> ExitCode {
    let out: &mut dyn Write = &mut io::stdout();
    let succeeded = match Command::parse() {
        Command::Inspect(arguments) => inspect::inspect(&arguments, out),
        Command::Build(arguments) => build::build(&arguments, out).map(|()| true),
        Command::Run(arguments) => run::run(&arguments, out).map(|()| true),
        Command::Bench(arguments) => bench::bench(&arguments, out).map(|()| true),
        Command::Test(arguments) => test::test(&arguments, out),
    };
    let is_closed_pipe = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match succeeded {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        // The reader, such as `head`, has seen enough.
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => {}
        Err(error) => eprintln!("xpu-onnx: {error:#}"),
    }
    ExitCode::FAILURE
}
