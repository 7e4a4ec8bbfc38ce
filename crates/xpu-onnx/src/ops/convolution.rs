//! Convolutions.

use xpu_codegen::{Combine, ConvOptions, ConvTransposeOptions, DataType, Dim, Integer, Tensor};

use super::operator::{Operator, results, several, tensor};
use super::support::{along, flattened, on_axis};
use super::windows::Window;
use crate::error::ensure;
use crate::trace::{Call, Traced, Value, count};

pub(super) const CONV: &str =
    "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape pads strides";
const TRANSPOSED: &str = "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations group kernel_shape \
    output_padding output_shape pads strides";

pub(super) const OPERATORS: &[Operator] = &[
    several(
        "CausalConvWithState",
        "activation=none|silu|swish dilation",
        causal,
    ),
    tensor("Col2Im", "dilations pads strides", columns_to_image),
    tensor("Conv", CONV, conv),
    tensor("ConvTranspose", TRANSPOSED, transposed),
];

/// The first input, the input at `weights`, and the options that go with them.
pub(super) fn operands<'g>(
    n: &Call<'g>,
    weights: usize,
) -> Traced<(Tensor<'g>, Tensor<'g>, ConvOptions)> {
    let (filters, groups) = (n.shape(weights, 3)?, n.positive("group", Some(1))?);
    let (x, window) = Window::over_input(n, Some(&filters[2..]), Some(0.0))?;
    let options = ConvOptions::new()
        .stride(window.strides)
        .dilation(window.dilations);
    let options = options
        .padding_ends(window.before, window.after)
        .groups(groups);
    Ok((
        n.fit(x, 1, filters[1] * groups)?,
        n.tensor(weights)?,
        options,
    ))
}

fn with_bias<'g>(n: &Call<'g>, y: Tensor<'g>) -> Traced<Tensor<'g>> {
    Ok(if n.has(2) { y + along(n, 2, y, 1)? } else { y })
}

pub(super) fn conv<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, weights, options) = operands(n, 1)?;
    with_bias(n, x.conv(weights, &options))
}

fn transposed<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (shape, filters) = (n.shape(0, 3)?, n.shape(1, 3)?);
    let (rank, mode) = (shape.len() - 2, n.text("auto_pad", "NOTSET")?);
    let mut window = Window::new(n, rank, Some(&filters[2..]))?;
    let (mut extra, given) = (
        n.counts("output_padding", rank, 0)?,
        n.ints("output_shape")?,
    );
    ensure!(
        given.is_none_or(|own| own.len() >= rank),
        "output_shape has too few sizes"
    );
    for (axis, &size) in shape[2..].iter().enumerate() {
        let (size, stride) = (Integer::from(size), window.strides[axis] as i64);
        let wanted = match given {
            Some(sizes) => n.size(sizes[sizes.len() - rank + axis])?.into(),
            None if mode.starts_with("SAME") => size * stride,
            None => continue,
        };
        let spare = n.fix((size - 1) * stride + window.span(axis) + extra[axis] as i64 - wanted)?;
        window.share(axis, spare.max(0) as usize, mode == "SAME_UPPER");
        // Places that no window reaches come last, where a `Conv` with `SAME` leaves them unread.
        extra[axis] += spare.min(0).unsigned_abs() as usize;
    }
    let options = ConvTransposeOptions::new()
        .stride(window.strides)
        .dilation(window.dilations);
    let options = options
        .padding_ends(window.before, window.after)
        .output_padding(extra);
    let x = n.fit(n.tensor(0)?, 1, filters[0])?;
    with_bias(
        n,
        x.conv_transpose(n.tensor(1)?, &options.groups(n.positive("group", Some(1))?)),
    )
}

fn causal<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    let ([batch, _, len], [channels, _, taps]) = (n.dims(0)?, n.dims(1)?);
    let (x, dilation) = (
        n.fit(n.tensor(0)?, 1, channels)?,
        n.positive("dilation", Some(1))?,
    );
    let history = n.size((Integer::from(taps) - 1) * dilation as i64)?;
    let all = match n.optional(3)? {
        Some(past) => n
            .graph
            .concat(&[n.fit_shape(past, &[batch, channels, history])?, x], 2),
        None => x.pad(2, history, 0, 0),
    };
    let options = ConvOptions::new()
        .dilation([dilation])
        .groups(n.fix_size(channels)?);
    let y = match n.is_equal(len, 0)? {
        true => x,
        false => with_bias(n, all.conv(n.tensor(1)?, &options))?,
    };
    let y = if n.text("activation", "none")? == "none" {
        y
    } else {
        y.silu()
    };
    results([y, all.slice(2, len, len + history)])
}

/// Adds each column's elements to the pixels that its window covers.
fn columns_to_image<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let ([batch, rows, _], image) = (n.dims(0)?, n.sizes(&n.integers(1)?)?);
    let sizes = n.sizes(&n.integers(2)?)?;
    let rank = image.len();
    ensure!(
        sizes.len() == rank && (1..=xpu_codegen::MAX_RANK / 2).contains(&rank),
        Unsupported,
        "it needs 1 to 4 spatial axes"
    );
    let (strides, dilations) = (
        n.counts("strides", rank, 1)?,
        n.counts("dilations", rank, 1)?,
    );
    let pads = n.counts("pads", 2 * rank, 0)?;
    let mut pixels = n.graph.full(0, DataType::I64, ());
    for axis in 0..rank {
        let span = (Integer::from(sizes[axis]) - 1) * dilations[axis] as i64 + 1;
        let room = Integer::from(image[axis] + pads[axis] + pads[rank + axis]) - span;
        let places = n.size(n.div_floor(room, strides[axis] as i64)? + 1)?;
        let taps = on_axis(
            n.graph.arange(sizes[axis]) * dilations[axis],
            axis,
            2 * rank,
        );
        let at =
            taps + on_axis(
                n.graph.arange(places) * strides[axis],
                rank + axis,
                2 * rank,
            ) - pads[axis];
        pixels =
            (pixels.ge(0) & at.ge(0) & at.lt(image[axis])).select(pixels * image[axis] + at, -1);
    }
    let (pixels, channels) = (
        flattened(pixels),
        n.size(n.div_floor(rows, count(&sizes))?)?,
    );
    let values = n.reshape(n.tensor(0)?, &[batch, channels, pixels.dim(0)])?;
    let zeros = n
        .graph
        .full(0, values.data_type(), (batch, channels, count(&image)));
    let shape: Vec<Dim<'g>> = [&[batch, channels], &image[..]].concat();
    Ok(zeros
        .scatter_with(2, pixels, values, Combine::Add)
        .reshape(shape))
}
