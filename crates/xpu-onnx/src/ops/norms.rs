//! Normalisations.

use xpu_codegen::{DataType, Dim, Tensor};

use super::operator::{Operator, results, several, tensor};
use super::support::{along, on_axis, repeat_each, signed, wide, widened};
use crate::error::ensure;
use crate::trace::{Call, Traced, Value, count};

/// Statistics are computed in `F32`, which is what `stash_type` 1 asks for.
pub(super) const LAYER: &str = "axis epsilon stash_type=1";

pub(super) const OPERATORS: &[Operator] = &[
    tensor(
        "BatchNormalization",
        "epsilon momentum spatial=1 training_mode=0",
        batch_norm,
    )
    .since(7),
    tensor(
        "GroupNormalization",
        "epsilon num_groups stash_type=1",
        group_norm,
    ),
    tensor("InstanceNormalization", "epsilon", instance_norm),
    tensor("LRN", "alpha beta bias size", local_response),
    several("LayerNormalization", LAYER, layer_norm),
    tensor("LpNormalization", "axis p=1|2", lp_norm),
    tensor("MeanVarianceNormalization", "axes epsilon", mean_variance),
    tensor("RMSNormalization", LAYER, rms_norm),
];

fn batch_norm<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let x = n.tensor(0)?;
    let parameter = |position| along(n, position, x, 1).map(wide);
    let (scale, shift, mean, variance) =
        (parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?);
    let factor = scale * (variance + n.float("epsilon", 1e-5)?).rsqrt();
    widened(n, |x| (x - mean) * factor + shift)
}

/// Normalises each image in `groups` rows, and then scales and shifts each channel.
pub(super) fn in_groups<'g>(
    n: &Call<'g>,
    x: Tensor<'g>,
    groups: Dim<'g>,
    size: Dim<'g>,
    [scale, shift]: [Tensor<'g>; 2],
) -> Traced<Tensor<'g>> {
    let shape = x.shape();
    ensure!(shape.len() >= 2, "it needs a batch and channels");
    let rows = n.reshape(wide(x), &[shape[0], groups, size * count(&shape[2..])])?;
    let normal = n.reshape(rows.layer_norm(1, -0.0, n.float("epsilon", 1e-5)?), &shape)?;
    let per_channel = |own| n.align(on_axis(wide(own), 1, shape.len()), &shape);
    Ok((normal * per_channel(scale)? + per_channel(shift)?).cast(x.data_type()))
}

fn instance_norm<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    in_groups(
        n,
        n.tensor(0)?,
        n.shape(0, 2)?[1],
        1.into(),
        [n.tensor(1)?, n.tensor(2)?],
    )
}

fn group_norm<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let groups = n.positive("num_groups", None)?;
    let size = n.shape(0, 2)?[1] / groups;
    // Before opset 21, a group's channels shared one scale and shift.
    let copies = if n.node.opset < 21 { size } else { 1.into() };
    in_groups(
        n,
        n.tensor(0)?,
        groups.into(),
        size,
        [n.tensor(1)?, n.tensor(2)?].map(|own| repeat_each(own, 0, copies)),
    )
}

/// The first input with the normalised axes as one, and the given inputs ready to go with that.
fn as_rows<'g, const N: usize>(
    n: &Call<'g>,
    parameters: [usize; N],
) -> Traced<(Tensor<'g>, [Option<Tensor<'g>>; N])> {
    let (x, shape) = (n.tensor(0)?, n.shape(0, 1)?);
    let axis = n.axis(-1, shape.len())?;
    let merged = |x: Tensor<'g>| {
        let own = x.shape();
        let outer = &own[..own.len().saturating_sub(shape.len() - axis)];
        match axis + 1 == shape.len() {
            true => x,
            false => x
                .expand([outer, &shape[axis..]].concat())
                .reshape([outer, &[count(&shape[axis..])]].concat()),
        }
    };
    let mut given = [None; N];
    for (tensor, position) in given.iter_mut().zip(parameters) {
        *tensor = n
            .optional(position)?
            .map(|own| n.align(own, &shape).map(merged))
            .transpose()?;
    }
    Ok((merged(x), given))
}

fn layer_norm<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let ((rows, [scale, shift]), epsilon) = (as_rows(n, [1, 2])?, n.float("epsilon", 1e-5)?);
    let (scale, shape) = (scale.map_or_else(|| n.tensor(1), Ok)?, n.shape(0, 1)?);
    let y = match shift {
        Some(shift) => rows.layer_norm(scale, shift, epsilon),
        None => rows.layer_norm(scale, -0.0, epsilon),
    };
    let y = n.reshaped(&y.into(), &shape)?;
    if !n.gives(1) && !n.gives(2) {
        return Ok(vec![y]);
    }
    let (x, axes) = (
        wide(n.tensor(0)?),
        signed(n.axis(-1, shape.len())?..shape.len()),
    );
    let mean = x.mean_keepdim(axes.clone());
    let inverse = ((x - mean).square().mean_keepdim(axes) + epsilon).rsqrt();
    Ok([vec![y], results([mean, inverse])?].concat())
}

pub(super) fn rms_norm<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (rows, [scale]) = as_rows(n, [1])?;
    let (scale, epsilon) = (
        scale.map_or_else(|| n.tensor(1), Ok)?,
        n.float("epsilon", 1e-5)?,
    );
    let y = match scale.data_type() {
        same if same == rows.data_type() => rows.rms_norm(scale, epsilon),
        dtype => wide(rows).rms_norm(wide(scale), epsilon).cast(dtype),
    };
    Ok(y.reshape(n.shape(0, 1)?))
}

fn lp_norm<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (axis, order) = (n.axis(-1, n.value(0)?.rank())? as isize, n.int("p", 2)?);
    widened(n, |x| {
        let norm = match order {
            1 => x.abs().sum_keepdim(axis),
            _ => x.square().sum_keepdim(axis).sqrt(),
        };
        norm.eq(0).select(0, x / norm)
    })
}

fn mean_variance<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let axes = signed(
        n.axes(1, n.value(0)?.rank())?
            .unwrap_or_else(|| vec![0, 2, 3]),
    );
    let epsilon = n.float("epsilon", 1e-9)?;
    widened(n, |x| {
        let centred = x - x.mean_keepdim(&axes[..]);
        centred / (centred.square().mean_keepdim(&axes[..]).sqrt() + epsilon)
    })
}

fn local_response<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (size, channels) = (n.positive("size", None)?, n.shape(0, 2)?[1]);
    let (alpha, beta, bias) = (
        n.float("alpha", 1e-4)?,
        n.float("beta", 0.75)?,
        n.float("bias", 1.0)?,
    );
    // A look-up past either end gives the zeros that the sum needs there.
    let window = n.graph.arange(channels).unsqueeze(1) + n.graph.arange(size) - (size - 1) / 2;
    widened(n, |x| {
        let sums = x.cast(DataType::F32).square().gather(1, window).sum(2);
        x / (sums * (alpha / size as f32) + bias).pow(beta)
    })
}
