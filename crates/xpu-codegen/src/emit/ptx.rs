//! The functions in NVIDIA's inline PTX that OpenCL C kernels call.

use super::ir::IrOp;

/// The name of the function that does `op`, and its definition.
pub(super) fn function(op: IrOp) -> Option<(&'static str, String)> {
    let (name, instruction, result, operands): (_, _, _, &[&str]) = match op {
        IrOp::SwapLanes => (
            "swap_lanes",
            "shfl.sync.bfly.b32 %0, %1, %2, 31, -1",
            "uint",
            &["uint"; 2],
        ),
        IrOp::PackF16 => (
            "pack_f16",
            "cvt.rn.f16x2.f32 %0, %2, %1",
            "uint",
            &["float"; 2],
        ),
        IrOp::PackBf16 => (
            "pack_bf16",
            "cvt.rn.bf16x2.f32 %0, %2, %1",
            "uint",
            &["float"; 2],
        ),
        IrOp::MinOrNan => (
            "min_or_nan",
            "min.NaN.f32 %0, %1, %2",
            "float",
            &["float"; 2],
        ),
        IrOp::MaxOrNan => (
            "max_or_nan",
            "max.NaN.f32 %0, %1, %2",
            "float",
            &["float"; 2],
        ),
        IrOp::Reciprocal => (
            "reciprocal",
            "rcp.approx.ftz.f32 %0, %1",
            "float",
            &["float"],
        ),
        _ => return None,
    };
    let register = |ty: &str| if ty == "float" { 'f' } else { 'r' };
    let list = |item: &dyn Fn(&str, char) -> String| {
        let items = operands.iter().zip('a'..).map(|(ty, name)| item(ty, name));
        items.collect::<Vec<_>>().join(", ")
    };
    let parameters = list(&|ty, name| format!("{ty} {name}"));
    let (output, inputs) = (
        register(result),
        list(&|ty, name| format!("\"{}\"({name})", register(ty))),
    );
    // Every lane must take part in a shuffle, so the compiler may not move one into a branch.
    let volatile = if op == IrOp::SwapLanes {
        " volatile"
    } else {
        ""
    };
    let definition = format!(
        r#"
{result} {name}({parameters})
{{
    {result} result;
    asm{volatile}("{instruction};" : "={output}"(result) : {inputs});
    return result;
}}
"#
    );
    Some((name, definition))
}
