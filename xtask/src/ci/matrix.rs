//! Which tests run on which profile, and where only the quicker ones do.

use super::jobs::Job;
use crate::environment::Environment;
use crate::paths;
use crate::process::{Artifact, Build, EVERYTHING, cargo};
use crate::profile::Profile;

/// The profiles that are fast enough for a real model.
const MODEL_PROFILES: [Profile; 3] = [Profile::IntelCpu, Profile::Pocl, Profile::ZeShim];

/// With `full`, each job runs all its cases.
pub(super) fn jobs(
    profile: Profile,
    build: &Build,
    environment: &Environment,
    full: bool,
) -> Vec<Job> {
    let tests = build
        .0
        .iter()
        .filter(|test| test.is_test && runs_on(test, profile));
    let mut jobs: Vec<_> = tests
        .map(|test| {
            let job = Job::test(profile, test, environment);
            match full || is_always_whole(&test.name, profile) {
                true => job,
                false => job.brief(),
            }
        })
        .collect();
    if profile == Profile::IntelCpu {
        let doctests = cargo(&format!("test {EVERYTHING} --doc --no-fail-fast"));
        jobs.push(Job::new(profile, "doctests", doctests, environment));
    }
    jobs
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

fn is_always_whole(suite: &str, profile: Profile) -> bool {
    match (profile, suite) {
        // These test the backends, which differ with every driver.
        (_, "core" | "level_zero") => true,
        (Profile::IntelCpu, _) => true,
        // The test driver poses as a GPU, for which other kernels are generated than for a CPU.
        (Profile::ZeShim, "codegen") => true,
        // One of Intel's GPUs for each size of register.
        (Profile::CaptureBmg | Profile::CaptureBmgAlone, _) => true,
        (Profile::CaptureDg2 | Profile::CaptureDg2Alone, _) => true,
        _ => false,
    }
}
