//! How a kernel reads one factor: the host side of `cl/loaders.cl`.

use crate::desc::MemoryDesc;
use crate::desc::data_type::DataType;
use crate::error::{Error, Result, ensure};
use crate::runtime::args::Arg;
use crate::runtime::program::Defines;

/// Reads a factor as it is stored, and converts it to the type that the kernel multiplies.
/// Each factor has its own, so factors of different types need no copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Loader {
    F32,
    F16,
    Bf16,
}

impl Loader {
    pub(crate) fn of(desc: &MemoryDesc) -> Result<Self> {
        match desc.data_type() {
            DataType::F32 => Ok(Self::F32),
            DataType::F16 => Ok(Self::F16),
            DataType::Bf16 => Ok(Self::Bf16),
            DataType::I32 | DataType::I8 | DataType::U8 | DataType::I4 | DataType::U4 => {
                Err(Error::invalid(format!("{desc} cannot be a factor")))
            }
        }
    }

    /// The type of the elements in memory.
    pub(crate) fn data_type(self) -> DataType {
        match self {
            Self::F32 => DataType::F32,
            Self::F16 => DataType::F16,
            Self::Bf16 => DataType::Bf16,
        }
    }

    /// The loader of the smallest type that holds the values of both exactly.
    pub(crate) fn common([a, b]: [Self; 2]) -> Self {
        if a == b { a } else { Self::F32 }
    }

    /// Defines `name`, such as `A_LOADER`, as this loader.
    pub(crate) fn define(self, defines: Defines, name: &str) -> Defines {
        let loader = match self {
            Self::F32 => "LOADER_F32",
            Self::F16 => "LOADER_F16",
            Self::Bf16 => "LOADER_BF16",
        };
        defines.set(name, loader)
    }
}

/// Refuses integer factors: sums are `f32`, which would not hold their products exactly.
pub(crate) fn check_floats<const N: usize>(factors: [(Arg, &MemoryDesc); N]) -> Result<()> {
    for (arg, desc) in factors {
        ensure!(
            desc.data_type().is_float(),
            "{arg} is {desc}, but must be f32, f16 or bf16"
        );
    }
    Ok(())
}
