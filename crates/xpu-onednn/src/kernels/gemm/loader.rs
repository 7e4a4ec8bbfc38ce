//! How a kernel reads one factor: the host side of `cl/loaders.cl`.

use std::fmt;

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
    /// Only for a matmul's B, which is then read through `cl/packets.cl`.
    Quantized(Format),
}

/// What a kernel must know of quantised weights when it is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Format {
    pub codes: DataType,
    pub scales: DataType,
    pub zero_points: Option<DataType>,
    /// Whether the group is a multiple of 32, so that 16 bytes of codes never need two scales.
    pub whole_groups: bool,
}

impl Format {
    /// The format of weights that have these `scales`, and perhaps `zero_points`.
    pub(crate) fn of(
        weights: &MemoryDesc,
        scales: &MemoryDesc,
        zero_points: Option<&MemoryDesc>,
    ) -> Self {
        let rows = |desc: &MemoryDesc| desc.dims()[desc.rank() - 2];
        let is_whole =
            |desc: &MemoryDesc| rows(weights).is_multiple_of(rows(desc).saturating_mul(32));
        Self {
            codes: weights.data_type(),
            scales: scales.data_type(),
            zero_points: zero_points.map(MemoryDesc::data_type),
            whole_groups: is_whole(scales) && zero_points.is_none_or(is_whole),
        }
    }

    fn define(self, defines: Defines) -> Defines {
        let is_signed = matches!(self.codes, DataType::I4 | DataType::I8);
        let defines = defines
            .set("CODE_BITS", self.codes.size_in_bits())
            .flag("SIGNED_CODES", is_signed)
            .data_type("SCALE_TYPE", self.scales);
        match self.zero_points {
            Some(data_type) => defines.data_type("ZERO_POINT_TYPE", data_type),
            None => defines,
        }
    }
}

/// The types of the codes, the scales and any zero points, such as `u4/f16/f32`.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.codes, self.scales)?;
        self.zero_points.map_or(Ok(()), |it| write!(f, "/{it}"))
    }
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
            Self::Quantized(format) => format.codes,
        }
    }

    pub(crate) fn is_quantized(self) -> bool {
        matches!(self, Self::Quantized(_))
    }

    /// Names a pair of factors in tuning files and messages, such as `bf16` or `bf16*s4/f16`. Floats of
    /// two types count as `f32`.
    pub(super) fn name_of_pair([a, b]: [Self; 2]) -> String {
        match b {
            Self::Quantized(format) => format!("{}*{format}", a.data_type()),
            Self::F32 | Self::F16 | Self::Bf16 => Self::common([a, b]).data_type().to_string(),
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
            Self::Quantized(format) => return format.define(defines).set(name, "LOADER_QUANTIZED"),
        };
        defines.set(name, loader)
    }
}

/// Refuses integer factors where sums are `f32`, which would not hold them exactly.
pub(crate) fn check_floats<const N: usize>(factors: [(Arg, &MemoryDesc); N]) -> Result<()> {
    for (arg, desc) in factors {
        ensure!(
            desc.data_type().is_float(),
            "{arg} is {desc}, but must be f32, f16 or bf16"
        );
    }
    Ok(())
}
