//! Compares a variant with the general kernel on its first use on a device. It is for kernels that
//! CI cannot run on the hardware that they are written for.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use xpu_core::Device;

use super::family::{SelfCheck, Variant};
use super::loader::Loader;
use super::probe::Probe;
use super::schedule::Schedule;
use crate::desc::data_type::DataType;
use crate::error::Result;
use crate::framework::{Planned, Refusal, Target};
use crate::runtime::engine::Dispatch;
use crate::runtime::sync::lock;

/// Why each variant that has been checked failed, or `None` where it passed.
type Verdicts = HashMap<(Device, Dispatch, &'static dyn Variant, [Loader; 2]), Option<String>>;
static VERDICTS: LazyLock<Mutex<Verdicts>> = LazyLock::new(Mutex::default);

/// Runs the variant's checks unless they have run, and refuses it if one failed.
pub(super) fn require_passed(
    target: &Target,
    variant: &'static dyn Variant,
    loaders: [Loader; 2],
) -> Planned<()> {
    let checks = variant.self_checks(target);
    if checks.is_empty() {
        return Ok(());
    }
    let mut verdicts = lock(&VERDICTS);
    let key = (target.device.clone(), target.dispatch, variant, loaders);
    let verdict = verdicts.entry(key).or_insert_with(|| {
        let fault = match all_agree(target, variant, loaders, &checks) {
            Ok(true) => return None,
            Ok(false) => "its results differ from the general kernel's".to_owned(),
            Err(error) => error.to_string(),
        };
        let (device, name) = (target.device.name(), variant.name());
        tracing::warn!(
            device,
            ?loaders,
            "not using {name}, which failed its self-check: {fault}"
        );
        Some(fault)
    });
    verdict.as_ref().map_or(Ok(()), |fault| {
        Err(Refusal::Unsuitable(format!(
            "it failed its self-check: {fault}"
        )))
    })
}

fn all_agree(
    target: &Target,
    variant: &'static dyn Variant,
    loaders: [Loader; 2],
    checks: &[SelfCheck],
) -> Result<bool> {
    for &SelfCheck { tiling, along_k } in checks {
        let extents = [1, tiling.m + 8, tiling.n + 8, 2 * tiling.k + 8];
        let probe = Probe::new(target, extents, along_k, loaders, DataType::F32)?;
        let expected = probe.results(None)?;
        // A driver that runs nothing leaves both results as zeros, which would agree.
        let nothing_ran = expected.iter().all(|&x| x == expected[0]);
        let kernel = (variant, Schedule::whole_tiles(tiling, 1));
        if nothing_ran || probe.results(Some(kernel))? != expected {
            return Ok(false);
        }
    }
    Ok(true)
}
