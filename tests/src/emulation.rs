//! Where the kernels for Intel's GPUs can run with their built-ins emulated.

use xpu_core::Device;

/// Whether the device has Intel's sub-groups of 8 and 16, with local block reads.
pub fn can_emulate_xmx(device: &Device) -> bool {
    let sizes = &device.properties().sub_group_sizes;
    device.has_extension("cl_intel_subgroup_local_block_io")
        && sizes.contains(&8)
        && sizes.contains(&16)
}
