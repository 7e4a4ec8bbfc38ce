//! A device's sizes and instructions, as planning needs them.

use xpu_core::{DeviceType, Properties};

const INTEL: u32 = 0x8086;
const NVIDIA: u32 = 0x10de;

/// The two styles in which kernels are written. Either runs on any device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Processor {
    /// Many small work-items, which cooperate through local memory.
    Gpu,
    /// Few work-items, each filling the SIMD unit with vectors of its own.
    Cpu,
}

impl Processor {
    /// The style that suits a device.
    pub fn of(properties: &Properties) -> Self {
        if properties.device_type == DeviceType::Cpu {
            Self::Cpu
        } else {
            Self::Gpu
        }
    }
}

/// How the work-items of a sub-group read each other's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shuffles {
    /// NVIDIA's `shfl.sync`, as inline PTX, among 32 lanes.
    Ptx,
    /// The built-ins of `cl_intel_subgroups`, among 16 lanes.
    Intel,
}

impl Shuffles {
    /// The work-items in a sub-group.
    pub fn lanes(self) -> usize {
        match self {
            Self::Ptx => 32,
            Self::Intel => 16,
        }
    }
}

/// An instruction with which a sub-group multiplies small f16 or bf16 matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixUnit {
    /// NVIDIA's tensor cores, through `mma.sync`.
    Mma,
    /// Intel's XMX, through `dpas`.
    Xmx {
        /// The only sub-group size at which the built-ins exist: the device's smallest.
        lanes: usize,
    },
}

/// The threads of an Intel GPU. Each runs one sub-group, and has 128 registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct XeThread {
    /// The floats in a register, which is also the smallest sub-group: 8 or 16.
    pub lanes: usize,
    /// Whether a kernel may ask for 256 registers, at the price of half the threads.
    pub large_registers: bool,
}

impl XeThread {
    /// How many `f32` each work-item of a sub-group of this size has room for in 128 registers.
    pub fn floats_for_an_item(self, sub_group: usize) -> usize {
        128 * self.lanes / sub_group.max(1)
    }
}

/// What a device offers a kernel, and how much of it one kernel should use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Architecture {
    /// The style of kernel to plan.
    pub processor: Processor,
    /// The units that each run whole work-groups: a multiprocessor, an Xe core or a CPU's thread.
    pub cores: usize,
    /// The units that each run work-items. An Xe core has several; other cores are one.
    pub compute_units: usize,
    /// The most work-items that a one-dimensional work-group can have.
    pub max_group_size: usize,
    /// The work-group size that keeps a GPU's core busy in a kernel that waits for memory.
    pub gpu_group_size: usize,
    /// How many neighbouring work-items of a GPU access memory together: a warp.
    pub coalesced_items: usize,
    /// The bytes in the widest load or store of a GPU's work-item.
    pub gpu_vector_bytes: usize,
    /// The most such vectors that a work-item should hold. An [`XeThread`] may have room for fewer.
    pub register_vectors: usize,
    /// Whether a work-item has registers left over to load its next values while it computes.
    pub spare_registers: bool,
    /// How many work-groups a GPU's core needs at once to read memory at full speed.
    pub streaming_groups: usize,
    /// Roughly the bytes that one core of a GPU reads or writes in a nanosecond, while all do.
    pub core_bytes_per_nanosecond: usize,
    /// Roughly the time that one more launch adds on a GPU.
    pub launch_nanoseconds: usize,
    /// The `f32` lanes of a CPU's SIMD unit: 4, 8 or 16.
    pub cpu_lanes: usize,
    /// The bytes of local memory that the driver promises to a work-group.
    pub local_memory: u64,
    /// The bytes that `local` arrays of fixed size can have. NVIDIA's driver promises 48 KiB, but
    /// gives such arrays all that the hardware has.
    pub static_local_memory: u64,
    /// The bytes of local memory that a work-group can take while several others share its core.
    pub light_local_memory: u64,
    /// How a sub-group exchanges values, if it can.
    pub shuffles: Option<Shuffles>,
    /// The matrix instruction, if there is one.
    pub matrix_unit: Option<MatrixUnit>,
    /// Whether four sub-groups can multiply matrices in the background: Hopper's `wgmma`.
    pub warpgroup_mma: bool,
    /// Whether a sub-group can read and write local memory in blocks, as the XMX kernels do.
    pub local_block_io: bool,
    /// Whether a copy from global to local memory can bypass the registers: NVIDIA's `cp.async`.
    pub async_copy: bool,
    /// On an Intel GPU, what its threads are like.
    pub xe_thread: Option<XeThread>,
    /// Whether a sub-group can read, write and prefetch 2D blocks of global memory.
    pub block_io_2d: bool,
    /// Whether a work-item can arrive at a barrier, and wait for it later.
    pub split_barrier: bool,
}

impl Architecture {
    /// What every GPU that we know has, for code that is generated before its device is known.
    pub const ANY_GPU: Self = Self {
        processor: Processor::Gpu,
        cores: 1,
        compute_units: 1,
        max_group_size: 256,
        gpu_group_size: 256,
        coalesced_items: 32,
        gpu_vector_bytes: 16,
        register_vectors: 16,
        spare_registers: false,
        streaming_groups: 4,
        core_bytes_per_nanosecond: 20,
        launch_nanoseconds: 4000,
        cpu_lanes: 8,
        local_memory: 32 << 10,
        static_local_memory: 32 << 10,
        light_local_memory: 16 << 10,
        shuffles: None,
        matrix_unit: None,
        warpgroup_mma: false,
        local_block_io: false,
        async_copy: false,
        xe_thread: None,
        block_io_2d: false,
        split_barrier: false,
    };

    /// Reads a device's architecture, for kernels in the style of `processor`.
    pub fn of(properties: &Properties, processor: Processor) -> Self {
        let compute_units = properties.compute_units as usize;
        let common = Self {
            processor,
            cores: compute_units.max(1),
            compute_units,
            max_group_size: (properties.max_work_group_size).min(properties.max_work_item_sizes[0]),
            cpu_lanes: 1 << properties.simd_width.unwrap_or(8).clamp(4, 16).ilog2(),
            local_memory: properties.local_memory,
            static_local_memory: properties.local_memory,
            ..Self::ANY_GPU
        };
        // Other drivers, such as PoCL, run NVIDIA's cards too, but cannot compile inline PTX.
        if properties.vendor_id == NVIDIA && properties.platform.contains("NVIDIA") {
            common.with_ptx(properties)
        } else {
            common.with_intel_features(properties)
        }
    }

    fn with_ptx(self, properties: &Properties) -> Self {
        let name = properties.architecture.as_deref();
        let capability = name.and_then(|name| name.strip_prefix("sm_")?.parse::<u32>().ok());
        let ampere_or_later = capability >= Some(80);
        Self {
            spare_registers: true,
            static_local_memory: match capability {
                Some(90 | 100) => 227 << 10,
                Some(80) => 163 << 10,
                Some(81..) => 99 << 10,
                _ => self.local_memory,
            },
            shuffles: Some(Shuffles::Ptx),
            matrix_unit: ampere_or_later.then_some(MatrixUnit::Mma),
            warpgroup_mma: capability == Some(90),
            async_copy: ampere_or_later,
            ..self
        }
    }

    /// Any vendor may offer Intel's extensions, so they are taken from whoever lists them.
    fn with_intel_features(self, properties: &Properties) -> Self {
        // Intel's GPUs count vector engines as compute units. These share a core's local memory.
        // A driver that does not say how many do is older than the GPUs with 8.
        let engines_per_core = (properties.eus_per_sub_slice)
            .filter(|&engines| engines > 0)
            .unwrap_or(16) as usize;
        let has = |name: &str| properties.extensions.contains(&format!("cl_intel_{name}"));
        let sizes = &properties.sub_group_sizes;
        let sub_groups = has("subgroups") && has("required_subgroup_size");
        let local_block_io = sub_groups && has("subgroups_short") && has("subgroup_local_block_io");
        let is_xe = self.processor == Processor::Gpu && properties.vendor_id == INTEL;
        let smallest = sizes.iter().min().map(|&lanes| lanes as usize);
        let lanes = smallest.filter(|lanes| sub_groups && matches!(lanes, 8 | 16));
        let xmx_lanes =
            lanes.filter(|_| local_block_io && has("subgroup_matrix_multiply_accumulate"));
        Self {
            cores: (self.cores).div_ceil(if is_xe { engines_per_core } else { 1 }),
            shuffles: (sub_groups && sizes.contains(&16)).then_some(Shuffles::Intel),
            matrix_unit: xmx_lanes.map(|lanes| MatrixUnit::Xmx { lanes }),
            local_block_io,
            // No query tells of the large register file, but every GPU with XMX has it.
            xe_thread: lanes.filter(|_| is_xe).map(|lanes| XeThread {
                lanes,
                large_registers: xmx_lanes.is_some(),
            }),
            block_io_2d: lanes == Some(16) && has("subgroup_2d_block_io"),
            split_barrier: has("split_work_group_barrier"),
            ..self
        }
    }

    /// This device, as if it were an Intel GPU with XMX, whose built-ins the kernels emulate.
    pub(crate) fn posing_as_xe(self, lanes: usize, block_io_2d: bool) -> Self {
        Self {
            matrix_unit: Some(MatrixUnit::Xmx { lanes }),
            xe_thread: Some(XeThread {
                lanes,
                large_registers: true,
            }),
            block_io_2d,
            split_barrier: block_io_2d,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(vendor_id: u32, platform: &str, compute_units: u32) -> Properties {
        let mut properties = Properties::default();
        properties.device_type = DeviceType::Gpu;
        properties.vendor_id = vendor_id;
        properties.platform = platform.into();
        properties.compute_units = compute_units;
        properties.local_memory = 48 << 10;
        properties
    }

    fn read(properties: &Properties) -> Architecture {
        Architecture::of(properties, Processor::of(properties))
    }

    #[test]
    fn tensor_cores_need_ampere_and_nvidias_own_driver() {
        for (platform, name, matrix_unit, kib) in [
            ("NVIDIA CUDA", "sm_75", None, 48),
            ("NVIDIA CUDA", "sm_80", Some(MatrixUnit::Mma), 163),
            ("NVIDIA CUDA", "sm_89", Some(MatrixUnit::Mma), 99),
            ("NVIDIA CUDA", "sm_90", Some(MatrixUnit::Mma), 227),
            ("Portable Computing Language", "sm_90", None, 48),
        ] {
            let mut properties = gpu(NVIDIA, platform, 132);
            properties.architecture = Some(name.into());
            let found = read(&properties);
            assert_eq!(found.matrix_unit, matrix_unit, "{platform} {name}");
            assert_eq!(found.static_local_memory, kib << 10, "{platform} {name}");
            assert_eq!(found.cores, 132);
        }
    }

    #[test]
    fn a_b580_has_twenty_cores_of_eight_engines_and_2d_block_io() {
        let mut b580 = gpu(INTEL, "Level Zero 1.14", 160);
        b580.eus_per_sub_slice = Some(8);
        b580.sub_group_sizes = vec![16, 32];
        b580.extensions = [
            "subgroups",
            "required_subgroup_size",
            "subgroup_2d_block_io",
        ]
        .map(|name| format!("cl_intel_{name}"))
        .into();
        let found = read(&b580);
        assert_eq!((found.cores, found.block_io_2d), (20, true));
        assert_eq!(found.xe_thread.map(|thread| thread.lanes), Some(16));
    }

    #[test]
    fn xmx_needs_every_extension_that_its_kernels_use() {
        let mut arc = gpu(INTEL, "Intel(R) OpenCL Graphics", 512);
        arc.sub_group_sizes = vec![8, 16, 32];
        arc.extensions = [
            "subgroups",
            "subgroups_short",
            "subgroup_local_block_io",
            "required_subgroup_size",
            "subgroup_matrix_multiply_accumulate",
        ]
        .map(|name| format!("cl_intel_{name}"))
        .into();
        let found = read(&arc);
        assert_eq!(found.matrix_unit, Some(MatrixUnit::Xmx { lanes: 8 }));
        assert_eq!((found.cores, found.shuffles), (32, Some(Shuffles::Intel)));
        for name in &arc.extensions {
            let mut without = arc.clone();
            without.extensions.remove(name);
            assert_eq!(read(&without).matrix_unit, None, "without {name}");
        }
    }
}
