//! Turns cases into trials, one for each device.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Failed, Trial};
use xpu_core::Device;

use crate::case::Case;

/// The driver profile that `cargo xtask with` has set up.
pub fn profile() -> Option<String> {
    std::env::var("XPU_TEST_PROFILE").ok()
}

/// False under the capture profiles, where Intel's driver takes every call and runs nothing.
pub fn executes() -> bool {
    !profile().is_some_and(|name| name.starts_with("capture"))
}

/// Whether a device has time only for small problems: Oclgrind interprets kernels, and the `rusticl`
/// profile has llvmpipe compile them without optimising.
pub fn is_slow(device: &Device) -> bool {
    is_simulator(device) || device.name().starts_with("llvmpipe")
}

fn is_simulator(device: &Device) -> bool {
    device.properties().platform.contains("Oclgrind")
}

/// Whether `cargo xtask ci` asks for only the quick cases, since another profile runs them all.
pub fn is_brief() -> bool {
    std::env::var_os("XPU_TEST_BRIEF").is_some()
}

/// What `device` or this run lacks for `case`.
fn unmet_need(case: &Case, device: &Device) -> Option<&'static str> {
    if let Some((what, _)) = case.needs.iter().find(|(_, has)| !has(device)) {
        return Some(what);
    }
    if case.large && is_slow(device) {
        return Some("a real device");
    }
    let takes_long = match is_simulator(device) {
        true => case.slow_to_simulate,
        false => case.costly,
    };
    // A profile's further devices are copies of its first. A case for two still finds them.
    let is_repeat = device.index() != Some(0);
    (is_brief() && (takes_long || is_repeat)).then_some("`cargo xtask ci --full`")
}

/// Runs the cases on the selected devices, one at a time unless `--test-threads` says otherwise:
/// they share each device's allocator and streams.
///
/// Without a device the suite fails, rather than passing with nothing tested.
pub fn run(groups: impl IntoIterator<Item = Vec<Case>>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(1);
    let trials = match Device::all() {
        Ok(devices) => {
            let cases = groups
                .into_iter()
                .flatten()
                .filter(|case| executes() || case.builds_only);
            cases
                .flat_map(|case| {
                    devices
                        .iter()
                        .map(move |device| trial(case.clone(), device.clone()))
                })
                .collect()
        }
        Err(error) => vec![Trial::test("a_device_exists", move || Err(error.into()))],
    };
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn trial(case: Case, device: Device) -> Trial {
    let words = device
        .name()
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let label = words
        .take(3)
        .collect::<Vec<_>>()
        .join("_")
        .to_ascii_lowercase();
    let name = format!("{}::{label}_{}", case.name, device.global_index());

    if let Some(what) = unmet_need(&case, &device) {
        let unmet = move || Err(format!("the case needs {what}").into());
        return Trial::test(format!("{name} (needs {what})"), unmet).with_ignored_flag(true);
    }

    let fault = case
        .known_faults
        .iter()
        .find(|(_, affects)| affects(&device))
        .map(|(why, _)| *why);
    Trial::test(name, move || {
        let _current = device.guard();
        let Some(why) = fault else {
            return (case.body)(&device).map_err(|error| Failed::from(format!("{error:#}")));
        };
        match catch_unwind(AssertUnwindSafe(|| (case.body)(&device))) {
            Ok(Ok(())) => Err(format!("passed, despite the known fault: {why}").into()),
            _ => Ok(()),
        }
    })
}
