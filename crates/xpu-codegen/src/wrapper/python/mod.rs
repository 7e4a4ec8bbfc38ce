//! The Python wrapper, which launches through PyTorch's static launcher.

use super::artifacts::{Artifacts, FORMAT_VERSION, banner};
use super::names::{self, PYTHON_KEYWORDS, python_string};
use super::script::{Prologue, Script, symbol, variable};
use super::text::{Text, list};
use super::torch::{Line, SymbolSource, Syntax, Torch, defines_every_routine};
use crate::dtype::DataType;
use crate::error::{Error, Result};
use crate::plan::steps::Place;
use crate::size::Size;

/// A module of one of these names would hide what the wrapper imports.
const IMPORTED: &str = "contextlib ctypes functools pathlib struct tempfile torch typing";

const _: () = assert!(
    defines_every_routine(include_str!("support.py"), "def _"),
    "support.py lacks the function of a routine whose signature says `has_torch_function`"
);

const SYNTAX: Syntax = Syntax {
    string: python_string,
    kernel: python_string,
    list: |items| format!("[{items}]"),
    dtype: |dtype| match dtype {
        DataType::F32 => "torch.float32",
        DataType::F16 => "torch.float16",
        DataType::Bf16 => "torch.bfloat16",
        DataType::I32 => "torch.int32",
        DataType::I64 => "torch.int64",
        DataType::U8 => "torch.uint8",
        DataType::I8 => "torch.int8",
        DataType::U32 => "torch.uint32",
        DataType::Bool => "torch.bool",
    },
    booleans: ["False", "True"],
    none: "None",
    support: "_",
};

pub(super) fn support() -> &'static str {
    include_str!("support.py")
        .split_once("# Marker.")
        .map_or("", |(_, rest)| rest.trim_start())
}

pub(super) fn generate(mut torch: Torch<'_>) -> Result<Artifacts> {
    let name = torch.script.name;
    if names::is_among(name, PYTHON_KEYWORDS) || names::is_among(name, IMPORTED) {
        return Err(Error::graph(format!(
            "{name:?} cannot name a Python wrapper: it could not be imported"
        )));
    }
    let mut text = Text::new("    ");
    text.line(format!("# {}\n", banner()));
    text.line("\nimport functools\nimport pathlib\nimport tempfile\nfrom typing import Any\n\nimport torch");
    text.line(torch.overrides.import_get_raw_stream_as("get_raw_stream"));
    text.line(torch.overrides.import_static_launcher_as("_launcher"));
    text.line(format!(
        "\nFORMAT_VERSION = {FORMAT_VERSION}\n_STEM = \"{}\"",
        torch.stem
    ));
    text.line(format!(
        "_DEVICE = torch.device(\"{}\")\n\n\n",
        torch.device
    ));
    text.line(torch.overrides.define_kernel_binary_as("_kernel_binary"));
    text.line(format!("\n\n{}\n\n", support()));
    if !torch.script.resident.is_empty() {
        setup(&mut torch, &mut text);
    }
    run(&mut torch, &mut text);
    entry(&torch, &mut text);
    torch.artifacts.add(format!("{name}.py"), text.source);
    Ok(torch.artifacts)
}

fn write(text: &mut Text, lines: Vec<Line>) {
    for Line {
        result,
        function,
        arguments,
    } in lines
    {
        let result = result.map(|result| result + " = ").unwrap_or_default();
        text.line(format!("{result}_{function}({arguments})"));
    }
}

/// Python's compiler recurses on each `+`, so a long sum is written as a list.
fn expression(size: &Size) -> String {
    const MAX_ADDED: usize = 64;
    if size.term_count() <= MAX_ADDED {
        return size.render(symbol);
    }
    let terms = size
        .terms()
        .map(|term| Size::from_terms([term]).render(symbol));
    format!("sum([{}])", list(terms))
}

fn resident(torch: &Torch<'_>) -> String {
    format!(
        "[{}]",
        list(torch.script.resident.iter().copied().map(variable))
    )
}

fn setup(torch: &mut Torch<'_>, text: &mut Text) {
    text.open("@functools.cache\ndef _setup() -> list[torch.Tensor]:");
    text.line(format!("stream = get_raw_stream({})", torch.index));
    let (header, length) = (python_string(&Script::header()), torch.constants_len);
    text.line(format!(
        "constants = _constants({header}.encode(), {length})"
    ));
    write(text, torch.setup(&SYNTAX));
    text.line("# Later runs may be on other streams.");
    text.line(torch.overrides.synchronize());
    text.line(format!("return {}", resident(torch)));
    text.close("\n\n");
}

fn run(torch: &mut Torch<'_>, text: &mut Text) {
    let (plan, index, symbols) = (torch.script.plan, torch.index, torch.symbols(&SYNTAX));
    let (inputs, steps) = (torch.inputs(&SYNTAX), torch.run(&SYNTAX));
    let tensors = plan.inputs.ids().map(|id| format!("arg{id}: torch.Tensor"));
    let numbers = symbols
        .iter()
        .filter(|(_, source)| matches!(source, SymbolSource::Parameter(_)));
    let parameters = list(tensors.chain(numbers.map(|&(id, _)| symbol(id) + ": int")));
    text.open(format!(
        "def _run({parameters}) -> dict[str, torch.Tensor]:"
    ));
    for (id, source) in symbols {
        text.line(match source {
            SymbolSource::Axis(arguments) => format!("{} = _axis({arguments})", symbol(id)),
            SymbolSource::Parameter(name) => format!(
                "_require({}, {})",
                symbol(id),
                python_string(&format!("{name} is negative"))
            ),
        });
    }
    for line in torch.script.prologue(torch.addressing) {
        text.line(match line {
            Prologue::Quotient(name, size, divisor) => {
                format!("{name} = ({}) // {divisor}", expression(&size))
            }
            Prologue::Require(size, message) => format!(
                "_require({}, {})",
                expression(&size),
                python_string(&message)
            ),
            Prologue::Define(name, size) => format!("{name} = {}", expression(&size)),
        });
    }
    text.open(format!("with {}:", torch.overrides.device_guard(index)));
    text.line(torch.overrides.set_device(index));
    text.line(format!("stream = get_raw_stream({index})"));
    write(text, inputs);
    if !torch.script.resident.is_empty() {
        text.line(format!("{} = _setup()", resident(torch)));
    }
    write(text, steps);
    let outputs = plan.outputs.entries();
    let outputs = outputs.map(|(id, port)| {
        format!(
            "{}: {}",
            python_string(&port.name),
            variable(Place::Output(id))
        )
    });
    text.close(&format!("return {{{}}}", list(outputs)));
    text.close("\n\n");
}

/// The public function. It only forwards its arguments, so the user's names for them cannot shadow
/// anything that the wrapper uses.
fn entry(torch: &Torch<'_>, text: &mut Text) {
    let plan = torch.script.plan;
    let mut parameters: Vec<_> = plan
        .inputs
        .iter()
        .map(|port| (&*port.name, "torch.Tensor", torch.script.describe(port)))
        .collect();
    for (_, source) in torch.symbols(&SYNTAX) {
        if let SymbolSource::Parameter(name) = source {
            parameters.push((name, "int", name.into()));
        }
    }
    let names = names::identifiers(parameters.iter().map(|&(name, ..)| name), PYTHON_KEYWORDS);
    text.open("def run(");
    for (name, (_, annotation, description)) in names.iter().zip(&parameters) {
        text.line(format!(
            "{name}: {annotation},  # {}",
            python_string(description)
        ));
    }
    text.close(") -> dict[str, torch.Tensor]:");
    text.line(
        "    \"\"\"Queues the graph on the current stream, and returns its outputs by name.\"\"\"",
    );
    text.line(format!("    return _run({})", list(names)));
}
