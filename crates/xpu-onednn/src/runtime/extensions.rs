//! A device's OpenCL extensions, as oneDNN's bit mask.

use std::fmt;
use std::ops::BitOr;

use crate::runtime::engine::Engine;

/// Declares the extensions from rows of: bit in oneDNN's mask, constant, and name without `cl_`.
macro_rules! extensions {
    ($($bit:literal $constant:ident $name:literal,)*) => {
        impl Extensions {$(
            #[doc = concat!("`cl_", $name, "`")]
            pub const $constant: Self = Self(1 << $bit);
        )*}

        const NAMES: &[(Extensions, &str)] = &[$((Extensions::$constant, concat!("cl_", $name))),*];
    };
}

/// The OpenCL extensions that oneDNN's kernels ask about, as its bit mask.
///
/// ```
/// use xpu_onednn::{Engine, Extensions};
///
/// let half_arithmetic = Engine::current()?.extensions().contains(Extensions::KHR_FP16);
/// assert_eq!(Extensions::from_names("cl_khr_fp64 cl_khr_fp16").bits(), 0b11);
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Extensions(u64);

extensions! {
    0 KHR_FP16 "khr_fp16",
    1 KHR_FP64 "khr_fp64",
    2 KHR_GLOBAL_INT32_BASE_ATOMICS "khr_global_int32_base_atomics",
    3 KHR_GLOBAL_INT32_EXTENDED_ATOMICS "khr_global_int32_extended_atomics",
    4 KHR_INT64_BASE_ATOMICS "khr_int64_base_atomics",
    5 KHR_INT64_EXTENDED_ATOMICS "khr_int64_extended_atomics",
    6 KHR_LOCAL_INT32_BASE_ATOMICS "khr_local_int32_base_atomics",
    7 KHR_LOCAL_INT32_EXTENDED_ATOMICS "khr_local_int32_extended_atomics",
    8 EXT_FLOAT_ATOMICS "ext_float_atomics",
    16 INTEL_SUBGROUPS "intel_subgroups",
    17 INTEL_REQUIRED_SUBGROUP_SIZE "intel_required_subgroup_size",
    18 INTEL_SUBGROUPS_CHAR "intel_subgroups_char",
    19 INTEL_SUBGROUPS_SHORT "intel_subgroups_short",
    20 INTEL_SUBGROUPS_LONG "intel_subgroups_long",
    21 INTEL_SUBGROUP_LOCAL_BLOCK_IO "intel_subgroup_local_block_io",
    22 INTEL_DOT_ACCUMULATE "intel_dot_accumulate",
    23 INTEL_GLOBAL_FLOAT_ATOMICS "intel_global_float_atomics",
    24 INTEL_SUBGROUP_MATRIX_MULTIPLY_ACCUMULATE "intel_subgroup_matrix_multiply_accumulate",
    25 INTEL_SUBGROUP_SPLIT_MATRIX_MULTIPLY_ACCUMULATE "intel_subgroup_split_matrix_multiply_accumulate",
    26 INTEL_VARIABLE_EU_THREAD_COUNT "intel_variable_eu_thread_count",
    27 INTEL_UNIFIED_SHARED_MEMORY "intel_unified_shared_memory",
}

impl Extensions {
    fn matching(has: impl Fn(&str) -> bool) -> Self {
        NAMES
            .iter()
            .filter(|(_, name)| has(name))
            .fold(Self(0), |all, (one, _)| all | *one)
    }

    /// The mask of a list such as `CL_DEVICE_EXTENSIONS`. Only whole names match.
    pub fn from_names(names: &str) -> Self {
        Self::matching(|wanted| names.split_whitespace().any(|name| name == wanted))
    }

    /// The mask, with oneDNN's bit positions.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// Whether every extension of `other` is present.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// The names of the extensions present, in the order of their bits.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        NAMES
            .iter()
            .filter(move |(one, _)| self.contains(*one))
            .map(|(_, name)| *name)
    }
}

impl BitOr for Extensions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Debug for Extensions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.names()).finish()
    }
}

impl Engine {
    /// The extensions that the device itself reports. None is inferred from another.
    pub fn extensions(&self) -> Extensions {
        Extensions::matching(|name| {
            self.device()
                .is_some_and(|device| device.has_extension(name))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_match() {
        let mask = Extensions::from_names("cl_intel_subgroups_short\r\n xcl_khr_fp16 cl_khr_fp64x");
        assert_eq!(mask, Extensions::INTEL_SUBGROUPS_SHORT);
    }

    #[test]
    fn one_atomic_implies_no_other() {
        assert_eq!(
            Extensions::from_names("cl_khr_int64_base_atomics").bits(),
            1 << 4
        );
    }

    #[test]
    fn the_bits_are_onednns() {
        assert_eq!(Extensions::matching(|_| true).bits(), 0x0fff_01ff);
        assert_eq!(Engine::host().extensions().bits(), 0);
    }
}
