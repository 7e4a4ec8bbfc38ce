//! Attention over a KV cache, with the heads of Llama-3-8B.

use anyhow::Result;
use serde_json::json;
use xpu_onednn::{Arg, Args, Attention, Causal, DataType, Memory, MemoryDesc};

use super::attention::fastest_backend;
use crate::bench::Bench;
use crate::data::{Tensor, check};
use crate::dry_run;
use crate::report::Work;

/// One sequence against a cache.
#[derive(Clone, Copy)]
struct Step {
    data_type: DataType,
    /// Of the queries, and of the keys.
    heads: [usize; 2],
    depth: usize,
    queries: usize,
    capacity: usize,
    /// How full the cache is, if a tensor says so.
    length: Option<usize>,
    page_size: Option<usize>,
}

const LONG: Step = Step {
    data_type: DataType::Bf16,
    heads: [32, 8],
    depth: 128,
    queries: 1,
    capacity: 32_768,
    length: None,
    page_size: None,
};

const PAGED: Step = Step {
    length: Some(LONG.capacity),
    page_size: Some(64),
    ..LONG
};

pub(super) fn all(bench: &mut Bench) {
    for (name, step) in [("sdpa-decode", LONG), ("sdpa-decode-paged", PAGED)] {
        bench.run(name, |bench| measure(bench, name, step));
    }
    // No row times these, but `cargo xtask xe` must see their kernels.
    if dry_run::is_enabled() {
        let in_f32 = Step {
            data_type: DataType::F32,
            ..PAGED
        };
        let chunk = Step {
            queries: 512,
            page_size: None,
            ..PAGED
        };
        for (name, step) in [("sdpa-decode-f32", in_f32), ("sdpa-chunk", chunk)] {
            bench.run(name, |bench| step.time(bench).map(drop));
        }
    }
}

/// PyTorch has no pages, so its keys are contiguous in every row.
fn measure(bench: &mut Bench, name: &str, step: Step) -> Result<()> {
    let ours = step.time(bench)?;
    if dry_run::is_enabled() {
        return Ok(());
    }
    let Step {
        heads,
        depth,
        capacity: keys,
        ..
    } = step;
    let (peer_name, peer) = fastest_backend(|backend| {
        let arguments = json!({"heads": heads, "keys": keys, "depth": depth, "backend": backend});
        bench.time_pytorch("sdpa_decode", arguments)
    });
    let bytes = 2 * heads[1] * keys * depth * step.data_type.size_in_bytes();
    bench.compare(name, Work::Bytes(bytes), ours, peer_name, |_| peer);
    Ok(())
}

impl Step {
    fn time(self, bench: &Bench) -> Result<f64> {
        let Self {
            heads: [heads, key_heads],
            depth,
            queries,
            ..
        } = self;
        let (stream, page_size) = (&bench.stream, self.page_size.unwrap_or(self.capacity));
        let pages = self.capacity / page_size;
        let rows = MemoryDesc::contiguous([1, heads, queries, depth], self.data_type)?;
        // A cache that grows keeps each token's heads together.
        let tag = if self.length.is_some() {
            "acbd"
        } else {
            "abcd"
        };
        let cache = MemoryDesc::new([pages, key_heads, page_size, depth], self.data_type, tag)?;
        let query = Tensor::random(stream, &rows)?;
        let (key, value) = (
            Tensor::random(stream, &cache)?,
            Tensor::random(stream, &cache)?,
        );
        let mut table: Vec<i32> = (0..pages as i32).collect();
        fastrand::shuffle(&mut table);

        let integers = |dims: &[usize], values: &[i32]| {
            Memory::from_slice(
                stream,
                &MemoryDesc::contiguous(dims, DataType::I32)?,
                values,
            )
        };
        let mut builder =
            Attention::builder(&rows, &cache, &cache, &rows).causal(Causal::BottomRight);
        let mut tables = Vec::new();
        if let Some(length) = self.length {
            let lengths = integers(&[1], &[length as i32])?;
            builder = builder.lengths(lengths.desc());
            tables.push((Arg::Lengths, lengths));
        }
        if self.page_size.is_some() {
            let table = integers(&[1, pages], &table)?;
            builder = builder.page_table(table.desc());
            tables.push((Arg::PageTable, table));
        }
        let attention = builder.build(stream.engine())?;
        let execute = |dst: &mut Memory<'_>| {
            let args = Args::new()
                .query(&query.memory)
                .key(&key.memory)
                .value(&value.memory);
            let args = (tables.iter()).fold(args, |args, (arg, memory)| args.input(*arg, memory));
            attention.execute(stream, args.dst(dst))
        };
        let mut dst = Memory::zeros(stream, &rows)?;
        execute(&mut dst)?;
        check(stream, &dst, |at| {
            let own = &query.values()[(at[1] * queries + at[2]) * depth..][..depth];
            let strides = cache.strides();
            let (mut total, mut sum) = (0.0, 0.0);
            for row in 0..self.length.unwrap_or(self.capacity) + at[2] + 1 - queries {
                let place = [
                    table[row / page_size] as usize,
                    at[1] / (heads / key_heads),
                    row % page_size,
                ];
                let start: usize = place
                    .iter()
                    .zip(strides)
                    .map(|(at, stride)| at * stride)
                    .sum();
                let product: f32 = own
                    .iter()
                    .zip(&key.values()[start..])
                    .map(|(q, k)| q * k)
                    .sum();
                let weight = (f64::from(product) / (depth as f64).sqrt()).exp();
                total += weight;
                sum += weight * f64::from(value.values()[start + at[3]]);
            }
            sum / total
        })?;
        bench.time(|| execute(&mut dst))
    }
}
