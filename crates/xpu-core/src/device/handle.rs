//! The public handle of a device.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use super::runtime::Runtime;
use crate::allocator::Reclaim;
use crate::backend::{self, Adapter, Handle, Identity};
use crate::error::Result;
use crate::kinds::{Backend, MemoryKind};
use crate::order::Health;
use crate::properties::Properties;
use crate::sync::TryOnce;

/// A GPU or another processor, within one context.
///
/// Handles are cheap to clone. Two are equal if they name the same device in the same context.
///
/// ```
/// use xpu_core::Device;
///
/// for device in Device::all()? {
///     let gib = device.properties().global_memory >> 30;
///     println!("{}: {} GiB, through {}", device.name(), gib, device.backend());
/// }
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Arc<DeviceState>);

pub(crate) struct DeviceState {
    pub(crate) adapter: Arc<dyn Adapter>,
    global_index: usize,
    index: Option<usize>,
    pub(crate) context: Arc<SharedContext>,
    pub(crate) health: Arc<Health>,
    properties: OnceLock<Properties>,
    runtime: TryOnce<Runtime>,
}

/// The context of some devices of one platform, made when the first of them needs it.
pub(crate) struct SharedContext {
    members: Vec<Handle>,
    raw: TryOnce<Arc<dyn backend::Context>>,
}

impl SharedContext {
    pub(crate) fn new(members: Vec<Handle>) -> Arc<Self> {
        Arc::new(Self {
            members,
            raw: TryOnce::default(),
        })
    }

    pub(crate) fn adopted(context: Arc<dyn backend::Context>) -> Arc<Self> {
        Arc::new(Self {
            members: Vec::new(),
            raw: TryOnce::with(context),
        })
    }
}

impl Device {
    pub(crate) fn new(
        adapter: Arc<dyn Adapter>,
        global_index: usize,
        index: Option<usize>,
        context: Arc<SharedContext>,
    ) -> Self {
        Self(Arc::new(DeviceState {
            health: Arc::new(Health::new(&adapter.identity().name)),
            adapter,
            global_index,
            index,
            context,
            properties: OnceLock::new(),
            runtime: TryOnce::default(),
        }))
    }

    /// The device's position among the selected devices, which [`Device::get`] takes. A device
    /// that was passed over, or that is in an adopted context, has none.
    pub fn index(&self) -> Option<usize> {
        self.0.index
    }

    /// The device's position among the devices of all backends and platforms.
    pub fn global_index(&self) -> usize {
        self.0.global_index
    }

    /// The marketing name.
    pub fn name(&self) -> &str {
        &self.identity().name
    }

    /// The driver interface through which this handle reaches the device.
    pub fn backend(&self) -> Backend {
        self.identity().backend
    }

    /// The properties, read from the driver on first use.
    pub fn properties(&self) -> &Properties {
        self.0
            .properties
            .get_or_init(|| self.0.adapter.properties())
    }

    /// Whether the device lists exactly this extension, such as `cl_khr_fp16`.
    pub fn has_extension(&self, name: &str) -> bool {
        self.properties().extensions.contains(name)
    }

    /// The kinds of memory that the device has. The first is the default.
    pub fn memory_kinds(&self) -> &[MemoryKind] {
        self.0.adapter.memory_kinds()
    }

    /// The kind of device memory that takes the host least time as an argument of a launch. It suits
    /// buffers that many short launches use, such as a model's weights.
    ///
    /// That is `ClMem` on NVIDIA's driver and on Intel's CPU runtime, and elsewhere the default.
    /// A kernel takes views of a `ClMem` through [`push_based`](crate::ArgList::push_based).
    pub fn quickest_memory_kind(&self) -> MemoryKind {
        self.0.adapter.quickest_memory_kind()
    }

    /// Text that differs between any two devices or drivers that may compile differently, to key
    /// files that are kept beside the kernel cache.
    pub fn cache_key(&self) -> String {
        let Properties {
            platform,
            driver_version,
            name,
            vendor_id,
            device_id,
            architecture,
            max_allocation,
            ..
        } = self.properties();
        let (backend, device_id) = (self.backend(), device_id.unwrap_or(0));
        let architecture = architecture.as_deref().unwrap_or("");
        // Intel's compiler is never asked for 64-bit offsets where no allocation can need them.
        let offset_bits = if *max_allocation > 1 << 32 { 64 } else { 32 };
        format!(
            "{backend}|{platform}|{driver_version}|{name}|{vendor_id:x}:{device_id:x}|{architecture}|{offset_bits}"
        )
    }

    /// Waits for the work of every stream of the device, adopted ones included.
    ///
    /// # Errors
    /// The work failed, or the device is lost.
    pub fn synchronize(&self) -> Result<()> {
        self.attempt("synchronize", || {
            self.opened().map_or(Ok(()), Runtime::synchronize)
        })
    }

    pub(crate) fn identity(&self) -> &Identity {
        self.0.adapter.identity()
    }

    /// See [`Health::attempt`].
    #[inline]
    pub(crate) fn attempt<T>(
        &self,
        what: impl fmt::Display,
        run: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.0.health.attempt(what, run)
    }

    pub(crate) fn raw_context(&self) -> Result<&Arc<dyn backend::Context>> {
        let SharedContext { members, raw } = &*self.0.context;
        raw.get_or_try(|| self.0.adapter.create_context(members))
    }

    pub(crate) fn opened(&self) -> Option<&Runtime> {
        self.0.runtime.get()
    }

    #[inline]
    pub(crate) fn runtime(&self) -> Result<&Runtime> {
        self.0.runtime.get_or_try(|| {
            let raw = self.0.adapter.open(self.raw_context()?.clone())?;
            Runtime::new(raw, self.0.health.clone(), self.properties())
        })
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({}, global index {})",
            self.name(),
            self.backend(),
            self.global_index()
        )
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device")
            .field(&format_args!("{self}"))
            .finish()
    }
}
