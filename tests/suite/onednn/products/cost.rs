//! Keeps the cases that build many programs off the profiles where that takes minutes.

use xpu_tests::{Case, profile};

pub(super) trait Cost {
    /// Leaves the case out under `pocl` and `rusticl`, whose compilers are slow, and under the shim,
    /// whose compiler is `intel-cpu`'s. The conformance checks still cover these primitives there.
    fn many_builds(self) -> Self;
}

impl Cost for Case {
    fn many_builds(self) -> Self {
        self.needs("a profile with time for many builds", |_| {
            !profile().is_some_and(|name| {
                name == "pocl" || name == "rusticl" || name.starts_with("ze-shim")
            })
        })
    }
}
