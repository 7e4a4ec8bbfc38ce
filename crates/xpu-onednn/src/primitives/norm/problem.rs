//! What a normalisation's builder collects.

use crate::desc::MemoryDesc;
use crate::desc::float_bits::FloatBits;
use crate::error::{Result, ensure};
use crate::runtime::args::Arg;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct NormProblem {
    pub src: MemoryDesc,
    pub dst: MemoryDesc,
    pub scale: Option<MemoryDesc>,
    pub shift: Option<MemoryDesc>,
    pub epsilon: FloatBits,
    /// Whether the mean is subtracted: true for layer norm, false for RMS norm.
    pub centred: bool,
}

impl NormProblem {
    /// The length of the last axis, along which it normalises.
    pub(super) fn length(&self) -> usize {
        self.src.dims()[self.src.rank() - 1]
    }

    /// Checks a scale or a shift, and resolves `any`.
    pub(super) fn resolve_scale_or_shift(
        &self,
        arg: Arg,
        desc: Option<&MemoryDesc>,
    ) -> Result<Option<MemoryDesc>> {
        let Some(desc) = desc else { return Ok(None) };
        let length = self.length();
        ensure!(
            desc.dims() == [length],
            "{arg} is {desc}, but must be a vector of {length}"
        );
        desc.or_tag("a").map(Some)
    }
}
