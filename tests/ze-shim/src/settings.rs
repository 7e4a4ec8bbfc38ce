//! The `ZE_SHIM_*` environment variables.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use xpu_sys::level_zero::*;

pub(crate) static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    Settings::read(|name| std::env::var(name).ok()).unwrap_or_else(|message| refuse(&message))
});

/// Ends the process: a test that ran under settings other than it asked for proves nothing.
pub(crate) fn refuse(message: &str) -> ! {
    eprintln!("ze-shim: {message}");
    std::process::abort()
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) opencl: PathBuf,
    /// The minor version of the API.
    pub(crate) api: u32,
    pub(crate) devices: Vec<Device>,
    pub(crate) version: Option<u32>,
    pub(crate) peers: bool,
    pub(crate) twin: Option<usize>,
    pub(crate) opencl_c: bool,
    pub(crate) fp64: bool,
    pub(crate) timestamp_bits: u32,
    pub(crate) memory: usize,
    /// The largest allocation without relaxed limits.
    pub(crate) max_allocation: usize,
    pub(crate) delay: Duration,
    pub(crate) fault: Option<Fault>,
    pub(crate) abort: bool,
    pub(crate) report: Option<PathBuf>,
    pub(crate) trace: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Device {
    pub(crate) driver: usize,
    pub(crate) integrated: bool,
}

/// Fail the `nth` call from now, counting only calls of `function` if there is one.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Fault {
    pub(crate) nth: u64,
    pub(crate) status: ze_result_t,
    pub(crate) function: Option<String>,
}

impl Fault {
    pub(crate) const SYNTAX: &str = "N:STATUS[:FUNCTION], such as 7:DEVICE_LOST";

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, ':').map(str::trim);
        Some(Self {
            nth: parts.next()?.parse().ok().filter(|&nth| nth > 0)?,
            status: status(&parts.next()?.to_ascii_uppercase())?,
            function: parts.next().map(str::to_owned),
        })
    }
}

fn status(text: &str) -> Option<ze_result_t> {
    if let Some(digits) = text.strip_prefix("0X") {
        return u32::from_str_radix(digits, 16).ok().map(ze_result_t);
    }
    let name = format!(
        "ZE_RESULT_ERROR_{}",
        text.trim_start_matches("ZE_RESULT_ERROR_")
    );
    [
        0x7000_0000,
        0x7001_0000,
        0x7002_0000,
        0x7800_0000,
        0x7fff_ffe0,
    ]
    .into_iter()
    .flat_map(|first| first..first + 32)
    .map(ze_result_t)
    .find(|status| status.name() == Some(&name))
}

fn devices(text: &str) -> Option<Vec<Device>> {
    let mut devices = Vec::new();
    for (driver, list) in text.to_ascii_lowercase().split(';').enumerate() {
        for kind in list.split(',') {
            let integrated = match kind.trim() {
                "discrete" => false,
                "integrated" => true,
                _ => return None,
            };
            devices.push(Device { driver, integrated });
        }
    }
    Some(devices)
}

fn bytes(text: &str) -> Option<usize> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = match &*text[digits.len()..].to_ascii_uppercase() {
        "" => 0,
        "K" => 10,
        "M" => 20,
        "G" => 30,
        _ => return None,
    };
    digits.trim().parse::<usize>().ok()?.checked_mul(1 << shift)
}

struct Environment<F>(F);

impl<F: Fn(&str) -> Option<String>> Environment<F> {
    fn get<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let name = format!("ZE_SHIM_{name}");
        let text = self.0(&name).unwrap_or_default();
        match text.trim() {
            "" => Ok(None),
            text => parse(text)
                .map(Some)
                .ok_or_else(|| format!("{name} is {text:?}; expected {expected}")),
        }
    }

    fn switch(&self, name: &str) -> Result<Option<bool>, String> {
        self.get(name, "0 or 1", |text| match text {
            "0" => Some(false),
            "1" => Some(true),
            _ => None,
        })
    }

    fn path(&self, name: &str) -> Result<Option<PathBuf>, String> {
        self.get(name, "a path", |text| Some(text.into()))
    }
}

impl Settings {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let env = Environment(variable);
        let devices = env
            .get("DEVICES", "a list such as discrete,integrated", devices)?
            .unwrap_or(vec![Device {
                driver: 0,
                integrated: false,
            }]);
        let minor = |text: &str| {
            let minor = text.strip_prefix("1.")?.parse().ok()?;
            (3..=12).contains(&minor).then_some(minor)
        };
        let position = |text: &str| text.parse().ok().filter(|&index| index < devices.len());
        let bits = |text: &str| text.parse().ok().filter(|bits| (16..=64).contains(bits));
        let delay = env.get("DELAY_MS", "a number", |text| text.parse().ok())?;
        let size = |name| env.get(name, "a size such as 64M", bytes);
        let (memory, max_allocation) =
            (size("MEMORY")?.unwrap_or(16 << 30), size("MAX_ALLOCATION")?);
        Ok(Self {
            opencl: env.path("OPENCL")?.unwrap_or("libintelocl.so".into()),
            api: env.get("API", "1.3 to 1.12", minor)?.unwrap_or(12),
            version: env.get("VERSION", "a number", |text| text.parse().ok())?,
            peers: env.switch("PEERS")?.unwrap_or(false),
            twin: env.get("TWIN", "a position in ZE_SHIM_DEVICES", position)?,
            opencl_c: env.switch("OPENCL_C")?.unwrap_or(false),
            fp64: env.switch("FP64")?.unwrap_or(true),
            timestamp_bits: env.get("TIMESTAMP_BITS", "16 to 64", bits)?.unwrap_or(64),
            memory,
            max_allocation: memory.min(max_allocation.unwrap_or((4 << 30) - (8 << 10))),
            delay: Duration::from_millis(delay.unwrap_or(500)),
            fault: env.get("FAIL", Fault::SYNTAX, Fault::parse)?,
            abort: env.switch("ABORT")?.unwrap_or(true),
            report: env.path("REPORT")?,
            trace: env.switch("TRACE")?.unwrap_or(false),
            devices,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings, String> {
        Settings::read(|asked| (asked == name).then(|| value.to_owned()))
    }

    #[test]
    fn spaces_and_letter_case_do_not_matter() {
        let devices = with("ZE_SHIM_DEVICES", " Integrated, discrete;DISCRETE\r\n")
            .unwrap()
            .devices;
        let seen: Vec<_> = devices.iter().map(|d| (d.driver, d.integrated)).collect();
        assert_eq!(seen, [(0, true), (0, false), (1, false)]);
        assert_eq!(with("ZE_SHIM_MEMORY", "3 m").unwrap().memory, 3 << 20);
    }

    #[test]
    fn a_status_is_a_name_or_a_number() {
        for text in [
            "2:device_lost",
            "2:ZE_RESULT_ERROR_DEVICE_LOST",
            "2:0x70000001",
        ] {
            assert_eq!(
                Fault::parse(text).unwrap().status,
                ZE_RESULT_ERROR_DEVICE_LOST
            );
        }
        let fault = Fault::parse("1:UNKNOWN:zeMemFree").unwrap();
        assert_eq!(fault.status, ZE_RESULT_ERROR_UNKNOWN);
        assert_eq!(fault.function.as_deref(), Some("zeMemFree"));
    }

    #[test]
    fn a_bad_value_is_named() {
        for (name, value) in [
            ("ZE_SHIM_API", "2.0"),
            ("ZE_SHIM_TWIN", "1"),
            ("ZE_SHIM_FAIL", "0:UNKNOWN"),
            ("ZE_SHIM_FAIL", "1:LOST"),
            ("ZE_SHIM_MEMORY", "99999999999999G"),
            ("ZE_SHIM_TIMESTAMP_BITS", "65"),
        ] {
            let message = with(name, value).unwrap_err();
            assert!(
                message.contains(name) && message.contains(value),
                "{message}"
            );
        }
    }
}
