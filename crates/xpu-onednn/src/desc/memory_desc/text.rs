//! Descriptors as text, for errors and verbose lines.

use std::fmt;

use super::MemoryDesc;

impl MemoryDesc {
    /// oneDNN's broadcast mask: a bit for each axis along which the tensor varies.
    pub(crate) fn mask(&self) -> usize {
        (0..self.rank())
            .filter(|&axis| self.dims()[axis] != 1)
            .map(|axis| 1 << axis)
            .sum()
    }

    /// As in a verbose line: `f32::blocked:aBcd16b::f0`.
    pub(crate) fn verbose(&self) -> String {
        let padded = if self.dims() == self.padded_dims() {
            ""
        } else {
            "p"
        };
        let offset = if self.offset() == 0 { "" } else { "0" };
        let (data_type, tag, strides) = (self.data_type(), self.tag(), self.unusual_strides());
        format!(
            "{data_type}:{padded}{offset}:blocked:{tag}:{}:f0",
            strides.unwrap_or_default()
        )
    }

    /// The strides as text, or `None` if the layout is dense, so that the tag alone describes it.
    fn unusual_strides(&self) -> Option<String> {
        let dense = self.0.parts.clone().laid_out(self.tag());
        (!dense.is_ok_and(|dense| dense == *self)).then(|| shape_text(self.strides()))
    }
}

/// Dimensions as benchdnn writes them: `2x3x4`.
pub(crate) fn shape_text(dims: &[usize]) -> String {
    dims.iter()
        .map(usize::to_string)
        .collect::<Vec<_>>()
        .join("x")
}

impl fmt::Display for MemoryDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ", shape_text(self.dims()), self.data_type())?;
        if self.is_any() {
            return f.write_str("any");
        }
        write!(f, "{}", self.tag())?;
        if let Some(strides) = self.unusual_strides() {
            write!(f, " strides {strides}")?;
        }
        if self.offset() != 0 {
            write!(f, " offset {}", self.offset())?;
        }
        Ok(())
    }
}

impl fmt::Debug for MemoryDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MemoryDesc({self})")
    }
}
