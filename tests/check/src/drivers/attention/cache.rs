//! `--lengths`, `--page-size` and `--window`: attention over a KV cache.
//!
//! The problem's shape gives the room that each sequence has. `--lengths=5:90` fills the first to 5
//! and the second to 90, and repeats for the others. `--page-size` must divide the room, and stores
//! the sequences in shuffled pages. Every key that no query sees is NaN, and its page number wild.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use xpu_onednn::{Arg, AttentionBuilder, Causal};

use crate::{
    bench::{Operand, Placement},
    data::{Tensor, Type},
    random::Dice,
    syntax::case::Case,
};

/// The keys that each query sees, for each sequence.
type Seen = [Vec<Range<usize>>];

pub(super) struct Cache {
    batch: usize,
    capacity: usize,
    lengths: Option<Vec<i32>>,
    window: Option<usize>,
    pages: Option<Pages>,
}

struct Pages {
    size: usize,
    /// Each sequence's pages in turn.
    numbers: Vec<usize>,
}

fn is_seen(queries: &[Range<usize>], keys: Range<usize>) -> bool {
    (queries.iter()).any(|seen| seen.start.max(keys.start) < seen.end.min(keys.end))
}

impl Cache {
    pub(super) fn of(case: &Case, batch: usize, capacity: usize) -> Result<Self> {
        let lengths = case.get("lengths").map(|text| {
            let lengths = text.split(':').cycle().take(batch).map(str::parse);
            lengths.collect::<Result<_, _>>().context("in --lengths")
        });
        let window = case.get("window").map(|_| case.value("window", 0));
        let size = case.value("page-size", 0)?;
        ensure!(
            size == 0 || capacity.is_multiple_of(size),
            "--page-size={size} does not divide {capacity} keys"
        );
        let pages = (size > 0).then(|| {
            let mut numbers: Vec<usize> = (0..batch * capacity / size).collect();
            Rng::with_seed(1).shuffle(&mut numbers);
            Pages { size, numbers }
        });
        Ok(Self {
            batch,
            capacity,
            lengths: lengths.transpose()?,
            window: window.transpose()?,
            pages,
        })
    }

    pub(super) fn hides_keys(&self) -> bool {
        self.lengths.is_some() || self.window.is_some()
    }

    pub(super) fn seen(&self, causal: Option<Causal>, queries: usize) -> Vec<Vec<Range<usize>>> {
        let range = |sequence: usize, query: usize| {
            let length = (self.lengths.as_ref()).map_or(self.capacity, |lengths| {
                (lengths[sequence].max(0) as usize).min(self.capacity)
            });
            let end = match causal {
                None => length,
                Some(Causal::TopLeft) => query + 1,
                Some(_) => (query + 1 + length).saturating_sub(queries),
            };
            self.window.map_or(0, |window| end.saturating_sub(window))..end.min(length)
        };
        let ranges = |sequence| (0..queries).map(|query| range(sequence, query)).collect();
        (0..self.batch).map(ranges).collect()
    }

    /// The keys or the values as the primitive gets them.
    pub(super) fn store(
        &self,
        arg: Arg,
        logical: &Operand,
        placement: &Placement,
        seen: &Seen,
    ) -> Result<Operand> {
        let Tensor { dims, values } = &logical.data;
        let (heads, depth) = (dims[1], dims[3]);
        let [pages, size] = (self.pages.as_ref()).map_or([dims[0], dims[2]], |pages| {
            [pages.numbers.len(), pages.size]
        });
        let dims_stored = [pages, heads, size, depth];
        let mut stored = Operand::new(arg, &dims_stored, logical.data_type, placement)?;
        stored.data = Tensor::from_fn(&dims_stored, |_| f32::NAN);
        for (sequence, queries) in seen.iter().enumerate() {
            let own = sequence % dims[0];
            for key in (0..self.capacity).filter(|&key| is_seen(queries, key..key + 1)) {
                let page = (self.pages.as_ref()).map_or(own, |pages| {
                    pages.numbers[(sequence * self.capacity + key) / size]
                });
                for head in 0..heads {
                    let from = ((own * heads + head) * self.capacity + key) * depth;
                    let to = ((page * heads + head) * size + key % size) * depth;
                    stored.data.values[to..][..depth].copy_from_slice(&values[from..][..depth]);
                }
            }
        }
        Ok(stored)
    }

    /// Adds the settings to `builder`, and returns the lengths and the page table that it then needs.
    pub(super) fn describe(
        &self,
        mut builder: AttentionBuilder,
        seen: &Seen,
    ) -> Result<(AttentionBuilder, Vec<Operand>)> {
        let integers = |arg, dims: &[usize], value: &dyn Fn(usize) -> f32| {
            let mut operand = Operand::new(arg, dims, Type::S32, &Placement::plain())?;
            operand.data = Tensor::from_fn(dims, value);
            anyhow::Ok(operand)
        };
        let mut operands = Vec::new();
        if let Some(lengths) = &self.lengths {
            let lengths = integers(Arg::Lengths, &[self.batch], &|i| lengths[i] as f32)?;
            builder = builder.lengths(&lengths.desc);
            operands.push(lengths);
        }
        if let Some(Pages { size, numbers }) = &self.pages {
            let each = self.capacity / size;
            let table = integers(Arg::PageTable, &[self.batch, each], &|i| {
                let first = i % each * size;
                match is_seen(&seen[i / each], first..first + size) {
                    true => numbers[i] as f32,
                    false => [-1.0, 1e9][i % 2],
                }
            })?;
            builder = builder.page_table(&table.desc);
            operands.push(table);
        }
        let builder = (self.window.into_iter()).fold(builder, AttentionBuilder::window);
        Ok((builder, operands))
    }

    /// `mask`, or zeros, with negative infinity wherever a key is not seen.
    pub(super) fn as_mask(&self, seen: &Seen, mask: Option<&Tensor>) -> Tensor {
        let heads = mask.map_or(1, |mask| mask.dims[1]);
        let (queries, keys) = (seen.first().map_or(0, Vec::len), self.capacity);
        let dims = [self.batch, heads, queries, keys];
        let mask = mask.map(|mask| mask.expand(&dims));
        Tensor::from_fn(&dims, |i| {
            match seen[i / keys / queries / heads][i / keys % queries].contains(&(i % keys)) {
                true => mask.as_ref().map_or(0.0, |mask| mask.values[i]),
                false => f32::NEG_INFINITY,
            }
        })
    }
}

/// Options for half of all problems, each followed by a space.
pub(super) fn random(dice: &mut Dice, batch: usize, keys: usize, is_causal: bool) -> String {
    let mut options = String::new();
    if dice.one_in(2) {
        return options;
    }
    if !dice.one_in(4) {
        let mut length = || match dice.one_in(6) {
            true => dice.pick(&[0, -7, 1 << 30]),
            false => dice.size(keys.max(1)) as i32,
        };
        let lengths: Vec<String> = (0..batch.max(1)).map(|_| length().to_string()).collect();
        options += &format!("--lengths={} ", lengths.join(":"));
    }
    let page_sizes: Vec<usize> = (1..=keys)
        .filter(|&size| keys.is_multiple_of(size))
        .collect();
    if !page_sizes.is_empty() && dice.one_in(2) {
        options += &format!("--page-size={} ", dice.pick(&page_sizes));
    }
    if is_causal && dice.one_in(2) {
        options += &format!("--window={} ", dice.size(keys.max(1)).max(1));
    }
    options
}
