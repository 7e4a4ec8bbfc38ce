//! The C++ wrapper, which launches through AOTInductor's runtime.

use super::artifacts::{Artifacts, banner};
use super::names::cpp_string;
use super::script::{Prologue, Script, symbol, terms, variable};
use super::text::{Text, list};
use super::torch::{Line, SymbolSource, Syntax, Torch, defines_every_routine};
use crate::dtype::DataType;
use crate::error::Result;
use crate::plan::steps::Place;

pub(super) const SUPPORT: &str = include_str!("support.hpp");
const _: () = assert!(
    defines_every_routine(SUPPORT, "inline void "),
    "support.hpp lacks the function of a routine whose signature says `has_torch_function`"
);

const SYNTAX: Syntax = Syntax {
    string: cpp_string,
    kernel: str::to_owned,
    list: braces,
    dtype: |dtype| match dtype {
        DataType::F32 => "at::kFloat",
        DataType::F16 => "at::kHalf",
        DataType::Bf16 => "at::kBFloat16",
        DataType::I32 => "at::kInt",
        DataType::I64 => "at::kLong",
        DataType::U8 => "at::kByte",
        DataType::I8 => "at::kChar",
        DataType::U32 => "at::kUInt32",
        DataType::Bool => "at::kBool",
    },
    booleans: ["false", "true"],
    none: "std::nullopt",
    support: "support::",
};

fn braces(items: String) -> String {
    format!("{{{items}}}")
}

pub(super) fn generate(mut torch: Torch<'_>) -> Result<Artifacts> {
    let (name, overrides) = (torch.script.name, torch.overrides.clone());
    let mut text = Text::new("  ");
    text.line(format!(
        "// {}\n\n#include \"{name}.hpp\"\n\n{}",
        banner(),
        include_str!("includes.hpp")
    ));
    text.line(overrides.abi_compatible_header());
    text.line("\nusing namespace torch::aot_inductor;\n\n");
    text.line(overrides.kernel_driver());
    text.line("\nnamespace {\nnamespace support {\n\n");
    text.line(format!("constexpr const char* kStem = \"{}\";", torch.stem));
    text.line(format!(
        "constexpr const char* kDevice = \"{}\";",
        torch.device
    ));
    text.line(format!(
        "using LoadedKernel = {};",
        overrides.cpp_kernel_type()
    ));
    text.line(format!("using Stream = {};", overrides.cpp_stream_type()));
    text.line(format!("using Pointer = {};", overrides.cpp_device_ptr()));
    text.line(format!(
        "{SUPPORT}\n}}  // namespace support\n}}  // namespace\n\n"
    ));
    for (id, kernel) in torch.script.plan.kernels.entries() {
        let kernel = kernel.name(id);
        text.line(format!(
            "static {} loaded_{kernel} = nullptr;",
            overrides.cpp_kernel_type()
        ));
        text.line(format!(
            "static const support::Kernel {kernel}{{loaded_{kernel}, \"{kernel}\"}};"
        ));
    }
    if !torch.script.resident.is_empty() {
        setup(&mut torch, &mut text);
    }
    run(&mut torch, &mut text);
    let header = header(&torch);
    torch.artifacts.add(format!("{name}.hpp"), header);
    torch.artifacts.add(format!("{name}.cpp"), text.source);
    Ok(torch.artifacts)
}

/// The user's names stay in comments and strings: as identifiers, they could be macros.
fn signature(torch: &Torch<'_>, text: &mut Text, end: &str) {
    let mut parameters = vec![(
        "const std::filesystem::path& folder".to_owned(),
        "holds this wrapper's files".to_owned(),
    )];
    for (id, port) in torch.script.plan.inputs.entries() {
        parameters.push((
            format!("const at::Tensor& arg{id}"),
            cpp_string(&torch.script.describe(port)),
        ));
    }
    for (id, source) in torch.symbols(&SYNTAX) {
        if let SymbolSource::Parameter(name) = source {
            parameters.push((format!("int64_t {}", symbol(id)), cpp_string(name)));
        }
    }
    text.line(format!(
        "std::vector<at::Tensor> run_{}(",
        torch.script.name
    ));
    for (position, (parameter, comment)) in parameters.iter().enumerate() {
        let end = if position + 1 == parameters.len() {
            end
        } else {
            ","
        };
        text.line(format!("    {parameter}{end}  // {comment}"));
    }
}

fn header(torch: &Torch<'_>) -> String {
    let mut text = Text::new("  ");
    text.line(format!(
        "// {}\n\n#pragma once\n\n#include <filesystem>\n#include <vector>\n",
        banner()
    ));
    text.line("\n#include <ATen/core/Tensor.h>\n\n");
    text.line(format!(
        "// Queues the graph on the current stream of {}, and returns, in this order:",
        torch.device
    ));
    for port in &torch.script.plan.outputs {
        text.line(format!("//   {}", cpp_string(&torch.script.describe(port))));
    }
    signature(torch, &mut text, ");");
    text.source
}

fn write(text: &mut Text, lines: Vec<Line>) {
    for Line {
        result,
        function,
        arguments,
    } in lines
    {
        let result = result
            .map(|result| format!("const auto {result} = "))
            .unwrap_or_default();
        text.line(format!("{result}support::{function}({arguments});"));
    }
}

fn setup(torch: &mut Torch<'_>, text: &mut Text) {
    text.open("\nstatic std::vector<at::Tensor> setup(const support::Queue& stream) {");
    let (header, length) = (cpp_string(&Script::header()), torch.constants_len);
    text.line(format!(
        "std::string constants = support::constants(stream, {header}, {length});"
    ));
    write(text, torch.setup(&SYNTAX));
    text.line(format!(
        "// Later runs may be on other streams.\nat::accelerator::synchronizeDevice({});",
        torch.index
    ));
    text.line(format!(
        "return {};",
        braces(list(torch.script.resident.iter().copied().map(variable)))
    ));
    text.close("}");
}

fn run(torch: &mut Torch<'_>, text: &mut Text) {
    let (inputs, steps) = (torch.inputs(&SYNTAX), torch.run(&SYNTAX));
    let (overrides, index) = (&torch.overrides, torch.index);
    text.line("");
    signature(torch, text, ") {");
    text.indent();
    for (id, source) in torch.symbols(&SYNTAX) {
        text.line(match source {
            SymbolSource::Axis(arguments) => {
                format!("const int64_t {} = support::axis({arguments});", symbol(id))
            }
            SymbolSource::Parameter(name) => format!(
                "support::require({}, {});",
                symbol(id),
                cpp_string(&format!("{name} is negative"))
            ),
        });
    }
    let value = |size| format!("support::size({})", terms(&size, braces));
    for line in torch.script.prologue(torch.addressing) {
        text.line(match line {
            Prologue::Quotient(name, size, divisor) => format!(
                "const int64_t {name} = support::quotient({}, {divisor});",
                value(size)
            ),
            Prologue::Require(size, message) => format!(
                "support::require({}, {});",
                value(size),
                cpp_string(&message)
            ),
            Prologue::Define(name, size) => format!("const int64_t {name} = {};", value(size)),
        });
    }
    text.line(format!(
        "{} device_guard({index});",
        overrides.cpp_aoti_device_guard()
    ));
    text.line(format!("{} raw_stream;", overrides.cpp_stream_type()));
    text.line(format!(
        "AOTI_TORCH_ERROR_CODE_CHECK({}({index}, (void**)&raw_stream));",
        overrides.aoti_get_stream()
    ));
    text.line("const support::Queue stream{raw_stream, folder};");
    write(text, inputs);
    if !torch.script.resident.is_empty() {
        text.line("// Never freed: PyTorch's allocator may be gone by the time that statics are.");
        text.line("static const auto& resident = *new std::vector<at::Tensor>(setup(stream));");
    }
    for (position, &place) in torch.script.resident.iter().enumerate() {
        text.line(format!(
            "const at::Tensor& {} = resident[{position}];",
            variable(place)
        ));
    }
    write(text, steps);
    let outputs = torch
        .script
        .plan
        .outputs
        .ids()
        .map(Place::Output)
        .map(variable);
    text.line(format!("return {};", braces(list(outputs))));
    text.close("}");
}
