//! The loader, and its entry points that are called once per command.

use std::ffi::{OsStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;
use opencl3::types::{cl_command_queue, cl_event, cl_kernel, cl_mem, cl_platform_id};

use super::status::Status;
use super::table::function_table;
use crate::library::LoadError;

const LIBRARY: &str = if cfg!(windows) {
    "OpenCL.dll"
} else if cfg!(target_os = "macos") {
    "/System/Library/Frameworks/OpenCL.framework/OpenCL"
} else {
    "libOpenCL.so.1"
};

const MISSING: Status = Status::MISSING_FUNCTION;

function_table! {
    /// The loader's entry points for arguments, commands and extensions.
    Api {
        clGetExtensionFunctionAddressForPlatform(platform: cl_platform_id, name: *const c_char)
            -> *mut c_void = null_mut();
        clSetKernelArg(kernel: cl_kernel, index: u32, size: usize, value: *const c_void)
            -> Status = MISSING;
        clSetKernelArgSVMPointer(kernel: cl_kernel, index: u32, pointer: *const c_void)
            -> Status = MISSING;
        clEnqueueNDRangeKernel(
            queue: cl_command_queue, kernel: cl_kernel, dimensions: u32, offset: *const usize,
            global: *const usize, local: *const usize,
            waits: u32, wait_list: *const cl_event, event: *mut cl_event,
        ) -> Status = MISSING;
        clEnqueueReadBuffer(
            queue: cl_command_queue, buffer: cl_mem, blocking: u32, offset: usize, size: usize,
            host: *mut c_void, waits: u32, wait_list: *const cl_event, event: *mut cl_event,
        ) -> Status = MISSING;
        clEnqueueWriteBuffer(
            queue: cl_command_queue, buffer: cl_mem, blocking: u32, offset: usize, size: usize,
            host: *const c_void, waits: u32, wait_list: *const cl_event, event: *mut cl_event,
        ) -> Status = MISSING;
        clEnqueueCopyBuffer(
            queue: cl_command_queue, src: cl_mem, dst: cl_mem, src_offset: usize,
            dst_offset: usize, size: usize,
            waits: u32, wait_list: *const cl_event, event: *mut cl_event,
        ) -> Status = MISSING;
        clEnqueueFillBuffer(
            queue: cl_command_queue, buffer: cl_mem, pattern: *const c_void, pattern_size: usize,
            offset: usize, size: usize,
            waits: u32, wait_list: *const cl_event, event: *mut cl_event,
        ) -> Status = MISSING;
        clEnqueueSVMMemcpy(
            queue: cl_command_queue, blocking: u32, dst: *mut c_void, src: *const c_void,
            size: usize, waits: u32, wait_list: *const cl_event, event: *mut cl_event,
        ) -> Status = MISSING;
        clEnqueueSVMMemFill(
            queue: cl_command_queue, dst: *mut c_void, pattern: *const c_void, pattern_size: usize,
            size: usize, waits: u32, wait_list: *const cl_event, event: *mut cl_event,
        ) -> Status = MISSING;
        clEnqueueMarkerWithWaitList(
            queue: cl_command_queue, waits: u32, wait_list: *const cl_event, event: *mut cl_event,
        ) -> Status = MISSING;
        clEnqueueBarrierWithWaitList(
            queue: cl_command_queue, waits: u32, wait_list: *const cl_event, event: *mut cl_event,
        ) -> Status = MISSING;
        clFlush(queue: cl_command_queue) -> Status = MISSING;
        clFinish(queue: cl_command_queue) -> Status = MISSING;
    }
}

impl Api {
    /// Opens the loader on first use, and never unloads it.
    ///
    /// The search is that of `opencl3`, so that both reach one library: the `;`-separated paths
    /// in `OPENCL_DYLIB_PATH`, then the system's loader.
    ///
    /// Khronos's loader may cut `OCL_ICD_FILENAMES` and `OPENCL_LAYERS` at their first `:`, in
    /// this process's environment. If either has one, this call also starts the loader, and then
    /// makes them whole again for child processes.
    ///
    /// # Errors
    /// No loader is installed, or the variable has an empty path before any that loads.
    pub fn get() -> Result<&'static Self, LoadError> {
        static API: OnceLock<Result<Api, LoadError>> = OnceLock::new();
        API.get_or_init(Self::load).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self, LoadError> {
        #[cfg(unix)]
        let lists = super::environment::lists();
        let api = Self::open()?;
        #[cfg(unix)]
        if !lists.is_empty() {
            // The first query starts the loader. Whoever wants the platforms asks again.
            let _ = opencl3::platform::platform::get_platform_ids();
            lists.into_iter().for_each(|list| list.restore());
        }
        Ok(api)
    }

    fn open() -> Result<Self, LoadError> {
        // SAFETY: an OpenCL loader's initialisers have no preconditions.
        let open = |path: &str| unsafe { Library::new(OsStr::new(path)) };
        let chosen = std::env::var("OPENCL_DYLIB_PATH").ok();
        // An empty path opens the program itself, and `opencl3` would stop its search there.
        let try_path = |path: &str| match path {
            "" => Some(Err(LoadError::empty_path("OPENCL_DYLIB_PATH"))),
            path => open(path).ok().map(Ok),
        };
        let library = chosen
            .and_then(|paths| paths.split(';').find_map(try_path))
            .unwrap_or_else(|| open(LIBRARY).map_err(|error| LoadError::new(LIBRARY, &error)))?;
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: symbols are read as plain addresses, from a library that stays loaded.
        Ok(unsafe {
            Self::resolve(|name| {
                library
                    .get::<*mut c_void>(name.to_bytes_with_nul())
                    .map_or(null_mut(), |f| *f)
            })
        })
    }
}
