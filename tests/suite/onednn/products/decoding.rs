//! Attention over a KV cache: lengths, pages and windows, for a step of decoding and for a chunk of
//! a prompt. Every key that no query sees is NaN.

use std::ops::Range;

use anyhow::{Context, ensure};
use half::bf16;
use xpu_core::{Device, Priority};
use xpu_onednn::DataType::{Bf16, F16, F32, I32};
use xpu_onednn::{Arg, Attention, Causal, DataType, Dispatch, Engine, Memory, Primitive, Stream};
use xpu_tests::{Case, Result, can_emulate_xmx, cases};

use super::attention::TILED_QUERIES;
use super::cost::Cost;
use super::instructions::{Instruction, for_half_types, instruction};
use super::xmx::EMULATION;
use crate::builds::args;
use crate::support::{
    Placement, check, check_constant, desc, engines, indices, refused, run, second_handle, typed,
};

pub(super) fn cases() -> Vec<Case> {
    cases![
        a_step_and_a_chunk_see_only_their_keys,
        wild_lengths_and_page_numbers_have_their_meaning,
        parts_are_merged,
        a_ragged_batch_over_a_paged_cache_equals_its_sequences_run_alone.large(),
        every_length_is_split_rightly.large(),
        half_types_get_the_fast_kernels.many_builds().large(),
        chunks_on_emulated_xmx
            .many_builds()
            .needs(EMULATION, can_emulate_xmx),
        replays_on_two_streams_merge_their_own_parts
            .many_builds()
            .large(),
        a_million_keys_are_summed_accurately.many_builds().large(),
        a_step_is_at_most_two_named_launches_and_allocates_nothing.large(),
        a_step_builds_and_launches
            .builds_only()
            .needs("a driver that only builds", |_| !xpu_tests::executes()),
        bad_settings_are_named,
    ]
}

const HEADS: usize = 6;
const KEY_HEADS: usize = 2;

/// Sequences in a cache of `[slots, key heads, depth]`.
#[derive(Clone)]
struct Batch {
    data_type: DataType,
    queries: usize,
    /// Of the keys, and of the values.
    depths: [usize; 2],
    capacity: usize,
    /// Each sequence's name, which seeds its data, and its length.
    sequences: Vec<(u64, i32)>,
    page_size: Option<usize>,
    /// A sequence's page that does not exist, and the number that the table has for it.
    missing_page: Option<(usize, i32)>,
    causal: Option<Causal>,
    window: Option<usize>,
}

fn paged(lengths: &[i32]) -> Batch {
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

    fn build(&self, engine: &Engine) -> Result<Primitive> {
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

    fn inputs(&self) -> Vec<(Arg, Vec<f32>)> {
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

    fn run(&self, engine: &Engine) -> Result<Vec<f32>> {
        run(&self.build(engine)?, &borrowed(&self.inputs()))
    }

    /// Returns the implementation's name.
    fn check(&self, engine: &Engine) -> Result<&'static str> {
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

fn a_step_and_a_chunk_see_only_their_keys(device: &Device) -> Result<()> {
    for engine in &engines(device)[1..] {
        for (queries, causal, window) in [
            (1, None, None),
            (2, Some(Causal::BottomRight), Some(6)),
            (TILED_QUERIES, Some(Causal::BottomRight), Some(3)),
        ] {
            let batch = Batch {
                queries,
                causal,
                window,
                ..paged(&[14, 1])
            };
            batch.check(engine)?;
        }
    }
    Ok(())
}

fn wild_lengths_and_page_numbers_have_their_meaning(device: &Device) -> Result<()> {
    for engine in &engines(device)[1..] {
        // 9 is the first page number that is too large.
        for (queries, number) in [(1, -1), (1, 9), (TILED_QUERIES, i32::MAX)] {
            let missing_page = Some((1, number));
            Batch {
                queries,
                missing_page,
                ..paged(&[i32::MAX, i32::MIN, 7])
            }
            .check(engine)?;
        }
    }
    Ok(())
}

/// The fewest keys that a GPU splits, so that Oclgrind sees that too.
fn parts_are_merged(device: &Device) -> Result<()> {
    let batch = Batch {
        capacity: 135,
        ..paged(&[133, 4])
    };
    let engine = &engines(device)[1];
    let launches = batch.build(engine)?.launch_count();
    ensure!(launches == 2, "{launches} launches");
    batch.check(engine).map(drop)
}

/// To the last bit, although the sequence then has other pages, in a cache of another size.
fn a_ragged_batch_over_a_paged_cache_equals_its_sequences_run_alone(device: &Device) -> Result<()> {
    let [_, gpu, cpu] = engines(device);
    for (engine, data_type) in [(gpu, F32), (cpu, F32), (Engine::of(device), Bf16)] {
        for queries in [1, 3, TILED_QUERIES] {
            let batch = Batch {
                data_type,
                queries,
                capacity: 1040,
                page_size: Some(16),
                ..paged(&[530, 0, 17])
            };
            let together = batch.run(&engine)?;
            ensure!(together.iter().all(|x| x.is_finite()) && together[0] != 0.0);
            let each = together.chunks(together.len() / batch.sequences.len());
            for (&(name, length), together) in batch.sequences.iter().zip(each) {
                let alone = Batch {
                    capacity: (length as usize + 1).next_multiple_of(16),
                    sequences: vec![(name, length)],
                    ..batch.clone()
                };
                ensure!(
                    alone.run(&engine)? == together,
                    "{queries} {data_type} queries, {length} keys"
                );
            }
        }
    }
    Ok(())
}

/// The lengths lie around the ends of the kernels' steps and parts.
fn every_length_is_split_rightly(device: &Device) -> Result<()> {
    for engine in &engines(device)[1..] {
        for (queries, window, causal) in [
            (1, None, Causal::BottomRight),
            (3, Some(600), Causal::BottomRight),
            (3, Some(2), Causal::TopLeft),
        ] {
            Batch {
                queries,
                window,
                causal: Some(causal),
                capacity: 1100,
                page_size: Some(100),
                ..paged(&[2, 65, 513, 1100])
            }
            .check(engine)?;
        }
    }
    Ok(())
}

/// Chunks of several tiles and steps, with and without pages.
fn chunks(data_type: DataType, depths: [usize; 2]) -> [Batch; 2] {
    let batch = Batch {
        data_type,
        queries: 67,
        depths,
        capacity: 200,
        page_size: None,
        window: Some(70),
        ..paged(&[197, 20])
    };
    let in_pages = Batch {
        page_size: Some(40),
        missing_page: Some((3, -1)),
        ..batch.clone()
    };
    [batch, in_pages]
}

fn half_types_get_the_fast_kernels(device: &Device) -> Result<()> {
    let engine = Engine::of(device);
    let for_a_step = match instruction(device) {
        Some(Instruction::Mma(_)) => "ocl:decode:mma",
        _ => "ocl:decode:fma",
    };
    for chunk in chunks(Bf16, [128, 128])
        .into_iter()
        .chain(chunks(F16, [40, 56]))
    {
        let name = chunk.check(&engine)?;
        ensure!(
            name == for_half_types(&engine).attention,
            "{name} ran a chunk"
        );
        for (queries, window) in [(1, None), (3, Some(200))] {
            let step = Batch {
                queries,
                window,
                capacity: 280,
                sequences: vec![(0, 279), (1, 2)],
                ..chunk.clone()
            };
            let name = step.check(&engine)?;
            ensure!(name == for_a_step, "{name} ran a step");
        }
    }
    Ok(())
}

fn chunks_on_emulated_xmx(device: &Device) -> Result<()> {
    for (lanes, blocks, program) in [(8, false, "attention_xmx8"), (16, true, "attention_xmx2d")] {
        let engine = Engine::of(device).with_dispatch(Dispatch::Emulated {
            lanes,
            blocks,
            planted: None,
            self_check: true,
        });
        // A page of one key has no stride between its keys.
        let tiny_pages = Batch {
            data_type: Bf16,
            queries: TILED_QUERIES,
            depths: [32, 32],
            page_size: Some(1),
            ..paged(&[12])
        };
        for chunk in chunks(Bf16, [32, 32]).into_iter().chain([tiny_pages]) {
            let name = chunk.check(&engine)?;
            ensure!(name == "ocl:fused:xmx", "{name} ran");
        }
        // A kernel that fails its self-check gives way to one of the same name.
        let has_run = |(name, defines, _): &(&str, String, _)| {
            *name == "attention_xmx" && defines.contains("RAGGED 1")
        };
        ensure!(
            !engine.programs().iter().any(has_run),
            "{program} was passed over"
        );
    }
    Ok(())
}

/// On tensor cores the last part to end merges them all. A part that it missed would still hold the
/// results for other lengths, and a counter that was left above 0 would spoil the next replay.
fn replays_on_two_streams_merge_their_own_parts(device: &Device) -> Result<()> {
    let engine = Engine::of(device);
    let lengths = [[1500, 3, 700], [400, 0, 699]];
    let batches = lengths.map(|lengths| Batch {
        data_type: Bf16,
        depths: [128, 102],
        capacity: 1520,
        page_size: Some(40),
        ..paged(&lengths)
    });
    let mut expected = Vec::new();
    for batch in &batches {
        batch.check(&engine)?;
        expected.push(batch.run(&engine)?);
    }

    let (primitive, mut steps) = (batches[0].build(&engine)?, Vec::new());
    for _ in 0..2 {
        let stream = Stream::of(&device.dedicated_stream(Priority::Normal)?);
        let (mut inputs, mut dst) = zeroed(&stream, &primitive)?;
        for ((arg, memory), (_, values)) in inputs.iter_mut().zip(batches[0].inputs()) {
            let desc = primitive.desc(*arg).context("an operand")?;
            *memory = Memory::from_buffer(
                desc,
                Placement::plain(device).upload(&stream, desc, &values)?,
            )?;
        }
        let capture = || primitive.execute(&stream, args(&inputs, &mut dst));
        let (graph, ()) = stream.runtime().capture(capture)?;
        ensure!(graph.len() == primitive.launch_count(), "{graph:?}");
        steps.push((stream, graph, inputs, dst));
    }
    for round in 0..20 {
        for (own, (stream, graph, inputs, _)) in steps.iter_mut().enumerate() {
            inputs[3].1.write(stream, &lengths[(round + own) % 2])?;
            graph.replay()?;
        }
        for (own, (stream, .., dst)) in steps.iter().enumerate() {
            let got = dst.to_vec::<bf16>(stream)?.into_iter().map(f32::from);
            ensure!(
                got.eq(expected[(round + own) % 2].iter().copied()),
                "round {round}"
            );
        }
        if round == 10 {
            // That drops the streams' counters, but not the graphs' hold on them.
            device.empty_cache()?;
        }
    }
    Ok(())
}

fn a_million_keys_are_summed_accurately(device: &Device) -> Result<()> {
    for engine in &engines(device)[1..] {
        for (data_type, value) in [(F32, 0.1), (Bf16, 0.101_562_5 + 1.0 / 2048.0)] {
            let [query, cache] =
                [1, 1_000_000].map(|rows| typed(&[1, 1, rows, 8], data_type, "abcd"));
            let attention = Attention::builder(&query, &cache, &cache, &desc(query.dims(), "abcd"));
            let inputs = [(Arg::Query, 1.0), (Arg::Key, 1.0), (Arg::Value, value)];
            check_constant(attention.build(engine)?, &inputs, value.into(), 1e-5)?;
        }
    }
    Ok(())
}

fn zeroed(
    stream: &Stream,
    primitive: &Primitive,
) -> Result<(Vec<(Arg, Memory<'static>)>, Memory<'static>)> {
    let mut inputs = Vec::new();
    for arg in [
        Arg::Query,
        Arg::Key,
        Arg::Value,
        Arg::Lengths,
        Arg::PageTable,
    ] {
        if let Some(desc) = primitive.desc(arg) {
            inputs.push((arg, Memory::zeros(stream, desc)?));
        }
    }
    Ok((inputs, Memory::zeros(stream, primitive.dst_desc())?))
}

fn a_step_is_at_most_two_named_launches_and_allocates_nothing(device: &Device) -> Result<()> {
    // Its allocator counts no other case's memory.
    let device = second_handle(device)?;
    let stream = Stream::of(&device.dedicated_stream(Priority::Normal)?);
    for (capacity, kernels) in [(15, &["decode"][..]), (50_000, &["decode", "merge"])] {
        let primitive = Batch {
            capacity,
            ..paged(&[0])
        }
        .build(stream.engine())?;
        let (inputs, mut dst) = zeroed(&stream, &primitive)?;
        primitive.execute(&stream, args(&inputs, &mut dst))?;
        let allocations = device.memory_stats().driver_allocations;
        for _ in 0..200 {
            primitive.execute(&stream, args(&inputs, &mut dst))?;
        }
        ensure!(device.memory_stats().driver_allocations == allocations);

        stream.runtime().set_profiling(true);
        primitive.execute(&stream, args(&inputs, &mut dst))?;
        stream.runtime().set_profiling(false);
        let names: Vec<String> = stream
            .profile()?
            .iter()
            .map(|span| span.name().into())
            .collect();
        let cache = format!("{}x2x5x16", capacity / 5);
        let expected: Vec<String> = (kernels.iter())
            .map(|kernel| format!("sdpa f32:s32 1x6x1x16:{cache}:{cache} ({kernel})"))
            .collect();
        ensure!(
            names == expected && primitive.launch_count() == names.len(),
            "{names:?}"
        );
        stream.reset_profile();
    }
    Ok(())
}

/// For the older drivers and those without a twin, on which `cargo xtask xe` does not build it.
fn a_step_builds_and_launches(device: &Device) -> Result<()> {
    let engine = Engine::of(device).with_dispatch(Dispatch::UncheckedXmx);
    let stream = Stream::of(&device.current_stream()?);
    let step = Batch {
        capacity: 1000,
        ..paged(&[0])
    };
    let primitive = step.build(&engine)?;
    let (inputs, mut dst) = zeroed(&stream, &primitive)?;
    primitive.execute(&stream, args(&inputs, &mut dst))?;
    Ok(stream.synchronize()?)
}

fn bad_settings_are_named(device: &Device) -> Result<()> {
    let (engine, heads) = (Engine::of(device), desc(&[2, 4, 3, 8], "abcd"));
    let builder = || Attention::builder(&heads, &heads, &heads, &heads);
    let table = typed(&[2, 5], I32, "ab");
    for (builder, words) in [
        (builder().lengths(&desc(&[2], "a")), "must be s32 [batch]"),
        (builder().lengths(&typed(&[3], I32, "a")), "a batch of 2"),
        (
            builder().page_table(&typed(&[2], I32, "a")),
            "[batch, pages for each]",
        ),
        (
            builder()
                .page_table(&table)
                .mask(&desc(&[1, 1, 3, 3], "abcd")),
            "[2, 4, 3, 15]",
        ),
        (builder().window(4), "needs a causal mask"),
        (builder().causal(Causal::TopLeft).window(0), "a window of 0"),
    ] {
        refused(builder.build(&engine), words)?;
    }
    Ok(())
}
