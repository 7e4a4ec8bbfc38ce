//! A bias and post-ops, with what they should give.

use anyhow::Context;
use xpu_onednn::{Arg, BinaryOp, EltwiseOp, MemoryDesc, PostOps, Primitive};
use xpu_tests::Result;

use crate::support::{check, indices, position, values};

/// Every kind of post-op. Each is exact on the tests' values.
pub(super) fn post_ops(operand: Option<&MemoryDesc>) -> PostOps {
    operand.map_or_else(PostOps::new, |operand| {
        PostOps::new()
            .eltwise(EltwiseOp::Relu)
            .binary(BinaryOp::Sub, operand)
            .sum(0.5)
    })
}

/// Checks a matmul or convolution, built with [`post_ops`], whose plain results are `product`.
/// The values are so coarse that every order of summation is exact.
pub(super) fn check_product(
    primitive: Primitive,
    bias_dims: &[usize],
    product: impl Fn(&[f32], &[f32], &[usize]) -> f64,
) -> Result<()> {
    let weights = values(primitive.desc(Arg::Weights).context("weights")?, 2);
    let product = |src: &[f32], index: &[usize]| product(src, &weights, index);
    check_product_of(primitive, &[(Arg::Weights, &weights)], bias_dims, product)
}

/// The same with the operands that make the `weights` given. `product` gets the source's values.
pub(super) fn check_product_of(
    primitive: Primitive,
    weights: &[(Arg, &[f32])],
    bias_dims: &[usize],
    product: impl Fn(&[f32], &[usize]) -> f64,
) -> Result<()> {
    let input = |arg, seed| primitive.desc(arg).map(|desc| values(desc, seed));
    let src = input(Arg::Src(0), 1).context("a source")?;
    let (bias, operand) = (input(Arg::Bias, 3), input(Arg::PostOp(1), 4));
    let old = values(primitive.dst_desc(), 5);
    let result = |(flat, index): (usize, Vec<usize>)| {
        let x = product(&src, &index)
            + bias
                .as_ref()
                .map_or(0.0, |bias| bias[position(bias_dims, &index)].into());
        match operand.as_ref().zip(primitive.desc(Arg::PostOp(1))) {
            Some((operand, desc)) => {
                x.max(0.0) + f64::from(0.5 * old[flat] - operand[position(desc.dims(), &index)])
            }
            None => x,
        }
    };
    let expected: Vec<_> = indices(primitive.dst_desc().dims())
        .enumerate()
        .map(result)
        .collect();
    let mut inputs = [&[(Arg::Src(0), &src[..])], weights].concat();
    inputs.extend(bias.as_deref().map(|bias| (Arg::Bias, bias)));
    // Without a sum, the destination starts as NaN and must not be read.
    inputs.extend(
        operand
            .iter()
            .flat_map(|operand| [(Arg::PostOp(1), &operand[..]), (Arg::Dst, &old)]),
    );
    check(primitive.clone(), &inputs, &expected, 0.0)
}
