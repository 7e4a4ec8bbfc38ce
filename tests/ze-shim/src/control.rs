//! What tests can ask of the shim itself.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

use crate::call::{LEDGER, OWNER};
use crate::engine;
use crate::settings::{Fault, SETTINGS, refuse};

fn counters() -> BTreeMap<String, u64> {
    let live = engine::lock().objects.census(None);
    let ledger = LEDGER.lock().unwrap();
    let mut counters = BTreeMap::from([
        ("lost".to_owned(), u64::from(engine::is_lost())),
        ("work_groups".to_owned(), ledger.work_groups),
        ("kept_patterns".to_owned(), ledger.kept_patterns),
        ("offloading_lists".to_owned(), ledger.offloading_lists),
    ]);
    for (group, counts) in [
        ("calls", &ledger.calls),
        ("faults", &ledger.faults),
        ("violations", &ledger.violations),
        ("live", &live),
    ] {
        counters.insert(group.to_owned(), counts.values().sum());
        counters.extend(
            counts
                .iter()
                .map(|(name, &count)| (format!("{group}.{name}"), count)),
        );
    }
    counters
}

/// Reads a counter by the name that it has in the report. One that never counted is 0.
///
/// # Safety
///
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zeShimCount(name: *const c_char) -> u64 {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let counters = counters();
    if !name
        .split('.')
        .next()
        .is_some_and(|group| counters.contains_key(group))
    {
        refuse(&format!("there is no counter {name:?}"));
    }
    counters.get(&*name).copied().unwrap_or(0)
}

/// Replaces `ZE_SHIM_FAIL`, counting from now. An empty string disarms it.
///
/// # Safety
///
/// `fault` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn zeShimFail(fault: *const c_char) {
    // SAFETY: the caller passes a C string.
    let text = unsafe { CStr::from_ptr(fault) }.to_string_lossy();
    let fault = Fault::parse(&text);
    if fault.is_none() && !text.is_empty() {
        refuse(&format!(
            "zeShimFail got {text:?}; expected {}",
            Fault::SYNTAX
        ));
    }
    LEDGER.lock().unwrap().armed = fault;
}

/// Stops the device and writes the report when the process exits. Handlers run last to first, so
/// call this again after loading a library that has to outlast the device.
pub(crate) fn stop_at_exit() {
    extern "C" fn stop() {
        if *OWNER != std::process::id() {
            return;
        }
        engine::stop();
        if let Some(path) = &SETTINGS.report {
            let line = |(name, count)| format!("{name}={count}\n");
            let text: String = counters().into_iter().map(line).collect();
            if let Err(error) = std::fs::write(path, text) {
                refuse(&format!("cannot write {}: {error}", path.display()));
            }
        }
    }
    // SAFETY: the library is never unloaded, so the handler stays valid.
    unsafe { libc::atexit(stop) };
}
