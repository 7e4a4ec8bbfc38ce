//! SVM allocations, and the `cl_mem`s that can stand for them as a kernel's arguments.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use xpu_sys::opencl::{context, memory as cl};

use super::context::Scope;
use super::info;
use super::objects::BufferObject;
use super::status::Outcome;
use crate::backend::command::Handle;
use crate::backend::interface::release;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::{TryOnce, lock};

/// The allocations, by the addresses of their context and of their memory.
static ALLOCATIONS: Mutex<BTreeMap<[usize; 2], Weak<Svm>>> = Mutex::new(BTreeMap::new());

fn key(scope: &Scope, pointer: Handle) -> [usize; 2] {
    [scope.context().addr(), pointer.0.addr()]
}

pub(super) struct Svm {
    scope: Scope,
    pub(super) pointer: Handle,
    bytes: usize,
    alias: TryOnce<BufferObject>,
}

impl Svm {
    pub(super) fn allocate(scope: &Scope, flags: u64, bytes: usize) -> Result<Arc<Self>> {
        let pointer = {
            let _alone = scope.hardware.workarounds.changing_svm();
            // SAFETY: the context is alive. The call has no status, only a null result.
            unsafe { cl::svm_alloc(scope.context(), flags, bytes, 0) }
                .map_err(|_| Error::new(ErrorKind::OutOfMemory, "clSVMAlloc returned null"))?
        };
        let svm = Arc::new(Self {
            scope: scope.clone(),
            pointer: Handle(pointer),
            bytes,
            alias: TryOnce::default(),
        });
        lock(&ALLOCATIONS).insert(key(scope, svm.pointer), Arc::downgrade(&svm));
        Ok(svm)
    }

    /// The allocation that starts at `pointer`. Foreign memory has none.
    pub(super) fn find(scope: &Scope, pointer: Handle) -> Option<Arc<Self>> {
        lock(&ALLOCATIONS).get(&key(scope, pointer))?.upgrade()
    }

    /// A `cl_mem` whose storage is this memory. Its sub-buffers must be released before this is.
    pub(super) fn alias(&self) -> Result<Handle> {
        let alias = self.alias.get_or_try(|| {
            // A driver moves a buffer to the device that uses it, which might leave the SVM behind.
            let devices =
                context::get_context_data(self.scope.context(), context::CL_CONTEXT_DEVICES);
            if info::list::<usize>(devices).of("clGetContextInfo")?.len() > 1 {
                return Err(Error::unsupported("the context has several devices"));
            }
            let _steady = self.scope.hardware.workarounds.using_svm();
            let flags = cl::CL_MEM_READ_WRITE | cl::CL_MEM_USE_HOST_PTR;
            // SAFETY: the pointer and the size are those of a whole allocation of the context.
            unsafe { cl::create_buffer(self.scope.context(), flags, self.bytes, self.pointer.0) }
                .of("clCreateBuffer")
                .map(|buffer| BufferObject(Handle(buffer)))
        });
        alias.map(|alias| alias.0)
    }
}

impl Drop for Svm {
    fn drop(&mut self) {
        release("memory", || {
            lock(&ALLOCATIONS).remove(&key(&self.scope, self.pointer));
            let _alone = self.scope.hardware.workarounds.changing_svm();
            // OpenCL wants the buffer released before its storage is freed.
            self.alias = TryOnce::default();
            // SAFETY: no command uses the memory any more.
            unsafe { cl::svm_free(self.scope.context(), self.pointer.0) }.of("clSVMFree")
        });
    }
}
