//! Memory on the host, and the one allocator that hands it out.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ffi::{CString, c_char, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use ort::sys::{OrtAllocator, OrtApi, OrtMemoryInfo};

use super::boundary::{FromC, Object, Out, Unused, entry, non_null};
use super::memory_info::HOST;
use super::status::{Result, Status};

/// What ONNX Runtime's own allocator gives.
const ALIGNMENT: usize = 64;

/// Memory that starts as zeros. Its layout is kept just before it, since `Free` is told no size.
pub(super) struct Block(NonNull<u8>);

impl Block {
    pub(super) fn new(bytes: usize) -> Result<Self> {
        let no_room = || Status::failed(format!("the host has no room for {bytes} bytes"));
        let layout = Layout::from_size_align(bytes.saturating_add(ALIGNMENT), ALIGNMENT);
        let layout = layout.map_err(|_| no_room())?;
        // SAFETY: the size is not zero.
        let header = NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or_else(no_room)?;
        // SAFETY: the first `ALIGNMENT` bytes are allocated, and hold a `Layout`.
        unsafe {
            header.cast().write(layout);
            Ok(Self(header.add(ALIGNMENT)))
        }
    }

    pub(super) fn start(&self) -> NonNull<u8> {
        self.0
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated from the header on, and wrote the layout there.
        unsafe {
            let header = self.0.sub(ALIGNMENT);
            dealloc(header.as_ptr(), header.cast().read());
        }
    }
}

extern "system" fn allocate(_: *mut OrtAllocator, bytes: usize) -> *mut c_void {
    Block::new(bytes).map_or(ptr::null_mut(), |block| {
        ManuallyDrop::new(block).0.as_ptr().cast()
    })
}

/// # Safety
///
/// `start` is null, or came from [`allocate`] and is not used again.
unsafe extern "system" fn free(_: *mut OrtAllocator, start: *mut c_void) {
    drop(NonNull::new(start.cast()).map(Block));
}

extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    HOST.as_handle()
}

static ALLOCATOR: OrtAllocator = OrtAllocator {
    version: ort::sys::ORT_API_VERSION,
    Alloc: Some(allocate),
    Free: Some(free),
    Info: Some(info),
    Reserve: None,
    GetStats: None,
    AllocOnStream: None,
    Shrink: None,
};

/// The allocator that the caller will free a result with.
pub(super) struct Allocator(NonNull<OrtAllocator>);

impl FromC<*mut OrtAllocator> for Allocator {
    unsafe fn from_c(raw: *mut OrtAllocator) -> Result<Self> {
        non_null(raw).map(Self)
    }
}

impl Allocator {
    /// A copy of `items`; null if there are none.
    pub(super) fn array<T: Copy>(&self, items: &[T]) -> Result<*mut T> {
        if items.is_empty() {
            return Ok(ptr::null_mut());
        }
        // SAFETY: the allocator is live, and is given itself.
        let start =
            unsafe { (self.0.as_ref().Alloc).map(|own| own(self.0.as_ptr(), size_of_val(items))) };
        let start = (start.and_then(NonNull::new))
            .ok_or_else(|| Status::failed("the allocator gave no memory"))?;
        let start = start.as_ptr().cast::<T>();
        // SAFETY: the memory is new, as large as `items`, and aligned as `malloc`'s is.
        unsafe { start.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
        Ok(start)
    }

    pub(super) fn string(&self, text: &str) -> Result<*mut c_char> {
        Ok(self.array(c_string(text)?.as_bytes_with_nul())?.cast())
    }
}

pub(super) fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Status::not_implemented(format!("text with a NUL: {text:?}")))
}

pub(super) fn install(api: &mut OrtApi) {
    // It is never written or freed: the stub's `ReleaseAllocator` does nothing.
    api.GetAllocatorWithDefaultOptions =
        entry!(|out: Out<*mut OrtAllocator>| out.set((&raw const ALLOCATOR).cast_mut()));
    api.CreateAllocator = entry!(
        |_session: Unused, _info: Unused, out: Out<*mut OrtAllocator>| {
            out.set((&raw const ALLOCATOR).cast_mut())
        }
    );
}
