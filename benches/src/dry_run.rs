//! `--dry-run`: each row queues its work once, on zeros, and nothing is checked, timed or compared.
//!
//! It is for a driver that builds kernels but executes nothing. `cargo xtask xe` learns in this way
//! which kernels each row runs.

use std::sync::atomic::{AtomicBool, Ordering};

static ENABLED: AtomicBool = AtomicBool::new(false);

pub(crate) fn enable() {
    ENABLED.store(true, Ordering::Relaxed);
    // A row that writes a random number into its source then finds its kernel in the cache.
    fastrand::seed(0);
}

pub(crate) fn is_enabled() -> bool {
    ENABLED.load(Ordering::Relaxed)
}
