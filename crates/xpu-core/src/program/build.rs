//! Builds programs, through the disk cache.

use std::time::Instant;

use super::cache::{DiskCache, Key};
use super::handle::Program;
use super::inclusion::{flags_may_read_files, source_may_read_files};
use super::options::BuildOptions;
use super::spirv::{self, Outline};
use crate::backend::{self, Offsets, Source};
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Deferred;

impl Device {
    /// Compiles OpenCL C, or loads the result of doing so from the disk cache.
    ///
    /// # Errors
    /// [`ErrorKind::Build`] with the compiler's log, or the device has no compiler.
    pub fn compile(&self, source: &str) -> Result<Program> {
        self.compile_with(source, &BuildOptions::new())
    }

    /// As [`Device::compile`], with options.
    ///
    /// A build whose source or flags may read a file is never cached, since the file may change.
    ///
    /// # Errors
    /// As [`Device::compile`], or an option is malformed.
    pub fn compile_with(&self, source: &str, options: &BuildOptions) -> Result<Program> {
        self.attempt("compile OpenCL C", || {
            if let Some(position) = source.find('\0') {
                return Err(Error::invalid(format!(
                    "the source holds a NUL at byte {position}"
                )));
            }
            if !options.constants.is_empty() {
                return Err(Error::invalid(
                    "only SPIR-V has specialisation constants; use `define`",
                ));
            }
            // A byte-order mark is allowed only at the very start, and drivers refuse empty text.
            let text = format!(
                "{}{}\n",
                options.preamble()?,
                source.trim_start_matches('\u{feff}')
            );
            let mut flags = options.flags(self.properties())?;
            let reads_files = source_may_read_files(&text) || flags_may_read_files(&flags);
            // Mesa has a cache of its own, which overlooks a changed file unless there is an `-I`.
            if reads_files && self.properties().platform == "rusticl" {
                flags += " -I/nonexistent";
            }
            let cache = DiskCache::from_environment()?.filter(|_| !reads_files);
            self.build(Source::OpenClC(&text), &flags, cache)
        })
    }

    /// Builds a Kernel-flavour SPIR-V module, or loads the result from the disk cache.
    ///
    /// # Errors
    /// The module fails [`check_spirv`](crate::check_spirv), needs what the device lacks, or does
    /// not build; or a specialisation constant is not in it.
    ///
    /// # Safety
    /// The module is valid SPIR-V. The structural check stops truncated modules and shaders, but a
    /// driver's compiler may crash on other faults.
    pub unsafe fn load_spirv(&self, module: &[u8], options: &BuildOptions) -> Result<Program> {
        self.attempt("load SPIR-V", || {
            let outline = Outline::read(module)?;
            options
                .constants
                .iter()
                .try_for_each(|constant| outline.check_constant(constant))?;
            if !self.properties().spirv {
                return Err(Error::unsupported(
                    "the driver does not take SPIR-V; compile OpenCL C instead",
                ));
            }
            if outline.uses_fp64 && !self.properties().fp64 {
                return Err(Error::unsupported(
                    "the module uses f64, and the device has no fp64",
                ));
            }
            self.build(
                Source::SpirV(module, &options.constants),
                &options.flags(self.properties())?,
                DiskCache::from_environment()?,
            )
        })
    }

    /// Loads a native binary, such as [`Program::binary`] gives.
    ///
    /// # Errors
    /// [`ErrorKind::Build`] if the driver refuses it, as it does one for another device.
    ///
    /// # Safety
    /// The binary comes whole from a driver's compiler. Drivers trust it, and a CPU driver may run
    /// code from it while loading.
    pub unsafe fn load_binary(&self, binary: &[u8]) -> Result<Program> {
        self.attempt("load a native binary", || {
            if binary.is_empty() || spirv::is_spirv(binary) {
                let what = if binary.is_empty() {
                    "empty"
                } else {
                    "SPIR-V, which `load_spirv` takes"
                };
                return Err(Error::new(
                    ErrorKind::Build,
                    format!("the binary is {what}"),
                ));
            }
            self.build(Source::Native(binary), "", None)
                .map_err(|error| match error.kind() {
                    ErrorKind::Build => {
                        error.context("it is damaged, or was built for another device or driver")
                    }
                    _ => error,
                })
        })
    }

    /// Where narrow offsets are cheaper, the build with wide ones waits until something needs it.
    pub(super) fn build(
        &self,
        source: Source<'_>,
        flags: &str,
        cache: Option<DiskCache>,
    ) -> Result<Program> {
        let wide = match self.runtime()?.raw.has_narrow_offsets() {
            true => self.defer_wide(source, flags, cache.clone()),
            false => None,
        };
        if let Some(wide) = wide {
            let narrow = self.build_for(source, flags, Offsets::Narrow, cache.clone())?;
            // Each build would have its own `global` variables. OpenCL C has them from version 2.
            if !narrow.has_state().unwrap_or(flags.contains("-cl-std")) {
                return Ok(narrow.with_wide(wide));
            }
        }
        self.build_for(source, flags, Offsets::Wide, cache)
    }

    /// `None` if it cannot be built again, or might be another program by then.
    fn defer_wide(
        &self,
        source: Source<'_>,
        flags: &str,
        cache: Option<DiskCache>,
    ) -> Option<Deferred<Program>> {
        let (device, owned_flags) = (self.clone(), flags.to_owned());
        let build = move |source: Source<'_>| {
            let program = device.build_for(source, &owned_flags, Offsets::Wide, cache.clone());
            program.map_err(|error| error.context("building for allocations over 4 GiB"))
        };
        match source {
            _ if flags_may_read_files(flags) => None,
            Source::OpenClC(text) if !source_may_read_files(text) => {
                let text = text.to_owned();
                Some(Deferred::new(move || build(Source::OpenClC(&text))))
            }
            Source::SpirV(module, constants) => {
                let (module, constants) = (module.to_vec(), constants.to_vec());
                Some(Deferred::new(move || {
                    build(Source::SpirV(&module, &constants))
                }))
            }
            Source::OpenClC(_) | Source::Native(_) => None,
        }
    }

    fn build_for(
        &self,
        source: Source<'_>,
        flags: &str,
        offsets: Offsets,
        cache: Option<DiskCache>,
    ) -> Result<Program> {
        let target = match offsets {
            Offsets::Narrow => self.cache_key() + "|narrow",
            Offsets::Wide => self.cache_key(),
        };
        let cache = cache.filter(|_| !flags_may_read_files(flags));
        let cache = cache.map(|cache| (cache, key(&target, source, flags)));
        if let Some((cache, key)) = &cache
            && let Some(binary) = cache.load(*key)
            && let Some(raw) = self.load_cached(&binary, flags, offsets)?
        {
            tracing::debug!(device = self.name(), path = %cache.path(*key).display(), "kernel cache hit");
            return Program::new(self, raw, source, Some(&binary));
        }

        if let Source::SpirV(module, _) = source {
            spirv::validate(module)?;
        }
        let start = Instant::now();
        let raw = self.runtime()?.raw.build(source, flags, offsets)?;
        tracing::info!(device = self.name(), elapsed = ?start.elapsed(), "built a program");
        let binary = match cache.as_ref().map(|_| raw.binary()).transpose() {
            Ok(binary) => binary,
            Err(error) if error.kind() == ErrorKind::DeviceLost => return Err(error),
            Err(error) => {
                tracing::debug!(%error, "not caching a program");
                None
            }
        };
        let program = Program::new(self, raw, source, binary.as_deref())?;
        if let (Some((cache, key)), Some(binary)) = (cache, binary) {
            cache.store(key, &binary);
        }
        Ok(program)
    }

    fn load_cached(
        &self,
        binary: &[u8],
        flags: &str,
        offsets: Offsets,
    ) -> Result<Option<Box<dyn backend::Program>>> {
        match self
            .runtime()?
            .raw
            .build(Source::Native(binary), flags, offsets)
        {
            Ok(raw) => Ok(Some(raw)),
            Err(error) if error.kind() == ErrorKind::DeviceLost => Err(error),
            Err(error) => {
                tracing::warn!(%error, "the driver refused a cache entry");
                Ok(None)
            }
        }
    }
}

pub(super) fn key(device: &str, source: Source<'_>, flags: &str) -> Key {
    let (language, text, constants) = match source {
        Source::OpenClC(text) => ("opencl-c", text.as_bytes(), &[][..]),
        Source::SpirV(module, constants) => ("spir-v", module, constants),
        Source::Native(binary) => ("native", binary, &[][..]),
    };
    let constants: Vec<_> = constants
        .iter()
        .map(|constant| [&constant.id.to_le_bytes(), &constant.value[..]].concat())
        .collect();
    let parts = [
        device.as_bytes(),
        language.as_bytes(),
        flags.as_bytes(),
        text,
    ];
    Key::of(parts.into_iter().chain(constants.iter().map(Vec::as_slice)))
}
