//! `cargo xtask soak`: the two soak programs, each on two profiles at once.

use std::process::{Command, ExitCode};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::environment::Environment;
use crate::process::{Build, Run};
use crate::profile::Profile;

/// A run that is this far over its time has hung.
const GRACE: Duration = Duration::from_secs(5 * 60);

pub(crate) fn run(minutes: u32) -> Result<ExitCode> {
    let build = Build::run(
        "--package xpu-tests --bin soak --example soak-serving --package ze-shim --lib",
    )?;
    let limit = Duration::from_secs(u64::from(minutes) * 60) + GRACE;
    let mut runs = Vec::new();
    for profile in [Profile::ZeShim, Profile::IntelCpu] {
        let mut environment = Environment::outside_profiles()?;
        profile.enter(&mut environment, Some(&build))?;
        for program in ["soak", "soak-serving"] {
            let mut command = Command::new(build.path(program)?);
            environment.apply(command.arg(minutes.to_string()));
            runs.push(move || {
                command
                    .run_within(limit)
                    .with_context(|| format!("{program} failed on {profile}"))
            });
        }
    }
    thread::scope(|scope| {
        let runs: Vec<_> = runs.into_iter().map(|run| scope.spawn(run)).collect();
        runs.into_iter()
            .try_for_each(|run| run.join().expect("waiting does not panic"))
    })?;
    Ok(ExitCode::SUCCESS)
}
