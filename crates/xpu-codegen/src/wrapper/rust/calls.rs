//! A library call as Rust that builds and runs an `xpu-onednn` primitive.

use crate::error::Result;
use crate::ops::{Routine, Slide};
use crate::plan::steps::{PlacedTensor, PlannedCall, PlannedPostOp};
use crate::run::library;
use crate::size::Size;
use crate::wrapper::script::{Script, variable};
use crate::wrapper::text::{Text, list};

fn float(value: f32) -> String {
    match value.is_finite() {
        true => format!("{value:?}"),
        false => format!("f32::from_bits({:#x})", value.to_bits()),
    }
}

/// The primitive cache makes building it again a look-up.
pub(super) fn write(text: &mut Text, script: &mut Script<'_>, call: &PlannedCall) -> Result<()> {
    let data_type = format!("dnn::DataType::{:?}", library::data_type(call.dtype));
    text.open(format!(
        "if {} != 0i64 {{",
        script.size(&Size::product(&call.result.layout.dims))
    ));
    let mut args = Vec::new();
    // Binds an operand to a variable, and gives its descriptor.
    let mut bind = |text: &mut Text, role: &str, operand: &PlacedTensor| {
        let ([dims, strides, offset], name) =
            (script.layout(operand), format!("operand{}", args.len()));
        let bytes = variable(operand.place);
        text.line(format!("let {name} = operands::read({bytes}.as_view(), {data_type}, &[{dims}], &[{strides}], {offset})?;"));
        args.push(format!(".input(dnn::Arg::{role}, &{name})"));
        name + ".desc()"
    };
    let (primitive, roles) = match call.routine {
        Routine::Matmul => ("Matmul", &["Src(0)", "Weights"][..]),
        Routine::Conv { .. } => ("Convolution", &["Src(0)", "Weights"][..]),
        Routine::Attention { .. } => ("Attention", &["Query", "Key", "Value"][..]),
    };
    let descs = list(
        roles
            .iter()
            .zip(&call.operands)
            .map(|(role, operand)| bind(text, role, operand)),
    );
    let mut settings = Vec::new();
    settings.extend(
        call.operands
            .get(roles.len())
            .map(|mask| format!(".mask({})", bind(text, "Mask", mask))),
    );
    settings.extend(
        call.bias
            .as_ref()
            .map(|bias| format!(".bias({})", bind(text, "Bias", bias))),
    );
    let mut post_ops = String::new();
    for (position, op) in call.post_ops.iter().enumerate() {
        post_ops += &match op {
            PlannedPostOp::Unary(op) => {
                format!(".eltwise(dnn::EltwiseOp::{:?})", library::eltwise(*op)?)
            }
            PlannedPostOp::Scale(factor) => format!(
                ".eltwise(dnn::EltwiseOp::Linear {{ alpha: {}, beta: -0.0 }})",
                float(factor.to_f32())
            ),
            PlannedPostOp::Binary(op, operand) => {
                let desc = bind(text, &format!("PostOp({position})"), operand);
                format!(
                    ".binary(dnn::BinaryOp::{:?}, {desc})",
                    library::binary(*op)?
                )
            }
        };
    }
    if !post_ops.is_empty() {
        settings.push(format!(".post_ops(dnn::PostOps::new(){post_ops})"));
    }
    match &call.routine {
        Routine::Matmul => {}
        Routine::Conv { slides, groups } => {
            let each = |setting: fn(&Slide) -> usize| list(slides.iter().map(setting));
            let (strides, dilations, padding) = (
                each(|slide| slide.stride),
                // oneDNN counts the gaps.
                each(|slide| slide.dilation - 1),
                each(|slide| slide.padding),
            );
            settings.push(format!(".strides(&[{strides}]).dilations(&[{dilations}]).padding(&[{padding}], &[{padding}]).groups({groups})"));
        }
        Routine::Attention { scale, causal } => {
            settings.extend(scale.map(|scale| format!(".scale({})", float(scale.to_f32()))));
            settings.extend(causal.map(|causal| format!(".causal(dnn::Causal::{causal:?})")));
        }
    }
    let ([dims, strides, _], buffer) = (script.layout(&call.result), variable(call.result.place));
    text.line(format!(
        "let mut result = operands::written(&mut {buffer}, {data_type}, &[{dims}], &[{strides}])?;"
    ));
    text.line("let stream = dnn::Stream::of(stream);");
    text.open(format!("dnn::{primitive}::builder({descs}, result.desc())"));
    settings.iter().for_each(|setting| text.line(setting));
    text.line(".build(stream.engine())?");
    text.close(&format!(
        "    .execute(&stream, dnn::Args::new(){}.dst(&mut result))?;",
        args.concat()
    ));
    text.close("}");
    Ok(())
}
