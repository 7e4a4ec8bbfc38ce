//! Matrix products.

use xpu_codegen::{DataType, Tensor};

use super::operator::{Operator, tensor};
use crate::trace::{Call, Traced};

pub(super) const OPERATORS: &[Operator] = &[
    tensor("Gemm", "alpha beta transA transB", gemm).since(7),
    tensor("GroupedMatMul", "transB", grouped),
    tensor("MatMul", "", |n| {
        like_numpy([n.tensor(0)?, n.tensor(1)?], |a, b| product(n, a, b))
    }),
];

/// Applies `multiply` to matrices. A vector counts as a row on the left, and a column on the right.
pub(super) fn like_numpy<'g>(
    [a, b]: [Tensor<'g>; 2],
    multiply: impl FnOnce(Tensor<'g>, Tensor<'g>) -> Traced<Tensor<'g>>,
) -> Traced<Tensor<'g>> {
    let (is_row, is_column) = (a.rank() == 1, b.rank() == 1);
    let y = multiply(
        if is_row { a.unsqueeze(0) } else { a },
        if is_column { b.unsqueeze(1) } else { b },
    )?;
    let y = if is_row { y.squeeze(-2) } else { y };
    Ok(if is_column { y.squeeze(-1) } else { y })
}

/// Of matrices of any type. The library has no product of wide integers, so that is a reduction.
pub(super) fn product<'g>(n: &Call<'g>, a: Tensor<'g>, b: Tensor<'g>) -> Traced<Tensor<'g>> {
    let [a, b] = n.factors(a, b)?;
    Ok(match a.data_type().is_float() {
        true => a.matmul(b),
        false => (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2),
    })
}

pub(super) fn transposed_if<'g>(n: &Call<'g>, flag: &str, x: Tensor<'g>) -> Traced<Tensor<'g>> {
    Ok(if n.flag(flag, false)? && x.rank() > 1 {
        x.transpose(-2, -1)
    } else {
        x
    })
}

pub(super) fn gemm<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    n.dims::<2>(1)?;
    let (a, b) = (
        transposed_if(n, "transA", n.tensor(0)?)?,
        transposed_if(n, "transB", n.tensor(1)?)?,
    );
    let (alpha, beta) = (n.float("alpha", 1.0)?, n.float("beta", 1.0)?);
    let addend = n.optional(2)?.filter(|_| beta != 0.0);
    let has_fraction = alpha.fract() != 0.0 || (addend.is_some() && beta.fract() != 0.0);
    let as_floats = has_fraction && a.data_type().is_integer();
    let scaled = |x: Tensor<'g>, factor: f32| match factor {
        _ if as_floats => x.cast(DataType::F32) * factor,
        1.0 => x,
        _ => x * factor,
    };
    let mut y = scaled(like_numpy([a, b], |a, b| product(n, a, b))?, alpha);
    if let Some(addend) = addend {
        y = y + scaled(n.align(addend, &y.shape())?, beta);
    }
    Ok(if as_floats { y.cast(a.data_type()) } else { y })
}

/// The look-up and the products fuse into one reduction, so no row gets a copy of its matrices.
fn grouped<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    use super::support::wide;
    let ([rows, _], [_, _, _], [_, _]) = (n.dims(0)?, n.dims(1)?, n.dims(2)?);
    let (weights, groups) = (
        transposed_if(n, "transB", n.tensor(1)?)?,
        n.fit(n.tensor(2)?, 0, rows)?,
    );
    let x = n.fit(n.tensor(0)?, 1, weights.dim(1))?;
    let y = (wide(x.unsqueeze(1).unsqueeze(3)) * wide(weights.gather(0, groups))).sum(2);
    let y = match n.optional(3)? {
        Some(bias) => y + n.align(wide(bias.gather(0, groups)), &y.shape())?,
        None => y,
    };
    Ok(y.cast(x.data_type()))
}
