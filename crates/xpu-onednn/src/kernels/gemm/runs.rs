//! Keeps long sums accurate.
//!
//! Adding a million like terms to one `f32` loses up to 1%, because each addition rounds the same
//! way. So a kernel that is built with `RUN_K` adds only that many terms in a row, a run, and then
//! carries their sum into a second accumulator: see `CARRY` in `cl/sum.cl`. That takes time and
//! registers, so short sums get a kernel without it.
//!
//! The bounds in `docs/primitives.md` follow from these numbers.

use crate::runtime::program::Defines;

/// The terms in a run. It is a power of two, and a multiple of every step of a main loop.
pub(super) const RUN_K: usize = 512;
/// The longest sum that multiply-adds take without runs.
pub(crate) const PLAIN_SUM_LIMIT: usize = 4096;
/// The same for matrix instructions. They finish a run so soon that carrying costs much more of
/// their time, and their 16-bit factors are themselves far less exact than such a sum.
pub(super) const MATRIX_PLAIN_SUM_LIMIT: usize = 32768;

/// Sets `RUN_K` for sums of `terms`. It is 0, for no runs, if they are at most `limit`.
pub(crate) fn define(defines: Defines, terms: usize, limit: usize) -> Defines {
    defines.set("RUN_K", if terms > limit { RUN_K } else { 0 })
}
