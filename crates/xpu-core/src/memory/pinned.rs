//! Page-locked host memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;

use super::region::{bytes_of, check_alignment};
use crate::allocator::Block;
use crate::device::Device;
use crate::error::Result;

/// Host memory that the device copies to and from at full speed, without staging.
///
/// It dereferences to a slice. [`Stream::upload_async`](crate::Stream::upload_async) and
/// [`Stream::download_async`](crate::Stream::download_async) take it by value and hand it back, so
/// the host cannot touch it during a transfer.
///
/// ```
/// let stream = xpu_core::Stream::current()?;
/// let buffer = stream.upload(&[1u8, 2])?;
/// let pinned = stream.download_async(&buffer, stream.device().pinned(2)?)?.wait()?;
/// assert_eq!(*pinned, [1, 2]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub struct PinnedBuffer<T> {
    /// `None` without bytes. A stream shares it only while the buffer is inside a transfer.
    pub(crate) block: Option<OwnedBlock>,
    len: usize,
    device: Device,
    element: PhantomData<T>,
}

/// The user's share of a block. A transfer that was dropped in flight may hold another.
pub(crate) struct OwnedBlock(Arc<Block>);

impl Deref for OwnedBlock {
    type Target = Arc<Block>;

    fn deref(&self) -> &Arc<Block> {
        &self.0
    }
}

impl Drop for OwnedBlock {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) > 1 {
            self.0.retire();
        }
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// # Safety
    /// The elements are written before they are read.
    pub(crate) unsafe fn uninit(device: &Device, len: usize) -> Result<Self> {
        let block = match bytes_of::<T>(len)? {
            0 => None,
            bytes => Some(OwnedBlock(device.runtime()?.staging(bytes)?)),
        };
        block
            .iter()
            .try_for_each(|block| check_alignment::<T>(block.address))?;
        Ok(Self {
            block,
            len,
            device: device.clone(),
            element: PhantomData,
        })
    }

    /// The device for which the memory is pinned.
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn pointer(&self) -> *mut T {
        self.block
            .as_ref()
            .map_or(NonNull::dangling().as_ptr(), |block| {
                block.address.pointer().cast()
            })
    }
}

impl Device {
    /// `len` zeros in pinned host memory, from the device's pool.
    ///
    /// # Errors
    /// The size is too large, or memory ran out.
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        self.attempt(format_args!("pin {len} elements"), || {
            // SAFETY: the block holds `len` elements, which are zeroed here.
            unsafe {
                PinnedBuffer::uninit(self, len)
                    .inspect(|buffer: &PinnedBuffer<T>| buffer.pointer().write_bytes(0, len))
            }
        })
    }
}

impl<T: Pod> Deref for PinnedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are aligned and initialised, and no command is using them.
        unsafe { std::slice::from_raw_parts(self.pointer(), self.len) }
    }
}

impl<T: Pod> DerefMut for PinnedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(), self.len) }
    }
}

// The elements are left out, since a transfer prints its buffer while the device writes it.
impl<T> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "PinnedBuffer<{}> of {} for {}",
            std::any::type_name::<T>(),
            self.len,
            self.device
        )
    }
}
