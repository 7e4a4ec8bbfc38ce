//! A built program.

use std::ffi::c_void;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::declarations::{self, Declarations};
use super::kernel::Kernel;
use super::{dump, elf};
use crate::backend::{self, Source};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::sync::Deferred;

/// Kernels built for one device, by [`Device::compile`], [`Device::load_spirv`] or
/// [`Device::load_binary`].
///
/// ```
/// let device = xpu_core::Device::current()?;
/// let binary = device.compile("kernel void one(global int *x) { *x = 1; }")?.binary()?;
/// // SAFETY: this device has just made the binary.
/// let program = unsafe { device.load_binary(&binary)? };
/// assert_eq!(program.kernel_names(), ["one"]);
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Program {
    raw: Arc<dyn backend::Program>,
    kernel_names: Arc<[String]>,
    /// `None` without SPIR-V to read them from.
    declarations: Option<Arc<Declarations>>,
    /// The same with wide offsets, if these are narrow. Nothing narrow is ever handed out.
    wide: Option<Arc<Deferred<Program>>>,
    /// Its binary in `XPU_DUMP_DIR`.
    dump: Option<Arc<Path>>,
    device: Device,
}

impl Program {
    /// `binary` is the native form of `raw`, if that is at hand.
    pub(super) fn new(
        device: &Device,
        raw: Box<dyn backend::Program>,
        source: Source<'_>,
        binary: Option<&[u8]>,
    ) -> Result<Self> {
        let read_binary = |binary: &[u8]| elf::embedded_spirv(binary).map(declarations::read);
        let declarations = match (source, binary) {
            (Source::SpirV(module, _), _) => Some(declarations::read(module)),
            _ if raw.checks_arguments() => None,
            (Source::Native(binary), _) | (_, Some(binary)) => read_binary(binary),
            (Source::OpenClC(_), None) => raw.binary().ok().as_deref().and_then(read_binary),
        };
        Ok(Self {
            declarations: declarations.map(Arc::new),
            wide: None,
            kernel_names: raw.kernel_names()?.into(),
            dump: dump::write(&*raw, source)?,
            raw: raw.into(),
            device: device.clone(),
        })
    }

    /// Whether it has `global` variables, if that is known.
    pub(super) fn has_state(&self) -> Option<bool> {
        self.declarations
            .as_ref()
            .map(|declared| declared.has_state)
    }

    pub(super) fn with_wide(self, wide: Deferred<Self>) -> Self {
        Self {
            wide: Some(Arc::new(wide)),
            ..self
        }
    }

    fn widest(&self) -> Result<&Self> {
        self.wide.as_ref().map_or(Ok(self), |wide| wide.get())
    }

    /// The device that the program was built for.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The names of the kernels, in the driver's order.
    pub fn kernel_names(&self) -> &[String] {
        &self.kernel_names
    }

    /// The kernel of this name. It keeps the program alive.
    ///
    /// # Errors
    /// There is no such kernel. The message lists those that are there.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        self.device
            .attempt(format_args!("create the kernel {name:?}"), || {
                if !self.kernel_names.iter().any(|known| known == name) {
                    return Err(Error::invalid(format!(
                        "the program has only {:?}",
                        self.kernel_names
                    )));
                }
                self.create_kernel(name)
            })
    }

    fn create_kernel(&self, name: &str) -> Result<Kernel> {
        let declared = self.declarations.as_ref();
        let declared = declared
            .and_then(|all| all.parameters.get(name))
            .map(Vec::as_slice);
        let wide = self.wide.clone().map(|program| {
            let name = name.to_owned();
            Deferred::new(move || program.get()?.create_kernel(&name))
        });
        Kernel::new(
            &self.device,
            &self.raw,
            name,
            declared,
            self.dump.clone(),
            wide,
        )
    }

    /// The driver's native binary, which [`Device::load_binary`] takes on the same device and driver.
    ///
    /// # Errors
    /// The driver gives none.
    pub fn binary(&self) -> Result<Vec<u8>> {
        self.device
            .attempt("export a binary", || self.widest()?.raw.binary())
    }

    /// The compiler's warnings. A program from the disk cache usually has none.
    pub fn build_log(&self) -> String {
        self.device
            .attempt("read a build log", || Ok(self.raw.build_log()))
            .unwrap_or_default()
    }

    /// The `ze_module_handle_t` or `cl_program`, which is valid while this handle lives.
    ///
    /// On a GPU where allocations over 4 GiB need a build of their own, the first call makes that
    /// one. Should it fail, a warning is logged, and the result serves only smaller allocations.
    pub fn as_raw(&self) -> *mut c_void {
        let widest = self
            .device
            .attempt("build for large allocations", || self.widest());
        let program = widest
            .inspect_err(|error| tracing::warn!(%error))
            .unwrap_or(self);
        program.raw.handle().0
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("kernels", &self.kernel_names)
            .field("device", &self.device)
            .finish()
    }
}
