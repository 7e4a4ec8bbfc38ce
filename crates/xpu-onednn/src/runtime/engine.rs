//! Engines: one for each device, holding the programs built for it, and one for the host.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;

use xpu_core::Device;

use crate::error::{Error, Result};
use crate::runtime::program::ProgramCache;
use crate::runtime::sync::lock;

/// Which implementations an [`Engine`] chooses among. All give the same results within rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dispatch {
    /// The fastest for the device.
    #[default]
    Auto,
    /// Only each primitive's general implementation: the one that takes every valid problem.
    General,
    /// What a GPU would get, as far as the device can run it.
    Gpu,
    /// What a CPU would get.
    Cpu,
    /// For this crate's tests: what an Intel GPU with XMX would get, with the instruction emulated
    /// at this sub-group size. A `faulty` one gives wrong results, for the self-check to catch.
    #[doc(hidden)]
    EmulatedXmx { lanes: u32, faulty: bool },
    /// For this crate's tests: XMX without its self-check, on a driver that builds but cannot run.
    #[doc(hidden)]
    UncheckedXmx,
    /// For this crate's tests: as `EmulatedXmx`, with every choice.
    #[doc(hidden)]
    Emulated {
        lanes: u32,
        /// Whether it also has 2D block I/O, as Xe2 does.
        blocks: bool,
        /// The built-in of `emulation.cl` that gets a wrong layout, such as `READ`.
        planted: Option<&'static str>,
        self_check: bool,
    },
}

/// What all handles to one device's engine share.
struct DeviceEngine {
    device: Device,
    programs: ProgramCache,
}

/// Like devices, engines last as long as the process, so their kernels are built only once.
static ENGINES: Mutex<Vec<&'static DeviceEngine>> = Mutex::new(Vec::new());

/// Where memory lives and primitives run: a device, or the host for plain CPU memory.
///
/// There is one engine per device. Handles compare equal when their devices do.
///
/// ```
/// use xpu_onednn::{Engine, xpu_core::Device};
///
/// let engine = Engine::current()?;
/// assert_eq!(engine, Engine::of(&Device::current()?));
/// assert_eq!(Engine::host().device(), None);
/// # Ok::<(), xpu_onednn::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine {
    /// `None` for the host engine.
    shared: Option<&'static DeviceEngine>,
    dispatch: Dispatch,
}

impl Engine {
    /// The engine of `device`, on that device's context. It is made on first request, and keeps
    /// the device's handle, an adopted one too, until the process ends.
    pub fn of(device: &Device) -> Self {
        let mut engines = lock(&ENGINES);
        let known = engines
            .iter()
            .copied()
            .find(|engine| engine.device == *device);
        let shared = known.unwrap_or_else(|| {
            let new = DeviceEngine {
                device: device.clone(),
                programs: ProgramCache::default(),
            };
            let new = &*Box::leak(Box::new(new));
            engines.push(new);
            new
        });
        Self {
            shared: Some(shared),
            dispatch: Dispatch::Auto,
        }
    }

    /// The engine of this thread's current device.
    ///
    /// # Errors
    /// There is no device. The error says why, and what to install.
    pub fn current() -> Result<Self> {
        Ok(Self::of(&Device::current()?))
    }

    /// The engine of plain CPU memory. Streams copy to and from it; it runs no primitives.
    pub fn host() -> Self {
        Self {
            shared: None,
            dispatch: Dispatch::Auto,
        }
    }

    /// The device, or `None` for the host engine.
    pub fn device(&self) -> Option<&Device> {
        self.shared.map(|engine| &engine.device)
    }

    /// The same engine, choosing implementations differently: for tests and comparisons.
    #[must_use]
    pub fn with_dispatch(&self, dispatch: Dispatch) -> Self {
        Self { dispatch, ..*self }
    }

    /// How this handle chooses implementations.
    pub fn dispatch(&self) -> Dispatch {
        self.dispatch
    }

    /// How many programs the primitives have asked the driver for. Shapes are run-time arguments,
    /// so a new shape rarely adds one.
    pub fn program_count(&self) -> usize {
        self.shared.map_or(0, |engine| engine.programs.len())
    }

    /// For this crate's tests: the name, settings and result of each build so far.
    #[doc(hidden)]
    pub fn programs(&self) -> Vec<(&'static str, String, xpu_core::Program)> {
        self.shared
            .map_or_else(Vec::new, |engine| engine.programs.list())
    }

    /// The device and its program cache. The host engine has neither, and gives an error.
    pub(crate) fn device_and_programs(&self) -> Result<(&'static Device, &'static ProgramCache)> {
        let engine = self.shared.ok_or_else(|| {
            Error::unsupported("the host engine only holds memory: use a device's engine")
        })?;
        Ok((&engine.device, &engine.programs))
    }

    fn address(&self) -> Option<*const DeviceEngine> {
        self.shared.map(std::ptr::from_ref)
    }
}

impl PartialEq for Engine {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for Engine {}

impl Hash for Engine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.device() {
            Some(device) => write!(
                f,
                "{} (global index {})",
                device.name(),
                device.global_index()
            ),
            None => f.write_str("the host"),
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({self})")
    }
}
