//! `cargo xtask ci`.

mod coverage;
mod cycles;
mod jobs;
pub(crate) mod layering;
mod matrix;
mod report;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{fs, thread};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::report::Report;
use crate::environment::Environment;
use crate::process::{Build, EVERYTHING, Run, cargo};
use crate::profile::Profile;
use crate::{api, bindings, install, paths, xe};

/// Runs the lints and the tests; or, if some profiles are named, only the tests on those. Unless it
/// is `full` or names profiles, most of them run only the quicker cases.
pub(crate) fn run(only: &[Profile], full: bool) -> Result<ExitCode> {
    let report = Report::new();
    let scratch = fresh_scratch_folder()?;
    let only_tests = !only.is_empty();
    let build = thread::scope(|scope| {
        // Downloads overlap the build. What fails here fails again, and counts, where it is used.
        if !only_tests {
            scope.spawn(install::everything);
        }
        // `--all-targets` would also build each program that has no tests as an empty benchmark.
        report.step("build", || {
            Build::run(&format!("{EVERYTHING} --lib --bins --tests --examples"))
        })
    });
    let Some(build) = build else {
        return Ok(report.finish());
    };

    let mut profiles = match only_tests {
        true => only.to_vec(),
        false => Profile::value_variants().to_vec(),
    };
    // A profile without the twin shares a kernel cache with its sibling, which then builds only what
    // differs. It goes first, since it builds by the route that users of today's driver get.
    profiles.sort_by_key(|profile| profile.with_twin().is_none());
    let (mut capturing, mut executing) = (Vec::new(), Vec::new());
    for &profile in &profiles {
        let set_up = || environment(profile, &build, &scratch);
        if let Some(environment) = report.step(&format!("set up {profile}"), set_up) {
            let jobs = matrix::jobs(profile, &build, &environment, full || only_tests);
            match profile.executes() {
                true => executing.extend(jobs),
                false => capturing.extend(jobs),
            }
        }
    }

    // Each batch of jobs has a step beside it, so that no core idles while one of them ends.
    let workers = thread::available_parallelism()?.get().min(4);
    let run_beside = |jobs, step: &(dyn Fn() + Sync)| {
        thread::scope(|scope| {
            if !only_tests {
                scope.spawn(step);
            }
            jobs::run(jobs, workers, &scratch, &report)
        })
    };
    let mut outcomes = run_beside(capturing, &|| lint(&report, &build));
    // After the capture profiles, which must find the kernel caches empty.
    outcomes.extend(run_beside(executing, &|| {
        report.step("xe", || xe::check(&build, &scratch, full));
    }));
    report.step("coverage", || report.check_coverage());
    for profile in profiles {
        if !outcomes
            .iter()
            .any(|(on, tally)| *on == profile && tally.passed > 0)
        {
            report.fail(&profile.to_string(), "no test passed on this profile");
        }
    }
    Ok(report.finish())
}

fn environment(profile: Profile, build: &Build, scratch: &Path) -> Result<Environment> {
    let owner = profile.with_twin().unwrap_or(profile);
    let caches = scratch.join("cache").join(owner.to_string());
    let mut environment = Environment::outside_profiles()?;
    environment
        .add_debian(&install::references()?)?
        .remove("ONEAPI_DEVICE_SELECTOR")
        .set("XPU_ONNX_CASES", install::onnx_cases()?)
        .set("XPU_CACHE_DIR", caches.join("xpu"))
        .set("MESA_SHADER_CACHE_DIR", caches.join("mesa"))
        .set("POCL_CACHE_DIR", caches.join("pocl"));
    profile.enter(&mut environment, Some(build))?;
    Ok(environment)
}

fn lint(report: &Report, build: &Build) {
    report.step("rustfmt", || cargo("fmt --all --check").run());
    report.step("clippy", || {
        cargo(&format!(
            "clippy {EVERYTHING} --all-targets -- --deny warnings"
        ))
        .run()
    });
    report.step("rustdoc", || {
        cargo(&format!("doc {EVERYTHING} --no-deps"))
            .env("RUSTDOCFLAGS", "--deny warnings")
            .run()
    });
    report.step("layering", layering::check);
    report.step("suites", || every_suite_is_built(build));
    report.step("bindings", || bindings::check(build));
    report.step("public API", || api::check(build));
    report.step("python", lint_python);
}

fn lint_python() -> Result<()> {
    let tools = install::python_linters()?.join("bin");
    let lint = |tool: &str, arguments: &str| {
        let mut command = Command::new(tools.join(tool));
        command
            .args(arguments.split(' '))
            .current_dir(paths::root());
        command
            .env("RUFF_NO_CACHE", "true")
            .env("MYPY_CACHE_DIR", paths::target().join("mypy"));
        command
    };
    let files = lint("ruff", "check --show-files --extend-exclude target").read()?;
    let scripts: Vec<_> = files.lines().filter(|file| file.ends_with(".py")).collect();
    if scripts.is_empty() {
        return Ok(());
    }
    lint("ruff", "check").args(&scripts).run()?;
    lint("ruff", "format --check").args(&scripts).run()?;
    // The scripts import PyTorch and the like, which are too large to install for their types.
    lint("mypy", "--disallow-untyped-defs --ignore-missing-imports")
        .args(&scripts)
        .run()
}

/// A suite without its `[[test]]` entry would otherwise never run, and nobody would know.
fn every_suite_is_built(build: &Build) -> Result<()> {
    for entry in fs::read_dir(paths::root().join("tests/suite"))? {
        let suite = entry?.path();
        let is_built = build
            .0
            .iter()
            .any(|test| test.is_test && test.source.starts_with(&suite));
        ensure!(is_built, "no manifest lists {} as a test", suite.display());
    }
    Ok(())
}

/// For logs and kernel caches. It starts empty, so that every kernel is really built.
fn fresh_scratch_folder() -> Result<PathBuf> {
    let folder = paths::target().join("ci");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}
