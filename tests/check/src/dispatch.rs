//! `--dispatch` and `--plant`: which kernels a case runs.

use anyhow::{Context, Result, bail, ensure};
use xpu_onednn::Dispatch;

use crate::syntax::case::Case;

/// The emulated built-ins that can be given a wrong layout.
const PLANTABLE: [&str; 7] = [
    "DPAS",
    "READ",
    "READ_TRANSFORM",
    "READ_TRANSPOSE",
    "WRITE",
    "LOCAL_READ",
    "LOCAL_WRITE",
];

/// `None` leaves the choice to the library.
pub(crate) fn of(case: &Case) -> Result<Option<Dispatch>> {
    let planted = case.get("plant").map(|name| {
        let mut known = PLANTABLE.into_iter();
        (known.find(|known| known.eq_ignore_ascii_case(name)))
            .with_context(|| format!("--plant={name} is not one of {}", PLANTABLE.join(", ")))
    });
    let planted = planted.transpose()?;
    // A failed self-check would hide a wrong kernel behind the next implementation.
    let emulated = |lanes, blocks| Dispatch::Emulated {
        lanes,
        blocks,
        planted,
        self_check: false,
    };
    let dispatch = match case.word("dispatch", "default").as_str() {
        "xmx8" => return Ok(Some(emulated(8, false))),
        "xmx16" => return Ok(Some(emulated(16, false))),
        "xmx2d" => return Ok(Some(emulated(16, true))),
        "default" => None,
        "general" => Some(Dispatch::General),
        "gpu" => Some(Dispatch::Gpu),
        "cpu" => Some(Dispatch::Cpu),
        other => bail!("--dispatch={other} is not one of general, gpu, cpu, xmx8, xmx16, xmx2d"),
    };
    ensure!(
        planted.is_none(),
        "--plant needs --dispatch=xmx8, xmx16 or xmx2d"
    );
    Ok(dispatch)
}
