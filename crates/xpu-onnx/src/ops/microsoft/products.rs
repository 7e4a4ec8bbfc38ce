//! Products and convolutions, with the transposes before them or the activation after.

use xpu_codegen::Tensor;

use super::inputs::plus;
use crate::error::{ensure, error};
use crate::ops::convolution::conv;
use crate::ops::operator::{Operator, tensor};
use crate::ops::products::{gemm, like_numpy, product, transposed_if};
use crate::ops::support::signed;
use crate::trace::{Call, Traced};

const CONV: &str = "activation=Clip|HardSigmoid|LeakyRelu|Relu|Sigmoid|Tanh activation_params \
    auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape pads strides";
const GEMM: &str = "activation=HardSigmoid|LeakyRelu|Relu|Sigmoid|Tanh activation_alpha \
    activation_beta alpha beta transA transB";
const MATMUL: &str = "alpha transA transB transBatchA transBatchB";

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    tensor("com.microsoft.FusedConv", CONV, fused_conv),
    tensor("com.microsoft.FusedGemm", GEMM, fused_gemm),
    tensor("com.microsoft.FusedMatMul", MATMUL, fused_matmul),
];

fn activated<'g>(n: &Call<'g>, x: Tensor<'g>, parameters: &[f32]) -> Traced<Tensor<'g>> {
    let Some(name) = n.optional_text("activation")? else {
        return Ok(x);
    };
    Ok(match (name, parameters) {
        ("Clip", &[low, high]) => x.clamp(low, high),
        ("HardSigmoid", &[slope, offset]) => (x * slope + offset).clamp(0, 1),
        ("LeakyRelu", &[slope]) => x.lt(0).select(x * slope, x),
        ("Relu", []) => x.relu(),
        ("Sigmoid", []) => x.sigmoid(),
        ("Tanh", []) => x.tanh(),
        _ => {
            let given = parameters.len();
            return Err(error!(InvalidModel, "{name} does not take {given} parameters").into());
        }
    })
}

fn fused_conv<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let parameters = n.float_list("activation_params")?.unwrap_or_default();
    activated(n, plus(n, conv(n)?, 3)?, parameters)
}

fn fused_gemm<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let parameters = [
        n.optional_float("activation_alpha")?,
        n.optional_float("activation_beta")?,
    ];
    let parameters: Vec<f32> = parameters.into_iter().map_while(|own| own).collect();
    activated(n, gemm(n)?, &parameters)
}

fn fused_matmul<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let factor = |position, moves_batch, transposes| -> Traced<Tensor<'g>> {
        let (mut x, rank) = (n.tensor(position)?, n.shape(position, 1)?.len());
        if n.flag(moves_batch, false)? {
            ensure!(rank >= 3, "{moves_batch} needs at least 3 axes, not {rank}");
            // The first axis becomes the rows.
            x = x.permute(signed((1..rank - 1).chain([0, rank - 1])));
        }
        if rank == 1 {
            Ok(x)
        } else {
            transposed_if(n, transposes, x)
        }
    };
    let factors = [
        factor(0, "transBatchA", "transA")?,
        factor(1, "transBatchB", "transB")?,
    ];
    let y = like_numpy(factors, |a, b| product(n, a, b))?;
    Ok(match n.float("alpha", 1.0)? {
        1.0 => y,
        alpha => y * alpha,
    })
}
