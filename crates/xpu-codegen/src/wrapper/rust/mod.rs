//! The Rust wrapper, which needs neither this crate nor, given SPIR-V, a compiler at run time.

mod calls;
// Wrappers hold copies of these three. Compiling them here keeps them formatted and linted.
#[cfg(test)]
#[allow(dead_code, unreachable_pub)]
mod operands;
#[cfg(test)]
#[allow(dead_code, unreachable_pub)]
mod scratch;
#[cfg(test)]
#[allow(dead_code, unreachable_pub)]
mod support;

use super::artifacts::{Artifacts, FORMAT_VERSION, banner};
use super::names::{self, RUST_KEYWORDS, rust_string};
use super::script::{Prologue, Script, Statement, bytes, symbol, terms, variable};
use super::text::{Text, list};
use crate::dtype::DataType;
use crate::emit::{self, Addressing};
use crate::error::Result;
use crate::plan::steps::{Place, Work};
use crate::size::Size;

/// Where the fixed part of a wrapper begins.
pub(super) const SUPPORT_BEGINS: &str = "mod support {";

pub(super) fn generate(mut script: Script<'_>) -> Result<Artifacts> {
    let (name, plan) = (script.name, script.plan);
    let mut artifacts = Artifacts::new();
    let mut text = Text::new("    ");
    text.line(format!("// {}\n\n", banner()));
    text.line("#[allow(unused_imports, unreachable_pub)]");
    text.line("pub use self::generated::{Error, FORMAT_VERSION, Inputs, Model, Outputs};\n\n");
    text.open("#[allow(unused, unreachable_pub, clippy::all, clippy::pedantic)]\nmod generated {");
    text.line("use xpu_core::{AsView, Buffer, Device, Stream, View};");
    let has_calls = plan
        .setup
        .iter()
        .chain(&plan.steps)
        .any(|step| matches!(step.work, Work::Call(_)));
    if has_calls {
        text.line("use xpu_onednn as dnn;");
    }
    text.line(
        "\npub use self::support::Error;\n\n/// The version of this file's layout and interface.",
    );
    text.line(format!(
        "pub const FORMAT_VERSION: u32 = {FORMAT_VERSION};\n\n"
    ));
    programs(&script, &mut text, &mut artifacts)?;
    if !script.setup.is_empty() {
        let (header, len) = (Script::header(), script.constants.len());
        artifacts.add(
            format!("{name}.constants"),
            std::mem::take(&mut script.constants),
        );
        text.line(format!(
            "static CONSTANTS: &[u8] = include_bytes!(\"{name}.constants\");"
        ));
        text.open("const _: () = assert!(");
        text.line(format!(
            "CONSTANTS.len() == {len} && matches!(CONSTANTS.first_chunk(), Some(b{header:?})),"
        ));
        text.line(format!(
            "\"{name}.constants does not belong to this wrapper\""
        ));
        text.close(");\n\n");
    }
    let fields = Fields::of(&script);
    types(&script, &fields, &mut text);
    text.open("impl Model {");
    new(&mut script, &mut text)?;
    run(&mut script, &fields, &mut text)?;
    text.close("}\n\n");
    text.open(SUPPORT_BEGINS);
    text.line(include_str!("support.rs"));
    text.close("}");
    if has_calls {
        text.open("\nmod operands {");
        text.line(include_str!("operands.rs"));
        text.close("}");
    }
    if !plan.scratch.is_empty() {
        text.open("\nmod scratch {");
        text.line(include_str!("scratch.rs"));
        text.close("}");
    }
    text.close("}");
    artifacts.add(format!("{name}.rs"), text.source);
    Ok(artifacts)
}

fn programs(script: &Script<'_>, text: &mut Text, artifacts: &mut Artifacts) -> Result<()> {
    let (name, plan) = (script.name, script.plan);
    let names = plan
        .kernels
        .entries()
        .map(|(id, kernel)| rust_string(&kernel.name(id)));
    text.open("static PROGRAMS: support::Programs = support::Programs {");
    text.line(format!("names: &[{}],", list(names)));
    text.open("sources: [");
    for (stem, addressing) in [
        (name.into(), Addressing::Fast),
        (format!("{name}.general"), Addressing::General),
    ] {
        let (all, addressing) = (
            plan.kernels.ids(),
            if script.is_huge() {
                Addressing::General
            } else {
                addressing
            },
        );
        artifacts.add(
            format!("{stem}.spv"),
            bytemuck::cast_slice(&emit::spirv(plan, all.clone(), addressing)?),
        );
        let source = emit::opencl_c(plan, all, addressing);
        artifacts.add(format!("{stem}.cl"), format!("// {}\n{source}", banner()));
        text.line(format!("support::Source {{ spirv: include_bytes!(\"{stem}.spv\"), opencl_c: include_str!(\"{stem}.cl\") }},"));
    }
    text.close("],");
    text.close("};\n\n");
    Ok(())
}

/// The user's names become struct fields only. As variables they could shadow the wrapper's own.
struct Fields {
    inputs: Vec<String>,
    symbols: Vec<String>,
    outputs: Vec<String>,
}

impl Fields {
    fn of(script: &Script<'_>) -> Self {
        let plan = script.plan;
        let given = plan
            .inputs
            .iter()
            .map(|port| &*port.name)
            .chain(script.named().map(|(_, name)| name));
        let mut inputs = names::identifiers(given, RUST_KEYWORDS);
        let symbols = inputs.split_off(plan.inputs.len());
        let outputs =
            names::identifiers(plan.outputs.iter().map(|port| &*port.name), RUST_KEYWORDS);
        Self {
            inputs,
            symbols,
            outputs,
        }
    }
}

fn element(dtype: DataType) -> String {
    let path = match dtype {
        DataType::F16 | DataType::Bf16 => "half::",
        DataType::F32 | DataType::I8 | DataType::I32 | DataType::I64 => "",
        DataType::U8 | DataType::U32 | DataType::Bool => "",
    };
    format!("{path}{}", dtype.stored_as())
}

fn lifetime(script: &Script<'_>, name: &'static str) -> &'static str {
    if script.plan.inputs.is_empty() {
        ""
    } else {
        name
    }
}

fn types(script: &Script<'_>, fields: &Fields, text: &mut Text) {
    let field = |text: &mut Text, description: &str, field: String| {
        text.line(format!("/// `{}`\npub {field},", rust_string(description)));
    };
    text.line(
        "/// The row-major tensors and the symbols of one run.\n#[derive(Clone, Copy, Debug)]",
    );
    text.open(format!("pub struct Inputs{} {{", lifetime(script, "<'a>")));
    for (port, name) in script.plan.inputs.iter().zip(&fields.inputs) {
        field(
            text,
            &script.describe(port),
            format!("{name}: View<'a, {}>", element(port.dtype)),
        );
    }
    for ((_, given), name) in script.named().zip(&fields.symbols) {
        field(text, given, format!("{name}: usize"));
    }
    text.close("}\n\n");
    text.open("/// The row-major results of one run.\n#[derive(Debug)]\npub struct Outputs {");
    for (port, name) in script.plan.outputs.iter().zip(&fields.outputs) {
        field(
            text,
            &script.describe(port),
            format!("{name}: Buffer<{}>", element(port.dtype)),
        );
    }
    text.close("}\n\n");
    text.line(
        "/// The graph's kernels and constants on one device. Many threads may run it at once.",
    );
    text.open("#[derive(Debug)]\npub struct Model {");
    text.line(format!(
        "kernels: support::Kernels,\nresident: [Buffer<u8>; {}],",
        script.resident.len()
    ));
    text.close("}\n\n");
}

fn resident(script: &Script<'_>) -> String {
    format!("[{}]", list(script.resident.iter().copied().map(variable)))
}

fn new(script: &mut Script<'_>, text: &mut Text) -> Result<()> {
    text.line("/// Builds the kernels, and uploads the constants on the device's current stream.");
    text.line("///\n/// # Errors\n///\n/// The device fails, or memory runs out.");
    text.open("pub fn new(device: &Device) -> Result<Self, Error> {");
    text.line("let built = support::Kernels::new(device, &PROGRAMS);");
    text.line("let (kernels, stream) = (built.get(false)?, &device.current_stream()?);");
    let setup = std::mem::take(&mut script.setup);
    let result = format!(
        "Ok(Self {{ kernels: built, resident: {} }})",
        resident(script)
    );
    statements(script, &setup, &result, text)?;
    text.close("}\n\n");
    Ok(())
}

fn run(script: &mut Script<'_>, fields: &Fields, text: &mut Text) -> Result<()> {
    let mut body = Text::new("    ");
    let inputs: Vec<_> = script
        .plan
        .inputs
        .ids()
        .map(Place::Input)
        .map(variable)
        .collect();
    for ((port, field), input) in script.plan.inputs.iter().zip(&fields.inputs).zip(&inputs) {
        let (name, len) = (
            rust_string(&port.name),
            script.size(&Size::product(&*port.shape)),
        );
        body.line(format!(
            "let {input} = self.kernels.input({name}, inputs.{field}, {len})?;"
        ));
    }
    let counts = script.counts();
    let (counts, limit) = (script.sizes(counts), Addressing::MAX_FAST_ELEMENTS);
    body.line(format!(
        "let is_huge = [{counts}].iter().any(|&count: &i64| count > {limit});"
    ));
    body.line(format!(
        "let kernels = self.kernels.get(is_huge || support::any_misaligned(&[{}], {}))?;",
        list(inputs),
        Addressing::FAST_ALIGNMENT
    ));
    body.line(format!("let {} = &self.resident;", resident(script)));
    let outputs = script.plan.outputs.ids().zip(&fields.outputs);
    let outputs = outputs.map(|(id, field)| {
        format!(
            "{field}: {}.cast().map_err(xpu_core::Error::from)?",
            variable(Place::Output(id))
        )
    });
    let steps = std::mem::take(&mut script.run);
    statements(
        script,
        &steps,
        &format!("Ok(Outputs {{ {} }})", list(outputs)),
        &mut body,
    )?;

    text.line("/// Queues one run on `stream`, and returns its outputs without waiting.");
    text.line("///\n/// # Errors\n///\n/// The inputs do not fit the graph, memory runs out, or the device fails.");
    text.open(format!(
        "pub fn run(&self, stream: &Stream, inputs: Inputs{}) -> Result<Outputs, Error> {{",
        lifetime(script, "<'_>")
    ));
    text.line("self.kernels.check(format_args!(\"the stream\"), stream.device())?;");
    for ((id, _), field) in script.named().zip(&fields.symbols) {
        text.line(format!(
            "let {}: i64 = support::convert(inputs.{field})?;",
            symbol(id)
        ));
    }
    let value = |size| {
        format!(
            "support::size({})?",
            terms(&size, |items| format!("&[{items}]"))
        )
    };
    for line in script.prologue(Addressing::General) {
        text.line(match line {
            Prologue::Quotient(name, size, divisor) => {
                format!("let {name} = {}.div_euclid({divisor});", value(size))
            }
            Prologue::Require(size, message) => format!(
                "support::require({}, {})?;",
                value(size),
                rust_string(&message)
            ),
            Prologue::Define(name, size) => format!("let {name} = {};", value(size)),
        });
    }
    text.line(body.source);
    text.close("}");
    Ok(())
}

/// An expression for a `View` of all of a tensor.
fn view_of(place: Place) -> String {
    match place {
        Place::Scratch(id) => format!("scratch.view({id})?"),
        Place::Input(_) | Place::Output(_) | Place::Constant(_) | Place::Folded(_) => {
            variable(place) + ".as_view()"
        }
    }
}

fn statements(
    script: &mut Script<'_>,
    statements: &[Statement<'_>],
    result: &str,
    text: &mut Text,
) -> Result<()> {
    text.line(
        "// SAFETY: every buffer has the size that the generator planned for it, and is written",
    );
    text.open(
        "// before it is read or returned. The kernels suit those sizes and alignments.\nunsafe {",
    );
    for statement in statements {
        let allocate = |place: &Place, bytes| {
            format!(
                "let mut {} = support::allocate(stream, {bytes})?;",
                variable(*place)
            )
        };
        let line = match statement {
            Statement::Upload(place, bytes) => format!(
                "let {} = stream.upload(&CONSTANTS[{bytes:?}])?;",
                variable(*place)
            ),
            Statement::Allocate(place, bytes) => allocate(place, script.size(bytes)),
            Statement::Stack(stacking) => format!(
                "let mut scratch = scratch::Scratch::stack(stream, {})?;",
                script.stacking(stacking, |items| format!("&[{items}]"))
            ),
            Statement::Output(place, port) => allocate(place, script.size(&bytes(port))),
            Statement::Launch(launch) => {
                let kernel = &script.plan.kernels[launch.kernel];
                format!(
                    "support::launch(stream, &kernels[{}], ({}, {}, {}), &[{}], &[{}], &[{}])?;",
                    launch.kernel,
                    script.size(&kernel.items()),
                    kernel.items_per_group,
                    kernel.group_size(),
                    list(launch.reads.iter().copied().map(view_of)),
                    list(launch.writes.iter().copied().map(view_of)),
                    script.sizes(&script.plan.size_arguments[launch.kernel]),
                )
            }
            Statement::Call(call) => {
                calls::write(text, script, call)?;
                continue;
            }
        };
        text.line(line);
    }
    text.line(result);
    text.close("}");
    Ok(())
}
