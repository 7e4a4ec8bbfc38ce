//! Turns the C API's raw arguments into Rust's, so that the functions behind it are mostly safe code.
//!
//! Every function of the table is `unsafe` to call. Its caller keeps to ONNX Runtime's contract: a
//! handle came from this table and has not been released, a string ends in a NUL, an array is as
//! long as is said, and all of them last for the call.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::status::{Result, Status};

/// What a handle of the C API points to. No two objects have the same `Handle`.
pub(super) trait Object: Sized + Send + Sync {
    type Handle;

    /// Hands it to the caller, who must [`release`] it.
    fn into_handle(self) -> *mut Self::Handle {
        Box::into_raw(Box::new(self)).cast()
    }

    /// Lends it to the caller, who does not release it.
    fn as_handle(&self) -> *const Self::Handle {
        std::ptr::from_ref(self).cast()
    }
}

/// # Safety
///
/// `handle` is null, or came from [`Object::into_handle`] and is not used again.
pub(super) unsafe extern "system" fn release<T: Object>(handle: *mut T::Handle) {
    if !handle.is_null() {
        // SAFETY: the handle is a boxed `T`, which the caller gives up.
        let object = unsafe { Box::from_raw(handle.cast::<T>()) };
        // There is no status to return, and the panic hook has told of a panic already.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(object)));
    }
}

/// An argument, made from its form in C.
pub(super) trait FromC<Raw>: Sized {
    /// # Safety
    ///
    /// `raw` keeps to the C API's contract for as long as the result lives.
    unsafe fn from_c(raw: Raw) -> Result<Self>;
}

pub(super) fn non_null<T>(pointer: *const T) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast_mut()).ok_or_else(|| Status::invalid("an argument is a null pointer"))
}

impl<T: Copy> FromC<T> for T {
    unsafe fn from_c(raw: T) -> Result<Self> {
        Ok(raw)
    }
}

/// An argument that makes no difference here.
pub(super) struct Unused;

impl<T> FromC<T> for Unused {
    unsafe fn from_c(_: T) -> Result<Self> {
        Ok(Self)
    }
}

impl<T: Object> FromC<*const T::Handle> for Option<&T> {
    unsafe fn from_c(raw: *const T::Handle) -> Result<Self> {
        // SAFETY: a handle of this type is a live `T`, which nothing borrows mutably meanwhile.
        Ok(unsafe { raw.cast::<T>().as_ref() })
    }
}

impl<T: Object> FromC<*const T::Handle> for &T {
    unsafe fn from_c(raw: *const T::Handle) -> Result<Self> {
        // SAFETY: a handle of this type is a live `T`, which nothing borrows mutably meanwhile.
        Ok(unsafe { non_null(raw)?.cast().as_ref() })
    }
}

impl<T: Object> FromC<*mut T::Handle> for &T {
    unsafe fn from_c(raw: *mut T::Handle) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        unsafe { Self::from_c(raw.cast_const()) }
    }
}

/// Only for a function that the C API forbids to overlap with any other use of the object.
impl<T: Object> FromC<*mut T::Handle> for &mut T {
    unsafe fn from_c(raw: *mut T::Handle) -> Result<Self> {
        // SAFETY: a handle of this type is a live `T`, which nothing else uses meanwhile.
        Ok(unsafe { non_null(raw)?.cast().as_mut() })
    }
}

impl FromC<*const c_char> for &CStr {
    unsafe fn from_c(raw: *const c_char) -> Result<Self> {
        // SAFETY: a string ends in a NUL.
        Ok(unsafe { CStr::from_ptr(non_null(raw)?.as_ptr()) })
    }
}

impl FromC<*const c_char> for &str {
    unsafe fn from_c(raw: *const c_char) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        let text = unsafe { <&CStr>::from_c(raw) }?;
        (text.to_str()).map_err(|_| Status::invalid(format!("{text:?} is not UTF-8")))
    }
}

/// Where the caller wants a result.
pub(super) struct Out<T>(NonNull<T>);

impl<T> FromC<*mut T> for Out<T> {
    unsafe fn from_c(raw: *mut T) -> Result<Self> {
        non_null(raw).map(Self)
    }
}

impl<T> Out<T> {
    /// Returns `Ok`, so that it can end a function.
    pub(super) fn set(self, value: T) -> Result<()> {
        // SAFETY: it was made from a place that the caller gave for a `T`.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// # Safety
///
/// `start` has `len` elements, which nothing writes during `'a`. It may be null if there are none.
pub(super) unsafe fn array<'a, T>(start: *const T, len: usize) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { NonNull::slice_from_raw_parts(non_null(start)?, len).as_ref() })
}

/// Writes as many of `items` as there is room for.
///
/// # Safety
///
/// `start` has room for `len` elements.
pub(super) unsafe fn fill<T>(
    start: *mut T,
    len: usize,
    items: impl Iterator<Item = T>,
) -> Result<()> {
    for (index, item) in items.take(len).enumerate() {
        // SAFETY: `index` is less than `len`.
        unsafe { non_null(start)?.add(index).write(item) };
    }
    Ok(())
}

/// What an object changes is behind a lock. No panic leaves any of it half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes a function of the table from a closure that returns a [`Result`]. Each argument is
/// converted with [`FromC`], from the type that the table's field has for it; `'call` is the
/// lifetime of those that borrow.
macro_rules! entry {
    (|$($name:ident: $type:ty),* $(,)?| $body:expr) => {{
        #[allow(non_camel_case_types, clippy::extra_unused_lifetimes)]
        unsafe extern "system" fn call<'call, $($name),*>($($name: $name),*) -> ort::sys::OrtStatusPtr
        where
            $($type: $crate::ort::boundary::FromC<$name>),*
        {
            $crate::ort::status::report(|| {
                $(
                    // SAFETY: the function's caller keeps to the C API's contract until it returns.
                    let $name: $type = unsafe { $crate::ort::boundary::FromC::from_c($name) }?;
                )*
                $body
            })
        }
        call
    }};
}
pub(super) use entry;
