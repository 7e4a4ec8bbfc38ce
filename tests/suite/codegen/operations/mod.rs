//! Operations on bits, positions and order, against the host.

mod bits;
mod positions;
mod random;

use xpu_tests::Case;

pub(crate) fn cases() -> Vec<Case> {
    [bits::cases(), positions::cases(), random::cases()]
        .into_iter()
        .flatten()
        .collect()
}
