//! A library call as Rust that builds and runs its `xpu-onednn` primitives.

use super::view_of;
use crate::error::Result;
use crate::id::ScratchId;
use crate::plan::steps::{Place, PlacedTensor, PlannedCall};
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

    let mut scratch = call.writes().filter_map(scratch_tensor).peekable();
    if scratch.peek().is_some() {
        text.line("let mut scratch = scratch.pieces();");
    }
    scratch.for_each(|id| text.line(format!("let scratch{id} = scratch.take({id})?;")));

    let (mut position, operand_count) = (0usize, call.arguments.operands.len());
    let variables = call.arguments.try_map(|view| {
        let [dims, strides, offset] = script.layout(view);
        let read = view_of(view.place);
        let written = match scratch_tensor(view) {
            Some(id) => format!("scratch{id}"),
            None => format!("&mut {}", variable(view.place)),
        };
        let dtype = library_type(view.dtype)?;
        let desc = format!("dnn::DataType::{dtype:?}, &[{dims}], &[{strides}]");
        let name = match position.checked_sub(operand_count) {
            None => format!("operand{position}"),
            Some(0) => "result".into(),
            Some(result) => format!("result{result}"),
        };
        text.line(match position < operand_count {
            true => format!("let {name} = operands::read({read}, {desc}, {offset})?;"),
            false => format!("let mut {name} = operands::written({written}, {desc})?;"),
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

fn scratch_tensor(view: &PlacedTensor) -> Option<ScratchId> {
    match view.place {
        Place::Scratch(id) => Some(id),
        Place::Input(_) | Place::Output(_) | Place::Constant(_) | Place::Folded(_) => None,
    }
}
