//! A library call as Rust that builds and runs its `xpu-onednn` primitives.

use crate::error::Result;
use crate::plan::steps::{PlacedTensor, PlannedCall};
use crate::routine::library_type;
use crate::size::Size;
use crate::wrapper::script::{Script, variable};
use crate::wrapper::text::Text;

/// The code builds its primitives on every run. After the first, that is a look-up in the
/// primitive cache.
pub(super) fn write(text: &mut Text, script: &mut Script<'_>, call: &PlannedCall) -> Result<()> {
    let has_elements = |result: &PlacedTensor| {
        let elements = script.size(&Size::product(&result.layout.dims));
        format!("{elements} != 0i64")
    };
    let conditions: Vec<String> = call.writes().map(has_elements).collect();
    text.open(format!("if {} {{", conditions.join(" || ")));

    let (mut position, operand_count) = (0usize, call.arguments.operands.len());
    let variables = call.arguments.try_map(|view| {
        let ([dims, strides, offset], buffer) = (script.layout(view), variable(view.place));
        let dtype = library_type(view.dtype)?;
        let desc = format!("dnn::DataType::{dtype:?}, &[{dims}], &[{strides}]");
        let name = match position.checked_sub(operand_count) {
            None => format!("operand{position}"),
            Some(0) => "result".into(),
            Some(result) => format!("result{result}"),
        };
        text.line(match position < operand_count {
            true => format!("let {name} = operands::read({buffer}.as_view(), {desc}, {offset})?;"),
            false => format!("let mut {name} = operands::written(&mut {buffer}, {desc})?;"),
        });
        position += 1;
        Ok(name)
    })?;

    text.line("let stream = dnn::Stream::of(stream);");
    for primitive in call.routine.definition().rust_source(&variables) {
        text.open(primitive.builder);
        primitive.settings.iter().for_each(|line| text.line(line));
        text.line(".build(stream.engine())?");
        text.close(&format!(
            "    .execute(&stream, dnn::Args::new(){})?;",
            primitive.args
        ));
    }
    text.close("}");
    Ok(())
}
