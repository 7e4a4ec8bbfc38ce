//! Kernel sources, their compile-time settings, and each engine's cache of what they build.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use xpu_core::{BuildOptions, Device, Kernel, Program};

use crate::desc::data_type::DataType;
use crate::error::Result;

/// OpenCL C files that are compiled as one, in order: shared headers, then the kernels.
pub(crate) struct Source {
    /// Unique in the crate: it keys the cache.
    pub name: &'static str,
    pub files: &'static [&'static str],
}

/// The `#define`s of one build. Every distinct set is a driver compile, so shapes stay out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub(crate) struct Defines(String);

impl Defines {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn set(mut self, name: &str, value: impl Display) -> Self {
        // Writing to a `String` cannot fail.
        let _ = writeln!(self.0, "#define {name} {value}");
        self
    }

    pub(crate) fn and(mut self, more: &Self) -> Self {
        self.0.push_str(&more.0);
        self
    }

    /// Defines `name` as 1 or 0.
    pub(crate) fn flag(self, name: &str, on: bool) -> Self {
        self.set(name, u8::from(on))
    }

    /// Defines `name` as a type code of `types.cl`.
    pub(crate) fn data_type(self, name: &str, data_type: DataType) -> Self {
        self.set(name, data_type as u32)
    }
}

struct Built {
    program: Program,
    kernels: HashMap<String, Kernel>,
}

/// Locked by itself while it builds, so that other programs need not wait.
type Entry = Arc<Mutex<Option<Built>>>;

#[derive(Default)]
pub(crate) struct ProgramCache(Mutex<HashMap<(&'static str, Defines), Entry>>);

impl ProgramCache {
    pub(crate) fn kernel(
        &self,
        device: &Device,
        source: &Source,
        name: &str,
        defines: &Defines,
    ) -> Result<Kernel> {
        let entry = lock(&self.0)
            .entry((source.name, defines.clone()))
            .or_default()
            .clone();
        let mut entry = lock(&entry);
        let built = match &mut *entry {
            Some(built) => built,
            absent => {
                tracing::debug!(
                    source = source.name,
                    device = device.name(),
                    "building kernels"
                );
                // PoCL prints its count of warnings, here about wide vectors' ABI, on standard error.
                let options = BuildOptions::new().flag("-w");
                let program =
                    device.compile_with(&(defines.0.clone() + &source.files.concat()), &options)?;
                absent.insert(Built {
                    program,
                    kernels: HashMap::new(),
                })
            }
        };
        if let Some(kernel) = built.kernels.get(name) {
            return Ok(kernel.clone());
        }
        let kernel = built.program.kernel(name)?;
        built.kernels.insert(name.to_owned(), kernel.clone());
        Ok(kernel)
    }

    pub(crate) fn list(&self) -> Vec<(&'static str, String, Program)> {
        let entries = lock(&self.0).clone().into_iter();
        entries
            .filter_map(|((name, defines), entry)| {
                Some((name, defines.0, lock(&entry).as_ref()?.program.clone()))
            })
            .collect()
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.0).len()
    }
}

/// The caches are consistent between any two statements, so a panic elsewhere does not spoil them.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
