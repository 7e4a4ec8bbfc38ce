//! An OpenCL kernel object and its arguments.

use std::ffi::CString;
use std::ptr::null;
use std::sync::Arc;

use xpu_sys::opencl::types::{cl_command_queue, cl_event, cl_mem};
use xpu_sys::opencl::{CL_KERNEL_SPILL_MEM_SIZE_INTEL, kernel as cl, program};

use super::context::Scope;
use super::info;
use super::status::Outcome;
use super::sub_buffer::SubBuffer;
use super::svm::Svm;
use crate::backend::command::{Address, Argument, Arguments, Handle, Shape, Space};
use crate::backend::interface::{self, Footprint, Parameter, Signature, release};
use crate::error::{Error, Result};
use crate::kinds::MemoryKind;

/// One reference to a `cl_program`.
pub(super) struct ProgramObject {
    pub(super) handle: Handle,
    pub(super) scope: Scope,
}

impl Drop for ProgramObject {
    fn drop(&mut self) {
        release("a program", || {
            // SAFETY: this holds one reference.
            unsafe { program::release_program(self.handle.0) }.of("clReleaseProgram")
        });
    }
}

struct KernelObject(Handle);

impl KernelObject {
    fn new(program: &ProgramObject, name: &CString) -> Result<Self> {
        Ok(Self(Handle(
            cl::create_kernel(program.handle.0, name).of("clCreateKernel")?,
        )))
    }
}

impl Drop for KernelObject {
    fn drop(&mut self) {
        release("a kernel", || {
            // SAFETY: this holds one reference.
            unsafe { cl::release_kernel(self.0.0) }.of("clReleaseKernel")
        });
    }
}

pub(super) struct Kernel {
    object: KernelObject,
    shape: Shape,
    /// Stand for the `cl_mem` views among the bound arguments.
    sub_buffers: Vec<SubBuffer>,
    /// The SVM that some of those stand for. Declared after them, since it must outlive them.
    aliased: Vec<Arc<Svm>>,
    /// The arguments that have been SVM pointers, where the driver remembers that.
    svm_arguments: Vec<usize>,
    name: CString,
    program: Arc<ProgramObject>,
}

impl Kernel {
    pub(super) fn new(program: Arc<ProgramObject>, name: &str) -> Result<Self> {
        let name = CString::new(name).map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self {
            object: KernelObject::new(&program, &name)?,
            shape: Shape::default(),
            sub_buffers: Vec::new(),
            aliased: Vec::new(),
            svm_arguments: Vec::new(),
            name,
            program,
        })
    }

    /// The kernel, the number of axes, and the global and local sizes, as the driver takes them.
    pub(super) fn launch_parameters(&self) -> (Handle, u32, *const usize, *const usize) {
        let group = self
            .shape
            .group
            .as_ref()
            .map_or(null(), |group| group.as_ptr());
        (
            self.object.0,
            self.shape.dimensions,
            self.shape.global.as_ptr(),
            group,
        )
    }

    /// # Safety
    /// The kernel is bound, and `event` is null or writable.
    pub(super) unsafe fn enqueue(
        &self,
        queue: cl_command_queue,
        event: *mut cl_event,
    ) -> Result<()> {
        let (kernel, axes, global, group) = self.launch_parameters();
        let api = self.program.scope.hardware.api;
        // SAFETY: the sizes have `axes` entries or more; the rest is the caller's duty.
        unsafe {
            api.clEnqueueNDRangeKernel(
                queue,
                kernel.0,
                axes,
                null(),
                global,
                group,
                0,
                null(),
                event,
            )
        }
        .of("clEnqueueNDRangeKernel")
    }

    fn renew_if_svm_arguments_change(&mut self, arguments: &Arguments) -> Result<()> {
        let now = || {
            arguments
                .iter()
                .enumerate()
                .filter_map(|(index, argument)| match argument {
                    Argument::Memory(address) if address.is_pointer() => Some(index),
                    _ => None,
                })
        };
        if !now().eq(self.svm_arguments.iter().copied()) {
            if self
                .svm_arguments
                .iter()
                .any(|&before| now().all(|index| index != before))
            {
                self.object = KernelObject::new(&self.program, &self.name)?;
            }
            self.svm_arguments = now().collect();
        }
        Ok(())
    }

    /// The same memory as a `cl_mem`, if it is SVM for which one can be had.
    fn as_cl_mem(&mut self, argument: Argument<'_>) -> Option<Address> {
        let (Argument::Memory(address), scope) = (argument, &self.program.scope) else {
            return None;
        };
        let is_aligned = (address.offset).is_multiple_of(scope.hardware.sub_buffer_alignment);
        if address.space != Space::Buffer(MemoryKind::Svm) || !is_aligned {
            return None;
        }
        let svm = Svm::find(scope, address.base)?;
        let alias = (svm.alias())
            .inspect_err(|error| tracing::debug!(%error, "an argument stays an SVM pointer"));
        let alias = Address::new(Space::Buffer(MemoryKind::ClMem), alias.ok()?.0);
        self.aliased.push(svm);
        Some(alias.add(address.offset))
    }

    /// # Safety
    /// The memory in `arguments` is alive.
    #[inline]
    unsafe fn set_all(&mut self, arguments: &Arguments, avoids_svm: bool) -> Result<()> {
        for (index, argument) in (0..).zip(arguments.iter()) {
            let alias = avoids_svm.then(|| self.as_cl_mem(argument)).flatten();
            // SAFETY: the caller's duty; an alias is the same memory.
            unsafe { self.set(index, alias.map_or(argument, Argument::Memory)) }.map_err(
                |error| {
                    error.context(match argument {
                        Argument::Value(value) => {
                            format!("argument {index}, of {} bytes", value.len())
                        }
                        _ => format!("argument {index}"),
                    })
                },
            )?;
        }
        Ok(())
    }

    fn buffer_at(&mut self, address: Address) -> Result<cl_mem> {
        if address.offset == 0 {
            return Ok(address.base.0);
        }
        let part = SubBuffer::at(&self.program.scope, address)?;
        let handle = part.handle;
        self.sub_buffers.push(part);
        Ok(handle.0)
    }

    /// # Safety
    /// The memory in `argument` is alive.
    #[inline]
    unsafe fn set(&mut self, index: u32, argument: Argument<'_>) -> Result<()> {
        let (kernel, api) = (self.object.0.0, self.program.scope.hardware.api);
        // SAFETY: each size is that of the value beside it.
        unsafe {
            match argument {
                Argument::Value(value) => {
                    api.clSetKernelArg(kernel, index, value.len(), value.as_ptr().cast())
                }
                Argument::Local(bytes) => api.clSetKernelArg(kernel, index, bytes, null()),
                Argument::Null => api.clSetKernelArg(kernel, index, size_of::<cl_mem>(), null()),
                Argument::Memory(address) => match address.space {
                    Space::Buffer(MemoryKind::ClMem) => {
                        let buffer = self.buffer_at(address)?;
                        api.clSetKernelArg(
                            kernel,
                            index,
                            size_of::<cl_mem>(),
                            (&raw const buffer).cast(),
                        )
                    }
                    Space::Buffer(MemoryKind::Svm) => {
                        let _steady = self.program.scope.hardware.workarounds.using_svm();
                        api.clSetKernelArgSVMPointer(kernel, index, address.pointer())
                    }
                    _ => {
                        let usm = &self.program.scope.hardware.usm;
                        usm.clSetKernelArgMemPointerINTEL(kernel, index, address.pointer())
                    }
                },
            }
        }
        .of("clSetKernelArg")
    }
}

impl interface::Kernel for Kernel {
    fn signature(&self) -> Result<Signature> {
        let (kernel, device) = (self.object.0.0, self.program.scope.device());
        let count = cl::get_kernel_data(kernel, cl::CL_KERNEL_NUM_ARGS);
        let parameter = |index| match info::value(cl::get_kernel_arg_data(
            kernel,
            index,
            cl::CL_KERNEL_ARG_ADDRESS_QUALIFIER,
        )) {
            Ok(cl::CL_KERNEL_ARG_ADDRESS_PRIVATE) => Parameter::Value(None),
            Ok(cl::CL_KERNEL_ARG_ADDRESS_LOCAL) => Parameter::Local,
            Ok(cl::CL_KERNEL_ARG_ADDRESS_GLOBAL | cl::CL_KERNEL_ARG_ADDRESS_CONSTANT) => {
                Parameter::Memory
            }
            _ => Parameter::Unknown,
        };
        let group_info = |name| cl::get_kernel_work_group_data(kernel, device, name);
        let required: [usize; 3] = info::value(group_info(cl::CL_KERNEL_COMPILE_WORK_GROUP_SIZE))
            .of("clGetKernelWorkGroupInfo")?;
        let limit: usize = info::value(group_info(cl::CL_KERNEL_WORK_GROUP_SIZE))
            .of("clGetKernelWorkGroupInfo")?;
        let hardware = &self.program.scope.hardware;
        let bytes = |name| info::value::<u64>(group_info(name)).ok();
        let tells_spills = hardware
            .extensions
            .contains("cl_intel_required_subgroup_size");
        Ok(Signature {
            parameters: (0..info::value(count).of("clGetKernelInfo")?)
                .map(parameter)
                .collect(),
            max_group_size: hardware.workarounds.group_limit(limit, required),
            required_group: (required != [0; 3]).then_some(required),
            footprint: Footprint {
                local: bytes(cl::CL_KERNEL_LOCAL_MEM_SIZE),
                private: bytes(cl::CL_KERNEL_PRIVATE_MEM_SIZE),
                spill: tells_spills
                    .then(|| bytes(CL_KERNEL_SPILL_MEM_SIZE_INTEL))
                    .flatten(),
            },
        })
    }

    unsafe fn bind(&mut self, arguments: &Arguments, shape: Shape) -> Result<()> {
        if self.program.scope.hardware.workarounds.svm_arguments_stick {
            self.renew_if_svm_arguments_change(arguments)?;
        }
        // Released only once the kernel has stopped naming them.
        let _replaced = std::mem::take(&mut self.sub_buffers);
        self.shape = shape;
        // SAFETY: the caller's duty.
        unsafe { self.set_all(arguments, false) }
    }

    unsafe fn bind_for_good(&mut self, arguments: &Arguments, shape: Shape) -> Result<()> {
        let avoids_svm = self.program.scope.hardware.workarounds.replays_avoid_svm;
        self.shape = shape;
        // SAFETY: the caller's duty.
        unsafe { self.set_all(arguments, avoids_svm) }
    }
}
