//! What the two PyTorch wrappers share: their files, their parameters and their steps.

use std::collections::HashMap;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::artifacts::Artifacts;
use super::names;
use super::script::{Script, Statement, variable};
use super::text::list;
use crate::dtype::DataType;
use crate::emit::{self, Addressing};
use crate::error::{Error, ErrorKind, Result};
use crate::graph::node::Port;
use crate::id::{InputId, SymbolId};
use crate::overrides::{self, DeviceOpOverrides};
use crate::plan::steps::{Launch, Place, PlacedTensor, PlannedCall, Work};
use crate::routine::{Routine, TorchSetting};

/// PyTorch's launchers make a work-group of this many work-items for each warp, unless the kernel
/// requires a sub-group size. Ours never do.
const WARP: usize = 32;

/// How one language writes values. Both call support functions of the same names.
pub(super) struct Syntax {
    pub string: fn(&str) -> String,
    /// From a kernel's name to what `launch` takes.
    pub kernel: fn(&str) -> String,
    pub list: fn(String) -> String,
    pub dtype: fn(DataType) -> &'static str,
    /// False and true.
    pub booleans: [&'static str; 2],
    pub none: &'static str,
    /// What the name of a support function begins with.
    pub support: &'static str,
}

/// `result = function(arguments)`.
pub(super) struct Line {
    pub result: Option<String>,
    pub function: &'static str,
    pub arguments: String,
}

/// Where a named symbol gets its value.
pub(super) enum SymbolSource<'p> {
    /// The arguments of the support function `axis`.
    Axis(String),
    Parameter(&'p str),
}

pub(super) struct Torch<'p> {
    pub script: Script<'p>,
    pub overrides: Arc<dyn DeviceOpOverrides>,
    /// As `torch.device` takes it.
    pub device: String,
    pub index: u32,
    /// What the names of the kernels' and constants' files begin with. They are read at run time,
    /// so it holds a hash of them all: no wrapper can load those of another graph.
    pub stem: String,
    /// The bytes of the constants file.
    pub constants_len: usize,
    pub addressing: Addressing,
    pub artifacts: Artifacts,
}

impl<'p> Torch<'p> {
    pub(super) fn new(mut script: Script<'p>, device: &str, index: u32) -> Result<Self> {
        let (name, plan, overrides) = (script.name, script.plan, overrides::get(device)?);
        names::check("device", device)?;
        for step in plan.setup.iter().chain(&plan.steps) {
            let Work::Call(call) = &step.work else {
                continue;
            };
            let signature = call.routine.signature();
            let lacking = call.routine.definition().setting_that_torch_lacks();
            if !signature.has_torch_function || lacking.is_some() {
                let message = format!(
                    "the C++ and Python wrappers cannot call {}{}; use the Rust wrapper, or `Graph::compile`",
                    signature.name,
                    lacking.map_or(String::new(), |setting| format!(" with {setting}"))
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        }
        let addressing = if script.is_huge() {
            Addressing::General
        } else {
            Addressing::Fast
        };
        let mut files: Vec<(String, Vec<u8>)> = Vec::new();
        for (id, kernel) in plan.kernels.entries() {
            let (kernel_name, group) = (kernel.name(id), kernel.group_size());
            if !group.is_multiple_of(WARP) {
                let message = format!(
                    "PyTorch cannot launch {kernel_name}: its work-group of {group} is not a multiple of {WARP}"
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            // PyTorch builds a whole module for each kernel that it loads.
            let words = emit::spirv(plan, [id], addressing)?;
            files.push((
                format!("{kernel_name}.spv"),
                bytemuck::cast_slice(&words).into(),
            ));
        }
        let constants_len = script.constants.len();
        if !script.setup.is_empty() {
            files.push((
                "torch.constants".into(),
                std::mem::take(&mut script.constants),
            ));
        }
        let mut hash = Xxh3::new();
        files.iter().for_each(|(_, contents)| hash.update(contents));
        let (stem, mut artifacts) = (format!("{name}.{:016x}", hash.digest()), Artifacts::new());
        for (suffix, contents) in files {
            artifacts.add(format!("{stem}.{suffix}"), contents);
        }
        Ok(Self {
            script,
            overrides,
            device: format!("{device}:{index}"),
            index,
            stem,
            constants_len,
            addressing,
            artifacts,
        })
    }

    /// Tensors carry their shapes, so a symbol that is an input's axis need not be passed.
    pub(super) fn symbols(&self, syntax: &Syntax) -> Vec<(SymbolId, SymbolSource<'p>)> {
        let mut axes = HashMap::new();
        for (input, port) in self.script.plan.inputs.entries() {
            for (axis, size) in port.shape.iter().enumerate() {
                if let Some(id) = size.as_symbol() {
                    axes.entry(id).or_insert((input, port, axis));
                }
            }
        }
        let source = |(id, name)| {
            let found = axes.get(&id).map(|(input, port, axis)| {
                let (name, rank) = ((syntax.string)(&port.name), port.shape.len());
                SymbolSource::Axis(format!("arg{input}, {name}, {rank}, {axis}"))
            });
            (id, found.unwrap_or(SymbolSource::Parameter(name)))
        };
        self.script.named().map(source).collect()
    }

    /// Checks each argument, and makes it contiguous and aligned.
    pub(super) fn inputs(&mut self, syntax: &Syntax) -> Vec<Line> {
        let plan = self.script.plan;
        let input = |(id, port): (InputId, &Port)| {
            let shape = (syntax.list)(self.script.sizes(&*port.shape));
            let arguments = format!(
                "arg{id}, {}, {}, {shape}",
                (syntax.string)(&port.name),
                (syntax.dtype)(port.dtype)
            );
            Line {
                result: Some(variable(Place::Input(id))),
                function: "input",
                arguments,
            }
        };
        plan.inputs.entries().map(input).collect()
    }

    pub(super) fn setup(&mut self, syntax: &Syntax) -> Vec<Line> {
        let statements = std::mem::take(&mut self.script.setup);
        statements
            .iter()
            .map(|statement| self.line(statement, syntax))
            .collect()
    }

    pub(super) fn run(&mut self, syntax: &Syntax) -> Vec<Line> {
        let statements = std::mem::take(&mut self.script.run);
        statements
            .iter()
            .map(|statement| self.line(statement, syntax))
            .collect()
    }

    fn line(&mut self, statement: &Statement<'_>, syntax: &Syntax) -> Line {
        let define = |place: &Place, function, arguments| Line {
            result: Some(variable(*place)),
            function,
            arguments,
        };
        match statement {
            Statement::Upload(place, bytes) => define(
                place,
                "upload",
                format!("constants, {}, {}", bytes.start, bytes.end),
            ),
            Statement::Allocate(place, bytes) => define(place, "allocate", self.script.size(bytes)),
            Statement::Stack(stacking) => Line {
                result: Some("scratch".into()),
                function: "stack",
                arguments: self.script.stacking(stacking, syntax.list),
            },
            Statement::Output(place, port) => {
                let shape = (syntax.list)(self.script.sizes(&*port.shape));
                define(
                    place,
                    "output",
                    format!("{}, {shape}", (syntax.dtype)(port.dtype)),
                )
            }
            Statement::Launch(launch) => self.launch(launch, syntax),
            Statement::Call(call) => self.call(call, syntax),
        }
    }

    fn launch(&mut self, launch: &Launch, syntax: &Syntax) -> Line {
        let kernel = &self.script.plan.kernels[launch.kernel];
        let arguments = list([
            "stream".into(),
            (syntax.kernel)(&kernel.name(launch.kernel)),
            self.script.size(&kernel.items()),
            kernel.items_per_group.to_string(),
            (kernel.group_size() / WARP).to_string(),
            (syntax.list)(list(
                launch
                    .reads
                    .iter()
                    .chain(&launch.writes)
                    .copied()
                    .map(variable),
            )),
            (syntax.list)(
                self.script
                    .sizes(&self.script.plan.size_arguments[launch.kernel]),
            ),
        ]);
        Line {
            result: None,
            function: "launch",
            arguments,
        }
    }

    /// A routine's support function takes the results, then every operand in the signature, with
    /// none for one that is left out, and then the settings.
    fn call(&mut self, call: &PlannedCall, syntax: &Syntax) -> Line {
        let signature = call.routine.signature();
        let operands = signature.operands.iter();
        let operands = operands.map(|spec| call.arguments.get(spec.role));
        let mut arguments = Vec::new();
        for view in call.writes().map(Some).chain(operands) {
            arguments.push(view.map_or(syntax.none.into(), |view| self.view(view, syntax)));
        }
        for setting in call.routine.definition().torch_settings() {
            arguments.push(match setting {
                TorchSetting::Bool(value) => syntax.booleans[usize::from(value)].into(),
                TorchSetting::Count(value) => value.to_string(),
                TorchSetting::Counts(values) => (syntax.list)(list(values)),
                TorchSetting::OptionalFloat(Some(value)) => format!("{:?}", f64::from(value)),
                TorchSetting::OptionalFloat(None) => syntax.none.into(),
            });
        }
        Line {
            result: None,
            function: signature.name,
            arguments: list(arguments),
        }
    }

    fn view(&mut self, view: &PlacedTensor, syntax: &Syntax) -> String {
        let [dims, strides, offset] = self.script.layout(view);
        let [dims, strides] = [dims, strides].map(syntax.list);
        let (buffer, dtype) = (variable(view.place), (syntax.dtype)(view.dtype));
        format!(
            "{}view({buffer}, {dtype}, {dims}, {strides}, {offset})",
            syntax.support
        )
    }
}

/// Whether a support file defines the function of every routine that claims to have one. `prefix`
/// is the text before a function's name there. Each wrapper asserts this at compile time.
pub(super) const fn defines_every_routine(support: &str, prefix: &str) -> bool {
    let mut signatures = Routine::SIGNATURES;
    while let [signature, rest @ ..] = signatures {
        if signature.has_torch_function && !contains(support, &[prefix, signature.name, "("]) {
            return false;
        }
        signatures = rest;
    }
    true
}

/// Whether `text` has the parts one after another. `str::contains` cannot run at compile time.
const fn contains(text: &str, parts: &[&str]) -> bool {
    let mut text = text.as_bytes();
    while let [_, rest @ ..] = text {
        if starts_with(text, parts) {
            return true;
        }
        text = rest;
    }
    false
}

const fn starts_with(mut text: &[u8], mut parts: &[&str]) -> bool {
    while let [part, other_parts @ ..] = parts {
        let mut part = part.as_bytes();
        while let [wanted, other_bytes @ ..] = part {
            match text {
                [found, rest @ ..] if *found == *wanted => (text, part) = (rest, other_bytes),
                _ => return false,
            }
        }
        parts = other_parts;
    }
    true
}
