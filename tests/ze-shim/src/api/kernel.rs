//! Kernels. Arguments and the group size are state of the handle, read when a launch is appended.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::Arc;

use xpu_sys::level_zero::*;

use super::context::destroy;
use super::device::{LOCAL_MEMORY, MAX_GROUP_SIZE};
use super::driver;
use super::module::Module;
use crate::argument::{Array, Count, Out, Tagged};
use crate::engine;
use crate::exclusive::Exclusive;
use crate::objects::{Handle, Kind};
use crate::opencl::{self, Launch, Parameter, Value};
use crate::outcome::{Failure, Outcome, require, rule};

/// A work-group has at most this many sub-groups, so narrow ones put its limit below the device's.
const MAX_SUB_GROUPS: usize = 64;
const DEFAULT_SUB_GROUP: usize = 16;

pub(crate) struct Kernel {
    code: Arc<opencl::Kernel>,
    name: CString,
    pub(crate) device: Handle,
    pub(crate) wide_offsets: bool,
    pub(crate) indirect: ze_kernel_indirect_access_flags_t,
    arguments: Vec<Option<Value>>,
    group: Option<[usize; 3]>,
}

impl Kind for Kernel {
    const NAME: &str = "kernel";
}

impl Kernel {
    fn sub_group(&self) -> usize {
        match self.code.required_sub_group {
            0 => DEFAULT_SUB_GROUP,
            required => required,
        }
    }

    fn max_group_size(&self) -> usize {
        (self.sub_group() * MAX_SUB_GROUPS)
            .min(self.code.max_group_size)
            .min(MAX_GROUP_SIZE as usize)
    }

    fn required_group(&self) -> Option<[usize; 3]> {
        Some(self.code.required_group).filter(|group| group[0] != 0)
    }

    pub(crate) fn launch(&self, groups: ze_group_count_t) -> Outcome<Launch> {
        let missing =
            |what: &str| Failure::Violation(format!("{what} of {:?} was never set", self.name));
        let group = self.group.ok_or_else(|| missing("the group size"))?;
        let arguments = (self.arguments.iter().enumerate())
            .map(|(index, value)| {
                value
                    .clone()
                    .ok_or_else(|| missing(&format!("argument {index}")))
            })
            .collect::<Outcome<Vec<_>>>()?;
        let local = arguments
            .iter()
            .fold(self.code.local_memory, |total, value| match value {
                Value::Local(size) => total.saturating_add(*size),
                _ => total,
            });
        require(local <= LOCAL_MEMORY, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)?;
        let counts = [groups.groupCountX, groups.groupCountY, groups.groupCountZ];
        let global = std::array::from_fn(|axis| counts[axis] as usize * group[axis]);
        Ok(Launch {
            kernel: self.code.clone(),
            arguments,
            global,
            group,
        })
    }
}

pub(crate) fn zeKernelCreate(
    module: Handle,
    desc: Tagged<ze_kernel_desc_t>,
    out: Out<ze_kernel_handle_t>,
) -> Outcome {
    require(
        !desc.pKernelName.is_null(),
        ZE_RESULT_ERROR_INVALID_NULL_POINTER,
    )?;
    // SAFETY: the descriptor holds a C string.
    let name = unsafe { CStr::from_ptr(desc.pKernelName) }.to_owned();
    let objects = &mut engine::lock().objects;
    let owner = objects.get::<Module>(module)?;
    let code = Arc::new(
        owner
            .program
            .kernel(&name)
            .ok_or(ZE_RESULT_ERROR_INVALID_KERNEL_NAME)?,
    );
    let kernel = Kernel {
        name,
        device: owner.device,
        wide_offsets: owner.wide_offsets,
        indirect: 0,
        arguments: vec![None; code.parameters.len()],
        group: None,
        code,
    };
    out.give(objects.insert(Some(module), kernel).raw())
}

pub(crate) fn zeKernelDestroy(kernel: Handle) -> Outcome {
    destroy::<Kernel>(kernel)
}

fn change(kernel: Handle, change: impl FnOnce(&mut Kernel) -> Outcome) -> Outcome {
    let _alone = Exclusive::enter(kernel)?;
    change(engine::lock().objects.get(kernel)?)
}

pub(crate) fn zeKernelSetGroupSize(kernel: Handle, x: u32, y: u32, z: u32) -> Outcome {
    let group = [x, y, z].map(|size| size as usize);
    change(kernel, |kernel| {
        let items = group.into_iter().fold(1, usize::saturating_mul);
        let allowed = (1..=kernel.max_group_size()).contains(&items)
            && kernel
                .required_group()
                .is_none_or(|required| required == group);
        require(allowed, ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION)?;
        kernel.group = Some(group);
        Ok(())
    })
}

pub(crate) fn zeKernelSuggestGroupSize(
    kernel: Handle,
    x: u32,
    y: u32,
    z: u32,
    out_x: Out<u32>,
    out_y: Out<u32>,
    out_z: Out<u32>,
) -> Outcome {
    require(
        ![x, y, z].contains(&0),
        ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION,
    )?;
    let objects = &mut engine::lock().objects;
    let kernel = objects.get::<Kernel>(kernel)?;
    let mut room = kernel.max_group_size();
    let group = kernel.required_group().unwrap_or([x, y, z].map(|global| {
        let size = (1..=room)
            .rfind(|&size| (global as usize).is_multiple_of(size))
            .unwrap_or(1);
        room /= size;
        size
    }));
    [out_x, out_y, out_z]
        .into_iter()
        .zip(group)
        .try_for_each(|(out, size)| out.give(size as u32))
}

pub(crate) fn zeKernelSetArgumentValue(
    kernel: Handle,
    index: u32,
    size: usize,
    value: Array<c_void>,
) -> Outcome {
    change(kernel, |kernel| {
        let parameter = kernel.code.parameters.get(index as usize);
        // Intel's driver takes any size, and the kernel then runs on garbage.
        let wrong_size =
            || Failure::Violation(format!("argument {index} does not have {size} bytes"));
        let argument = match parameter.ok_or(ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX)? {
            Parameter::Pointer if value.is_null() => Value::Pointer(0),
            Parameter::Pointer => {
                let bytes = value.bytes(size)?.try_into().map_err(|_| wrong_size())?;
                Value::Pointer(usize::from_ne_bytes(bytes))
            }
            Parameter::Local => {
                require(value.is_null(), ZE_RESULT_ERROR_INVALID_ARGUMENT)?;
                Value::Local(size)
            }
            Parameter::Value => Value::Bytes(value.bytes(size)?),
        };
        if !kernel.code.accepts(index, &argument) {
            return Err(wrong_size());
        }
        kernel.arguments[index as usize] = Some(argument);
        Ok(())
    })
}

pub(crate) fn zeKernelSetIndirectAccess(kernel: Handle, flags: u32) -> Outcome {
    change(kernel, |kernel| {
        rule!(flags < 8, "{flags:#x} are not indirect access flags");
        kernel.indirect = flags;
        Ok(())
    })
}

pub(crate) fn zeKernelGetIndirectAccess(kernel: Handle, out: Out<u32>) -> Outcome {
    out.give(engine::lock().objects.get::<Kernel>(kernel)?.indirect)
}

pub(crate) fn zeKernelGetProperties(
    kernel: Handle,
    mut out: Tagged<ze_kernel_properties_t>,
) -> Outcome {
    let objects = &mut engine::lock().objects;
    let kernel = objects.get::<Kernel>(kernel)?;
    let [x, y, z] = kernel.code.required_group.map(|size| size as u32);
    let (limit, sub_group) = (kernel.max_group_size() as u32, kernel.sub_group() as u32);
    *out = ze_kernel_properties_t {
        stype: out.stype,
        pNext: out.pNext,
        numKernelArgs: kernel.arguments.len() as u32,
        requiredGroupSizeX: x,
        requiredGroupSizeY: y,
        requiredGroupSizeZ: z,
        requiredSubgroupSize: kernel.code.required_sub_group as u32,
        maxSubgroupSize: sub_group,
        maxNumSubgroups: limit.div_ceil(sub_group),
        localMemSize: kernel.code.local_memory as u32,
        ..Default::default()
    };
    if let Some(mut preferred) = out.extension::<ze_kernel_preferred_group_size_properties_t>() {
        preferred.preferredMultiple = sub_group;
    }
    if driver::has_extension(ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME)
        && let Some(mut max) = out.extension::<ze_kernel_max_group_size_properties_ext_t>()
    {
        max.maxGroupSize = limit;
    }
    Ok(())
}

pub(crate) fn zeKernelGetName(kernel: Handle, size: Count<usize>, out: Array<c_char>) -> Outcome {
    size.give_text(out, &engine::lock().objects.get::<Kernel>(kernel)?.name)
}
