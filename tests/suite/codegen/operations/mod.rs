//! Single operations, against the host.

mod bits;
mod combining;
mod functions;
mod positions;
mod random;
mod refusals;
mod resampling;
mod windows;

use xpu_tests::Case;

pub(crate) fn cases() -> Vec<Case> {
    [
        bits::cases(),
        combining::cases(),
        functions::cases(),
        positions::cases(),
        resampling::cases(),
        windows::cases(),
        random::cases(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
