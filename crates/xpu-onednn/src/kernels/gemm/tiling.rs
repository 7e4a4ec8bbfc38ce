//! Inner products, and the tile shapes that each is built with.

use std::fmt;

use xpu_core::Kernel;

use crate::desc::data_type::DataType;
use crate::framework::{Planned, Target, require};
use crate::runtime::engine::Dispatch;
use crate::runtime::program::{Defines, Source};

/// The instruction that multiplies: one of `cl/product_*.cl`, or `cl/skinny.cl`'s own loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Product {
    Fma,
    Mma,
    Xmx { lanes: usize },
    Cpu { lanes: usize },
    Skinny { chunk: usize },
}

impl Product {
    /// The product that runs on every device, for every type.
    pub(crate) fn portable(target: &Target) -> Self {
        if target.is_gpu() {
            return Self::Fma;
        }
        Self::Cpu {
            lanes: target.architecture.cpu_lanes.max(8),
        }
    }

    pub(crate) fn skinny(target: &Target, input: DataType) -> Self {
        Self::Skinny {
            chunk: if target.is_gpu() {
                target.architecture.gpu_vector_bytes / input.size_in_bytes()
            } else {
                8
            },
        }
    }

    /// The elements in one load.
    pub(crate) fn chunk(self) -> usize {
        match self {
            Self::Fma => 4,
            Self::Skinny { chunk } => chunk,
            _ => 8,
        }
    }

    /// Whether to copy a B that lies along k to the other orientation first. The FMA product
    /// transposes such a tile on every load, which costs a fifth of its speed.
    pub(crate) fn gains_by_transposing_b(self, [m, n, k]: [usize; 3]) -> bool {
        self == Self::Fma
            && m >= 1024
            && n >= 64
            && m.saturating_mul(n).saturating_mul(k) >= 1 << 30
    }

    pub(crate) fn is_matrix_instruction(self) -> bool {
        matches!(self, Self::Mma | Self::Xmx { .. })
    }

    /// The shapes to choose among. The last asks the least of a device.
    pub(super) fn tilings(self) -> Vec<Tiling> {
        let tiling = |tile, stages, parts, speed, resident| Tiling {
            speed,
            resident,
            ..self.tiling(tile, stages, parts)
        };
        match self {
            Self::Fma => vec![
                tiling([64, 128, 16], 2, [8, 16], 370, 3),
                tiling([128, 64, 16], 2, [16, 8], 360, 3),
                tiling([64, 64, 16], 2, [8, 8], 340, 6),
                tiling([16, 64, 16], 2, [4, 16], 200, 12),
                tiling([32, 32, 16], 2, [8, 8], 210, 12),
            ],
            Self::Mma => vec![
                tiling([128, 256, 64], 3, [2, 4], 4030, 1),
                tiling([128, 128, 64], 3, [2, 2], 3960, 2),
                tiling([64, 128, 32], 4, [2, 2], 3060, 2),
                tiling([64, 64, 64], 3, [2, 2], 2400, 2),
                tiling([16, 128, 64], 4, [1, 4], 1400, 2),
                tiling([32, 32, 128], 3, [2, 2], 1350, 1),
            ],
            Self::Xmx { lanes: 8 } => {
                vec![
                    tiling([128, 64, 32], 2, [8, 4], 2000, 2),
                    tiling([32, 32, 32], 2, [4, 2], 1000, 8),
                ]
            }
            Self::Xmx { .. } => {
                vec![
                    tiling([128, 128, 32], 2, [8, 4], 4000, 2),
                    tiling([32, 32, 32], 2, [4, 2], 1000, 8),
                ]
            }
            Self::Cpu { .. } => vec![self.tiling([192, 256, 128], 1, [1, 1])],
            Self::Skinny { .. } => Vec::new(),
        }
    }

    pub(crate) fn tiling(self, [m, n, k]: [usize; 3], stages: usize, parts: [usize; 2]) -> Tiling {
        Tiling {
            product: self,
            m,
            n,
            k,
            stages,
            parts,
            speed: 1,
            resident: 1,
        }
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fma => f.write_str("fma"),
            Self::Mma => f.write_str("mma"),
            Self::Xmx { lanes } => write!(f, "xmx{lanes}"),
            Self::Cpu { lanes } => write!(f, "cpu{lanes}"),
            Self::Skinny { .. } => f.write_str("skinny"),
        }
    }
}

/// What one work-group multiplies at a time, and how it shares that out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tiling {
    pub product: Product,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub stages: usize,
    /// The grid of work-items, warps or sub-groups over the tile.
    pub parts: [usize; 2],
    /// Roughly the GFLOP/s of a core that holds `resident` groups. Only ratios matter much.
    pub speed: usize,
    pub resident: usize,
}

impl Tiling {
    pub(crate) fn group_size(&self) -> usize {
        let part = match self.product {
            Product::Mma => 32,
            Product::Xmx { lanes } => lanes,
            _ => 1,
        };
        self.parts[0] * self.parts[1] * part
    }

    /// Whether the device has room for a group that uses `local_bytes`.
    pub(crate) fn fits(&self, target: &Target, local_bytes: usize) -> bool {
        let available = match self.product {
            Product::Cpu { .. } => return true,
            Product::Mma => target.architecture.static_local_memory,
            _ => target.architecture.local_memory,
        };
        local_bytes as u64 <= available && self.group_size() <= target.architecture.max_group_size
    }

    /// The local memory of `cl/gemm.cl`.
    pub(crate) fn stage_bytes(&self) -> usize {
        let line = if self.product.is_matrix_instruction() {
            (self.m + self.n) * 2
        } else {
            (self.m + self.n + 8) * 4
        };
        self.stages * self.k * line
    }

    /// Builds a kernel for this tiling. `defines` holds the settings that are not the tiling's.
    pub(crate) fn kernel(
        &self,
        target: &Target,
        source: &Source,
        name: &str,
        input: DataType,
        defines: Defines,
    ) -> Planned<Kernel> {
        let mut defines = defines
            .flag("INPUT_F32", input == DataType::F32)
            .flag("INPUT_BF16", input == DataType::Bf16)
            .set("CHUNK", self.product.chunk())
            .set("TILE_M", self.m)
            .set("TILE_N", self.n)
            .set("TILE_K", self.k)
            .set("STAGES", self.stages)
            .set("PARTS_M", self.parts[0])
            .set("PARTS_N", self.parts[1])
            .set("GROUP_SIZE", self.group_size())
            .flag("MATRIX_INSTRUCTION", self.product.is_matrix_instruction())
            .flag("ASYNC_COPY", target.architecture.async_copy)
            .flag("READ_AHEAD", target.architecture.spare_registers);
        if let Product::Xmx { lanes } | Product::Cpu { lanes } = self.product {
            defines = defines.set("SIMD", lanes);
        }
        if let (Product::Xmx { .. }, Dispatch::EmulatedXmx { faulty, .. }) =
            (self.product, target.dispatch)
        {
            defines = defines.set("EMULATE_XMX", 1 + u8::from(faulty));
        }
        let kernel = target.kernel(source, name, &defines)?;
        require!(
            kernel.max_work_group_size() >= self.group_size(),
            "{self} needs larger work-groups"
        );
        Ok(kernel)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}x{}x{}", self.product, self.m, self.n, self.k)
    }
}
