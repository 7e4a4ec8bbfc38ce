//! A kernel that can be launched.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use super::dump;
use crate::backend::{self, Argument, Arguments, Parameter, Signature};
use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::fork;
use crate::order::Marks;
use crate::sync::{Deferred, lock};

/// A function of a [`Program`](crate::Program), for [`Stream::launch`](crate::Stream::launch).
///
/// One kernel may be launched from many threads and on many streams at once, and may be dropped
/// while it runs.
///
/// ```
/// let device = xpu_core::Device::current()?;
/// let kernel = device.compile("kernel void set(global int *x, int to) { *x = to; }")?.kernel("set")?;
/// assert_eq!((kernel.name(), kernel.arg_count()), ("set", 2));
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel {
    shared: Arc<Shared>,
    /// What profiles call its launches.
    label: Arc<str>,
}

const RAW_ADDRESS: Parameter = Parameter::Value(Some(size_of::<usize>()));

struct Shared {
    name: Box<str>,
    signature: Signature,
    instance: Arc<Mutex<Instance>>,
    program: Arc<dyn backend::Program>,
    /// Its program's binary in `XPU_DUMP_DIR`.
    dump: Option<Arc<Path>>,
    /// The same with wide offsets, if these are narrow.
    wide: Option<Deferred<Kernel>>,
    device: Device,
}

/// The driver's kernel object. Its arguments are state, so binding and enqueueing share a lock.
pub(crate) struct Instance {
    pub(crate) raw: Box<dyn backend::Kernel>,
    pub(crate) launches: Marks,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !fork::in_child() {
            let launches = std::mem::take(&mut lock(&self.instance).launches);
            launches.retire(self.instance.clone());
        }
    }
}

impl Kernel {
    pub(super) fn new(
        device: &Device,
        program: &Arc<dyn backend::Program>,
        name: &str,
        declared: Option<&[Parameter]>,
        dump: Option<Arc<Path>>,
        wide: Option<Deferred<Self>>,
    ) -> Result<Self> {
        let raw = program.kernel(name)?;
        let mut signature = raw.signature()?;
        let declared = declared.filter(|declared| declared.len() == signature.parameters.len());
        for (parameter, &declared) in signature
            .parameters
            .iter_mut()
            .zip(declared.unwrap_or_default())
        {
            *parameter = match (*parameter, declared) {
                (reported, Parameter::Unknown) => reported,
                (Parameter::Unknown, Parameter::Memory) => Parameter::MemoryOrRaw,
                _ => declared,
            };
        }
        let shared = Arc::new(Shared {
            name: name.into(),
            signature,
            instance: Arc::new(Mutex::new(Instance {
                raw,
                launches: Marks::default(),
            })),
            program: program.clone(),
            dump,
            wide,
            device: device.clone(),
        });
        Ok(Self {
            shared,
            label: name.into(),
        })
    }

    /// The name in the source.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The same kernel, whose launches a [profile](crate::Stream::profile) lists under `label`. It
    /// tells apart the uses of a kernel that serves several purposes or shapes.
    ///
    /// ```
    /// let device = xpu_core::Device::current()?;
    /// let kernel = device.compile("kernel void idle() {}")?.kernel("idle")?.labelled("warm-up");
    /// let stream = device.dedicated_stream(xpu_core::Priority::Normal)?;
    /// stream.set_profiling(true);
    /// // SAFETY: the kernel does nothing.
    /// unsafe { stream.launch(&kernel, xpu_core::Grid::groups([1; 3], [1; 3]), ())? };
    /// assert_eq!((kernel.name(), stream.profile()?[0].name()), ("idle", "warm-up"));
    /// # Ok::<(), xpu_core::Error>(())
    /// ```
    #[must_use]
    pub fn labelled(&self, label: &str) -> Self {
        Self {
            shared: self.shared.clone(),
            label: label.into(),
        }
    }

    /// The device that the kernel was built for.
    pub fn device(&self) -> &Device {
        &self.shared.device
    }

    /// The number of parameters.
    pub fn arg_count(&self) -> usize {
        self.shared.signature.parameters.len()
    }

    /// The most work-items in a work-group of this kernel, which may be below the device's limit.
    pub fn max_work_group_size(&self) -> usize {
        self.shared.signature.max_group_size
    }

    /// The size that `reqd_work_group_size` fixes.
    pub fn required_work_group_size(&self) -> Option<[usize; 3]> {
        self.shared.signature.required_group
    }

    /// The bytes of registers that the compiler had to keep in memory, for each hardware thread.
    /// Anything but 0 makes a kernel slow. Only Intel's drivers tell.
    pub fn spill_memory(&self) -> Option<u64> {
        self.shared.signature.footprint.spill
    }

    /// The bytes of private variables that live in memory rather than registers, such as arrays
    /// with a computed index. Intel's GPU driver counts a hardware thread's, others a work-item's.
    pub fn private_memory(&self) -> Option<u64> {
        self.shared.signature.footprint.private
    }

    /// The bytes of the kernel's own `local` variables, without its [`Local`](crate::Local) arguments.
    pub fn local_memory(&self) -> Option<u64> {
        self.shared.signature.footprint.local
    }

    /// The form of this kernel to launch, given whether a buffer needs wide offsets. A raw address
    /// may, since the size of its allocation is unknown.
    #[inline]
    pub(crate) fn reaching(
        &self,
        arguments: &Arguments,
        is_far: impl FnOnce() -> bool,
    ) -> Result<&Self> {
        let has_raw_address = || {
            let mut pairs = self
                .shared
                .signature
                .parameters
                .iter()
                .zip(arguments.iter());
            pairs.any(|pair| matches!(pair, (Parameter::MemoryOrRaw, Argument::Value(_))))
        };
        match &self.shared.wide {
            Some(wide) if is_far() || has_raw_address() => wide.get(),
            _ => Ok(self),
        }
    }

    pub(crate) fn label(&self) -> &Arc<str> {
        &self.label
    }

    #[inline]
    pub(crate) fn print_launch_if_dumped(&self) {
        if let Some(binary) = &self.shared.dump {
            dump::print_launch(self.name(), binary);
        }
    }

    #[inline]
    pub(crate) fn instance(&self) -> MutexGuard<'_, Instance> {
        lock(&self.shared.instance)
    }

    /// A kernel object with arguments of its own.
    pub(crate) fn duplicate(&self) -> Result<Box<dyn backend::Kernel>> {
        self.shared.program.kernel(self.name())
    }

    /// Where the size of a value is not known here, the driver checks it as it is set.
    #[inline]
    pub(crate) fn check(&self, arguments: &Arguments) -> Result<()> {
        let (expected, given) = (self.arg_count(), arguments.iter().len());
        if expected != given {
            return Err(Error::invalid(format!(
                "it takes {expected} arguments, and {given} were given"
            )));
        }
        let mut local_bytes = 0u64;
        for (index, (argument, &parameter)) in arguments
            .iter()
            .zip(&self.shared.signature.parameters)
            .enumerate()
        {
            let given = match argument {
                Argument::Value([]) | Argument::Local(0) => {
                    return Err(Error::invalid(format!("argument {index} has no bytes")));
                }
                Argument::Value(value) => Parameter::Value(Some(value.len())),
                Argument::Memory(_) | Argument::Null => Parameter::Memory,
                Argument::Local(bytes) => {
                    local_bytes = local_bytes.saturating_add(bytes as u64);
                    Parameter::Local
                }
            };
            match (parameter, given) {
                (Parameter::Unknown, _) | (Parameter::Value(None), Parameter::Value(_)) => {}
                (Parameter::MemoryOrRaw, Parameter::Memory | RAW_ADDRESS) => {}
                _ if parameter == given => {}
                (Parameter::Value(Some(expected)), Parameter::Value(Some(given))) => {
                    return Err(Error::invalid(format!(
                        "argument {index} must have {expected} bytes, and has {given}"
                    )));
                }
                _ => {
                    let (expected, given) = (describe(parameter), describe(given));
                    return Err(Error::invalid(format!(
                        "argument {index} must be {expected}, and is {given}"
                    )));
                }
            }
        }
        let limit = self.device().properties().local_memory;
        if local_bytes > limit {
            return Err(Error::invalid(format!(
                "it asks for {local_bytes} bytes of local memory, and the device has {limit}"
            )));
        }
        Ok(())
    }

    /// Drivers report too much local memory as a shortage of something else. This is not checked
    /// beforehand, since some count bytes of their own that do not stop a launch.
    #[cold]
    pub(crate) fn explain_failed_launch(&self, arguments: &Arguments, error: Error) -> Error {
        let bytes = |argument| match argument {
            Argument::Local(bytes) => bytes as u64,
            _ => 0,
        };
        let own = self.local_memory().unwrap_or(0);
        let given: u64 = arguments.iter().map(bytes).sum();
        let limit = self.device().properties().local_memory;
        let is_shortage = matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Driver);
        if !is_shortage || own.saturating_add(given) <= limit {
            return error;
        }
        error.with_kind(ErrorKind::InvalidInput).context(format_args!(
            "it has {own} bytes of local memory and asks for {given} more, and the device has {limit}"
        ))
    }
}

fn describe(parameter: Parameter) -> &'static str {
    match parameter {
        Parameter::Memory | Parameter::MemoryOrRaw => "a buffer",
        Parameter::Local => "local memory",
        Parameter::Value(_) | Parameter::Unknown => "a value",
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("name", &self.name())
            .field("device", self.device())
            .finish()
    }
}
