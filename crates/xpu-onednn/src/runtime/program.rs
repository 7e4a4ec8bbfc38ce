//! Builds OpenCL C programs from a source and its `#define`s, and caches them for each engine.

use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::sync::{Arc, Mutex};

use xpu_core::{BuildOptions, Device, Kernel, Program};

use crate::desc::data_type::DataType;
use crate::error::{Error, Result};
use crate::hardware::{Quirk, Quirks, hopper};
use crate::runtime::sync::lock;

/// OpenCL C files that are compiled as one, in order: shared headers, then the kernels.
pub(crate) struct Source {
    /// Must be unique in the crate, because the cache tells sources apart by name alone.
    pub name: &'static str,
    pub files: &'static [&'static str],
}

/// The `#define`s of one build. Each distinct set runs the driver's compiler again, which is slow,
/// so pass shapes as kernel arguments instead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub(crate) struct Defines {
    text: String,
    large_registers: bool,
    for_hopper: bool,
}

impl Defines {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn set(mut self, name: &str, value: impl Display) -> Self {
        // Writing to a `String` cannot fail.
        let _ = writeln!(self.text, "#define {name} {value}");
        self
    }

    /// Appends all of `more`.
    pub(crate) fn and(mut self, more: &Self) -> Self {
        self.text.push_str(&more.text);
        self.large_registers |= more.large_registers;
        self.for_hopper |= more.for_hopper;
        self
    }

    /// Whether to build for Intel's large register file, which only its GPU compiler knows.
    pub(crate) fn large_registers(mut self, on: bool) -> Self {
        self.large_registers = on;
        self
    }

    /// Defines `HOPPER_MARK`, and puts the instructions that start with it in force: see [`hopper`].
    pub(crate) fn for_hopper(mut self) -> Self {
        self.for_hopper = true;
        self.set("HOPPER_MARK", format!("{:?}", hopper::MARK))
    }

    /// Defines `name` as 1 or 0.
    pub(crate) fn flag(self, name: &str, on: bool) -> Self {
        self.set(name, u8::from(on))
    }

    /// Defines `name` as the code that `cl/types.cl` has for `data_type`.
    pub(crate) fn data_type(self, name: &str, data_type: DataType) -> Self {
        self.set(name, data_type.code())
    }
}

struct BuiltProgram {
    program: Program,
    kernels: HashMap<String, Kernel>,
}

/// `None` until a build succeeds. Each slot has its own lock, held during the build, so a thread
/// waits only if it wants the very program that another is building.
type ProgramSlot = Arc<Mutex<Option<BuiltProgram>>>;

#[derive(Default)]
pub(crate) struct ProgramCache(Mutex<HashMap<(&'static str, Defines), ProgramSlot>>);

impl ProgramCache {
    /// The kernel `name` of `source`, which is built with `defines` on first request.
    pub(crate) fn kernel(
        &self,
        device: &Device,
        source: &Source,
        name: &str,
        defines: &Defines,
    ) -> Result<Kernel> {
        let entry = lock(&self.0)
            .entry((source.name, defines.clone()))
            .or_default()
            .clone();
        let mut entry = lock(&entry);
        let built = match &mut *entry {
            Some(built) => built,
            absent => {
                tracing::debug!(
                    source = source.name,
                    device = device.name(),
                    "building kernels"
                );
                // PoCL prints its count of warnings, here about wide vectors' ABI, on standard
                // error.
                let mut options = BuildOptions::new().flag("-w").exact_division();
                if Quirks::of(device.properties()).has(Quirk::UnguardedUniformLoad) {
                    options = options.define("UNGUARDED_UNIFORM_LOAD", 1);
                }
                if defines.large_registers {
                    options = options.flag("-cl-intel-256-GRF-per-thread");
                }
                let mut program = device
                    .compile_with(&(defines.text.clone() + &source.files.concat()), &options)?;
                if defines.for_hopper {
                    let ptx = hopper::unmarked(&program.binary()?).ok_or_else(|| {
                        Error::unsupported("the driver's binaries are not PTX for sm_90")
                    })?;
                    // SAFETY: it is the driver's own text with some comments turned into instructions,
                    // and the driver parses and checks it as it does any PTX.
                    program = unsafe { device.load_binary(&ptx)? };
                }
                absent.insert(BuiltProgram {
                    program,
                    kernels: HashMap::new(),
                })
            }
        };
        if let Some(kernel) = built.kernels.get(name) {
            return Ok(kernel.clone());
        }
        let kernel = built.program.kernel(name)?;
        built.kernels.insert(name.to_owned(), kernel.clone());
        Ok(kernel)
    }

    /// The source's name, the defines and the program of each successful build.
    pub(crate) fn list(&self) -> Vec<(&'static str, String, Program)> {
        let entries = lock(&self.0).clone().into_iter();
        entries
            .filter_map(|((name, defines), entry)| {
                Some((name, defines.text, lock(&entry).as_ref()?.program.clone()))
            })
            .collect()
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.0).len()
    }
}
