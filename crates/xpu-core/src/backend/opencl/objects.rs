//! Owned references to OpenCL's objects.

use xpu_sys::opencl::{command_queue, memory as cl};

use super::status::Outcome;
use crate::backend::command::Handle;
use crate::backend::interface::release;

/// One reference to a `cl_mem`.
pub(super) struct BufferObject(pub(super) Handle);

impl Drop for BufferObject {
    fn drop(&mut self) {
        release("a buffer", || {
            // SAFETY: this holds one reference.
            unsafe { cl::release_mem_object(self.0.0) }.of("clReleaseMemObject")
        });
    }
}

/// One reference to a `cl_command_queue`.
pub(super) struct QueueObject(pub(super) Handle);

impl Drop for QueueObject {
    fn drop(&mut self) {
        release("a queue", || {
            // SAFETY: this holds one reference.
            unsafe { command_queue::release_command_queue(self.0.0) }.of("clReleaseCommandQueue")
        });
    }
}
