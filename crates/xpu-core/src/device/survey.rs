//! Finds the devices, and decides which of them get a device index.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::handle::{Device, SharedContext};
use super::selector::{self, Selector};
use crate::backend::{Adapter, BACKENDS, Discovery, Identity};
use crate::error::{Error, ErrorKind, Result};
use crate::kinds::{Backend, DeviceType};
use crate::{fork, settings};

const ADVICE: &str = "Install the GPU's compute driver (for Intel: intel-opencl-icd, libze-intel-gpu1 \
    and libze1), or a CPU runtime such as pocl-opencl-icd";

/// Every device, and why any backend or device was passed over. It prints as a table.
#[derive(Debug)]
pub struct Survey {
    devices: Vec<Device>,
    selected: Vec<Device>,
    notes: Vec<String>,
    bad_setting: Option<Error>,
}

/// Looks for devices on first use, once for the process.
pub fn survey() -> &'static Survey {
    static SURVEY: OnceLock<Survey> = OnceLock::new();
    SURVEY.get_or_init(|| {
        fork::watch();
        // The backend that reads it could only pass its devices over, and others would be chosen.
        let text = settings::command_buffers().and_then(|_| settings::text(selector::VARIABLE));
        match text.and_then(|text| Selector::parse(&text.unwrap_or_default())) {
            Ok(selector) => Survey::new(&selector, BACKENDS.iter().copied()),
            Err(error) => Survey {
                notes: vec![error.to_string()],
                bad_setting: Some(error),
                ..Survey::EMPTY
            },
        }
    })
}

/// The first tier that has a device is selected.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    LevelZeroDiscrete,
    OpenClDiscrete,
    LevelZeroIntegrated,
    OpenClIntegrated,
    Rest,
}

impl Tier {
    fn of(device: &Identity) -> Self {
        let level_zero = device.backend == Backend::LevelZero;
        match (device.device_type, device.integrated == Some(true)) {
            (DeviceType::Gpu, false) if level_zero => Self::LevelZeroDiscrete,
            (DeviceType::Gpu, false) => Self::OpenClDiscrete,
            (DeviceType::Gpu, true) if level_zero => Self::LevelZeroIntegrated,
            (DeviceType::Gpu, true) => Self::OpenClIntegrated,
            _ => Self::Rest,
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::LevelZeroDiscrete => "discrete Level Zero GPUs",
            Self::OpenClDiscrete => "discrete OpenCL GPUs",
            Self::LevelZeroIntegrated => "integrated Level Zero GPUs",
            Self::OpenClIntegrated => "integrated OpenCL GPUs",
            Self::Rest => "other devices",
        }
    }
}

impl Survey {
    const EMPTY: Self = Self {
        devices: Vec::new(),
        selected: Vec::new(),
        notes: Vec::new(),
        bad_setting: None,
    };

    /// Every device that the selector lets through, by global index.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Why each backend, platform or device that is missing from [`Device::all`] was passed over.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub(super) fn new<D: FnOnce() -> Discovery>(
        selector: &Selector,
        backends: impl IntoIterator<Item = (Backend, D)>,
    ) -> Self {
        let mut survey = Self::EMPTY;
        let mut adapters = Vec::new();
        for (backend, discover) in backends {
            if selector.admits(backend) {
                survey.filter(selector, backend, discover(), &mut adapters);
            } else {
                survey
                    .notes
                    .push(format!("{backend}: excluded by {}", selector::VARIABLE));
            }
        }
        let identities: Vec<_> = adapters.iter().map(|adapter| adapter.identity()).collect();
        let chosen = survey.select(&identities);

        for (global_index, adapter) in adapters.iter().enumerate() {
            let identity = adapter.identity();
            let index = chosen.iter().position(|&chosen| chosen == global_index);
            let is_peer = |other: usize| {
                let both = [global_index, other];
                identities[other].platform == identity.platform
                    && both
                        .iter()
                        .all(|&one| chosen.contains(&one) && adapters[one].shares_context())
            };
            let context = match (0..global_index).find(|&other| is_peer(other)) {
                Some(peer) => survey.devices[peer].0.context.clone(),
                None => {
                    let members = (global_index..adapters.len())
                        .filter(|&other| other == global_index || is_peer(other));
                    SharedContext::new(members.map(|member| identities[member].handle).collect())
                }
            };
            let device = Device::new(adapter.clone(), global_index, index, context);
            survey.selected.extend(index.map(|_| device.clone()));
            survey.devices.push(device);
        }
        survey
    }

    fn filter(
        &mut self,
        selector: &Selector,
        backend: Backend,
        found: Discovery,
        kept: &mut Vec<Arc<dyn Adapter>>,
    ) {
        self.notes.extend(
            found
                .problems
                .iter()
                .map(|problem| format!("{backend}: {problem}")),
        );
        for (number, adapter) in found.adapters.into_iter().enumerate() {
            let Identity {
                name, device_type, ..
            } = adapter.identity();
            if selector.accepts(backend, number, *device_type) {
                kept.push(adapter);
            } else {
                self.notes.push(format!(
                    "{backend}: device {number} ({name}) is excluded by {}",
                    selector::VARIABLE
                ));
            }
        }
    }

    /// The global indices of the selected devices.
    fn select(&mut self, devices: &[&Identity]) -> Vec<usize> {
        let Some(best) = devices.iter().map(|device| Tier::of(device)).min() else {
            return Vec::new();
        };
        let twins = |a: &Identity, b: &Identity| {
            a.uuid.is_some() && a.uuid == b.uuid && a.platform != b.platform
        };
        let mut chosen: Vec<usize> = Vec::new();
        for (position, device) in devices.iter().enumerate() {
            let reason = match chosen.iter().find(|&&other| twins(devices[other], device)) {
                Some(twin) => format!("it is the same hardware as global index {twin}"),
                None if Tier::of(device) != best => format!("{} are preferred", best.describe()),
                None => {
                    chosen.push(position);
                    continue;
                }
            };
            self.notes.push(format!(
                "global index {position} ({}) has no device index: {reason}",
                device.name
            ));
        }
        chosen
    }

    fn require_devices(&self) -> Result<&Self> {
        if !self.devices.is_empty() {
            return Ok(self);
        }
        Err(match &self.bad_setting {
            Some(error) => error.clone().context("no XPU device"),
            None => Error::new(
                ErrorKind::NoDevice,
                format!("no XPU device: {}. {ADVICE}.", self.notes.join("; ")),
            ),
        })
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Err(error) = self.require_devices() {
            return writeln!(f, "{error}");
        }
        writeln!(f, "index  global  backend     type         memory     name")?;
        for device in &self.devices {
            let index = device
                .index()
                .map_or("-".to_owned(), |index| index.to_string());
            let (global, backend, about) =
                (device.global_index(), device.backend(), device.properties());
            let memory = format!("{:.1} GiB", about.global_memory as f64 / f64::from(1 << 30));
            writeln!(
                f,
                "{index:<5}  {global:<6}  {backend:<10}  {:<11}  {memory:<9}  {} ({}, {})",
                about.device_type, about.name, about.platform, about.driver_version
            )?;
        }
        if !self.notes.is_empty() {
            writeln!(f, "\nPassed over:")?;
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "  {note}"))
    }
}

impl Device {
    /// The number of selected devices. It is 0 without a driver, and [`Device::all`] says why.
    ///
    /// The selected devices are the first of these groups that is not empty: discrete Level Zero
    /// GPUs, discrete OpenCL GPUs, integrated Level Zero GPUs, integrated OpenCL GPUs, and all the
    /// rest. `ONEAPI_DEVICE_SELECTOR` filters the devices first.
    pub fn count() -> usize {
        survey().selected.len()
    }

    /// The selected devices, by device index.
    ///
    /// # Errors
    /// There is none. The message gives each backend's reason.
    pub fn all() -> Result<Vec<Self>> {
        Ok(survey().require_devices()?.selected.clone())
    }

    /// The selected device with this index.
    ///
    /// # Errors
    /// There is no device, or `index` is not below [`Device::count`].
    pub fn get(index: usize) -> Result<Self> {
        pick(&survey().require_devices()?.selected, index, "device index")
    }

    /// The number of devices of all backends and platforms, selected or not.
    pub fn global_count() -> usize {
        survey().devices.len()
    }

    /// Any device, selected or not.
    ///
    /// # Errors
    /// There is no device, or `index` is not below [`Device::global_count`].
    pub fn from_global_index(index: usize) -> Result<Self> {
        pick(&survey().require_devices()?.devices, index, "global index")
    }
}

fn pick(devices: &[Device], index: usize, what: &str) -> Result<Device> {
    let out_of_range = || {
        Error::invalid(format!(
            "{what} {index} is out of range: the count is {}",
            devices.len()
        ))
    };
    devices.get(index).cloned().ok_or_else(out_of_range)
}
