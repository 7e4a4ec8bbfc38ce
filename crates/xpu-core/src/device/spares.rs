//! Memory that a device's streams keep between jobs, and that the runtime may take away.

use std::sync::{Mutex, Weak};

use crate::sync::lock;

/// Keeps something for each of several streams.
pub(crate) trait Keeper: Send + Sync {
    /// Drops what is kept for the stream with this id.
    fn discard(&self, stream: u64);
}

/// Who keeps something for which stream. Keepers are held weakly, since their buffers keep the
/// device alive.
#[derive(Default)]
pub(crate) struct Spares(Mutex<Vec<(u64, Weak<dyn Keeper>)>>);

impl Spares {
    /// `keeper` will be told once to discard what it has for `stream`.
    pub(crate) fn register(&self, stream: u64, keeper: Weak<dyn Keeper>) {
        let mut keepers = lock(&self.0);
        if keepers.len() == keepers.capacity() {
            keepers.retain(|(_, keeper)| keeper.strong_count() > 0);
        }
        keepers.push((stream, keeper));
    }

    /// Drops all that is kept for the streams whose ids are `chosen`.
    pub(super) fn discard(&self, chosen: impl Fn(u64) -> bool) {
        // Collected first, since a value's drop may drop a stream and so come back here.
        let keepers: Vec<_> = lock(&self.0)
            .extract_if(.., |(stream, _)| chosen(*stream))
            .collect();
        for (stream, keeper) in keepers {
            if let Some(keeper) = keeper.upgrade() {
                keeper.discard(stream);
            }
        }
    }
}
