//! What a driver reports about a device.

use std::collections::BTreeSet;
use std::fmt;

use crate::kinds::DeviceType;

/// A device's properties. What the driver does not report is `None` or empty, never a guess.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Properties {
    /// The marketing name.
    pub name: String,
    /// The sort of processor.
    pub device_type: DeviceType,
    /// The vendor's name.
    pub vendor: String,
    /// The PCI vendor: `0x8086` for Intel, `0x10de` for NVIDIA.
    pub vendor_id: u32,
    /// The name of the platform or driver.
    pub platform: String,
    /// The driver's version.
    pub driver_version: String,
    /// The PCI device.
    pub device_id: Option<u32>,
    /// Identifies the hardware, through whichever backend it is seen.
    pub uuid: Option<[u8; 16]>,
    /// The position on the PCI bus.
    pub pci_address: Option<PciAddress>,
    /// Whether the device uses the host's memory.
    pub integrated: Option<bool>,
    /// The IP version on Intel GPUs (`12.55.8`), the compute capability on NVIDIA's (`sm_90`).
    pub architecture: Option<String>,
    /// Compute units, as OpenCL counts them: on Intel GPUs, execution units.
    pub compute_units: u32,
    /// Execution units of an Intel GPU.
    pub eu_count: Option<u32>,
    /// Slices of an Intel GPU.
    pub slices: Option<u32>,
    /// Sub-slices (Xe cores) in each slice.
    pub sub_slices_per_slice: Option<u32>,
    /// Execution units in each sub-slice: 16 up to Arc A and Meteor Lake, and 8 on Data Center GPU
    /// Max and from Xe2 on. [`Self::eu_count`] over this is the number of Xe cores that work.
    pub eus_per_sub_slice: Option<u32>,
    /// Hardware threads in each execution unit.
    pub threads_per_eu: Option<u32>,
    /// Native `f32` lanes.
    pub simd_width: Option<u32>,
    /// The highest clock, in MHz.
    pub clock_mhz: Option<u32>,
    /// The most work-items in a work-group. A kernel's own limit may be lower.
    pub max_work_group_size: usize,
    /// The most work-items along each axis of a work-group.
    pub max_work_item_sizes: [usize; 3],
    /// The most work-groups along each axis of a grid.
    pub max_group_counts: Option<[usize; 3]>,
    /// The sub-group sizes that a kernel may require.
    pub sub_group_sizes: Vec<u32>,
    /// The most bytes in all arguments of a kernel.
    pub max_argument_bytes: usize,
    /// Bytes of global memory.
    pub global_memory: u64,
    /// Bytes of local memory for one work-group.
    pub local_memory: u64,
    /// Bytes in the cache of global memory.
    pub cache_memory: Option<u64>,
    /// Bytes in the largest allocation.
    pub max_allocation: u64,
    /// The alignment, in bytes, of a `cl_mem` view that is passed to a kernel as one argument.
    pub base_alignment: Option<usize>,
    /// Nanoseconds between two ticks of the profiling clock.
    pub timer_resolution_ns: Option<f64>,
    /// Kernels can compute in `half`.
    pub fp16: bool,
    /// Kernels can compute in `double`.
    pub fp64: bool,
    /// The driver says that it can round `f32` division and square root correctly, which
    /// [`BuildOptions::exact_division`](crate::BuildOptions::exact_division) asks for.
    pub exact_division: bool,
    /// Kernels have 64-bit integer atomics.
    pub atomic64: bool,
    /// The driver takes SPIR-V.
    pub spirv: bool,
    /// The device converts to and from `bf16` natively.
    pub bf16_conversion: Option<bool>,
    /// The device has Intel's matrix instructions (XMX).
    pub matrix_instructions: Option<bool>,
    /// The device has Intel's 2D block loads and stores.
    pub block_io_2d: Option<bool>,
    /// Extensions. Kernel features have their OpenCL names on both backends. Level Zero does not
    /// list them, so they are those of the same GPU under OpenCL, or else of its generation.
    pub extensions: BTreeSet<String>,
}

/// A position on the PCI bus. It prints as `0000:03:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PciAddress {
    /// The domain, or segment.
    pub domain: u32,
    /// The bus.
    pub bus: u32,
    /// The slot on the bus.
    pub device: u32,
    /// The function of the slot.
    pub function: u32,
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:04x}:{:02x}:{:02x}.{:x}",
            self.domain, self.bus, self.device, self.function
        )
    }
}

/// The IP version of an Intel GPU, which both backends pack alike. It prints as `12.55.8`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IpVersion(pub(crate) u32);

impl IpVersion {
    /// The first two numbers.
    pub(crate) fn generation(self) -> (u32, u32) {
        (self.0 >> 22, (self.0 >> 14) & 0xff)
    }

    pub(crate) fn revision(self) -> u32 {
        self.0 & 0x3f
    }
}

impl fmt::Display for IpVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.generation();
        write!(f, "{major}.{minor}.{}", self.revision())
    }
}
