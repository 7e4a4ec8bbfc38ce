//! Small steps that operators of several families share.

use xpu_codegen::{DataType, Dim, Tensor};

use crate::trace::{Call, Traced, count};

/// A float as `F32`, so that a formula of several steps rounds once. Other types stay.
pub(super) fn wide(x: Tensor<'_>) -> Tensor<'_> {
    match x.data_type().is_float() {
        true => x.cast(DataType::F32),
        false => x,
    }
}

/// A formula of the first input, which is computed [wide].
pub(super) fn widened<'g>(
    n: &Call<'g>,
    formula: impl FnOnce(Tensor<'g>) -> Tensor<'g>,
) -> Traced<Tensor<'g>> {
    let x = n.tensor(0)?;
    Ok(formula(wide(x)).cast(x.data_type()))
}

/// A vector as a tensor of `rank` axes, all of size 1 but `axis`.
pub(super) fn on_axis(vector: Tensor<'_>, axis: usize, rank: usize) -> Tensor<'_> {
    let size = |own| {
        if own == axis {
            count(&vector.shape())
        } else {
            Dim::from(1)
        }
    };
    vector.reshape((0..rank).map(size).collect::<Vec<_>>())
}

/// Input `position`, which has a value for each place on an axis of `x`, ready to broadcast with it.
pub(super) fn along<'g>(
    n: &Call<'g>,
    position: usize,
    x: Tensor<'g>,
    axis: usize,
) -> Traced<Tensor<'g>> {
    n.align(on_axis(n.tensor(position)?, axis, x.rank()), &x.shape())
}

/// Each element's position on one axis of `shape`, ready to broadcast to that.
pub(super) fn positions<'g>(n: &Call<'g>, shape: &[Dim<'g>], axis: usize) -> Tensor<'g> {
    on_axis(n.graph.arange(shape[axis]), axis, shape.len())
}

pub(super) fn flattened(x: Tensor<'_>) -> Tensor<'_> {
    x.reshape([count(&x.shape())])
}

/// One position of an axis, without that axis.
pub(super) fn pick(x: Tensor<'_>, axis: isize, position: usize) -> Tensor<'_> {
    x.slice(axis, position, position + 1).squeeze(axis)
}

pub(super) fn reversed<'g>(n: &Call<'g>, x: Tensor<'g>, axis: isize) -> Tensor<'g> {
    x.gather(axis, -n.graph.arange(x.dim(axis)) + x.dim(axis) - 1)
}

pub(super) fn signed(axes: impl IntoIterator<Item = usize>) -> Vec<isize> {
    axes.into_iter().map(|axis| axis as isize).collect()
}

/// `[batch, tokens, heads * depth]` as `[batch, heads, tokens, depth]`.
pub(super) fn split_heads<'g>(n: &Call<'g>, x: Tensor<'g>, heads: usize) -> Traced<Tensor<'g>> {
    let shape = [x.dim(0), x.dim(1), heads.into(), x.dim(2) / heads];
    Ok(n.reshape(x, &shape)?.transpose(1, 2))
}

/// The inverse of [`split_heads`].
pub(super) fn merge_heads(x: Tensor<'_>) -> Tensor<'_> {
    x.transpose(1, 2)
        .reshape((x.dim(0), x.dim(2), x.dim(1) * x.dim(3)))
}

/// Each position of an axis `times` times in a row.
pub(super) fn repeat_each<'g>(x: Tensor<'g>, axis: usize, times: impl Into<Dim<'g>>) -> Tensor<'g> {
    let (mut shape, times) = (x.shape(), times.into());
    if axis >= shape.len() || times.fixed() == Some(1) {
        return x;
    }
    let repeated = [&shape[..=axis], &[times], &shape[axis + 1..]].concat();
    shape[axis] = shape[axis] * times;
    x.unsqueeze(axis as isize + 1)
        .expand(repeated)
        .reshape(shape)
}
