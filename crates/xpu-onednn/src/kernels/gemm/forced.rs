//! Lets tests run each tiling by name, whether or not any problem of their size would get it.
//!
//! A primitive's hidden `tilings` lists the names, and its builder's hidden `force_tiling` takes
//! one. Building then uses that tiling or fails: with `Unsupported` if the tiling is not for the
//! device or the types, and with `InvalidInput` if it is, but cannot run this shape or layout.

use super::family::Variant;
use super::tiling::Tiling;
use crate::error::Error;
use crate::framework::{Planned, Refusal, require};

/// A tiling's implementation, its name, and its `[m, n, k]`.
pub(crate) type Listed = (&'static str, String, [usize; 3]);

pub(crate) fn list(
    implementation: &'static str,
    variant: &'static dyn Variant,
    tilings: Vec<Tiling>,
) -> impl Iterator<Item = Listed> {
    tilings.into_iter().map(move |tiling| {
        (
            implementation,
            variant.tiling_name(&tiling),
            [tiling.m, tiling.n, tiling.k],
        )
    })
}

/// Plans an implementation while a tiling is forced. If the tiling `is_ours`, a refusal becomes an
/// error, so that no other implementation runs in its place.
pub(crate) fn plan(
    is_ours: bool,
    can_run: impl FnOnce() -> Planned<()>,
    plan: impl FnOnce() -> Planned,
) -> Planned {
    require!(is_ours, "another family's tiling is forced");
    can_run().map_err(|refusal| fatal(refusal, Error::unsupported))?;
    plan().map_err(|refusal| fatal(refusal, Error::invalid))
}

/// Refuses an implementation that has no tilings, while one is forced.
pub(crate) fn require_none(forced_tiling: Option<&str>) -> Planned<()> {
    require!(
        forced_tiling.is_none(),
        "no implementation that was tried has the forced tiling"
    );
    Ok(())
}

fn fatal(refusal: Refusal, error: fn(String) -> Error) -> Refusal {
    match refusal {
        Refusal::Unsuitable(reason) => Refusal::Failed(error(reason)),
        failed @ Refusal::Failed(_) => failed,
    }
}
