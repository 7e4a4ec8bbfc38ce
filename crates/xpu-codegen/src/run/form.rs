//! Checks a buffer that the caller gives a run against the tensor that it is for.

use xpu_core::{Device, View};

use super::bound::Extent;
use crate::dtype::{DataType, Element};
use crate::error::{Error, Result, shorten};
use crate::graph::node::Port;

/// What the caller's type says of the elements that it gives a run.
#[derive(Clone, Copy, Debug)]
pub(super) struct Form<'a> {
    pub stored_as: DataType,
    /// A buffer has none, and need only be of the right length.
    pub shape: Option<&'a [usize]>,
}

impl Form<'_> {
    pub(super) fn of_buffer<T: Element>() -> Self {
        Self {
            stored_as: T::DATA_TYPE,
            shape: None,
        }
    }

    /// Checks that `bytes` can be the tensor of `port`. `kind` is what messages call that.
    pub(super) fn check(
        self,
        kind: &str,
        bytes: View<'_, u8>,
        port: &Port,
        extent: &Extent,
        device: &Device,
    ) -> Result<()> {
        let (dtype, width) = (self.stored_as, self.stored_as.size_in_bytes());
        let problem = if dtype != port.dtype.stored_as() {
            format!(
                "needs a buffer of {}, not of {dtype}",
                port.dtype.stored_as()
            )
        } else if let Some(shape) = self.shape.filter(|&shape| shape != extent.shape) {
            format!("has shape {:?}, not {shape:?}", extent.shape)
        } else if bytes.len() != extent.bytes {
            let (needed, len) = (extent.bytes / width, bytes.len() / width);
            format!(
                "has shape {:?} and needs {needed} elements, not {len}",
                extent.shape
            )
        } else if bytes.device() != device {
            format!(
                "is on {}, but the graph was compiled for {device}",
                bytes.device()
            )
        } else {
            return Ok(());
        };
        Err(Error::input(format!(
            "{kind} {:?} {problem}",
            shorten(&port.name)
        )))
    }
}
