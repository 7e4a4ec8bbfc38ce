//! The sub-buffer that stands for a view of a `cl_mem` as a kernel's argument.

use xpu_sys::opencl::memory as cl;

use super::context::Scope;
use super::info;
use super::status::Outcome;
use super::workarounds::Workarounds;
use crate::backend::command::{Address, Handle};
use crate::backend::interface::release;
use crate::error::{Error, Result};

pub(super) struct SubBuffer {
    pub(super) handle: Handle,
    workarounds: Workarounds,
}

impl SubBuffer {
    /// From `address` to the end of its buffer.
    pub(super) fn at(scope: &Scope, address: Address) -> Result<Self> {
        let (alignment, workarounds) = (
            scope.hardware.sub_buffer_alignment,
            scope.hardware.workarounds,
        );
        if !address.offset.is_multiple_of(alignment) {
            return Err(Error::invalid(format!(
                "a cl_mem view must start at a multiple of {alignment} bytes, not at {}; \
                 pass it with ArgList::push_based, or use a pointer kind of memory",
                address.offset
            )));
        }
        let whole = cl::get_mem_object_data(address.base.0, cl::CL_MEM_SIZE);
        let whole: usize = info::value(whole).of("clGetMemObjectInfo")?;
        let region = [address.offset, whole.saturating_sub(address.offset)];
        let kind = cl::CL_BUFFER_CREATE_TYPE_REGION;
        let _alone = workarounds.changing_sub_buffers();
        // SAFETY: `region` has the layout of `cl_buffer_region`.
        let part =
            unsafe { cl::create_sub_buffer(address.base.0, 0, kind, region.as_ptr().cast()) };
        Ok(Self {
            handle: Handle(part.of("clCreateSubBuffer")?),
            workarounds,
        })
    }
}

impl Drop for SubBuffer {
    fn drop(&mut self) {
        release("a sub-buffer", || {
            let _alone = self.workarounds.changing_sub_buffers();
            // SAFETY: this holds one reference.
            unsafe { cl::release_mem_object(self.handle.0) }.of("clReleaseMemObject")
        });
    }
}
