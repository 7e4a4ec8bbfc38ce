//! Attention over a KV cache: lengths, pages and windows, for a step of decoding and for a chunk of
//! a prompt.

use anyhow::{Context, ensure};
use half::bf16;
use xpu_core::{Device, Priority};
use xpu_onednn::DataType::{Bf16, F16, F32, I32};
use xpu_onednn::{Arg, Attention, Causal, DataType, Dispatch, Engine, Memory, Primitive, Stream};
use xpu_tests::{Case, Result, can_emulate_xmx, cases};

use super::attention::TILED_QUERIES;
use super::cost::Cost;
use super::instructions::{Instruction, for_half_types, instruction};
use super::kv_cache::{Batch, paged};
use super::xmx::EMULATION;
use crate::builds::args;
use crate::support::{Placement, check_constant, desc, engines, refused, second_handle, typed};

pub(super) fn cases() -> Vec<Case> {
    cases![
        a_step_and_a_chunk_see_only_their_keys.costly(),
        wild_lengths_and_page_numbers_have_their_meaning,
        parts_are_merged,
        a_ragged_batch_over_a_paged_cache_equals_its_sequences_run_alone
            .costly()
            .large(),
        every_length_is_split_rightly.costly().large(),
        half_types_get_the_fast_kernels
            .costly()
            .many_builds()
            .large(),
        chunks_on_emulated_xmx
            .costly()
            .many_builds()
            .needs(EMULATION, can_emulate_xmx),
        replays_on_two_streams_merge_their_own_parts
            .costly()
            .many_builds()
            .large(),
        a_million_keys_are_summed_accurately
            .costly()
            .many_builds()
            .large(),
        a_step_is_at_most_two_named_launches_and_allocates_nothing.large(),
        a_step_builds_and_launches
            .builds_only()
            .needs("a driver that only builds", |_| !xpu_tests::executes()),
        bad_settings_are_named,
    ]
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
        let mut inputs = Vec::new();
        for (arg, values) in batches[0].inputs() {
            let desc = primitive.desc(arg).context("an operand")?;
            let buffer = Placement::plain(device).upload(&stream, desc, &values)?;
            inputs.push((arg, Memory::from_buffer(desc, buffer)?));
        }
        let mut dst = Memory::zeros(&stream, primitive.dst_desc())?;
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
