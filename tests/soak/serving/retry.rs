//! What a server does about an error: it tries again.

use anyhow::{Error, Result};
use xpu_core::{Priority, Stream};

use crate::faults::is_injected;

/// So many failures in a row are no bad luck: something stays broken.
const ATTEMPTS: usize = 50;

pub(crate) struct Retry {
    expects_faults: bool,
    errors: u64,
}

impl Retry {
    pub(crate) fn new(expects_faults: bool) -> Self {
        Self {
            expects_faults,
            errors: 0,
        }
    }

    pub(crate) fn never() -> Self {
        Self::new(false)
    }

    pub(crate) fn errors(&self) -> u64 {
        self.errors
    }

    /// Repeats `work` while it fails with an injected status. Any other error ends the run.
    pub(crate) fn run<T>(&mut self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        for _ in 1..ATTEMPTS {
            match work() {
                Err(error) if self.expects_faults && status(&error).is_some_and(is_injected) => {
                    self.errors += 1;
                }
                result => return result,
            }
        }
        work().map_err(|error| error.context(format!("it failed {ATTEMPTS} times in a row")))
    }
}

/// A thread with a stream of its own must replace that if it is poisoned.
pub(crate) fn renew(stream: &mut Stream) -> Result<()> {
    if stream.synchronize().is_err() {
        *stream = stream.device().dedicated_stream(Priority::Normal)?;
    }
    Ok(())
}

/// The driver's status, from the error of whichever layer reported it.
fn status(error: &Error) -> Option<&str> {
    let core = (error.downcast_ref::<xpu_core::Error>())
        .or_else(|| error.downcast_ref::<xpu_codegen::Error>()?.runtime())
        .or_else(|| error.downcast_ref::<xpu_onnx::Error>()?.runtime());
    core?.status()
}
