//! Activations, and the softmax family.

use xpu_codegen::{Dim, Tensor};

use super::operator::{Operator, results, several, tensor};
use super::support::{positions, wide, widened};
use crate::error::ensure;
use crate::trace::{Call, Traced, Value, count};

pub(super) const OPERATORS: &[Operator] = &[
    tensor("Celu", "alpha", celu),
    several("Dropout", "ratio seed", dropout).since(7),
    tensor("Elu", "alpha", |n| {
        scaled_elu(n, n.float("alpha", 1.0)?, 1.0)
    }),
    tensor("GeGLU", "approximate=none|tanh", |n| gated(n, gelu)),
    tensor("Gelu", "approximate=none|tanh", |n| gelu(n, n.tensor(0)?)),
    tensor("HardSigmoid", "alpha beta", hard_sigmoid),
    tensor("HardSwish", "", |n| {
        widened(n, |x| x * (x * (1.0f32 / 6.0) + 0.5).clamp(0, 1))
    }),
    tensor("Hardmax", "axis", |n| {
        // An empty axis has no largest element to find.
        match n.is_equal(count(&n.value(0)?.shape), 0)? {
            true => n.tensor(0),
            false => along_axis(n, hardmax),
        }
    }),
    tensor("LeakyRelu", "alpha", leaky_relu),
    tensor("LogSoftmax", "axis", |n| along_axis(n, log_softmax)),
    tensor("Mish", "", |n| widened(n, |x| x * x.softplus().tanh())),
    tensor("PRelu", "", |n| {
        n.operands().map(|[x, slope]| x.lt(0).select(x * slope, x))
    })
    .since(7),
    tensor("Relu", "", |n| Ok(n.tensor(0)?.relu())),
    tensor("Selu", "alpha gamma", selu).since(6),
    tensor("Shrink", "bias lambd", shrink),
    tensor("Sigmoid", "", |n| Ok(n.tensor(0)?.sigmoid())),
    tensor("Softmax", "axis", |n| {
        along_axis(n, |_, x, axis| x.softmax(axis))
    }),
    tensor("Softplus", "", |n| Ok(n.tensor(0)?.softplus())),
    tensor("Softsign", "", |n| widened(n, |x| x / (x.abs() + 1))),
    tensor("SwiGLU", "alpha", |n| gated(n, swish)),
    tensor("Swish", "alpha", |n| swish(n, n.tensor(0)?)),
    tensor("ThresholdedRelu", "alpha", thresholded_relu),
];

fn celu<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let alpha = n.float("alpha", 1.0)?;
    widened(n, |x| x.relu() + ((x / alpha).expm1() * alpha).minimum(0))
}

fn scaled_elu<'g>(n: &Call<'g>, alpha: f32, gamma: f32) -> Traced<Tensor<'g>> {
    widened(n, |x| x.lt(0).select(x.expm1() * alpha, x) * gamma)
}

fn selu<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    scaled_elu(
        n,
        n.float("alpha", 1.673_263_2)?,
        n.float("gamma", 1.050_701)?,
    )
}

fn gelu<'g>(n: &Call<'g>, x: Tensor<'g>) -> Traced<Tensor<'g>> {
    Ok(match n.text("approximate", "none")? {
        "tanh" => x.gelu_tanh(),
        _ => x.gelu(),
    })
}

fn swish<'g>(n: &Call<'g>, x: Tensor<'g>) -> Traced<Tensor<'g>> {
    Ok(match n.float("alpha", 1.0)? {
        1.0 => x.silu(),
        alpha => (wide(x) * (wide(x) * alpha).sigmoid()).cast(x.data_type()),
    })
}

/// An activation of the first input, times the second.
fn gated<'g>(
    n: &Call<'g>,
    gate: fn(&Call<'g>, Tensor<'g>) -> Traced<Tensor<'g>>,
) -> Traced<Tensor<'g>> {
    let a = n.tensor(0)?;
    let b = n.fit_shape(n.tensor(1)?, &a.shape())?;
    Ok((gate(n, wide(a))? * wide(b)).cast(a.data_type()))
}

fn hard_sigmoid<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (alpha, beta) = (n.float("alpha", 0.2)?, n.float("beta", 0.5)?);
    widened(n, |x| (x * alpha + beta).clamp(0, 1))
}

fn leaky_relu<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let alpha = n.float("alpha", 0.01)?;
    widened(n, |x| x.lt(0).select(x * alpha, x))
}

fn thresholded_relu<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let alpha = n.float("alpha", 1.0)?;
    widened(n, |x| x.gt(alpha).select(x, 0))
}

fn shrink<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (bias, edge) = (n.float("bias", 0.0)?, n.float("lambd", 0.5)?);
    widened(n, |x| {
        let x = x.cast(xpu_codegen::DataType::F32);
        x.lt(-edge).select(x + bias, x.gt(edge).select(x - bias, 0))
    })
}

fn dropout<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let drops = n.has(2) && !n.is_equal(n.integer(2)?, 0)? && !(n.has(1) && n.floats(1)? == [0.0]);
    ensure!(!drops, Unsupported, "training mode is not supported");
    let x = n.value(0)?;
    let dtype = if n.node.opset < 10 {
        x.dtype
    } else {
        xpu_codegen::DataType::Bool
    };
    let mask = results([n.graph.full(true, dtype, x.shape.clone())])?;
    Ok([vec![x.clone()], mask].concat())
}

/// Before opset 13, the axis and all that follow it count as one.
fn along_axis<'g>(
    n: &Call<'g>,
    function: fn(&Call<'g>, Tensor<'g>, isize) -> Tensor<'g>,
) -> Traced<Tensor<'g>> {
    let (x, shape, is_old) = (n.tensor(0)?, n.shape(0, 1)?, n.node.opset < 13);
    let axis = n.axis(if is_old { 1 } else { -1 }, shape.len())?;
    if !is_old || axis + 1 == shape.len() {
        return Ok(function(n, x, axis as isize));
    }
    let rows: Vec<Dim<'g>> = [&shape[..axis], &[count(&shape[axis..])]].concat();
    Ok(function(n, x.reshape(rows), axis as isize).reshape(shape))
}

fn hardmax<'g>(n: &Call<'g>, x: Tensor<'g>, axis: isize) -> Tensor<'g> {
    let Some(shape) = Some(x.shape()).filter(|own| own.len() > axis as usize) else {
        return x;
    };
    (x.argmax(axis)
        .unsqueeze(axis)
        .eq(positions(n, &shape, axis as usize)))
    .cast(x.data_type())
}

/// The largest element adds exactly 1 to the sum of exponentials. Leaving that to `log1p` keeps the
/// digits of a result near 0, which is the loss of a confident prediction.
pub(super) fn log_softmax<'g>(_: &Call<'g>, x: Tensor<'g>, axis: isize) -> Tensor<'g> {
    let shifted = wide(x) - wide(x).max_keepdim(axis);
    let is_largest = shifted.eq(0);
    let others = is_largest.select(0, shifted.exp()).sum_keepdim(axis);
    let ties = is_largest.cast(shifted.data_type()).sum_keepdim(axis) - 1;
    (shifted - (others + ties).log1p()).cast(x.data_type())
}
