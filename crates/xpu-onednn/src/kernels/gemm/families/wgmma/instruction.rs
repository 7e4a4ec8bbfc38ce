//! Writes out `wgmma` for the kernels. It names each of a lane's sums as an operand, which OpenCL's
//! preprocessor cannot count up to.

use crate::runtime::program::Defines;

pub(crate) const CL: &str = include_str!("instructions.cl");

/// Defines `WGMMA(sums, a, b, adds, a_across, b_across)`, for 64 rows, these `columns`, and 16 values
/// of k. `a` and `b` are descriptors. Unless `adds`, the product replaces the sums. `_across` is a
/// constant, which is 1 for an operand that does not lie along k.
pub(crate) fn define(defines: Defines, columns: usize) -> Defines {
    let [a, b, adds, a_across, b_across] = operands_after_sums(columns);
    let operands = format!("{a}, {b}, adds, 1, 1, {a_across}, {b_across}");
    let inputs = r#""l"(a), "l"(b), "r"((uint)(adds)), "n"(a_across), "n"(b_across)"#;
    defines.set(
        "WGMMA(sums, a, b, adds, a_across, b_across)",
        statement(columns, &adds, &operands, inputs),
    )
}

/// Defines `WGMMA_ON_REGISTERS(sums, a, b, adds, b_across)`, where `a` is a fragment of four words.
pub(crate) fn define_on_registers(defines: Defines, columns: usize) -> Defines {
    let [x, y, z, w, b, adds, b_across] = operands_after_sums(columns);
    let operands = format!("{{{x}, {y}, {z}, {w}}}, {b}, adds, 1, 1, {b_across}");
    let inputs = r#""r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "l"(b), "r"((uint)(adds)), "n"(b_across)"#;
    defines.set(
        "WGMMA_ON_REGISTERS(sums, a, b, adds, b_across)",
        statement(columns, &adds, &operands, inputs),
    )
}

fn operands_after_sums<const N: usize>(columns: usize) -> [String; N] {
    std::array::from_fn(|index| format!("%{}", columns / 2 + index))
}

fn statement(columns: usize, adds: &str, operands: &str, inputs: &str) -> String {
    let each_sum =
        |spell: fn(usize) -> String| Vec::from_iter((0..columns / 2).map(spell)).join(", ");
    let sums = each_sum(|index| format!("%{index}"));
    let bound = each_sum(|index| format!(r#""+f"((sums)[{index}])"#));
    let condition = format!(".reg .pred adds; setp.ne.u32 adds, {adds}, 0;");
    let name =
        format!(r#"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32." PTX_TYPE "." PTX_TYPE ""#);
    format!(
        r#"__asm__ volatile(HOPPER_MARK "{{ {condition} {name} {{{sums}}}, {operands}; }}" : {bound} : {inputs})"#
    )
}
