//! Attention, and random uses of it.

use xpu_codegen::{AttentionOptions, Causal, DataType};

use super::{
    builder::{Builder, Extent, FLOATS, Host, Value, each_run, sizes},
    cell::Cell,
    layers::below_largest,
    products::{WORK, stored},
    span::{Span, ULP},
};
use crate::{bounds::UNDERFLOW, data::index_of};

/// As `AttentionOptions`. The lengths and the page table must be certain.
#[derive(Default)]
pub(super) struct Options<'g> {
    pub(super) mask: Option<Value<'g>>,
    pub(super) causal: Option<Causal>,
    pub(super) scale: Option<f32>,
    pub(super) lengths: Option<Value<'g>>,
    pub(super) page_table: Option<Value<'g>>,
    pub(super) window: Option<usize>,
}

impl<'g> Options<'g> {
    fn of_graph(&self) -> AttentionOptions<'g> {
        let tensor = |value: &Option<Value<'g>>| value.as_ref().map(|value| value.tensor);
        let mut options = AttentionOptions::new();
        options = self
            .causal
            .into_iter()
            .fold(options, AttentionOptions::causal);
        options = self
            .scale
            .into_iter()
            .fold(options, AttentionOptions::scale);
        options = self
            .window
            .into_iter()
            .fold(options, AttentionOptions::window);
        options = tensor(&self.mask)
            .into_iter()
            .fold(options, AttentionOptions::mask);
        options = tensor(&self.lengths)
            .into_iter()
            .fold(options, AttentionOptions::lengths);
        tensor(&self.page_table)
            .into_iter()
            .fold(options, AttentionOptions::page_table)
    }

    /// The keys that a sequence has room for, if the keys' tensor has `slots` on that axis.
    pub(super) fn room(&self, slots: Extent<'g>) -> Extent<'g> {
        let pages = self.page_table.as_ref().map(|table| table.shape()[1]);
        Extent::product(&[pages.unwrap_or(1.into()), slots])
    }

    /// Where each of a sequence's keys lies in a tensor of these `dims`: its place on the first axis
    /// and on the third. `None` is in a page of zeros.
    fn places(&self, run: usize, sequence: usize, dims: &[usize]) -> Vec<Option<[usize; 2]>> {
        let whole = |cell: &Cell| cell.whole().expect("a certain number");
        let pages: Vec<i64> = match &self.page_table {
            Some(table) => {
                let Host { dims, values } = &table.host[run];
                values[sequence * dims[1]..][..dims[1]]
                    .iter()
                    .map(whole)
                    .collect()
            }
            None => vec![sequence as i64],
        };
        let length = self.lengths.as_ref().map_or(usize::MAX, |lengths| {
            whole(&lengths.host[run].values[sequence]).max(0) as usize
        });
        let slots = |page: i64| {
            let page = usize::try_from(page).ok().filter(|&page| page < dims[0]);
            (0..dims[2]).map(move |slot| Some([page?, slot]))
        };
        pages.into_iter().flat_map(slots).take(length).collect()
    }

    /// The keys, of `length`, that the causal mask and the window leave one of `queries`.
    fn visible(&self, query: usize, queries: usize, length: usize) -> std::ops::Range<usize> {
        let end = match self.causal {
            None => length,
            Some(Causal::TopLeft) => query + 1,
            Some(_) => (query + 1 + length).saturating_sub(queries),
        };
        let start = self.window.map_or(0, |window| end.saturating_sub(window));
        start.min(length)..end.min(length)
    }
}

/// One query's weights for its keys; `None` where they are unspecified.
fn weights(scores: &[Span], dtype: DataType) -> Option<Vec<Span>> {
    if scores
        .iter()
        .all(|score| *score == f64::NEG_INFINITY.into())
    {
        return Some(vec![0.0.into(); scores.len()]);
    }
    // A weight may be rounded before it is divided, and so may the terms of the divisor.
    let (relative, absolute) = match dtype {
        DataType::F16 => (2f64.powi(-10), 2f64.powi(-35)),
        DataType::Bf16 => (2f64.powi(-7), 2f64.powi(-90)),
        _ => (ULP, 2f64.powi(-90)),
    };
    // An online softmax subtracts the maximum in steps, and rounds each.
    let powers = below_largest(scores).map(|d| d.widen(4.0 * ULP, 0.0).call(f64::exp, 32.0));
    // The largest score adds 1.
    let total = Span::dot(powers.clone()).monotonic(|total| total.max(1.0 - 32.0 * ULP));
    let weight = |power: Span| power.over(total).widen(relative + 2.0 * ULP, absolute);
    let weights: Vec<Span> = powers.map(weight).collect();
    weights
        .iter()
        .all(|weight| weight.is_finite())
        .then_some(weights)
}

/// `I32`s of this shape from 0 to below `end`, and a few outside.
fn numbers_below<'g>(b: &mut Builder<'g>, end: [usize; 2], shape: &[Extent<'g>]) -> Value<'g> {
    let host = each_run(|run| {
        let end = end[run] as i64;
        Host::from_fn(&sizes(shape, run), |_| match end == 0 || b.dice.one_in(8) {
            true => b
                .dice
                .pick(&[-1, end, i32::MAX.into(), i32::MIN.into()])
                .into(),
            false => b.dice.rng.i64(0..end).into(),
        })
    });
    b.leaf_of(DataType::I32, shape, host)
}

/// Random lengths, window and causal mask, and if it is `paged` a page table, for keys of `shape`.
pub(super) fn cache_options<'g>(
    b: &mut Builder<'g>,
    batch: Extent<'g>,
    shape: &[Extent<'g>],
    paged: bool,
) -> Options<'g> {
    let mut options = Options::default();
    if paged {
        let pages_for_each = b.extent(5);
        options.page_table = Some(numbers_below(b, shape[0].at, &[batch, pages_for_each]));
    }
    if !b.dice.one_in(4) {
        let room = options.room(shape[2]);
        options.lengths = Some(numbers_below(b, room.at.map(|room| room + 1), &[batch]));
    }
    let causal = Some(Causal::BottomRight);
    options.causal = b.dice.pick(&[None, Some(Causal::TopLeft), causal, causal]);
    options.window = options
        .causal
        .filter(|_| b.dice.one_in(3))
        .map(|_| b.dice.size(40));
    options
}

/// New keys or values, with NaN wherever no query looks.
fn poisoned<'g>(
    b: &mut Builder<'g>,
    query: &Value<'g>,
    shape: &[Extent<'g>],
    options: &Options<'g>,
) -> Value<'g> {
    let mut host = b.data(query.dtype, shape);
    for (run, Host { dims, values }) in host.iter_mut().enumerate() {
        let (batch, queries) = (query.host[run].dims[0], query.host[run].dims[2]);
        let mut is_seen = vec![false; dims[0] * dims[2]];
        for sequence in 0..batch {
            let places = options.places(run, sequence, dims);
            for [page, slot] in places[options.visible(0, queries, places.len()).start..]
                .iter()
                .flatten()
            {
                is_seen[page * dims[2] + slot] = true;
            }
        }
        for (i, value) in values.iter_mut().enumerate() {
            let at = index_of(i, dims);
            if !is_seen[at[0] * dims[2] + at[2]] {
                *value = f32::NAN.into();
            }
        }
    }
    b.leaf_of(query.dtype, shape, host)
}

pub(super) fn attention<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    attend(b, false)
}

pub(super) fn cached_attention<'g>(b: &mut Builder<'g>) -> Option<Value<'g>> {
    attend(b, true)
}

fn attend<'g>(b: &mut Builder<'g>, is_cached: bool) -> Option<Value<'g>> {
    let earlier = b.earlier(|x| x.dtype.is_float() && x.rank() == 4 && x.shape()[3].least() > 0);
    let q = earlier.unwrap_or_else(|| {
        let (dtype, depth) = (
            b.dice.pick(&FLOATS),
            b.dice.size(if is_cached { 128 } else { 32 }),
        );
        let shape = [
            b.extent(if is_cached { 3 } else { 2 }),
            b.dice.pick(&[1, 2, 4]).into(),
            b.extent(if is_cached { 6 } else { 20 }),
            depth.into(),
        ];
        stored(b, dtype, &shape)
    });
    let [batch, heads, queries, depth]: [Extent<'g>; 4] = q.shape().try_into().ok()?;
    let dtype = q.dtype;
    let groups = heads
        .dim
        .fixed()
        .filter(|&h| h > 0 && h % 2 == 0 && b.dice.rng.bool())
        .map_or(heads, |h| (h / 2).into());
    let paged = is_cached && b.dice.rng.bool();
    let (pages, slots) = match (is_cached, paged) {
        (_, true) => (b.extent(6), b.extent(70)),
        (true, false) => (batch, b.extent(600)),
        (false, false) => (batch, b.extent(70)),
    };
    let width = if b.dice.rng.bool() {
        depth
    } else {
        b.extent(20)
    };
    let mut options = match is_cached {
        true => cache_options(b, batch, &[pages, groups, slots], paged),
        false => Options {
            causal: b
                .dice
                .pick(&[None, None, Some(Causal::TopLeft), Some(Causal::BottomRight)]),
            ..Options::default()
        },
    };
    let scores = [batch, heads, queries, options.room(slots)];
    if [depth, width]
        .iter()
        .any(|&extent| !b.fits(&[&scores[..], &[extent]].concat(), WORK))
    {
        return None;
    }
    let [k, v] = [depth, width].map(|columns| {
        let shape = [pages, groups, slots, columns];
        match is_cached && b.dice.rng.bool() {
            true => poisoned(b, &q, &shape, &options),
            false => stored(b, dtype, &shape),
        }
    });
    let mask = b.dice.pick(&[None, Some(dtype), Some(DataType::Bool)]);
    let mask = mask.filter(|_| !is_cached || b.dice.one_in(3));
    options.mask = mask.map(|dtype| b.within(dtype, &scores));
    options.scale = b.dice.pick(&[None, None, Some(0.25), Some(-0.7)]);
    Some(q.attention([&k, &v], &options))
}

/// One head's keys or values for a sequence, a row for each of its `places`.
fn rows_at(x: &Host, head: usize, places: &[Option<[usize; 2]>]) -> Vec<Vec<Span>> {
    let row = |place: &Option<[usize; 2]>| match *place {
        Some([page, slot]) => {
            let start = ((page * x.dims[1] + head) * x.dims[2] + slot) * x.dims[3];
            x.values[start..][..x.dims[3]]
                .iter()
                .map(|cell| cell.span())
                .collect()
        }
        None => vec![0.0.into(); x.dims[3]],
    };
    places.iter().map(row).collect()
}

/// What a mask adds to a score.
fn bias(mask: Cell) -> Span {
    match mask {
        Cell::Float(bias) => bias,
        Cell::Int(low, high) => Span {
            low: (low as f64).ln(),
            high: (high as f64).ln(),
            nan: false,
        },
    }
}

fn score(query: &[Span], key: &[Span], scale: f64, bias: Span) -> Span {
    // The scale comes after the sum, which may overflow without it.
    Span::dot(query.iter().zip(key).map(|(q, &k)| q.product(k)))
        .product(Span::around(scale, 4.0 * ULP * scale.abs()))
        .plus(bias)
        .widen(2.0 * ULP, 0.0)
}

impl<'g> Value<'g> {
    pub(super) fn attention(&self, [k, v]: [&Self; 2], options: &Options<'g>) -> Self {
        let tensor = self
            .tensor
            .attention(k.tensor, v.tensor, &options.of_graph());
        let room = options.room(k.shape()[2]);
        Self::new(tensor, self.dtype, false, |run| {
            let [q, k, v] = [self, k, v].map(|x| &x.host[run]);
            let [batch, heads, queries, depth] = [0, 1, 2, 3].map(|axis| q.dims[axis]);
            let (room, width) = (room.at[run], v.dims[3]);
            let scale = options.scale.map_or((depth as f64).powf(-0.5), f64::from);
            let mask = options.mask.as_ref();
            let mask = mask.map(|mask| mask.host[run].expand(&[batch, heads, queries, room]));
            let mut values = Vec::new();
            for (sequence, head) in (0..batch * heads).map(|i| (i / heads, i % heads)) {
                let places = options.places(run, sequence, &k.dims);
                let [k, v] = [k, v].map(|x| rows_at(x, head / (heads / x.dims[1]), &places));
                let q = rows_at(
                    q,
                    head,
                    &Vec::from_iter((0..queries).map(|i| Some([sequence, i]))),
                );
                let first = options.visible(0, queries, places.len()).start;
                let read = q.iter().chain(&k[first..]).chain(&v[first..]);
                let is_finite = read.flatten().all(|x| x.is_finite());
                for (query, q) in q.iter().enumerate() {
                    let row = (sequence * heads + head) * queries + query;
                    let visible = options.visible(query, queries, places.len());
                    let score = |key: usize| {
                        let mask = mask.as_ref().map(|mask| mask.values[row * room + key]);
                        let hidden = if visible.contains(&key) {
                            0.0
                        } else {
                            f64::NEG_INFINITY
                        };
                        score(q, &k[key], scale, mask.map_or(0.0.into(), bias)).plus(hidden.into())
                    };
                    let scores: Vec<Span> = (first..places.len()).map(score).collect();
                    let weights = weights(&scores, self.dtype).filter(|_| is_finite);
                    values.extend((0..width).map(|column| {
                        let output = |weights: &Vec<Span>| {
                            let terms = weights.iter().zip(&v[first..]);
                            Span::dot(terms.map(|(weight, v)| weight.product(v[column])))
                                .widen(0.0, (places.len() as f64).powi(2) * UNDERFLOW)
                        };
                        Cell::Float(weights.as_ref().map_or(Span::ANY, output))
                    }));
                }
            }
            Host {
                dims: vec![batch, heads, queries, width],
                values,
            }
        })
    }
}
