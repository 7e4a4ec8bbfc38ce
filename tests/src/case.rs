//! One test, and where it applies.

use std::sync::Arc;

use anyhow::Result;
use xpu_core::Device;

type Body = Arc<dyn Fn(&Device) -> Result<()> + Send + Sync>;
type Condition = (&'static str, fn(&Device) -> bool);

/// A test that runs once on each device, as `name::device`.
#[derive(Clone)]
pub struct Case {
    pub(crate) name: String,
    pub(crate) body: Body,
    pub(crate) needs: Vec<Condition>,
    pub(crate) known_faults: Vec<Condition>,
    pub(crate) large: bool,
    pub(crate) costly: bool,
    pub(crate) slow_to_simulate: bool,
    pub(crate) builds_only: bool,
}

impl Case {
    /// A case that applies to every device that executes.
    pub fn new(
        name: impl Into<String>,
        body: impl Fn(&Device) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (needs, known_faults) = (Vec::new(), Vec::new());
        Self {
            name: name.into(),
            body: Arc::new(body),
            needs,
            known_faults,
            large: false,
            costly: false,
            slow_to_simulate: false,
            builds_only: false,
        }
    }

    /// On a device that fails `has`, the case is listed as ignored for want of `what`.
    #[must_use]
    pub fn needs(mut self, what: &'static str, has: fn(&Device) -> bool) -> Self {
        self.needs.push((what, has));
        self
    }

    /// On a device that passes `affects`, the case must fail, so that a mended driver is noticed.
    #[must_use]
    pub fn known_fault(mut self, why: &'static str, affects: fn(&Device) -> bool) -> Self {
        self.known_faults.push((why, affects));
        self
    }

    /// Too much work for a device that [`is_slow`](crate::is_slow).
    #[must_use]
    pub fn large(self) -> Self {
        Self {
            large: true,
            ..self
        }
    }

    /// Takes seconds on a driver that compiles, so a [brief](crate::is_brief) run leaves it out there.
    #[must_use]
    pub fn costly(self) -> Self {
        Self {
            costly: true,
            ..self
        }
    }

    /// Takes many seconds on Oclgrind, so a [brief](crate::is_brief) run leaves it out there.
    #[must_use]
    pub fn slow_to_simulate(self) -> Self {
        Self {
            slow_to_simulate: true,
            ..self
        }
    }

    /// Needs no results, or checks them only if [`executes`](crate::executes), and so also runs
    /// under the capture profiles.
    #[must_use]
    pub fn builds_only(self) -> Self {
        Self {
            builds_only: true,
            ..self
        }
    }
}

impl std::fmt::Debug for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Case").field(&self.name).finish()
    }
}

/// A `Vec<Case>` of functions, each named `module::function`, with optional settings:
/// `cases![copies, soaks.large()]`.
#[macro_export]
macro_rules! cases {
    ($($function:ident $(.$setting:ident($($argument:expr),*))*),* $(,)?) => {
        vec![$(
            $crate::Case::new(
                match module_path!().split_once("::") {
                    Some((_, module)) => format!("{module}::{}", stringify!($function)),
                    None => stringify!($function).to_owned(),
                },
                $function,
            )$(.$setting($($argument),*))*
        ),*]
    };
}
