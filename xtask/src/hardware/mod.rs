//! `cargo xtask hardware`: the tests and benchmarks on this machine's own devices, as one report.
//!
//! A driver may crash or hang, and a reset GPU fails all that its process does afterwards. So each
//! case and each benchmark is a process of its own, with a time limit.

mod benchmarks;
mod cases;
mod findings;
mod machine;
mod markdown;
mod programs;
mod report;
mod session;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod watch;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use self::findings::Section;
use self::programs::Programs;
use self::session::Session;
use crate::environment::Environment;
use crate::paths;

#[derive(Args)]
pub(crate) struct Options {
    /// Run only the cases and benchmarks whose names contain one of these. The peaks always run
    #[arg(value_delimiter = ',')]
    filter: Vec<String>,
    /// The seconds after which a case or a benchmark counts as hung
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Build nothing, and run `example-info`, `xpu-bench` and `tests/*` from this folder
    #[arg(long, value_name = "FOLDER")]
    binaries: Option<PathBuf>,
    /// Where to write report.md and the logs [default: target/hardware]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let (programs, environment) = match &options.binaries {
        Some(folder) => (Programs::in_folder(folder)?, Environment::default()),
        None => (
            Programs::Built,
            crate::programs::with_references(Environment::default()),
        ),
    };
    let output = options.output.clone();
    let mut session = Session::new(
        &output.unwrap_or_else(|| paths::target().join("hardware")),
        environment,
        &options.filter,
        Duration::from_secs(options.limit.into()),
    )?;
    println!("The report grows in {}", session.report_path().display());
    survey(&programs, &mut session)?;
    println!(
        "\n{}\nPlease attach {} to an issue.",
        report::summary(&session.findings),
        session.report_path().display()
    );
    Ok(match session.findings.has_faults() {
        true => ExitCode::FAILURE,
        false => ExitCode::SUCCESS,
    })
}

/// Fails only if the report or a log cannot be written.
fn survey(programs: &Programs, session: &mut Session) -> Result<()> {
    if has_devices(programs, session)? {
        let suites = programs.suites(session)?;
        let bench = programs.bench(session)?;
        for suite in &suites {
            cases::run(suite, session)?;
        }
        if let Some(bench) = bench {
            benchmarks::run(&bench, session)?;
        }
        session.note_an_idle_filter();
    }
    session.finish()
}

fn has_devices(programs: &Programs, session: &mut Session) -> Result<bool> {
    let Some(info) = programs.info(session)? else {
        return Ok(false);
    };
    let run = session.watch("devices", &mut Command::new(info))?;
    print!("{}{}", run.output, run.errors);
    session.findings.devices.clone_from(&run.output);
    let has_devices = run.succeeded();
    session.record(Section::SetUp, "listing the devices", run.into_verdict())?;
    Ok(has_devices)
}
