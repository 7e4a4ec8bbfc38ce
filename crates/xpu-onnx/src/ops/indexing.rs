//! Look-ups and writes at the positions that a tensor gives. A negative one counts from the end.

use xpu_codegen::{Combine, DataType, Tensor};

use super::operator::{Operator, tensor, value};
use super::support::{on_axis, positions, wide};
use crate::error::{ensure, error};
use crate::trace::{Call, Traced, wrapped};

const SCATTER: &str = "axis reduction=none|add|mul|min|max|mean";

pub(super) const OPERATORS: &[Operator] = &[
    value("Gather", "axis", |n| {
        n.gathered(n.value(0)?, n.axis(0, n.value(0)?.rank())?, n.value(1)?)
    }),
    tensor("GatherElements", "axis", gather_elements),
    tensor("GatherND", "batch_dims", gather_nd),
    tensor("Scatter", "axis", scatter_elements),
    tensor("ScatterElements", SCATTER, scatter_elements),
    tensor(
        "ScatterND",
        "reduction=none|add|mul|min|max|mean",
        scatter_nd,
    ),
    tensor("TensorScatter", "axis mode=linear|circular", tensor_scatter),
];

fn gather_elements<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (mut x, indices) = (n.tensor(0)?, n.tensor(1)?);
    let axis = n.axis(0, x.rank())? as isize;
    // The indices may be shorter than the data on the other axes.
    for (other, size) in (0..).zip(indices.shape()) {
        if other != axis && size != x.dim(other) {
            x = x.slice(other, 0, size);
        }
    }
    Ok(x.take_along_axis(axis, wrapped(indices, x.dim(axis))))
}

/// Input 1, whose last axis holds positions on the data's axes from `first` on, and how many those are.
fn coordinates<'g>(n: &Call<'g>, first: usize) -> Traced<(Tensor<'g>, usize)> {
    let (shape, indices) = (&n.value(0)?.shape, n.tensor(1)?);
    let depth = n.fix_size(indices.dim(-1))?;
    let sizes = (shape
        .get(first..first.saturating_add(depth))
        .filter(|_| depth > 0))
    .ok_or_else(|| {
        error!(
            InvalidModel,
            "its indices name {depth} of {} axes",
            shape.len()
        )
    })?;
    let sizes: Vec<_> = sizes
        .iter()
        .map(|&size| n.graph.full(size, DataType::I64, [1]))
        .collect();
    Ok((
        wrapped(n.fit(indices, -1, depth.into())?, n.graph.concat(&sizes, 0)),
        depth,
    ))
}

fn gather_nd<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, batch) = (
        n.tensor(0)?,
        n.int("batch_dims", 0)?.unsigned_abs() as usize,
    );
    let (mut indices, _) = coordinates(n, batch)?;
    for axis in 0..batch as isize {
        indices = n.fit(indices, axis, x.dim(axis))?;
    }
    Ok(x.gather_nd(indices, batch))
}

/// `write` scatters its second argument into its first.
fn combined<'g>(
    n: &Call<'g>,
    values: Tensor<'g>,
    write: impl Fn(Tensor<'g>, Tensor<'g>, Combine) -> Tensor<'g>,
) -> Traced<Tensor<'g>> {
    let x = n.tensor(0)?;
    let combine = match n.text("reduction", "none")? {
        "none" => Combine::Replace,
        "add" => Combine::Add,
        "mul" => Combine::Multiply,
        "min" => Combine::Min,
        "max" => Combine::Max,
        _ => {
            let dtype = if x.data_type().is_float() {
                DataType::F32
            } else {
                DataType::I64
            };
            let ones = |like: Tensor<'g>| n.graph.full(1, dtype, like.shape());
            let sums = write(wide(x).cast(dtype), values.cast(dtype), Combine::Add);
            let counts = write(ones(x), ones(values), Combine::Add);
            // A mean of integers rounds down, where their quotient rounds towards zero.
            let whole = if dtype.is_float() {
                sums
            } else {
                sums - (sums % counts + counts) % counts
            };
            return Ok((whole / counts).cast(x.data_type()));
        }
    };
    if x.data_type() != DataType::Bool || combine == Combine::Replace {
        return Ok(write(x, values, combine));
    }
    // A sum of bools is their "or". As a sum of bytes it could wrap to 0.
    let combine = match combine {
        Combine::Add => Combine::Max,
        other => other,
    };
    let [x, values] = [x, values].map(|own| own.cast(DataType::U8));
    Ok(write(x, values, combine).cast(DataType::Bool))
}

fn scatter_elements<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, indices) = (n.tensor(0)?, n.tensor(1)?);
    let axis = n.axis(0, x.rank())? as isize;
    let (indices, values) = (
        wrapped(indices, x.dim(axis)),
        n.fit_shape(n.tensor(2)?, &indices.shape())?,
    );
    combined(n, values, |x, values, combine| {
        x.scatter_along_axis(axis, indices, values, combine)
    })
}

fn scatter_nd<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let ((indices, depth), mut shape) = (coordinates(n, 0)?, n.shape(1, 1)?);
    shape.pop();
    shape.extend(&n.value(0)?.shape[depth..]);
    let values = n.fit_shape(n.tensor(2)?, &shape)?;
    combined(n, values, |x, values, combine| {
        x.scatter_nd(indices, values, combine)
    })
}

/// Each place of the cache looks up the update that lands on it, which needs no scatter.
fn tensor_scatter<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (cache, mut shape) = (n.tensor(0)?, n.shape(0, 2)?);
    let axis = n.axis(-2, shape.len())?;
    ensure!(axis > 0, "its axis is the batch's");
    let (room, mut steps) = (shape[axis], positions(n, &shape, axis));
    if let Some(starts) = n.optional(2)? {
        steps = steps - on_axis(n.fit_shape(starts, &shape[..1])?, 0, shape.len());
    }
    if n.text("mode", "linear")? == "circular" {
        steps = (steps % room + room) % room;
    }
    shape[axis] = n.tensor(1)?.dim(axis as isize);
    let written = n
        .fit_shape(n.tensor(1)?, &shape)?
        .take_along_axis(axis as isize, steps);
    Ok((steps.ge(0) & steps.lt(shape[axis])).select(written, cache))
}
