//! Values that a library keeps for each stream between its jobs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::handle::Stream;
use crate::device::Keeper;
use crate::sync::lock;

/// At most one idle value for each stream, such as scratch buffers between runs.
///
/// A value is dropped with its stream or with the cache, by
/// [`Device::empty_cache`](crate::Device::empty_cache), and before an allocation on its device fails
/// for want of memory. A value that holds its own stream keeps that alive.
///
/// ```
/// use xpu_core::{Buffer, Stream, StreamCache};
///
/// let (cache, stream) = (StreamCache::<Buffer<u8>>::new(), Stream::current()?);
/// let scratch = cache.take(&stream).map_or_else(|| stream.zeros(1024), Ok)?;
/// cache.put(&stream, scratch);
///
/// stream.device().empty_cache()?;
/// assert!(cache.take(&stream).is_none());
/// # Ok::<(), xpu_core::Error>(())
/// ```
pub struct StreamCache<T>(Arc<Slots<T>>);

/// By stream. A slot outlasts `take`, so that a stream is registered once and not on every `put`.
struct Slots<T>(Mutex<BTreeMap<u64, Option<T>>>);

impl<T: Send> Keeper for Slots<T> {
    fn discard(&self, stream: u64) {
        let slot = lock(&self.0).remove(&stream);
        // Outside the lock, since a value's drop may run any code.
        drop(slot);
    }
}

impl<T: Send + 'static> StreamCache<T> {
    /// No values yet.
    pub fn new() -> Self {
        Self(Arc::new(Slots(Mutex::default())))
    }

    /// Removes the value of `stream`, if it still has one.
    pub fn take(&self, stream: &Stream) -> Option<T> {
        lock(&self.0.0).get_mut(&stream.id())?.take()
    }

    /// Keeps `value` for `stream`, in place of any other.
    pub fn put(&self, stream: &Stream, value: T) {
        let replaced = lock(&self.0.0).insert(stream.id(), Some(value));
        if replaced.is_none() {
            let keeper = Arc::downgrade(&self.0);
            stream.lease.spares.register(stream.id(), keeper);
        }
    }
}

impl<T: Send + 'static> Default for StreamCache<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for StreamCache<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamCache").finish_non_exhaustive()
    }
}
