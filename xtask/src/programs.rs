//! The commands that set up an environment and then become another program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::environment::Environment;
use crate::process::{Build, Run, cargo};
use crate::profile::{self, Profile};
use crate::{install, paths};

pub(crate) fn with(profile: Profile, command: &[OsString]) -> Result<ExitCode> {
    let (program, arguments) = command.split_first().context("name a command after `--`")?;
    let mut environment = with_references(Environment::outside_profiles()?);
    profile.enter(&mut environment, None)?;
    environment
        .apply(Command::new(program).args(arguments))
        .hand_over()
}

pub(crate) fn info() -> Result<ExitCode> {
    cargo("run --quiet --package xpu-core --example info").hand_over()
}

pub(crate) fn demo(arguments: &[OsString]) -> Result<ExitCode> {
    on_a_device("xpu-embed", "dev", Environment::default())?
        .args(arguments)
        .hand_over()
}

pub(crate) fn chat(arguments: &[OsString]) -> Result<ExitCode> {
    on_a_device("xpu-chat", "release", Environment::default())?
        .args(arguments)
        .hand_over()
}

pub(crate) fn onnx(arguments: &[OsString]) -> Result<ExitCode> {
    on_a_device("xpu-onnx", "release", Environment::default())?
        .args(arguments)
        .hand_over()
}

pub(crate) fn check_onnx() -> Result<ExitCode> {
    onnx(&["test".into(), install::onnx_cases()?.join("node").into()])
}

/// Runs the script that compares the chat example with llama.cpp.
pub(crate) fn check_chat(arguments: &[OsString]) -> Result<ExitCode> {
    let (python, llama_cpp) = (install::python_with_gguf()?, install::llama_cpp()?);
    let mut environment = Environment::default();
    let measure = build_for_a_device("xpu-chat", "xpu-chat-measure", "release", &mut environment)?;
    environment
        .prepend("PATH", llama_cpp)?
        .apply(&mut Command::new(python))
        .arg(paths::root().join("examples/chat/scripts/against_llama_cpp.py"))
        .arg(measure)
        .arg(paths::target().join("gguf"))
        .args(arguments)
        .hand_over()
}

pub(crate) fn check(arguments: &[OsString]) -> Result<ExitCode> {
    let environment = with_references(Environment::default());
    on_a_device("xpu-check", "dev", environment)?
        .args(arguments)
        .hand_over()
}

pub(crate) fn bench(arguments: &[OsString]) -> Result<ExitCode> {
    let environment = with_references(Environment::default());
    on_a_device("xpu-bench", "release", environment)?
        .args(arguments)
        .hand_over()
}

/// Adds libdnnl, CLBlast and spirv-tools. Where they cannot be installed the system may have
/// them, and whatever needs one says so.
pub(crate) fn with_references(mut environment: Environment) -> Environment {
    // An enclosing profile has added them, behind its own libraries.
    if environment.is_in_profile() {
        return environment;
    }
    if let Err(error) = install::references().and_then(|to| environment.add_debian(&to).map(drop)) {
        eprintln!("xtask: going on with the system's libdnnl, CLBlast and spirv-tools: {error:#}");
    }
    environment
}

/// The command for the program that has its package's name, with a device to run on.
fn on_a_device(
    package: &str,
    cargo_profile: &str,
    mut environment: Environment,
) -> Result<Command> {
    let program = build_for_a_device(package, package, cargo_profile, &mut environment)?;
    let mut command = Command::new(program);
    environment.apply(&mut command);
    Ok(command)
}

/// Builds a program, and adds Intel's CPU runtime to `environment` if it would find no device.
fn build_for_a_device(
    package: &str,
    program: &str,
    cargo_profile: &str,
    environment: &mut Environment,
) -> Result<PathBuf> {
    // One build for both programs, so that xpu-core compiles once.
    let build = Build::run(&format!(
        "--profile {cargo_profile} --package {package} --bin {program} \
         --package xtask --features xtask/probe --bin count-devices"
    ))?;
    let has_device = |environment: &Environment| -> Result<bool> {
        let mut probe = Command::new(build.path("count-devices")?);
        // A selector that matches nothing is the user's to hear about, not a missing driver.
        Ok(environment
            .apply(&mut probe)
            .env_remove("ONEAPI_DEVICE_SELECTOR")
            .read()?
            != "0")
    };
    if !environment.is_in_profile() && !has_device(environment)? {
        eprintln!("xtask: no device found, so using Intel's OpenCL runtime for CPUs");
        profile::intel_cpu(environment).context(
            "no device, and no CPU runtime either. Install your GPU's Level Zero or OpenCL \
             driver, or PoCL (pocl-opencl-icd); docs/drivers.md has the steps",
        )?;
    }
    Ok(build.path(program)?.into())
}
