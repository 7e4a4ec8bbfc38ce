//! Where a driver needs something other than the specification suggests.

use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::kinds::DeviceType;
use crate::sync::{read, write};
use xpu_sys::opencl::device as cl;

const INTEL: u32 = 0x8086;
const NVIDIA: u32 = 0x10de;

/// Stands for the driver's list of SVM allocations.
static SVM_LIST: RwLock<()> = RwLock::new(());
/// Stands for its lists of each buffer's sub-buffers. Taken before [`SVM_LIST`].
static SUB_BUFFER_LISTS: RwLock<()> = RwLock::new(());

/// What tells one driver from another. Mesa and PoCL run other makers' devices under those makers'
/// vendor ids, so the id alone does not.
#[derive(Clone, Copy)]
pub(super) struct Maker<'a> {
    pub(super) platform: &'a str,
    pub(super) vendor_id: u32,
    pub(super) device_type: DeviceType,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Workarounds {
    /// NVIDIA: once an argument was an SVM pointer, a `cl_mem` in its place fails the launch with
    /// `CL_INVALID_KERNEL_ARGS`. The kernel object is made anew.
    pub(super) svm_arguments_stick: bool,
    /// NVIDIA and Intel's CPU runtime: a launch takes the host longer with SVM or USM pointers as
    /// its arguments than with `cl_mem`s.
    pub(super) slow_pointer_arguments: bool,
    /// NVIDIA: that holds even for a `cl_mem` whose storage is SVM, so a captured launch is given one.
    pub(super) replays_avoid_svm: bool,
    /// NVIDIA: a call that takes an SVM pointer can crash while another thread allocates or frees SVM.
    svm_lookups_race: bool,
    /// NVIDIA (580): making or releasing a sub-buffer can crash while another thread does so too, or
    /// enqueues a command on the same buffer.
    sub_buffers_race: bool,
    /// NVIDIA: the driver's fill runs at a tenth of the memory's speed for most patterns.
    pub(super) slow_fill: bool,
    /// NVIDIA (580): each fill of SVM leaks 735 bytes of the host's memory.
    pub(super) svm_fills_leak: bool,
    /// NVIDIA: a kernel's limit reads 256 although it was compiled for a larger required size.
    understates_group_limit: bool,
    /// Intel's GPU driver: an allocation past the reported limit needs a flag, and kernels address
    /// only 4 GiB of one unless built with an option.
    pub(super) large_allocations_opt_in: bool,
    /// Intel's GPU driver: a value of any size passes for any other.
    pub(super) ignores_argument_sizes: bool,
    /// Intel's CPU runtime (2026.2): each replay of a command buffer leaks 2 KB for each kernel.
    pub(super) command_buffers_leak: bool,
    /// AMD's ROCm: in a context of several devices, all SVM lies in the host's memory.
    pub(super) shared_context_uses_host_memory: bool,
}

impl Workarounds {
    pub(super) fn of(maker: Maker<'_>, global_memory: u64) -> Self {
        let is_gpu = maker.device_type == DeviceType::Gpu;
        let is_intels = maker.platform.starts_with("Intel(R)");
        let nvidia_gpu = is_gpu && maker.vendor_id == NVIDIA;
        let intel_gpu = is_gpu && maker.vendor_id == INTEL && is_intels;
        let intel_cpu = maker.device_type == DeviceType::Cpu && is_intels;
        Self {
            svm_arguments_stick: nvidia_gpu,
            slow_pointer_arguments: nvidia_gpu || intel_cpu,
            replays_avoid_svm: nvidia_gpu,
            svm_lookups_race: nvidia_gpu,
            sub_buffers_race: nvidia_gpu,
            slow_fill: nvidia_gpu,
            svm_fills_leak: nvidia_gpu,
            understates_group_limit: nvidia_gpu && maker.platform.contains("NVIDIA"),
            large_allocations_opt_in: intel_gpu && global_memory > 1 << 32,
            ignores_argument_sizes: intel_gpu,
            command_buffers_leak: intel_cpu,
            shared_context_uses_host_memory: maker.platform.starts_with("AMD Accelerated"),
        }
    }

    /// To be held during a call that takes an SVM pointer.
    pub(super) fn using_svm(&self) -> Option<RwLockReadGuard<'static, ()>> {
        self.svm_lookups_race.then(|| read(&SVM_LIST))
    }

    /// To be held while SVM is allocated or freed.
    pub(super) fn changing_svm(&self) -> Option<RwLockWriteGuard<'static, ()>> {
        self.svm_lookups_race.then(|| write(&SVM_LIST))
    }

    /// To be held while a command is enqueued.
    pub(super) fn using_buffers(&self) -> Option<RwLockReadGuard<'static, ()>> {
        self.sub_buffers_race.then(|| read(&SUB_BUFFER_LISTS))
    }

    /// To be held while a sub-buffer is made or released.
    pub(super) fn changing_sub_buffers(&self) -> Option<RwLockWriteGuard<'static, ()>> {
        self.sub_buffers_race.then(|| write(&SUB_BUFFER_LISTS))
    }

    /// The most work-items in a group of a kernel, given the driver's limit for it and the size
    /// that it requires, which is all zeros if it requires none.
    pub(super) fn group_limit(&self, reported: usize, required: [usize; 3]) -> usize {
        if self.understates_group_limit {
            reported.max(required.iter().product())
        } else {
            reported
        }
    }
}

/// Oclgrind claims every type at once, and is none of them.
pub(super) fn device_type(bits: u64) -> DeviceType {
    match bits & !cl::CL_DEVICE_TYPE_DEFAULT {
        cl::CL_DEVICE_TYPE_GPU => DeviceType::Gpu,
        cl::CL_DEVICE_TYPE_CPU => DeviceType::Cpu,
        cl::CL_DEVICE_TYPE_ACCELERATOR => DeviceType::Accelerator,
        _ => DeviceType::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(platform: &str, vendor_id: u32) -> Workarounds {
        let maker = Maker {
            platform,
            vendor_id,
            device_type: DeviceType::Gpu,
        };
        Workarounds::of(maker, 16 << 30)
    }

    #[test]
    fn only_nvidias_driver_is_doubted_about_a_kernels_limit() {
        for (platform, vendor_id, limit) in [
            ("NVIDIA CUDA", NVIDIA, 512),
            ("rusticl", NVIDIA, 256),
            ("Intel(R) OpenCL Graphics", INTEL, 256),
            ("AMD Accelerated Parallel Processing", 0x1002, 256),
        ] {
            let workarounds = gpu(platform, vendor_id);
            assert_eq!(
                workarounds.group_limit(256, [32, 16, 1]),
                limit,
                "{platform}"
            );
            assert_eq!(workarounds.group_limit(256, [0; 3]), 256, "{platform}");
        }
    }

    #[test]
    fn only_amds_driver_needs_a_context_for_each_device() {
        let is_apart = |platform, id| gpu(platform, id).shared_context_uses_host_memory;
        assert!(is_apart("AMD Accelerated Parallel Processing", 0x1002));
        assert!(!is_apart("rusticl", 0x1002) && !is_apart("NVIDIA CUDA", NVIDIA));
    }

    #[test]
    fn intels_cpu_runtime_is_slow_with_pointers_and_its_gpu_driver_is_not() {
        let cpu = |platform| {
            let maker = Maker {
                platform,
                vendor_id: INTEL,
                device_type: DeviceType::Cpu,
            };
            Workarounds::of(maker, 16 << 30)
        };
        assert!(cpu("Intel(R) OpenCL").slow_pointer_arguments);
        assert!(!cpu("Portable Computing Language").slow_pointer_arguments);
        assert!(!gpu("Intel(R) OpenCL Graphics", INTEL).slow_pointer_arguments);
        assert!(gpu("NVIDIA CUDA", NVIDIA).slow_pointer_arguments);
    }

    #[test]
    fn only_intels_driver_gets_intels_options() {
        assert!(gpu("Intel(R) OpenCL Graphics", INTEL).large_allocations_opt_in);
        assert!(gpu("Intel(R) OpenCL HD Graphics", INTEL).large_allocations_opt_in);
        assert!(!gpu("rusticl", INTEL).large_allocations_opt_in);
    }
}
