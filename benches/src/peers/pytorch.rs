//! Runs `pytorch.py` once, and asks it for one time after another.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use xpu_core::{Device, DeviceType};

use crate::python::start_python;

pub(crate) struct PyTorch {
    /// The script's arguments: PyTorch's name for the kind of device, and its UUID in hex.
    device: [String; 2],
    process: RefCell<Option<Child>>,
}

impl PyTorch {
    pub(crate) fn new(device: &Device) -> Self {
        let properties = device.properties();
        let kind = match (properties.device_type, properties.vendor_id) {
            (DeviceType::Cpu, _) => "cpu",
            (_, 0x8086) => "xpu",
            _ => "cuda",
        };
        let uuid = properties
            .uuid
            .map(|uuid| format!("{:032x}", u128::from_be_bytes(uuid)));
        Self {
            device: [kind.to_owned(), uuid.unwrap_or_default()],
            process: RefCell::new(None),
        }
    }

    fn start(&self) -> Result<Child> {
        start_python(include_str!("pytorch.py"), |command| {
            let command = command.args(&self.device);
            command.stdin(Stdio::piped()).stdout(Stdio::piped())
        })
    }

    pub(crate) fn time(&self, function: &str, arguments: Value) -> Result<f64> {
        let mut process = self.process.borrow_mut();
        let process = match &mut *process {
            Some(process) => process,
            absent => absent.insert(self.start()?),
        };
        let (input, output) = process
            .stdin
            .as_mut()
            .zip(process.stdout.as_mut())
            .context("Python has no pipes")?;
        writeln!(input, "{}", json!([function, arguments])).context("Python has stopped")?;
        let mut line = String::new();
        BufReader::new(output).read_line(&mut line)?;
        let answer: Value = serde_json::from_str(&line).context("Python has stopped")?;
        answer
            .as_f64()
            .ok_or_else(|| anyhow!("{}", answer.as_str().unwrap_or(&line)))
    }
}

impl Drop for PyTorch {
    fn drop(&mut self) {
        // Waiting closes its input first, which ends it.
        let _ = self.process.get_mut().as_mut().map(Child::wait);
    }
}
