//! The process-wide cache of primitives. When full, it evicts the least recently used.

use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex};

use lru::LruCache;

use super::compiled::Compiled;
use super::problem::Problem;
use crate::runtime::engine::Engine;
use crate::runtime::environment;
use crate::runtime::sync::lock;

const DEFAULT_CAPACITY: usize = 1024;

struct CachedPrimitive {
    /// The key is only a hash, so a look-up also compares this. A collision is then just a miss.
    problem: Box<dyn Any + Send>,
    compiled: Arc<Compiled>,
}

struct Cache {
    entries: LruCache<u64, CachedPrimitive>,
    capacity: usize,
}

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(|| {
    let capacity = environment::setting("ONEDNN_PRIMITIVE_CACHE_CAPACITY", str::parse);
    let capacity = capacity.unwrap_or(DEFAULT_CAPACITY);
    Mutex::new(Cache {
        entries: LruCache::unbounded(),
        capacity,
    })
});

impl Cache {
    fn trim(&mut self) {
        while self.entries.len() > self.capacity {
            self.entries.pop_lru();
        }
    }
}

pub(super) fn key<P: Problem>(problem: &P, engine: &Engine) -> u64 {
    let mut hasher = DefaultHasher::new();
    (P::KIND, problem, engine, engine.dispatch()).hash(&mut hasher);
    hasher.finish()
}

pub(super) fn get<P: Problem>(key: u64, problem: &P, engine: &Engine) -> Option<Arc<Compiled>> {
    let mut cache = lock(&CACHE);
    let entry = cache.entries.get(&key)?;
    let same = entry.problem.downcast_ref() == Some(problem)
        && entry.compiled.engine == *engine
        && entry.compiled.engine.dispatch() == engine.dispatch();
    same.then(|| entry.compiled.clone())
}

pub(super) fn insert<P: Problem>(key: u64, problem: &P, compiled: Compiled) -> Arc<Compiled> {
    let compiled = Arc::new(compiled);
    let mut cache = lock(&CACHE);
    cache.entries.put(
        key,
        CachedPrimitive {
            problem: Box::new(problem.clone()),
            compiled: compiled.clone(),
        },
    );
    cache.trim();
    compiled
}

/// How many primitives the cache may hold: 1,024 unless `ONEDNN_PRIMITIVE_CACHE_CAPACITY` or
/// [`set_primitive_cache_capacity`] says otherwise.
pub fn primitive_cache_capacity() -> usize {
    lock(&CACHE).capacity
}

/// Sets the capacity of the primitive cache, and evicts what no longer fits. 0 turns it off.
pub fn set_primitive_cache_capacity(capacity: usize) {
    let mut cache = lock(&CACHE);
    cache.capacity = capacity;
    cache.trim();
}

/// How many primitives the cache holds.
pub fn primitive_cache_len() -> usize {
    lock(&CACHE).entries.len()
}
