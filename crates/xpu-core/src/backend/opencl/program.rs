//! Builds OpenCL programs.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use xpu_sys::opencl::program as cl;

use super::context::Scope;
use super::info;
use super::kernel::{Kernel, ProgramObject};
use super::status::Outcome;
use crate::backend::command::{Handle, Offsets, Source};
use crate::backend::interface;
use crate::error::{Error, ErrorKind, Result};

pub(super) struct Program(Arc<ProgramObject>);

impl Program {
    pub(super) fn build(
        scope: &Scope,
        source: Source<'_>,
        options: &str,
        offsets: Offsets,
    ) -> Result<Self> {
        let handle = Handle(create(scope, source)?);
        let program = Self(Arc::new(ProgramObject {
            handle,
            scope: scope.clone(),
        }));
        if let Source::SpirV(_, constants) = source {
            for constant in constants {
                let (size, value) = (constant.value.len(), constant.value.as_ptr().cast());
                // SAFETY: `value` holds `size` bytes.
                unsafe {
                    cl::set_program_specialization_constant(handle.0, constant.id, size, value)
                }
                .of("clSetProgramSpecializationConstant")
                .map_err(|error| error.context(format_args!("constant {}", constant.id)))?;
            }
        }

        let mut options = format!("{options} -cl-kernel-arg-info");
        if offsets == Offsets::Wide && scope.hardware.workarounds.large_allocations_opt_in {
            options += " -cl-intel-greater-than-4GB-buffer-required";
        }
        let options = CString::new(options).map_err(|error| Error::invalid(error.to_string()))?;
        cl::build_program(handle.0, &[scope.device()], &options, None, null_mut())
            .of("clBuildProgram")
            .map_err(|error| match error.status() {
                // Intel's GPU driver says no more than this.
                Some("CL_OUT_OF_RESOURCES") => error
                    .with_kind(ErrorKind::Build)
                    .context("a kernel may have more local memory than the device"),
                _ => error,
            })
            .map_err(|error| error.with_build_log(&interface::Program::build_log(&program)))?;
        Ok(program)
    }

    pub(super) fn create_kernel(&self, name: &str) -> Result<Kernel> {
        Kernel::new(self.0.clone(), name)
    }
}

fn create(scope: &Scope, source: Source<'_>) -> Result<*mut std::ffi::c_void> {
    // These two pass a slice of slices as an array of pointers, which holds for one element only.
    let created = match source {
        Source::OpenClC(text) => {
            cl::create_program_with_source(scope.context(), &[text]).of("clCreateProgramWithSource")
        }
        Source::Native(binary) => {
            // SAFETY: the device is in the context.
            unsafe { cl::create_program_with_binary(scope.context(), &[scope.device()], &[binary]) }
                .of("clCreateProgramWithBinary")
        }
        Source::SpirV(module, _) => {
            cl::create_program_with_il(scope.context(), module).of("clCreateProgramWithIL")
        }
    };
    created.map_err(|error| match error.kind() {
        ErrorKind::Driver => error.with_kind(ErrorKind::Build),
        _ => error,
    })
}

impl interface::Program for Program {
    fn handle(&self) -> Handle {
        self.0.handle
    }

    fn kernel_names(&self) -> Result<Vec<String>> {
        let names = cl::get_program_data(self.0.handle.0, cl::CL_PROGRAM_KERNEL_NAMES);
        let names = info::text(names).of("clGetProgramInfo")?;
        Ok(names
            .split(';')
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect())
    }

    fn kernel(&self, name: &str) -> Result<Box<dyn interface::Kernel>> {
        Ok(Box::new(self.create_kernel(name)?))
    }

    fn binary(&self) -> Result<Vec<u8>> {
        let binaries = cl::get_program_info(self.0.handle.0, cl::CL_PROGRAM_BINARIES);
        // There is a slot for each device of the context, and only ours was built.
        Vec::<Vec<u8>>::from(binaries.of("clGetProgramInfo")?)
            .into_iter()
            .find(|binary| !binary.is_empty())
            .ok_or_else(|| Error::unsupported("the driver gives no binary for this program"))
    }

    fn checks_arguments(&self) -> bool {
        !self.0.scope.hardware.workarounds.ignores_argument_sizes
    }

    fn build_log(&self) -> String {
        let (program, device) = (self.0.handle.0, self.0.scope.device());
        info::text(cl::get_program_build_data(
            program,
            device,
            cl::CL_PROGRAM_BUILD_LOG,
        ))
        .unwrap_or_default()
    }
}
