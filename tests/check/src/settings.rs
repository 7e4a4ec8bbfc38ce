//! What holds for a whole run.

use std::{ops::Range, path::PathBuf, str::FromStr};

use anyhow::{Context, Result, bail, ensure};
use xpu_core::Device;

/// The settings of a run, as opposed to the options of its problems.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Seeds the data, and the choice of random problems.
    pub seed: u64,
    /// Which of the seed's random problems to run.
    pub random: Range<u64>,
    /// Keeps random problems small enough for a simulator.
    pub tiny: bool,
    /// Gives every random primitive that sums a sum of millions of terms, not just a few of them.
    pub long: bool,
    /// A problem with a larger tensor is skipped.
    pub max_elements: usize,
    /// Whether results are compared. Drivers that execute nothing can only build and launch.
    pub compare: bool,
    /// Changes one element of every result, to show that the comparison notices.
    pub corrupt: bool,
    /// The global index of the device, if it is not the current one.
    pub device: Option<usize>,
    /// The file to which a random graph's data is written before it runs.
    pub save: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seed: 1,
            random: 0..0,
            tiny: false,
            long: false,
            max_elements: 1 << 29,
            compare: true,
            corrupt: false,
            device: None,
            save: None,
        }
    }
}

fn number<T: FromStr>(argument: &str, value: &str) -> Result<T> {
    value
        .trim()
        .parse()
        .ok()
        .with_context(|| format!("{argument} needs a whole number after `=`"))
}

impl Settings {
    /// Reads the settings among `arguments`, and returns the other arguments too.
    ///
    /// # Errors
    /// If a setting's value is malformed.
    pub fn parse(arguments: &[String]) -> Result<(Self, Vec<String>)> {
        let (mut settings, mut rest) = (Self::default(), Vec::new());
        let (mut first, mut count) = (0u64, 0);
        for argument in arguments {
            let (name, value) = argument.split_once('=').unwrap_or((argument, ""));
            match name {
                "--seed" => settings.seed = number(argument, value)?,
                "--count" => count = number(argument, value)?,
                "--first" => first = number(argument, value)?,
                "--max-elements" => settings.max_elements = number(argument, value)?,
                "--device" => settings.device = Some(number(argument, value)?),
                "--save" => settings.save = Some(value.into()),
                "--tiny" if value.is_empty() => settings.tiny = true,
                "--long" if value.is_empty() => settings.long = true,
                "--tiny" | "--long" => bail!("{name} takes no value"),
                _ => rest.push(argument.clone()),
            }
        }
        ensure!(
            !(settings.tiny && settings.long),
            "give --tiny or --long, not both"
        );
        settings.random = first..first.saturating_add(count);
        Ok((settings, rest))
    }

    /// Opens the device.
    ///
    /// # Errors
    /// If there is no such device.
    pub fn open_device(&self) -> Result<Device> {
        Ok(self
            .device
            .map_or_else(Device::current, Device::from_global_index)?)
    }
}
