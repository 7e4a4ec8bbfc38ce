//! Runs `pytorch.py` once, and asks it for one time after another.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use xpu_core::{Device, DeviceType};

use crate::python::start_python;

pub(crate) struct PyTorch {
    device: [String; 2],
    process: RefCell<Option<Conversation>>,
}

impl PyTorch {
    pub(crate) fn new(device: &Device) -> Self {
        Self {
            device: device_arguments(device),
            process: RefCell::new(None),
        }
    }

    pub(crate) fn time(&self, function: &str, arguments: Value) -> Result<f64> {
        let mut process = self.process.borrow_mut();
        let process = match &mut *process {
            Some(process) => process,
            absent => absent.insert(Conversation::start(
                include_str!("pytorch.py"),
                &self.device,
            )?),
        };
        process.say(&json!([function, arguments]))?;
        Ok(serde_json::from_value(process.answer()?)?)
    }
}

/// A script's first arguments: PyTorch's name for the kind of device, and its UUID in hex.
pub(super) fn device_arguments(device: &Device) -> [String; 2] {
    let properties = device.properties();
    let kind = match (properties.device_type, properties.vendor_id) {
        (DeviceType::Cpu, _) => "cpu",
        (_, 0x8086) => "xpu",
        _ => "cuda",
    };
    let uuid = properties
        .uuid
        .map(|uuid| format!("{:032x}", u128::from_be_bytes(uuid)));
    [kind.to_owned(), uuid.unwrap_or_default()]
}

/// A script that answers each line of JSON with one of its own.
pub(super) struct Conversation(Child);

impl Conversation {
    pub(super) fn start(script: &str, arguments: &[String]) -> Result<Self> {
        let process = start_python(script, |command| {
            let command = command.args(arguments);
            command.stdin(Stdio::piped()).stdout(Stdio::piped())
        });
        process.map(Self)
    }

    pub(super) fn say(&mut self, request: &Value) -> Result<()> {
        let input = self.0.stdin.as_mut().context("Python has no input")?;
        writeln!(input, "{request}").context("Python has stopped")
    }

    /// An answer that is a string says what went wrong.
    pub(super) fn answer(&mut self) -> Result<Value> {
        let output = self.0.stdout.as_mut().context("Python has no output")?;
        let mut line = String::new();
        BufReader::new(output).read_line(&mut line)?;
        match serde_json::from_str(&line).context("Python has stopped")? {
            Value::String(reason) => bail!(reason),
            answer => Ok(answer),
        }
    }

    /// Closes the script's input, which ends it.
    pub(super) fn end(&mut self) {
        self.0.stdin = None;
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.end();
        let _ = self.0.wait();
    }
}
