//! Matmul, and convolution both ways. `relative` is the bound of one dot product.

use super::terms::{Sum, for_each_tap};
use crate::{data::Tensor, expected::Expected, syntax::shape::Window};

pub(crate) fn matmul(a: &Tensor, b: &Tensor, dims: &[usize], relative: f64) -> Expected {
    let (batch, matrix) = dims.split_at(dims.len() - 2);
    let (m, n, k) = (matrix[0], matrix[1], a.dims[dims.len() - 1]);
    // The number of each factor's matrix, for each of the result's.
    let [left, right] =
        [a, b].map(|x| Tensor::from_fn(&x.dims[..batch.len()], |i| i).expand(batch));
    let row = |index: usize| {
        let factors = &a.values[(left.values[index / m] * m + index % m) * k..][..k];
        let lines = &b.values[right.values[index / m] * k * n..][..k * n];
        let mut sums = vec![Sum::default(); n];
        for (&factor, line) in factors.iter().zip(lines.chunks(n.max(1))) {
            for (sum, &other) in sums.iter_mut().zip(line) {
                sum.add(f64::from(factor) * f64::from(other));
            }
        }
        sums
    };
    let sums = (0..left.values.len() * m).flat_map(row);
    Expected::from_f64(dims, sums.map(|sum| sum.within(relative, k)))
}

pub(crate) fn convolution(
    src: &Tensor,
    weights: &Tensor,
    window: &Window,
    relative: f64,
) -> Expected {
    let dims = window.dst();
    let [pixels, plane] = [&dims, &src.dims].map(|dims| dims[2..].iter().product::<usize>());
    let taps: usize = window.axes.iter().map(|axis| axis.kernel).product();
    let groups = window.groups.unwrap_or(1);
    let (inputs, outputs) = (window.in_channels / groups, window.out_channels / groups);
    let result = |index: usize| {
        let (image, channel) = (index / pixels / dims[1], index / pixels % dims[1]);
        let planes = &src.values[(image * groups + channel / outputs) * inputs * plane..];
        let filter = &weights.values[channel * inputs * taps..];
        let mut sum = Sum::default();
        for_each_tap(window, index % pixels, |tap, at| {
            for input in 0..inputs {
                sum.add(
                    f64::from(planes[input * plane + at]) * f64::from(filter[input * taps + tap]),
                );
            }
        });
        sum.within(relative, inputs * taps)
    };
    Expected::from_f64(&dims, (0..dims.iter().product()).map(result))
}

/// Adds each source element, times the weights, to its window of the result.
pub(crate) fn deconvolution(
    src: &Tensor,
    weights: &Tensor,
    window: &Window,
    relative: f64,
) -> Expected {
    let (dims, mirrored) = (window.dst(), window.mirrored());
    let [pixels, plane] = [&dims, &src.dims].map(|dims| dims[2..].iter().product::<usize>());
    let taps: usize = window.axes.iter().map(|axis| axis.kernel).product();
    let groups = window.groups.unwrap_or(1);
    let (inputs, outputs) = (window.in_channels / groups, window.out_channels / groups);
    let mut sums = vec![Sum::default(); dims.iter().product()];
    for (index, &value) in src.values.iter().enumerate() {
        // `block` counts the groups of all images.
        let (block, input) = (index / plane / inputs, index / plane % inputs);
        for_each_tap(&mirrored, index % plane, |tap, at| {
            for output in 0..outputs {
                let weight = ((block % groups * outputs + output) * inputs + input) * taps + tap;
                sums[(block * outputs + output) * pixels + at]
                    .add(f64::from(value) * f64::from(weights.values[weight]));
            }
        });
    }
    Expected::from_f64(
        &dims,
        sums.iter().map(|sum| sum.within(relative, inputs * taps)),
    )
}
