//! Not written yet.

use xpu_tests::Case;

pub(crate) fn cases() -> Vec<Case> {
    Vec::new()
}
