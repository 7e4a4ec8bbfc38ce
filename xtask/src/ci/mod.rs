//! `cargo xtask ci`.

mod cycles;
mod jobs;
pub(crate) mod layering;
mod report;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{fs, thread};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::jobs::Job;
use self::report::Report;
use crate::environment::Environment;
use crate::process::{Artifact, Build, Run, cargo};
use crate::profile::Profile;
use crate::{api, bindings, install, paths, xe};

/// One selection for every cargo command, so that nothing compiles twice.
const EVERYTHING: &str = "--workspace --all-features --locked";

/// The profiles that are fast enough for a real model.
const MODEL_PROFILES: [Profile; 3] = [Profile::IntelCpu, Profile::Pocl, Profile::ZeShim];

/// Runs everything; or, if some profiles are named, only the tests on those.
pub(crate) fn run(only: &[Profile]) -> Result<ExitCode> {
    let mut report = Report::new();
    let scratch = fresh_scratch_folder()?;
    let build = thread::scope(|scope| {
        // Downloads overlap the build. What fails here fails again, and counts, where it is used.
        if only.is_empty() {
            scope.spawn(install::everything);
        }
        report.step("build", || {
            Build::run(&format!("{EVERYTHING} --all-targets"))
        })
    });
    let Some(build) = build else {
        return Ok(report.finish());
    };
    if only.is_empty() {
        lint(&mut report, &build);
    }

    let profiles = if only.is_empty() {
        Profile::value_variants()
    } else {
        only
    };
    // A profile without the twin shares a kernel cache with its sibling, which then builds only what
    // differs. It goes first, since it builds by the route that users of today's driver get.
    let mut profiles = profiles.to_vec();
    profiles.sort_by_key(|profile| profile.with_twin().is_none());
    let mut jobs = Vec::new();
    for &profile in &profiles {
        let set_up = || {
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
            profile.enter(&mut environment, Some(&build))?;
            Ok(environment)
        };
        let Some(environment) = report.step(&format!("set up {profile}"), set_up) else {
            continue;
        };
        if profile == Profile::IntelCpu {
            let doctests = cargo(&format!("test {EVERYTHING} --doc --no-fail-fast"));
            jobs.push(Job::new(profile, "doctests", doctests, &environment));
        }
        let tests = build
            .0
            .iter()
            .filter(|test| test.is_test && runs_on(test, profile));
        jobs.extend(tests.map(|test| Job::test(profile, test, &environment)));
    }

    let workers = thread::available_parallelism()?.get().min(4);
    let outcomes = jobs::run(jobs, workers, &scratch, &mut report);
    if only.is_empty() {
        // After the suites, which must find the kernel caches empty.
        report.step("xe", || xe::check(&build, &scratch));
    }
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

fn lint(report: &mut Report, build: &Build) {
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

/// Tests that do not depend on the driver run once.
fn runs_on(test: &Artifact, profile: Profile) -> bool {
    let is_of_shim = test
        .source
        .starts_with(paths::root().join("tests/ze-shim/tests"));
    test.is_suite()
        || profile == Profile::IntelCpu
        || (is_of_shim && matches!(profile, Profile::ZeShim | Profile::ZeShimOld))
        || (test.is_model() && MODEL_PROFILES.contains(&profile))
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
