//! What the two PyTorch wrappers share: their files, their parameters and their steps.

use std::sync::Arc;

use xpu_onednn::Causal;
use xxhash_rust::xxh3::Xxh3;

use super::artifacts::Artifacts;
use super::names;
use super::script::{Script, Statement, symbol, variable};
use super::text::list;
use crate::dtype::DataType;
use crate::emit::{self, Addressing};
use crate::error::{Error, ErrorKind, Result};
use crate::graph::node::Port;
use crate::id::{InputId, SymbolId};
use crate::ops::{Routine, Slide};
use crate::overrides::{self, DeviceOpOverrides};
use crate::plan::steps::{Launch, Place, PlacedTensor, PlannedCall};
use crate::size::Size;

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
    pub addressing: Addressing,
    pub artifacts: Artifacts,
}

impl<'p> Torch<'p> {
    pub(super) fn new(script: Script<'p>, device: &str, index: u32) -> Result<Self> {
        let (name, plan, overrides) = (script.name, script.plan, overrides::get(device)?);
        names::check("device", device)?;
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
        if !script.setup.is_empty() {
            files.push(("torch.constants".into(), script.constants.clone()));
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
            addressing,
            artifacts,
        })
    }

    /// Tensors carry their shapes, so a symbol that is an input's axis need not be passed.
    pub(super) fn symbols(&self, syntax: &Syntax) -> Vec<(SymbolId, SymbolSource<'p>)> {
        let source = |(id, name)| {
            let mut inputs = self.script.plan.inputs.entries();
            let found = inputs.find_map(|(input, port)| {
                let axis = port
                    .shape
                    .iter()
                    .position(|size| *size == Size::symbol(id))?;
                let (name, rank) = ((syntax.string)(&port.name), port.shape.len());
                Some(SymbolSource::Axis(format!(
                    "arg{input}, {name}, {rank}, {axis}"
                )))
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
            Statement::Allocate(place, bytes) => {
                define(place, "scratch", (syntax.list)(self.script.sizes(bytes)))
            }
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
            (syntax.list)(list(kernel.symbols().into_iter().map(symbol))),
        ]);
        Line {
            result: None,
            function: "launch",
            arguments,
        }
    }

    fn call(&mut self, call: &PlannedCall, syntax: &Syntax) -> Line {
        let view = |operand: &PlacedTensor| {
            let [dims, strides, offset] = self.script.layout(operand);
            let (dtype, dims, strides) = (
                (syntax.dtype)(call.dtype),
                (syntax.list)(dims),
                (syntax.list)(strides),
            );
            format!(
                "{}view({}, {dtype}, {dims}, {strides}, {offset})",
                syntax.support,
                variable(operand.place)
            )
        };
        let mut arguments: Vec<String> = [&call.result]
            .into_iter()
            .chain(&call.operands)
            .map(view)
            .collect();
        match &call.routine {
            Routine::Matmul => {}
            Routine::Conv { slides, groups } => {
                let settings: [fn(&Slide) -> usize; 3] = [
                    |slide| slide.stride,
                    |slide| slide.padding,
                    |slide| slide.dilation,
                ];
                arguments.extend(
                    settings.map(|setting| (syntax.list)(list(slides.iter().map(setting)))),
                );
                arguments.push(groups.to_string());
            }
            Routine::Attention { scale, causal } => {
                // The mask is optional.
                arguments.resize(5, syntax.none.into());
                arguments.push(scale.map_or(syntax.none.into(), |scale| {
                    format!("{:?}", f64::from(scale.to_f32()))
                }));
                let flags = [causal.is_some(), *causal == Some(Causal::BottomRight)];
                arguments.extend(flags.map(|flag| syntax.booleans[usize::from(flag)].into()));
            }
        }
        Line {
            result: None,
            function: call.routine.name(),
            arguments: list(arguments),
        }
    }
}
