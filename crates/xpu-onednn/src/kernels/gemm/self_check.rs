//! Lets a kernel be used only once it has got a small problem right on the device. It is for kernels
//! that CI cannot run on the hardware that they are written for.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use xpu_core::{Device, ErrorKind};

use super::family::Variant;
use crate::error::Result;
use crate::framework::{Planned, Refusal, Target};
use crate::runtime::engine::Dispatch;
use crate::runtime::sync::lock;
use crate::runtime::verbose::{self, Topics};

/// What is known of one variant's kernels for one purpose, on one device.
#[derive(Default)]
struct Record {
    /// Why each kernel that has been checked failed, or `None` where it passed.
    verdicts: HashMap<String, Option<String>>,
    /// The first that gave wrong results. Its relatives are then not trusted either.
    wrong: Option<String>,
}

type Records = HashMap<(Device, Dispatch, &'static dyn Variant, &'static str), Record>;
static RECORDS: LazyLock<Mutex<Records>> = LazyLock::new(Mutex::default);

/// Refuses the `variant`'s kernel of this `description`, unless it passes `is_right`, or has passed
/// before. `purpose` says which of its programs the kernel is from, such as `attention`.
pub(crate) fn require_passed(
    target: &Target,
    (variant, purpose): (&'static dyn Variant, &'static str),
    description: impl FnOnce() -> String,
    is_right: impl FnOnce() -> Result<bool>,
) -> Planned<()> {
    if !variant.needs_self_check() || !target.runs_self_checks() {
        return Ok(());
    }
    let refuse = |fault: &str| Refusal::Unsuitable(format!("it failed its self-check: {fault}"));
    let mut records = lock(&RECORDS);
    let key = (target.device.clone(), target.dispatch, variant, purpose);
    let (record, kernel) = (records.entry(key).or_default(), description());
    if let Some(wrong) = &record.wrong {
        return Err(refuse(&format!("{wrong} gave wrong results")));
    }
    if !record.verdicts.contains_key(&kernel) {
        let fault = match is_right() {
            Ok(true) => None,
            Ok(false) => {
                record.wrong = Some(kernel.clone());
                Some("its results are wrong".to_owned())
            }
            // That says nothing about the kernel, so a later problem checks it again.
            Err(error)
                if error
                    .runtime()
                    .is_some_and(|cause| cause.kind() == ErrorKind::OutOfMemory) =>
            {
                return Err(refuse(&error.to_string()));
            }
            Err(error) => Some(error.to_string()),
        };
        report(target, &format!("{purpose} {kernel}"), fault.as_deref());
        record.verdicts.insert(kernel.clone(), fault);
    }
    let fault = record.verdicts.get(&kernel).and_then(Option::as_deref);
    fault.map_or(Ok(()), |fault| Err(refuse(fault)))
}

fn report(target: &Target, kernel: &str, fault: Option<&str>) {
    if let Some(fault) = fault {
        let device = target.device.name();
        tracing::warn!(
            device,
            "not using {kernel}, which failed its self-check: {fault}"
        );
    }
    if verbose::enabled(Topics::EXEC) {
        let outcome = fault.map_or("passed".to_owned(), |fault| {
            format!("failed,{}", fault.replace('\n', " "))
        });
        verbose::print(format_args!("self-check,{kernel},{outcome}"));
    }
}
