//! The OpenCL C extensions of a Level Zero device, which has no query for them.
//!
//! The OpenCL twin lists them. Without it they follow from the GPU's generation and the driver's
//! age, as they do in Intel's compute-runtime, which gives both of its drivers one compiler.

use std::collections::BTreeSet;

use xpu_sys::level_zero::*;

use super::hardware::{Hardware, INTEL};
use crate::kinds::DeviceType;
use crate::properties::IpVersion;

pub(super) const BF16: &str = "cl_intel_bfloat16_conversions";
pub(super) const MATRIX: &str = "cl_intel_subgroup_matrix_multiply_accumulate";
pub(super) const BLOCK_IO_2D: &str = "cl_intel_subgroup_2d_block_io";

/// An OpenCL extension with one of these in its name is about kernels, not about the OpenCL API,
/// so it holds for the same GPU under Level Zero.
const KERNEL_FEATURES: [&str; 8] = [
    "subgroup",
    "atomics",
    "bfloat16",
    "dot_",
    "barrier",
    "spirv",
    "bit_",
    "eu_thread_count",
];

pub(super) fn is_kernel_feature(extension: &str) -> bool {
    extension != "cl_khr_spirv_queries"
        && KERNEL_FEATURES
            .iter()
            .any(|feature| extension.contains(feature))
}

/// What Level Zero itself reports, or requires of every device, as OpenCL calls it.
pub(super) fn reported(hardware: &Hardware) -> BTreeSet<String> {
    let basics = &hardware.basics;
    let always = "intel_unified_shared_memory khr_global_int32_base_atomics \
        khr_global_int32_extended_atomics khr_local_int32_base_atomics \
        khr_local_int32_extended_atomics";
    names(&[
        (true, always),
        (basics.fp16, "khr_fp16"),
        (basics.fp64, "khr_fp64"),
        (
            basics.atomic64,
            "khr_int64_base_atomics khr_int64_extended_atomics",
        ),
        (
            !basics.sub_group_sizes.is_empty(),
            "intel_subgroups intel_required_subgroup_size",
        ),
    ])
}

/// What the twin of an Intel GPU would list. `has_xmx` is the driver's word, if it gives one.
pub(super) fn inferred(hardware: &Hardware, has_xmx: Option<bool>) -> BTreeSet<String> {
    let basics = &hardware.basics;
    if basics.vendor_id != INTEL || basics.device_type != DeviceType::Gpu {
        return BTreeSet::new();
    }
    // A distribution may number its build as it likes, so extensions tell the driver's age.
    let driver = &hardware.driver;
    let since_23_48 = driver.has(ZE_INTEL_DEVICE_MODULE_DP_PROPERTIES_EXP_NAME);
    let since_24_45 = driver.has(ZE_INTEL_DEVICE_BLOCK_ARRAY_EXP_NAME);

    let version = hardware.ip_version();
    let generation = version.map(IpVersion::generation);
    let is = |wanted: fn((u32, u32)) -> bool| generation.is_some_and(wanted);
    let xe = is(|generation| generation >= (12, 0));
    let xe_hpg = is(|generation| matches!(generation, (12, 55..=57 | 74)));
    // Data Center GPU Max is 12.60 and 12.61, older than Meteor Lake but the ancestor of Xe2.
    let xe_hpc_or_later = is(|generation| matches!(generation, (12, 60 | 61) | (20.., _)));
    let has_xmx = has_xmx.unwrap_or(xe_hpg || xe_hpc_or_later && generation != Some((12, 61)));
    let early_max = version.is_some_and(|ip| ip.generation() == (12, 60) && ip.revision() < 5);
    let dp4a = hardware.module_flags & ZE_DEVICE_MODULE_FLAG_DP4A != 0;

    names(&[
        (
            true,
            "intel_subgroups_char intel_subgroups_short intel_subgroups_long \
             intel_spirv_subgroups intel_split_work_group_barrier khr_subgroup_ballot \
             khr_subgroup_clustered_reduce khr_subgroup_extended_types \
             khr_subgroup_non_uniform_arithmetic khr_subgroup_non_uniform_vote \
             khr_subgroup_shuffle khr_subgroup_shuffle_relative \
             khr_spirv_no_integer_wrap_decoration",
        ),
        (xe, "intel_subgroup_local_block_io"),
        (xe && !xe_hpc_or_later, "intel_spirv_media_block_io"),
        (xe_hpg || xe_hpc_or_later, "intel_bfloat16_conversions"),
        (has_xmx, "intel_subgroup_matrix_multiply_accumulate"),
        (
            has_xmx && xe_hpg,
            "intel_subgroup_split_matrix_multiply_accumulate",
        ),
        (
            xe_hpc_or_later,
            "khr_subgroups khr_subgroup_named_barrier intel_subgroup_extended_block_read",
        ),
        (dp4a && xe_hpg && !since_23_48, "intel_dot_accumulate"),
        (
            since_23_48,
            "khr_integer_dot_product khr_spirv_linkonce_odr",
        ),
        (since_24_45, "khr_extended_bit_ops"),
        (
            since_24_45 && xe_hpc_or_later,
            "intel_subgroup_2d_block_io intel_subgroup_buffer_prefetch",
        ),
        (
            since_24_45 && xe_hpc_or_later && has_xmx && !early_max,
            "intel_subgroup_matrix_multiply_accumulate_tf32",
        ),
    ])
}

fn names(rows: &[(bool, &str)]) -> BTreeSet<String> {
    rows.iter()
        .filter(|(present, _)| *present)
        .flat_map(|(_, names)| names.split(' ').map(|name| format!("cl_{name}")))
        .collect()
}
