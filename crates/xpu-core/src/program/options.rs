//! Options for building a program.

use std::fmt::Display;

use bytemuck::Pod;

use crate::backend::Constant;
use crate::error::{Error, Result};
use crate::properties::Properties;

/// Intel's Level Zero driver takes OpenCL's spelling too, for SPIR-V as for source.
const EXACT_DIVISION: &str = "-cl-fp32-correctly-rounded-divide-sqrt";

/// Macro definitions, compiler flags and specialisation constants.
///
/// ```
/// let options = xpu_core::BuildOptions::new().define("TILE", 16).flag("-cl-mad-enable");
/// let source = "kernel void tile(global int *out) { *out = TILE; }";
/// xpu_core::Device::current()?.compile_with(source, &options)?;
/// # Ok::<(), xpu_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BuildOptions {
    defines: Vec<(String, String)>,
    flags: Vec<String>,
    exact_division: bool,
    pub(super) constants: Vec<Constant>,
}

impl BuildOptions {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Defines a macro for OpenCL C. The value may hold spaces and quotes, but only one line. A
    /// later definition of a name replaces an earlier one.
    #[must_use]
    pub fn define(mut self, name: impl Into<String>, value: impl Display) -> Self {
        let name = name.into();
        self.defines.retain(|(other, _)| *other != name);
        self.defines.push((name, value.to_string()));
        self
    }

    /// Passes text to the driver's compiler as it is, such as `-cl-std=CL2.0`.
    #[must_use]
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Asks that `f32` division and `sqrt` be correctly rounded, as they are in Rust. By default a
    /// GPU may be 2.5 and 3 units in the last place off, so that `165.0 / 15.0` is 11.000001.
    ///
    /// It has no effect on a device that cannot be asked: one that is no Intel GPU, and lacks
    /// [`Properties::exact_division`]. A CPU divides exactly anyway.
    #[must_use]
    pub fn exact_division(mut self) -> Self {
        self.exact_division = true;
        self
    }

    /// Sets the specialisation constant with this `SpecId` in a SPIR-V module. A Boolean is a `u8`.
    #[must_use]
    pub fn specialize<T: Pod>(mut self, id: u32, value: T) -> Self {
        self.constants.retain(|constant| constant.id != id);
        self.constants.push(Constant {
            id,
            value: bytemuck::bytes_of(&value).to_vec(),
        });
        self
    }

    pub(super) fn flags(&self, device: &Properties) -> Result<String> {
        if let Some(flag) = self.flags.iter().find(|flag| flag.contains('\0')) {
            return Err(Error::invalid(format!("the flag {flag:?} holds a NUL")));
        }
        let mut flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
        // OpenCL lets a driver refuse this flag unless it reports support. Intel's reports none on
        // GPUs without fp64, such as Arc A, but its compiler then divides exactly in software.
        let is_intel_gpu = device.eu_count.is_some();
        if self.exact_division && (device.exact_division || is_intel_gpu) {
            flags.push(EXACT_DIVISION);
        }
        Ok(flags.join(" "))
    }

    /// The definitions as source text: drivers disagree on how `-D` quotes spaces.
    pub(super) fn preamble(&self) -> Result<String> {
        let mut preamble = String::new();
        for (name, value) in &self.defines {
            let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
            if !starts_well
                || !name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_(), ".contains(c))
            {
                return Err(Error::invalid(format!("{name:?} is not a macro's name")));
            }
            if value.contains(['\n', '\r', '\0']) || value.trim_end().ends_with('\\') {
                return Err(Error::invalid(format!(
                    "the value of {name} must be one line, and is {value:?}"
                )));
            }
            preamble += &format!("#define {name} {value}\n");
        }
        if !preamble.is_empty() {
            preamble += "#line 1\n";
        }
        Ok(preamble)
    }
}
