//! Pooling.

use xpu_codegen::{DataType, Dim, Integer, PoolOptions, Tensor};

use super::operator::{Operator, results, several, tensor};
use super::support::{flattened, positions, signed, widened};
use super::windows::Window;
use crate::error::ensure;
use crate::trace::{Call, Traced, Value, count};

macro_rules! pool_and {
    ($more:literal) => {
        concat!(
            "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode dilations kernel_shape pads strides ",
            $more
        )
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    tensor("AveragePool", pool_and!("count_include_pad"), average),
    tensor("GlobalAveragePool", "", |n| {
        Ok(n.tensor(0)?.mean_keepdim(spatial_axes(n)?))
    }),
    tensor("GlobalLpPool", "p", global_norm).since(2),
    tensor("GlobalMaxPool", "", |n| {
        Ok(n.tensor(0)?.max_keepdim(spatial_axes(n)?))
    }),
    tensor("LpPool", pool_and!("p"), norm).since(2),
    several("MaxPool", pool_and!("storage_order=0|1"), largest),
    tensor("MaxUnpool", "kernel_shape pads strides", unpool),
];

fn spatial_axes(n: &Call<'_>) -> Traced<Vec<isize>> {
    Ok(signed(2..n.shape(0, 2)?.len()))
}

fn options(n: &Call<'_>) -> Traced<PoolOptions> {
    options_of(n, &Window::over_input(n, None, None)?.1)
}

fn options_of(n: &Call<'_>, window: &Window) -> Traced<PoolOptions> {
    let options = PoolOptions::new(&window.sizes[..])
        .stride(&window.strides[..])
        .dilation(&window.dilations[..]);
    let rounds_up = n.flag("ceil_mode", false)? && n.text("auto_pad", "NOTSET")? == "NOTSET";
    Ok(options
        .padding_ends(&window.before[..], &window.after[..])
        .ceil_mode(rounds_up))
}

fn average<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let counts_padding = n.flag("count_include_pad", false)?;
    let is_dilated = n
        .ints("dilations")?
        .is_some_and(|all| all.iter().any(|&own| own > 1));
    ensure!(
        !(counts_padding && is_dilated && n.flag("ceil_mode", false)? && n.ints("pads")?.is_none()),
        Unsupported,
        "for dilations with ceil_mode and count_include_pad but no pads, ONNX's reference and \
         ONNX Runtime divide by different counts"
    );
    Ok(n.tensor(0)?
        .avg_pool(&options(n)?.count_padding(counts_padding)))
}

/// The `p`th root of `total` of the magnitudes' `p`th powers.
fn lp<'g>(n: &Call<'g>, total: impl FnOnce(Tensor<'g>) -> Tensor<'g>) -> Traced<Tensor<'g>> {
    let order = n.positive("p", Some(2))? as f32;
    widened(n, |x| match order {
        1.0 => total(x.abs()),
        2.0 => total(x.square()).sqrt(),
        _ => total(x.abs().pow(order)).pow(1.0 / order),
    })
}

fn global_norm<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let axes = spatial_axes(n)?;
    lp(n, |powers| powers.sum_keepdim(axes))
}

fn norm<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    // An average times its divisor. That is smaller for a window which passes the padding, so it is
    // found as the count of real elements: their share of the window, with padding not counted.
    let (_, window) = Window::over_input(n, None, None)?;
    let options = options_of(n, &window)?;
    let places = n.tensor(0)?.avg_pool(&options).shape();
    let mut elements = n.graph.full(1, DataType::I64, ());
    for (axis, &size) in n
        .shape(0, 3)?
        .iter()
        .enumerate()
        .skip(2)
        .filter(|_| !places.is_empty())
    {
        let taps = n.graph.arange(window.sizes[axis - 2]) * window.dilations[axis - 2];
        let starts =
            positions(n, &places, axis) * window.strides[axis - 2] - window.before[axis - 2];
        let at = starts.unsqueeze(-1) + taps;
        elements = elements * (at.ge(0) & at.lt(size)).cast(DataType::I64).sum(-1);
    }
    lp(n, |powers| {
        let sums = powers.avg_pool(&options.count_padding(false)) * elements.cast(DataType::F32);
        elements.eq(0).select(0, sums)
    })
}

fn largest<'g>(n: &Call<'g>) -> Traced<Vec<Value<'g>>> {
    if !n.gives(1) {
        let (x, window) = Window::over_input(n, None, Some(f32::NEG_INFINITY))?;
        return results([x.max_pool(&options_of(n, &window)?)]);
    }
    let (x, options, shape) = (n.tensor(0)?, options(n)?, n.shape(0, 3)?);
    let mut within = x.max_pool_indices(&options);
    if n.flag("storage_order", false)? {
        let index =
            |axis: usize| within / count(&shape[axis + 1..]) % shape[axis] * count(&shape[2..axis]);
        within = (3..shape.len()).fold(index(2), |sum, axis| sum + index(axis));
    }
    let planes = positions(n, &shape, 0) * shape[1] + positions(n, &shape, 1);
    results([x.max_pool(&options), planes * count(&shape[2..]) + within])
}

fn unpool<'g>(n: &Call<'g>) -> Traced<Tensor<'g>> {
    let (x, own) = (n.tensor(0)?, n.shape(0, 3)?);
    let window = Window::new(n, own.len() - 2, None)?;
    let mut shape: Vec<Dim<'g>> = own[..2].into();
    if n.has(2) {
        shape = n.sizes(&super::shapes::given_shape(n, 2)?)?;
    }
    for (axis, &size) in own[2..].iter().enumerate().filter(|_| !n.has(2)) {
        let padding = (window.before[axis] + window.after[axis]) as i64;
        shape.push(n.size(
            (Integer::from(size) - 1) * window.strides[axis] as i64 + window.span(axis) - padding,
        )?);
    }
    let indices = flattened(n.fit_shape(n.tensor(1)?, &own)?);
    let zeros = n.graph.full(0, x.data_type(), [count(&shape)]);
    Ok(zeros.scatter(0, indices, flattened(x)).reshape(shape))
}
