//! Operations on bits, positions and order, against the host.

mod bits;

use xpu_tests::Case;

pub(crate) fn cases() -> Vec<Case> {
    [bits::cases()].into_iter().flatten().collect()
}
