//! The XMX kernels have run only in emulation, so a device must show that they work on it.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use xpu_core::Device;

use super::launch::Schedule;
use super::probe::Probe;
use super::tiling::Product;
use crate::desc::data_type::DataType;
use crate::error::Result;
use crate::framework::{Planned, Refusal, Target};
use crate::runtime::engine::Dispatch;
use crate::runtime::sync::lock;

/// Why each product that has been checked failed, or `None` where it passed.
type Verdicts = HashMap<(Device, Dispatch, DataType), Option<String>>;
static VERDICTS: LazyLock<Mutex<Verdicts>> = LazyLock::new(Mutex::default);

/// Compares `product` with the general kernel on first use, and refuses it if they differ.
pub(super) fn require_passed(target: &Target, product: Product, input: DataType) -> Planned<()> {
    let mut verdicts = lock(&VERDICTS);
    let verdict = verdicts.entry((target.device.clone(), target.dispatch, input)).or_insert_with(|| {
        let fault = match agrees(target, product, input) {
            Ok(true) => return None,
            Ok(false) => "its results differ from the general kernel's".to_owned(),
            Err(error) => error.to_string(),
        };
        tracing::warn!(device = target.device.name(), %input, "not using XMX, which failed its self-check: {fault}");
        Some(fault)
    });
    verdict.as_ref().map_or(Ok(()), |fault| {
        Err(Refusal::Unsuitable(format!(
            "it failed its self-check: {fault}"
        )))
    })
}

fn agrees(target: &Target, product: Product, input: DataType) -> Result<bool> {
    // Two tilings and orientations cover each factor's two layouts in local memory.
    for (tiling, along_k) in product
        .tilings()
        .into_iter()
        .zip([[true, false], [false, true]])
    {
        let extents = [1, tiling.m + 8, tiling.n + 8, 2 * tiling.k + 8];
        let probe = Probe::new(target, extents, along_k, [input, DataType::F32])?;
        let (schedule, expected) = (
            Schedule {
                tiling,
                tile: [tiling.m, tiling.n],
                splits: 1,
            },
            probe.results(None)?,
        );
        // A device that ran neither kernel would agree with itself.
        if expected.iter().all(|&x| x == expected[0]) || probe.results(Some(schedule))? != expected
        {
            return Ok(false);
        }
    }
    Ok(true)
}
