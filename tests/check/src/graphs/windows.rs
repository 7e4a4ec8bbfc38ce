//! Convolutions and poolings, and random uses of them.

use xpu_codegen::{ConvOptions, DataType, PoolOptions};

use super::{
    builder::{Builder, Extent, FLOATS, Host, TYPES, Value},
    cell::Cell,
    pointwise::epilogue,
    products::WORK,
    reductions::{extreme, mean, winner},
    span::Span,
};
use crate::data::index_of;

/// A window's settings, with an entry for each spatial axis.
#[derive(Default)]
pub(super) struct Sliding {
    pub(super) window: Vec<usize>,
    pub(super) stride: Vec<usize>,
    pub(super) before: Vec<usize>,
    pub(super) after: Vec<usize>,
    pub(super) dilation: Vec<usize>,
    pub(super) ceil_mode: bool,
}

impl Sliding {
    /// An operand, and settings that fit it.
    fn random<'g>(b: &mut Builder<'g>, types: &[DataType]) -> Option<(Value<'g>, Self)> {
        let x = b.operand(types, 3..=5);
        let mut sliding = Self::default();
        for size in x.shape()[2..].iter().map(|extent| extent.least()) {
            let (before, dilation) = (b.dice.pick(&[0, 0, 1, 1, 2]), b.dice.pick(&[1, 1, 1, 2]));
            let after = b.dice.pick(&[before, before, before, 0, 1, 2]);
            let widest = (size.checked_sub(1)? + before + after) / dilation + 1;
            sliding.window.push(b.dice.rng.usize(1..=widest.min(4)));
            sliding.stride.push(b.dice.pick(&[1, 1, 2, 3]));
            sliding.before.push(before);
            sliding.after.push(after);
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
            let (end, stride) = (self.before[axis] + dims[axis + 2], self.stride[axis]);
            let room = end + self.after[axis] - span(axis);
            let last = room.div_ceil(stride);
            match self.ceil_mode {
                true => last + usize::from(last * stride < end),
                false => room / stride + 1,
            }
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

    /// Where a tap of the window for the output at `at` lies on each padded axis.
    fn place(&self, at: &[usize], tap: usize) -> impl Iterator<Item = (usize, usize)> {
        let mut rest = self.taps();
        (0..self.window.len()).map(move |axis| {
            rest /= self.window[axis];
            let within = tap / rest % self.window[axis] * self.dilation[axis];
            (axis, at[axis + 2] * self.stride[axis] + within)
        })
    }

    /// The tap's position within a channel of an input of `dims`; `None` is padding.
    fn position(&self, dims: &[usize], at: &[usize], tap: usize) -> Option<usize> {
        self.place(at, tap).try_fold(0, |position, (axis, padded)| {
            let index = padded.checked_sub(self.before[axis])?;
            (index < dims[axis + 2]).then_some(position * dims[axis + 2] + index)
        })
    }

    /// What the window for the output at `at` sees of `channel`; `None` is padding.
    fn see(&self, x: &Host, at: &[usize], channel: usize, tap: usize) -> Option<Cell> {
        let start = (at[0] * x.dims[1] + channel) * x.dims[2..].iter().product::<usize>();
        Some(x.values[start + self.position(&x.dims, at, tap)?])
    }

    /// How many taps lie on the input or its padding, which in ceil mode not all do.
    fn taps_within_padding(&self, dims: &[usize], at: &[usize]) -> usize {
        let end = |axis: usize| self.before[axis] + dims[axis + 2] + self.after[axis];
        let is_within = |&tap: &usize| self.place(at, tap).all(|(axis, padded)| padded < end(axis));
        (0..self.taps()).filter(is_within).count()
    }
}

pub(super) fn conv<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let (x, sliding) = Sliding::random(b, &FLOATS)?;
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
        .padding_ends(&*sliding.before, &*sliding.after)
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

#[derive(Clone, Copy)]
pub(super) enum Pooling {
    Max,
    MaxPosition,
    Mean { count_padding: bool },
}

pub(super) fn pool<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    let count_padding = b.dice.rng.bool();
    let (pooling, types): (_, &[DataType]) = match b.dice.rng.u32(..4) {
        0 => (Pooling::Max, &TYPES),
        1 => (Pooling::MaxPosition, &TYPES),
        _ => (Pooling::Mean { count_padding }, &FLOATS),
    };
    let (x, mut sliding) = Sliding::random(b, types)?;
    sliding.ceil_mode = b.dice.one_in(3);
    let channels = x.shape()[1].at.into_iter().max()?;
    sliding
        .fits(b, &x, channels, 1)
        .then(|| x.pool(&sliding, pooling))
}

impl Value<'_> {
    pub(super) fn pool(&self, sliding: &Sliding, pooling: Pooling) -> Self {
        let settings = PoolOptions::new(&*sliding.window)
            .stride(&*sliding.stride)
            .padding_ends(&*sliding.before, &*sliding.after)
            .dilation(&*sliding.dilation)
            .ceil_mode(sliding.ceil_mode);
        let tensor = match pooling {
            Pooling::Max => self.tensor.max_pool(&settings),
            Pooling::MaxPosition => self.tensor.max_pool_indices(&settings),
            Pooling::Mean { count_padding } => {
                self.tensor.avg_pool(&settings.count_padding(count_padding))
            }
        };
        let (dtype, unrounded) = match pooling {
            Pooling::MaxPosition => (DataType::I64, false),
            Pooling::Max | Pooling::Mean { .. } => (self.dtype, self.unrounded),
        };
        Self::new(tensor, dtype, unrounded, |run: usize| {
            let x = &self.host[run];
            let dims = sliding.output(&x.dims, x.dims[1]);
            Host::from_fn(&dims, |i| {
                pooled(x, self.dtype, sliding, pooling, &index_of(i, &dims))
            })
        })
    }
}

/// The output at `at`.
fn pooled(x: &Host, dtype: DataType, sliding: &Sliding, pooling: Pooling, at: &[usize]) -> Cell {
    let taps = 0..sliding.taps();
    let seen: Vec<Cell> = taps
        .clone()
        .filter_map(|tap| sliding.see(x, at, at[1], tap))
        .collect();
    match pooling {
        Pooling::Max => extreme(seen, dtype, true),
        Pooling::MaxPosition if seen.is_empty() => Cell::from(-1),
        Pooling::MaxPosition => {
            let positions: Vec<usize> = taps
                .filter_map(|tap| sliding.position(&x.dims, at, tap))
                .collect();
            let Span { low, high, .. } = winner(&seen, true).span();
            Cell::Int(
                positions[low as usize] as i64,
                positions[high as usize] as i64,
            )
        }
        Pooling::Mean { count_padding } => {
            let count = match count_padding {
                true => sliding.taps_within_padding(&x.dims, at),
                false => seen.len(),
            };
            Cell::Float(mean(Span::sum(seen.into_iter().map(Cell::span), 1), count))
        }
    }
}
