//! Floats as parts of cache keys.

use std::fmt;

/// An `f32` that compares and hashes by its bits. `f32` itself is neither `Eq` nor `Hash`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FloatBits(u32);

impl FloatBits {
    pub(crate) fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

impl From<f32> for FloatBits {
    fn from(value: f32) -> Self {
        Self(value.to_bits())
    }
}

impl fmt::Debug for FloatBits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}
