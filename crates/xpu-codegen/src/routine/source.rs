//! A call as source code, for the wrappers. Generated Rust knows `xpu_onednn` as `dnn`.

use xpu_onednn::{Arg, EltwiseOp};

use super::arguments::{Arguments, PostOp};

/// Rust that builds one primitive and executes it.
pub(crate) struct RustPrimitive {
    /// Such as `dnn::Matmul::builder(operand0.desc(), operand1.desc(), result.desc())`.
    pub builder: String,
    /// Calls on the builder, such as `.scale(0.5)`, a line each.
    pub settings: Vec<String>,
    /// Calls on `dnn::Args` that pass the memories.
    pub args: String,
}

/// A number or a list that the C++ and Python wrappers can both spell.
pub(crate) enum TorchSetting {
    Bool(bool),
    Count(usize),
    Counts(Vec<usize>),
    OptionalFloat(Option<f32>),
}

/// An expression with exactly this value: Rust has no literal for an infinity or a NaN.
pub(super) fn rust_float(value: f32) -> String {
    match value.is_finite() {
        true => format!("{value:?}"),
        false => format!("f32::from_bits({:#x})", value.to_bits()),
    }
}

/// The variant, with its fields.
fn rust_eltwise(op: EltwiseOp) -> String {
    match op {
        EltwiseOp::Linear { alpha, beta } => {
            let [alpha, beta] = [alpha, beta].map(rust_float);
            format!("Linear {{ alpha: {alpha}, beta: {beta} }}")
        }
        EltwiseOp::Clip { min, max } => {
            let [min, max] = [min, max].map(rust_float);
            format!("Clip {{ min: {min}, max: {max} }}")
        }
        _ => format!("{op:?}"),
    }
}

impl Arguments<String> {
    /// The usual case: a primitive whose `builder` takes the descriptors of `required` and of the
    /// result, and which reads every operand. Its settings begin with the bias and the post-ops.
    pub(super) fn rust_primitive(&self, name: &str, required: &[Arg]) -> RustPrimitive {
        let result = &self.results[0];
        let descs = required
            .iter()
            .map(|&role| format!("{}.desc(), ", self[role]));
        let inputs = self.operands.iter();
        let inputs = inputs.map(|(role, name)| format!(".input(dnn::Arg::{role:?}, &{name})"));
        let bias = self.rust_optional("bias", Arg::Bias);
        RustPrimitive {
            builder: format!(
                "dnn::{name}::builder({}{result}.desc())",
                descs.collect::<String>()
            ),
            settings: bias.into_iter().chain(self.rust_post_ops()).collect(),
            args: format!("{}.dst(&mut {result})", inputs.collect::<String>()),
        }
    }

    /// The call of the builder's `method` that describes an optional operand, if it is there.
    pub(super) fn rust_optional(&self, method: &str, role: Arg) -> Option<String> {
        self.get(role)
            .map(|name| format!(".{method}({name}.desc())"))
    }

    /// What [`library_post_ops`](Arguments::library_post_ops) builds.
    fn rust_post_ops(&self) -> Option<String> {
        let spell = |(position, op): (usize, &PostOp)| match *op {
            PostOp::Unary(_, op) | PostOp::Number(_, _, op) => {
                format!(".eltwise(dnn::EltwiseOp::{})", rust_eltwise(op))
            }
            PostOp::Binary(_, op) => format!(
                ".binary(dnn::BinaryOp::{op:?}, {}.desc())",
                self[Arg::PostOp(position)]
            ),
        };
        let chain: String = self.post_ops.iter().enumerate().map(spell).collect();
        (!chain.is_empty()).then(|| format!(".post_ops(dnn::PostOps::new(){chain})"))
    }
}
