//! C arguments as checked Rust values, so that entry points are ordinary functions.

use std::ffi::{CStr, c_char, c_void};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use xpu_sys::level_zero::*;

use crate::objects::Handle;
use crate::outcome::{Outcome, require, rule};

pub(crate) trait Argument<Raw>: Sized {
    /// # Safety
    ///
    /// `raw` is what the specification asks of the application for this parameter, and the result
    /// does not outlive the call.
    unsafe fn accept(raw: Raw) -> Outcome<Self>;
}

macro_rules! by_value {
    ($($type:ty),*) => {$(
        impl Argument<$type> for $type {
            unsafe fn accept(raw: $type) -> Outcome<Self> {
                Ok(raw)
            }
        }
    )*};
}
by_value!(u32, u64, usize);

/// A pointer of either mutability.
pub(crate) trait Pointer<T> {
    fn non_null(self) -> Option<NonNull<T>>;
}

impl<T> Pointer<T> for *const T {
    fn non_null(self) -> Option<NonNull<T>> {
        NonNull::new(self.cast_mut())
    }
}

impl<T> Pointer<T> for *mut T {
    fn non_null(self) -> Option<NonNull<T>> {
        NonNull::new(self)
    }
}

fn present<T>(raw: impl Pointer<T>) -> Outcome<NonNull<T>> {
    Ok(raw.non_null().ok_or(ZE_RESULT_ERROR_INVALID_NULL_POINTER)?)
}

impl<T, A: Argument<*mut T>> Argument<*mut T> for Option<A> {
    unsafe fn accept(raw: *mut T) -> Outcome<Self> {
        // SAFETY: the caller's promise is passed on.
        (!raw.is_null())
            .then(|| unsafe { A::accept(raw) })
            .transpose()
    }
}

impl<T> Argument<*mut T> for Handle {
    unsafe fn accept(raw: *mut T) -> Outcome<Self> {
        require(!raw.is_null(), ZE_RESULT_ERROR_INVALID_NULL_HANDLE)?;
        Ok(Self(raw.addr()))
    }
}

/// Memory that a command refers to. The driver does not touch it during the call.
#[derive(Clone, Copy)]
pub(crate) struct Address(pub(crate) usize);

impl<P: Pointer<c_void>> Argument<P> for Address {
    unsafe fn accept(raw: P) -> Outcome<Self> {
        Ok(Self(present(raw)?.as_ptr().expose_provenance()))
    }
}

/// A structure without a type tag, copied in.
pub(crate) struct In<T>(pub(crate) T);

impl<T: Copy> Argument<*const T> for In<T> {
    unsafe fn accept(raw: *const T) -> Outcome<Self> {
        // SAFETY: the application passes an initialised `T`.
        Ok(Self(unsafe { present(raw)?.read() }))
    }
}

/// Where a result goes.
pub(crate) struct Out<T>(NonNull<T>);

impl<T> Argument<*mut T> for Out<T> {
    unsafe fn accept(raw: *mut T) -> Outcome<Self> {
        present(raw).map(Self)
    }
}

impl<T> Out<T> {
    pub(crate) fn give(self, value: T) -> Outcome {
        // SAFETY: `accept` was promised room for a `T`.
        unsafe { self.0.write(value) };
        Ok(())
    }
}

/// A count that goes in as a capacity and comes out as a length.
pub(crate) struct Count<N>(NonNull<N>);

impl<N> Argument<*mut N> for Count<N> {
    unsafe fn accept(raw: *mut N) -> Outcome<Self> {
        present(raw).map(Self)
    }
}

impl<N: Copy + TryFrom<usize> + TryInto<usize>> Count<N> {
    /// The convention of every list query: the total if `array` is null or the capacity is 0, else
    /// as many elements as fit, each written by `fill`.
    pub(crate) fn list<T>(
        self,
        array: Array<T>,
        total: usize,
        mut fill: impl FnMut(usize, NonNull<T>) -> Outcome,
    ) -> Outcome {
        let mut length = total;
        if let Some(first) = array.0 {
            // SAFETY: with an array, the application passes its capacity.
            let capacity = unsafe { self.0.read() }.try_into().unwrap_or(0);
            length = if capacity == 0 {
                total
            } else {
                total.min(capacity)
            };
            for index in 0..total.min(capacity) {
                // SAFETY: the index is below the capacity.
                fill(index, unsafe { first.add(index) })?;
            }
        }
        Out(self.0).give(N::try_from(length).map_err(|_| ZE_RESULT_ERROR_INVALID_SIZE)?)
    }

    pub(crate) fn give<T: Copy>(self, array: Array<T>, items: &[T]) -> Outcome {
        self.list(array, items.len(), |index, slot| {
            Out(slot).give(items[index])
        })
    }

    pub(crate) fn give_text(self, array: Array<c_char>, text: &CStr) -> Outcome {
        let bytes = text.to_bytes_with_nul();
        self.list(array, bytes.len(), |index, slot| {
            Out(slot).give(bytes[index] as c_char)
        })
    }

    pub(crate) fn describe<T: Tag>(
        self,
        array: Array<T>,
        total: usize,
        mut fill: impl FnMut(usize, &mut T),
    ) -> Outcome {
        self.list(array, total, |index, slot| {
            // SAFETY: the application tags every element that it asks for.
            fill(index, &mut *unsafe { Tagged::accept(slot.as_ptr()) }?);
            Ok(())
        })
    }
}

/// Null, or as many elements as the count beside it says. Its methods are given that count alone.
pub(crate) struct Array<T>(Option<NonNull<T>>);

impl<T, P: Pointer<T>> Argument<P> for Array<T> {
    unsafe fn accept(raw: P) -> Outcome<Self> {
        Ok(Self(raw.non_null()))
    }
}

impl<T> Array<T> {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_none()
    }

    fn read<U: Copy>(&self, count: usize) -> Outcome<Vec<U>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let first = self.0.ok_or(ZE_RESULT_ERROR_INVALID_NULL_POINTER)?;
        // SAFETY: the application passes `count` elements; `U` is `T`, or a byte for `void`.
        Ok(unsafe { std::slice::from_raw_parts(first.cast().as_ptr(), count) }.to_vec())
    }
}

impl Array<c_void> {
    pub(crate) fn bytes(&self, count: usize) -> Outcome<Vec<u8>> {
        self.read(count)
    }
}

impl<T> Array<*mut T> {
    pub(crate) fn handles(&self, count: u32) -> Outcome<Vec<Handle>> {
        let raw = self.read::<*mut T>(count as usize)?;
        Ok(raw.into_iter().map(|raw| Handle(raw.addr())).collect())
    }
}

/// A structure that begins with `stype` and `pNext`.
pub(crate) trait Tag {
    const TAGS: &[ze_structure_type_t];
}

#[repr(C)]
struct Base {
    stype: ze_structure_type_t,
    pNext: *const c_void,
}

macro_rules! tags {
    ($($type:ty = $($tag:ident)|+,)*) => {$(
        impl Tag for $type {
            const TAGS: &[ze_structure_type_t] = &[$($tag),+];
        }
    )*};
}

tags! {
    ValueProperties<ze_bool_t> = ZEX_INTEL_STRUCTURE_TYPE_QUEUE_COPY_OPERATIONS_OFFLOAD_HINT_EXP_PROPERTIES,
    ze_command_list_desc_t = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
    ze_command_queue_desc_t = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
    ze_command_queue_group_properties_t = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES,
    ze_context_desc_t = ZE_STRUCTURE_TYPE_CONTEXT_DESC,
    ze_device_cache_properties_t = ZE_STRUCTURE_TYPE_DEVICE_CACHE_PROPERTIES,
    ze_device_compute_properties_t = ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES,
    ze_device_ip_version_ext_t = ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT,
    ze_device_mem_alloc_desc_t = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
    ze_device_memory_access_properties_t = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES,
    ze_device_memory_properties_t = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES,
    ze_device_module_properties_t = ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES,
    ze_device_properties_t = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES | ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2,
    ze_driver_properties_t = ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES,
    ze_eu_count_ext_t = ZE_STRUCTURE_TYPE_EU_COUNT_EXT,
    ze_event_desc_t = ZE_STRUCTURE_TYPE_EVENT_DESC,
    ze_event_pool_desc_t = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
    ze_fence_desc_t = ZE_STRUCTURE_TYPE_FENCE_DESC,
    ze_host_mem_alloc_desc_t = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
    ze_init_driver_type_desc_t = ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC,
    ze_kernel_desc_t = ZE_STRUCTURE_TYPE_KERNEL_DESC,
    ze_kernel_max_group_size_properties_ext_t = ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES,
    ze_kernel_preferred_group_size_properties_t = ZE_STRUCTURE_TYPE_KERNEL_PREFERRED_GROUP_SIZE_PROPERTIES,
    ze_kernel_properties_t = ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES,
    ze_memory_allocation_properties_t = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
    ze_module_desc_t = ZE_STRUCTURE_TYPE_MODULE_DESC,
    ze_pci_ext_properties_t = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES,
    ze_relaxed_allocation_limits_exp_desc_t = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
}

/// A descriptor or a properties structure whose `stype` is right. Only properties are written.
pub(crate) struct Tagged<T>(NonNull<T>);

impl<T: Tag, P: Pointer<T>> Argument<P> for Tagged<T> {
    unsafe fn accept(raw: P) -> Outcome<Self> {
        let pointer = present(raw)?;
        // SAFETY: every tagged structure begins with the base's members.
        let tag = unsafe { pointer.cast::<Base>().as_ref() }.stype;
        rule!(
            T::TAGS.contains(&tag),
            "stype is {:#x}, not {:#x}",
            tag.0,
            T::TAGS[0].0
        );
        Ok(Self(pointer))
    }
}

impl<T> Tagged<T> {
    /// Finds an extension in the `pNext` chain.
    pub(crate) fn extension<E: Tag>(&self) -> Option<Tagged<E>> {
        let mut link = self.0.cast::<Base>();
        loop {
            // SAFETY: `pNext` is null or another tagged structure.
            unsafe {
                link = link.as_ref().pNext.non_null()?.cast();
                if E::TAGS.contains(&link.as_ref().stype) {
                    return Some(Tagged(link.cast()));
                }
            }
        }
    }
}

impl<T> Deref for Tagged<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the structure is the driver's for the length of the call.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Tagged<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`; entry points write only to output structures.
        unsafe { self.0.as_mut() }
    }
}

/// A fixed-size C string.
pub(crate) fn text<const N: usize>(text: &[u8]) -> [c_char; N] {
    std::array::from_fn(|index| text.get(index).map_or(0, |&byte| byte as c_char))
}
