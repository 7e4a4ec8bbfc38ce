//! A batch of sequences in a KV cache, and its attention as the host computes it. Every key that no
//! query sees is NaN.

use std::ops::Range;

use anyhow::ensure;
use xpu_onednn::DataType::{Bf16, F16, F32, I32};
use xpu_onednn::{Arg, Attention, Causal, DataType, Engine, Primitive};
use xpu_tests::Result;

use super::attention::TILED_QUERIES;
use crate::support::{check, indices, run, typed};

const HEADS: usize = 6;
const KEY_HEADS: usize = 2;

/// Sequences in a cache of `[slots, key heads, depth]`.
#[derive(Clone)]
pub(super) struct Batch {
    pub data_type: DataType,
    pub queries: usize,
    /// Of the keys, and of the values.
    pub depths: [usize; 2],
    pub capacity: usize,
    /// Each sequence's name, which seeds its data, and its length.
    pub sequences: Vec<(u64, i32)>,
    pub page_size: Option<usize>,
    /// A sequence's page that does not exist, and the number that the table has for it.
    pub missing_page: Option<(usize, i32)>,
    pub causal: Option<Causal>,
    pub window: Option<usize>,
    pub tiling: Option<&'static str>,
}

pub(super) fn paged(lengths: &[i32]) -> Batch {
    Batch {
        data_type: F32,
        queries: 1,
        depths: [16, 16],
        capacity: 15,
        sequences: (0..).zip(lengths.iter().copied()).collect(),
        page_size: Some(5),
        missing_page: None,
        causal: Some(Causal::BottomRight),
        window: None,
        tiling: None,
    }
}

/// A row of one sequence's queries, keys or values: sixteenths in `-2..2`, which every type holds.
fn line(input: Arg, name: u64, head: usize, row: usize, depth: usize) -> Vec<f32> {
    let input = [Arg::Query, Arg::Key]
        .iter()
        .position(|&arg| arg == input)
        .unwrap_or(2);
    let mut random = fastrand::Rng::with_seed(name << 40 | (row << 8 | head << 2 | input) as u64);
    (0..depth)
        .map(|_| f32::from(random.i8(-32..32)) / 16.0)
        .collect()
}

impl Batch {
    fn page_size(&self) -> usize {
        self.page_size.unwrap_or(self.capacity)
    }

    fn pages(&self) -> usize {
        self.sequences.len() * self.capacity / self.page_size()
    }

    /// With a table, the sequences' pages are interleaved, and run backwards.
    fn page_of(&self, sequence: usize, entry: usize) -> usize {
        match self.page_size {
            Some(_) => self.pages() - 1 - (entry * self.sequences.len() + sequence),
            None => sequence,
        }
    }

    fn seen(&self, sequence: usize, query: usize) -> Range<usize> {
        let length = (self.sequences[sequence].1.max(0) as usize).min(self.capacity);
        let end = match self.causal {
            None => length,
            Some(Causal::TopLeft) => query + 1,
            Some(_) => (query + 1 + length).saturating_sub(self.queries),
        };
        self.window.map_or(0, |window| end.saturating_sub(window))..end.min(length)
    }

    fn is_missing(&self, key: usize) -> bool {
        (self.missing_page).is_some_and(|(entry, _)| key / self.page_size() == entry)
    }

    pub(super) fn build(&self, engine: &Engine) -> Result<Primitive> {
        let batch = self.sequences.len();
        let [query, dst] = (self.depths)
            .map(|depth| typed(&[batch, HEADS, self.queries, depth], self.data_type, "acbd"));
        let [key, value] = (self.depths).map(|depth| {
            typed(
                &[self.pages(), KEY_HEADS, self.page_size(), depth],
                self.data_type,
                "acbd",
            )
        });
        let mut builder =
            Attention::builder(&query, &key, &value, &dst).lengths(&typed(&[batch], I32, "a"));
        if let Some(size) = self.page_size {
            builder = builder.page_table(&typed(&[batch, self.capacity / size], I32, "ba"));
        }
        if let Some(causal) = self.causal {
            builder = builder.causal(causal);
        }
        if let Some(window) = self.window {
            builder = builder.window(window);
        }
        if let Some(tiling) = self.tiling {
            builder = builder.force_tiling(tiling);
        }
        let attention = builder.build(engine)?;
        // A kernel that does not build gives way to the next, with the same results.
        let name = attention.implementation();
        let is_a_step = self.queries < TILED_QUERIES;
        ensure!(
            name.starts_with("ocl:decode") == is_a_step,
            "{name} was chosen"
        );
        Ok(attention.into())
    }

    fn cache(&self, input: Arg, depth: usize) -> Vec<f32> {
        let size = self.page_size();
        let mut stored = vec![f32::NAN; self.pages() * KEY_HEADS * size * depth];
        for (sequence, &(name, _)) in self.sequences.iter().enumerate() {
            let keys = self.seen(sequence, 0).start..self.seen(sequence, self.queries - 1).end;
            for key in keys.filter(|&key| !self.is_missing(key)) {
                for head in 0..KEY_HEADS {
                    let row =
                        (self.page_of(sequence, key / size) * KEY_HEADS + head) * size + key % size;
                    stored[row * depth..][..depth]
                        .copy_from_slice(&line(input, name, head, key, depth));
                }
            }
        }
        stored
    }

    pub(super) fn inputs(&self) -> Vec<(Arg, Vec<f32>)> {
        let batch = self.sequences.len();
        let queries = indices(&[batch, HEADS, self.queries])
            .flat_map(|at| {
                line(
                    Arg::Query,
                    self.sequences[at[0]].0,
                    at[1],
                    at[2],
                    self.depths[0],
                )
            })
            .collect();
        let mut inputs = vec![
            (Arg::Query, queries),
            (Arg::Key, self.cache(Arg::Key, self.depths[0])),
            (Arg::Value, self.cache(Arg::Value, self.depths[1])),
            (
                Arg::Lengths,
                self.sequences
                    .iter()
                    .map(|&(_, length)| length as f32)
                    .collect(),
            ),
        ];
        if let Some(size) = self.page_size {
            let number = |at: Vec<usize>| match self.missing_page {
                Some((entry, number)) if entry == at[1] => number as f32,
                _ => self.page_of(at[0], at[1]) as f32,
            };
            inputs.push((
                Arg::PageTable,
                indices(&[batch, self.capacity / size])
                    .map(number)
                    .collect(),
            ));
        }
        inputs
    }

    fn expected(&self) -> Vec<f64> {
        let [depth, value_depth] = self.depths;
        let mut results = Vec::new();
        for at in indices(&[self.sequences.len(), KEY_HEADS]) {
            let (name, last) = (
                self.sequences[at[0]].0,
                self.seen(at[0], self.queries - 1).end,
            );
            let [keys, values] =
                [(Arg::Key, depth), (Arg::Value, value_depth)].map(|(input, depth)| {
                    let cached = |key| match self.is_missing(key) {
                        true => vec![0.0; depth],
                        false => line(input, name, at[1], key, depth),
                    };
                    (0..last).map(cached).collect::<Vec<_>>()
                });
            for row in indices(&[HEADS / KEY_HEADS, self.queries]) {
                let query = line(
                    Arg::Query,
                    name,
                    at[1] * (HEADS / KEY_HEADS) + row[0],
                    row[1],
                    depth,
                );
                let (mut sums, mut total) = (vec![0.0; value_depth], f64::MIN_POSITIVE);
                for key in self.seen(at[0], row[1]) {
                    let product: f32 = query.iter().zip(&keys[key]).map(|(q, k)| q * k).sum();
                    let weight = (f64::from(product) / (depth as f64).sqrt()).exp();
                    total += weight;
                    for (sum, &value) in sums.iter_mut().zip(&values[key]) {
                        *sum += weight * f64::from(value);
                    }
                }
                results.extend(sums.iter().map(|sum| sum / total));
            }
        }
        results
    }

    pub(super) fn run(&self, engine: &Engine) -> Result<Vec<f32>> {
        run(&self.build(engine)?, &borrowed(&self.inputs()))
    }

    /// Returns the implementation's name.
    pub(super) fn check(&self, engine: &Engine) -> Result<&'static str> {
        let primitive = self.build(engine)?;
        let name = primitive.implementation();
        // A matrix instruction takes the weights rounded to its type, and values reach 2.
        let tolerance = match (
            self.data_type,
            name.ends_with("mma") || name.ends_with("xmx"),
        ) {
            (Bf16, true) => 2.0 / 256.0,
            (F16, true) => 2.0 / 2048.0,
            _ => 2e-5,
        };
        check(
            primitive,
            &borrowed(&self.inputs()),
            &self.expected(),
            tolerance,
        )
        .map(|()| name)
    }
}

fn borrowed(inputs: &[(Arg, Vec<f32>)]) -> Vec<(Arg, &[f32])> {
    inputs
        .iter()
        .map(|(arg, values)| (*arg, &values[..]))
        .collect()
}
