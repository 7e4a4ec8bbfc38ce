//! Attention over a KV cache in graphs, and what `explain` and the profiler say of library calls.

use anyhow::ensure;
use xpu_codegen::DataType::{F32, I32};
use xpu_codegen::{AttentionOptions, Causal, Device, ErrorKind, Graph, Inputs, Tensor, Wrapper};
use xpu_core::{Priority, SpanKind};
use xpu_tests::{Case, Result, cases};

use crate::support::{close, fetch, random};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_ragged_batch_over_a_paged_cache_equals_its_sequences_run_alone,
        one_captured_run_serves_every_length.large(),
        equal_sequences_keep_their_own_lengths,
        a_wrapper_passes_each_option_on_or_refuses_it,
        bad_options_are_named,
        explain_counts_the_launches_that_a_profile_names.large(),
    ]
}

const HEADS: usize = 4;
const KEY_HEADS: usize = 2;
const DEPTH: usize = 16;
/// The elements in a slot of the cache, and in a token's queries.
const SLOT: usize = KEY_HEADS * DEPTH;
const TOKEN: usize = HEADS * DEPTH;

/// An input of `[slots, key heads, depth]`, as `[pages, key heads, page size, depth]`.
fn cache<'g>(graph: &'g Graph, name: &str, pages: usize, page_size: usize) -> Tensor<'g> {
    let slots = graph.input(name, F32, [pages * page_size, KEY_HEADS, DEPTH]);
    slots
        .reshape([pages, page_size, KEY_HEADS, DEPTH])
        .transpose(1, 2)
}

/// Attention of one token with no option, over keys that are also the values.
fn alone(device: &Device, query: &[f32], keys: &[f32]) -> Result<Vec<f32>> {
    let graph = Graph::new();
    let cache = cache(&graph, "keys", 1, keys.len() / SLOT);
    let query_input = graph.input("query", F32, [1, HEADS, 1, DEPTH]);
    graph.output(
        "y",
        query_input.attention(cache, cache, &AttentionOptions::new()),
    );
    let tensors = [("query", query), ("keys", keys)];
    fetch(
        &mut crate::support::run(&graph.compile(device)?, &[], &tensors)?,
        "y",
    )
}

fn a_ragged_batch_over_a_paged_cache_equals_its_sequences_run_alone(device: &Device) -> Result<()> {
    const PAGE: usize = 4;
    const WINDOW: usize = 7;
    let (lengths, table) = ([10, 3, 5], [[5, 0, 3], [2, -1, -1], [1, 4, 77]]);
    let graph = Graph::new();
    let batch = graph.symbol("batch");
    let options = AttentionOptions::new()
        .causal(Causal::BottomRight)
        .lengths(graph.input("lengths", I32, [batch]))
        .page_table(graph.input("table", I32, (batch, 3)))
        .window(WINDOW);
    let (query, pages) = (
        graph.input("query", F32, (batch, HEADS, 1, DEPTH)),
        cache(&graph, "keys", 6, PAGE),
    );
    graph.output("y", query.attention(pages, pages, &options));
    let compiled = graph.compile(device)?;
    ensure!(compiled.launch_count() == 1, "{}", compiled.explain());

    let queries = random(lengths.len() * TOKEN, 1);
    let (mut slots, mut expected) = (vec![f32::NAN; 6 * PAGE * SLOT], Vec::new());
    for (sequence, query) in queries.chunks(TOKEN).enumerate() {
        let length = lengths[sequence] as usize;
        let seen = length.saturating_sub(WINDOW)..length;
        let keys = random(seen.len() * SLOT, 2 + sequence as u64);
        for (key, values) in seen.zip(keys.chunks(SLOT)) {
            let slot = table[sequence][key / PAGE] as usize * PAGE + key % PAGE;
            slots[slot * SLOT..][..SLOT].copy_from_slice(values);
        }
        expected.extend(alone(device, query, &keys)?);
    }
    ensure!(expected.iter().all(|x| x.is_finite()));
    let stream = device.current_stream()?;
    let (queries, slots) = (stream.upload(&queries)?, stream.upload(&slots)?);
    let (lengths, table) = (
        stream.upload::<i32>(&lengths)?,
        stream.upload::<i32>(table.as_flattened())?,
    );
    let inputs = (Inputs::new().symbol("batch", 3))
        .tensor("query", &queries)
        .tensor("keys", &slots)
        .tensor("lengths", &lengths)
        .tensor("table", &table);
    close(
        &fetch(&mut compiled.run(&stream, &inputs)?, "y")?,
        &expected,
        0.0,
    )
}

fn one_captured_run_serves_every_length(device: &Device) -> Result<()> {
    const CAPACITY: usize = 20_000;
    let graph = Graph::new();
    let options = AttentionOptions::new().lengths(graph.input("length", I32, [1]));
    let cache = cache(&graph, "keys", 1, CAPACITY);
    let query = graph.input("query", F32, [1, HEADS, 1, DEPTH]);
    graph.output("y", query.attention(cache, cache, &options));
    let compiled = graph.compile(device)?;

    let stream = device.dedicated_stream(Priority::Normal)?;
    let (query, keys) = (random(TOKEN, 1), random(CAPACITY * SLOT, 2));
    let (query_buffer, key_buffer) = (stream.upload(&query)?, stream.upload(&keys)?);
    let mut length = stream.upload(&[0])?;
    let (captured, mut outputs) = stream.capture(|| {
        let inputs = Inputs::new()
            .tensor("query", &query_buffer)
            .tensor("keys", &key_buffer);
        compiled.run(&stream, &inputs.tensor("length", &length))
    })?;
    let y = outputs.take::<f32>("y")?;
    for count in [1, 700, CAPACITY, 30] {
        stream.write(&[count as i32], &mut length)?;
        captured.replay()?;
        close(
            &stream.download(&y)?,
            &alone(device, &query, &keys[..count * SLOT])?,
            0.0,
        )?;
    }
    Ok(())
}

/// The compiler computes a batch only once if all its operands repeat, and here the lengths do not.
fn equal_sequences_keep_their_own_lengths(device: &Device) -> Result<()> {
    let (query, keys) = (random(TOKEN, 1), random(5 * SLOT, 2));
    let graph = Graph::new();
    let options = AttentionOptions::new().lengths(graph.constant(&[5, 2], [2]));
    let repeated = cache(&graph, "keys", 1, 5).expand([2, KEY_HEADS, 5, DEPTH]);
    let queries = graph
        .input("query", F32, [1, HEADS, 1, DEPTH])
        .expand([2, HEADS, 1, DEPTH]);
    graph.output("y", queries.attention(repeated, repeated, &options));
    let tensors = [("query", &query[..]), ("keys", &keys)];
    let got = fetch(
        &mut crate::support::run(&graph.compile(device)?, &[], &tensors)?,
        "y",
    )?;
    let expected = [
        alone(device, &query, &keys)?,
        alone(device, &query, &keys[..2 * SLOT])?,
    ];
    close(&got, &expected.concat(), 0.0)
}

type Choose = for<'g> fn(&'g Graph, AttentionOptions<'g>) -> AttentionOptions<'g>;

/// Attention of two sequences, with the options that `choose` adds.
fn with_options(choose: Choose) -> Graph {
    let graph = Graph::new();
    let x = graph.input("x", F32, [2, HEADS, 3, DEPTH]);
    graph.output(
        "y",
        x.attention(x, x, &choose(&graph, AttentionOptions::new())),
    );
    graph
}

fn a_wrapper_passes_each_option_on_or_refuses_it(_: &Device) -> Result<()> {
    let choices: [(Choose, &str); 3] = [
        (
            |graph, options| options.lengths(graph.input("n", I32, [2])),
            ".lengths(",
        ),
        (
            |graph, options| options.page_table(graph.input("n", I32, [2, 5])),
            ".page_table(",
        ),
        (
            |_, options| options.causal(Causal::TopLeft).window(2),
            ".window(2)",
        ),
    ];
    for (choose, setting) in choices {
        let (graph, wrapper) = (with_options(choose), Wrapper::new("model"));
        let has_it = |(_, text): (&str, &[u8])| String::from_utf8_lossy(text).contains(setting);
        ensure!(wrapper.rust(&graph)?.files().any(has_it), "no {setting}");
        for outcome in [wrapper.cpp(&graph), wrapper.python(&graph)] {
            ensure!(outcome.is_err_and(|error| error.kind() == ErrorKind::Unsupported));
        }
    }
    Ok(())
}

fn bad_options_are_named(_: &Device) -> Result<()> {
    let choices: [(Choose, &str); 5] = [
        (
            |graph, options| options.lengths(graph.input("n", F32, [2])),
            "lengths must be i32",
        ),
        (
            |graph, options| options.lengths(graph.input("n", I32, [3])),
            "must be [batch]",
        ),
        (
            |graph, options| options.page_table(graph.input("n", I32, [2])),
            "[batch, pages for each]",
        ),
        (|_, options| options.window(2), "needs a causal mask"),
        (
            |_, options| options.causal(Causal::TopLeft).window(0),
            "a window of 0",
        ),
    ];
    for (choose, words) in choices {
        let outcome = with_options(choose)
            .check()
            .map_err(|error| error.to_string());
        ensure!(
            outcome.as_ref().is_err_and(|text| text.contains(words)),
            "{outcome:?}"
        );
    }
    Ok(())
}

fn explain_counts_the_launches_that_a_profile_names(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let keys = graph.input("keys", F32, (1, KEY_HEADS, graph.symbol("count"), DEPTH));
    // It starts at an odd element, so that a GPU's kernel needs a copy of it.
    let query = graph
        .input("query", F32, [1 + TOKEN])
        .slice(0, 1, 1 + TOKEN);
    let y = query
        .reshape([1, HEADS, 1, DEPTH])
        .attention(keys, keys, &AttentionOptions::new());
    graph.output("y", y.tanh());
    let compiled = graph.compile(device)?;
    ensure!(compiled.launch_count() == 2 && compiled.explain().driver_launch_count().is_none());

    let stream = device.dedicated_stream(Priority::Normal)?;
    let mut counts = Vec::new();
    for count in [10, 20_000] {
        let (query, keys) = (
            stream.zeros::<f32>(1 + TOKEN)?,
            stream.zeros::<f32>(count * SLOT)?,
        );
        let inputs = Inputs::new().symbol("count", count).tensor("query", &query);
        stream.reset_profile();
        stream.set_profiling(true);
        compiled.run(&stream, &inputs.tensor("keys", &keys))?;
        stream.set_profiling(false);
        let spans = stream.profile()?;
        ensure!(spans.iter().all(|span| span.kind() == SpanKind::Kernel));
        let shapes = format!("sdpa f32 1x4x1x16:1x2x{count}x16:1x2x{count}x16");
        let of_the_call = spans
            .iter()
            .filter(|span| span.name().starts_with(&shapes))
            .count();

        let explanation = compiled.prepare(&[("count", count)])?;
        ensure!(
            explanation.driver_launch_count() == Some(spans.len()),
            "{explanation}{spans:#?}"
        );
        let line = format!("{of_the_call} for launch 0: attention");
        ensure!(
            explanation.to_string().contains(&line),
            "{explanation}{spans:#?}"
        );
        counts.push(spans.len());
    }
    ensure!(
        counts[1] == counts[0] + 1,
        "only many keys need a merge: {counts:?}"
    );
    Ok(())
}
