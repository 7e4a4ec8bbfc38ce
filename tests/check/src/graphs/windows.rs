//! Convolutions and poolings, and random uses of them.

use xpu_codegen::{ConvOptions, DataType, PoolOptions};

use super::{
    builder::{Builder, Extent, FLOATS, Host, Value},
    cell::Cell,
    pointwise::epilogue,
    products::WORK,
    reductions::{extreme, mean},
    span::Span,
};
use crate::data::index_of;

/// A window's settings, with an entry for each spatial axis.
#[derive(Default)]
pub(super) struct Sliding {
    pub(super) window: Vec<usize>,
    pub(super) stride: Vec<usize>,
    pub(super) padding: Vec<usize>,
    pub(super) dilation: Vec<usize>,
}

impl Sliding {
    /// An operand, and settings that fit it.
    fn random<'g>(b: &mut Builder<'g>) -> Option<(Value<'g>, Self)> {
        let x = b.operand(&FLOATS, 3..=5);
        let mut sliding = Self::default();
        for size in x.shape()[2..].iter().map(|extent| extent.least()) {
            let (padding, dilation) = (b.dice.pick(&[0, 0, 1, 1, 2]), b.dice.pick(&[1, 1, 1, 2]));
            let widest = (size.checked_sub(1)? + 2 * padding) / dilation + 1;
            sliding.window.push(b.dice.rng.usize(1..=widest.min(4)));
            sliding.stride.push(b.dice.pick(&[1, 1, 2, 3]));
            sliding.padding.push(padding);
            sliding.dilation.push(dilation);
        }
        Some((x, sliding))
    }

    fn taps(&self) -> usize {
        self.window.iter().product()
    }

    /// The result's shape for an input of `dims`.
    fn output(&self, dims: &[usize], channels: usize) -> Vec<usize> {
        let span = |axis: usize| (self.window[axis] - 1) * self.dilation[axis] + 1;
        let places = |axis: usize| {
            (dims[axis + 2] + 2 * self.padding[axis] - span(axis)) / self.stride[axis] + 1
        };
        [dims[0], channels]
            .into_iter()
            .chain((0..self.window.len()).map(places))
            .collect()
    }

    /// Whether the interpreter can afford `channels` outputs, each of `depth` windows.
    fn fits<'g>(&self, b: &Builder<'g>, x: &Value<'g>, channels: usize, depth: usize) -> bool {
        x.host.iter().all(|x| {
            let count: usize = self
                .output(&x.dims, channels)
                .iter()
                .map(|&size| size.max(1))
                .product();
            b.fits(&[count.into()], 2) && b.fits(&[Extent::from(count * depth * self.taps())], WORK)
        })
    }

    /// What the window for the output at `at` sees of `channel`; `None` is padding.
    fn see(&self, x: &Host, at: &[usize], channel: usize, tap: usize) -> Option<Cell> {
        let (mut position, mut rest) = (at[0] * x.dims[1] + channel, self.taps());
        for (axis, &size) in x.dims[2..].iter().enumerate() {
            rest /= self.window[axis];
            let padded = at[axis + 2] * self.stride[axis]
                + tap / rest % self.window[axis] * self.dilation[axis];
            position = position * size
                + padded
                    .checked_sub(self.padding[axis])
                    .filter(|&index| index < size)?;
        }
        Some(x.values[position])
    }
}

pub(super) fn conv<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (x, sliding) = Sliding::random(b)?;
    let channels = x.shape()[1];
    let fixed = channels.dim.fixed().filter(|&size| size > 0);
    let groups = fixed.map_or(1, |size| {
        b.dice
            .pick(&[1, 1, size, if size % 2 == 0 { 2 } else { 1 }])
    });
    let depth = fixed.map_or(channels, |size| (size / groups).into());
    let each = b.dice.size(if groups > 2 { 2 } else { 20 });
    if !sliding.fits(b, &x, groups * each, depth.at.into_iter().max()?) {
        return None;
    }
    let window = sliding.window.iter().map(|&size| size.into());
    let w = b.leaf(
        x.dtype,
        &[(groups * each).into(), depth]
            .into_iter()
            .chain(window)
            .collect::<Vec<_>>(),
    );
    let settings = ConvOptions::new()
        .stride(&*sliding.stride)
        .padding(&*sliding.padding)
        .dilation(&*sliding.dilation);
    let result = Value::new(
        x.tensor.conv(w.tensor, &settings.groups(groups)),
        x.dtype,
        true,
        |run: usize| {
            let (x, w, depth, taps) = (&x.host[run], &w.host[run], depth.at[run], sliding.taps());
            let dims = sliding.output(&x.dims, groups * each);
            Host::from_fn(&dims, |i| {
                let at = index_of(i, &dims);
                let term = |j: usize| {
                    let weight = w.values[at[1] * depth * taps + j].span();
                    match sliding.see(x, &at, at[1] / each * depth + j / taps, j % taps) {
                        Some(cell) => cell.span().product(weight),
                        None => Span {
                            nan: !weight.is_finite(),
                            ..0.0.into()
                        },
                    }
                };
                Cell::Float(Span::dot((0..depth * taps).map(term)))
            })
        },
    );
    epilogue(b, result)
}

pub(super) fn pool<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (x, sliding) = Sliding::random(b)?;
    if !sliding.fits(b, &x, x.shape()[1].at.into_iter().max()?, 1) {
        return None;
    }
    let (largest, count_padding) = (b.dice.one_in(3), b.dice.rng.bool());
    Some(x.pool(&sliding, largest, count_padding))
}

impl Value<'_> {
    /// The largest element of each window, or else the mean.
    pub(super) fn pool(&self, sliding: &Sliding, largest: bool, count_padding: bool) -> Self {
        let settings = PoolOptions::new(&*sliding.window)
            .stride(&*sliding.stride)
            .padding(&*sliding.padding);
        let settings = settings
            .dilation(&*sliding.dilation)
            .count_padding(count_padding);
        let tensor = if largest {
            self.tensor.max_pool(&settings)
        } else {
            self.tensor.avg_pool(&settings)
        };
        Self::new(tensor, self.dtype, self.unrounded, |run: usize| {
            let x = &self.host[run];
            let dims = sliding.output(&x.dims, x.dims[1]);
            Host::from_fn(&dims, |i| {
                let at = index_of(i, &dims);
                let seen: Vec<Cell> = (0..sliding.taps())
                    .filter_map(|tap| sliding.see(x, &at, at[1], tap))
                    .collect();
                let count = if count_padding {
                    sliding.taps()
                } else {
                    seen.len()
                };
                match largest {
                    true => extreme(seen, DataType::F32, true),
                    false => {
                        Cell::Float(mean(Span::sum(seen.into_iter().map(Cell::span), 1), count))
                    }
                }
            })
        })
    }
}
