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
    let mut tests: Vec<_> = (build.0.iter())
        .filter(|test| test.is_test && runs_on(test, profile))
        .collect();
    // The last profile's longest job goes first, or one core would wait for it at the end.
    tests.sort_by_key(|test| test.name != "level_zero");
    let mut jobs = Vec::new();
    for test in tests {
        let job = || Job::test(profile, test, environment);
        match share(&test.name, profile, full) {
            Share::Whole => jobs.push(job()),
            Share::Brief => jobs.push(job().brief()),
            Share::Nothing => {}
        }
    }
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

/// How much of a test binary a profile runs.
enum Share {
    Whole,
    Brief,
    Nothing,
}

fn share(binary: &str, profile: Profile, full: bool) -> Share {
    match (profile, binary) {
        _ if full => Share::Whole,
        // These test the backends, which differ with every driver.
        (_, "core" | "level_zero") | (Profile::IntelCpu, _) => Share::Whole,
        // One of Intel's GPUs for each size of register.
        (Profile::CaptureBmg | Profile::CaptureBmgAlone, _) => Share::Whole,
        (Profile::CaptureDg2 | Profile::CaptureDg2Alone, _) => Share::Whole,
        (_, "conformance") if !profile.executes() => Share::Nothing,
        // They have the compiler of those two, and `xe` builds their own tilings.
        (Profile::CapturePtl | Profile::CapturePtlAlone, "onednn") => Share::Nothing,
        (Profile::CapturePvc | Profile::CapturePvcAlone, "onednn") => Share::Nothing,
        // It would build the same kernels as `ze-shim`, with the same compiler.
        (Profile::ZeShimOld, "onednn" | "codegen" | "conformance") => Share::Nothing,
        // The importer only writes graphs, and the suite `codegen` shows that PoCL runs those.
        (Profile::Pocl, "onnx") => Share::Nothing,
        _ => Share::Brief,
    }
}
