//! States, updates in place, and outputs into the caller's buffers.

use anyhow::ensure;
use xpu_codegen::{Compiled, DataType, Destinations, Device, DeviceTensor, Graph, Inputs};
use xpu_tests::{Case, Result, cases};

use crate::support::{both_ways, fetch, run};

const F32: DataType = DataType::F32;

fn counting(len: usize, from: f32) -> Vec<f32> {
    (0..len).map(|position| from + position as f32).collect()
}

fn a_scatter_writes_only_what_is_in_range_and_the_last_of_equals(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let (slots, tokens) = (graph.symbol("slots"), graph.symbol("tokens"));
    let cache = graph.state("cache", F32, (slots, 8));
    let indices = graph.input("indices", DataType::I64, [tokens]);
    let rows = graph.input("rows", F32, (tokens, 8));
    let written = cache.scatter(0, indices, rows * 2.0);
    graph.update(cache, written);
    graph.output("sums", written.sum(1));

    let stream = device.current_stream()?;
    let many: Vec<i64> = (0..300).map(|position| position * 7 % 11 - 2).collect();
    let lists: [&[i64]; 4] = [&[3], &[], &[1, -1, 5, 1, i64::MAX, 1 << 32, 4, 1], &many];
    for compiled in both_ways(&graph, device)? {
        for (slots, list) in lists
            .map(|list| (5, list))
            .into_iter()
            .chain([(0, lists[2])])
        {
            let (mut expected, rows) = (counting(slots * 8, -100.0), counting(list.len() * 8, 0.0));
            let mut cache = stream.upload(&expected)?;
            for (&slot, row) in list.iter().zip(rows.chunks(8)) {
                let place = usize::try_from(slot)
                    .ok()
                    .and_then(|slot| expected.chunks_mut(8).nth(slot));
                place
                    .into_iter()
                    .flatten()
                    .zip(row)
                    .for_each(|(to, from)| *to = from * 2.0);
            }
            let (indices, rows) = (stream.upload(list)?, stream.upload(&rows)?);
            let inputs = Inputs::new()
                .symbol("slots", slots)
                .symbol("tokens", list.len());
            let inputs = inputs.tensor("indices", &indices).tensor("rows", &rows);
            let mut outputs = compiled.run_into(
                &stream,
                &inputs,
                &mut Destinations::new().tensor("cache", &mut cache),
            )?;
            assert_eq!(stream.download(&cache)?, expected);
            let sums: Vec<f32> = expected.chunks(8).map(|row| row.iter().sum()).collect();
            assert_eq!(fetch::<f32>(&mut outputs, "sums")?, sums);
        }
    }
    Ok(())
}

fn every_version_of_a_state_keeps_its_value(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| graph.state(name, F32, [4]));
    let before = c * 10.0;
    let shifted = c.with_slice(0, graph.symbol("start"), c.slice(0, 0, 3));
    let marked = shifted.with_slice(0, 0, graph.full(-1.0, F32, [1]));
    graph.update(a, b);
    graph.update(b, a + b);
    graph.update(c, marked);
    graph.output("mixed", before + c + shifted * 100.0);
    graph.output("marked", marked);
    // This one is not the state's, so it must not reach the state's buffer.
    graph.output("branch", shifted.with_slice(0, 3, a.slice(0, 0, 1)));

    let stream = device.current_stream()?;
    for compiled in both_ways(&graph, device)? {
        let [a, b, c] = [10.0, 20.0, 1.0].map(|from| stream.upload(&counting(4, from)));
        let (mut a, mut b, mut c) = (a?, b?, c?);
        let mut states = Destinations::new()
            .tensor("c", &mut c)
            .tensor("a", &mut a)
            .tensor("b", &mut b);
        let past_the_end =
            compiled.run_into(&stream, &Inputs::new().symbol("start", 2), &mut states);
        assert!(past_the_end.is_err_and(|error| error.to_string().contains("is not a range")));
        let mut outputs =
            compiled.run_into(&stream, &Inputs::new().symbol("start", 1), &mut states)?;
        assert_eq!(stream.download(&a)?, counting(4, 20.0));
        assert_eq!(stream.download(&b)?, [30.0, 32.0, 34.0, 36.0]);
        assert_eq!(stream.download(&c)?, [-1.0, 1.0, 2.0, 3.0]);
        assert_eq!(
            fetch::<f32>(&mut outputs, "mixed")?,
            [111.0, 122.0, 233.0, 344.0]
        );
        assert_eq!(fetch::<f32>(&mut outputs, "marked")?, [-1.0, 1.0, 2.0, 3.0]);
        assert_eq!(fetch::<f32>(&mut outputs, "branch")?, [1.0, 1.0, 2.0, 10.0]);
    }
    Ok(())
}

/// Such a kernel is tiled, as a transpose is.
fn a_scatter_may_run_along_an_axis_of_one(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let indices: Vec<i32> = (0..36).map(|position| position % 5 - 2).collect();
    let (values, indices) = (
        graph.input("values", F32, [8, 36]),
        graph.constant(&indices, [36]),
    );
    graph.output(
        "y",
        graph.full(0.0, F32, [8, 1]).scatter(1, indices, values),
    );
    let mut outputs = run(
        &graph.compile(device)?,
        &[],
        &[("values", &counting(8 * 36, 0.0))],
    )?;
    let expected: Vec<f32> = (0..8).map(|row| (36 * row + 32) as f32).collect();
    assert_eq!(fetch::<f32>(&mut outputs, "y")?, expected);
    Ok(())
}

fn a_small_update_shares_the_launch_of_rows_like_its_own(device: &Device) -> Result<()> {
    for key_heads in [1, 3] {
        let graph = Graph::new();
        let (queries, keys) = (
            graph.input("q", F32, [6, 64]),
            graph.input("k", F32, [1, key_heads, 64]),
        );
        let cache = graph.state("cache", F32, [2, key_heads, 64]);
        let slot = graph.input("slot", DataType::I32, [1]);
        let y = queries - queries.max_keepdim(-1);
        graph.update(cache, cache.scatter(0, slot, keys - keys.min_keepdim(-1)));
        graph.output("y", y);

        let stream = device.current_stream()?;
        let (q, k) = (
            stream.upload(&counting(6 * 64, 0.0))?,
            stream.upload(&counting(key_heads * 64, 5.0))?,
        );
        let slot = stream.upload(&[1])?;
        let inputs = Inputs::new()
            .tensor("q", &q)
            .tensor("k", &k)
            .tensor("slot", &slot);
        for compiled in both_ways(&graph, device)? {
            assert_eq!(compiled.launch_count(), 1);
            let mut cache = stream.zeros::<f32>(2 * key_heads * 64)?;
            let mut outputs = compiled.run_into(
                &stream,
                &inputs,
                &mut Destinations::new().tensor("cache", &mut cache),
            )?;
            assert_eq!(
                fetch::<f32>(&mut outputs, "y")?,
                counting(64, -63.0).repeat(6)
            );
            let expected = [
                vec![0.0; key_heads * 64],
                counting(64, 0.0).repeat(key_heads),
            ];
            assert_eq!(stream.download(&cache)?, expected.concat());
        }
    }
    Ok(())
}

/// Adds `x` to the state `total`, and gives `2 * x` as `y`.
fn accumulator(device: &Device) -> Result<Compiled> {
    let graph = Graph::new();
    let (x, total) = (
        graph.input("x", F32, [2, 4]),
        graph.state("total", F32, [2, 4]),
    );
    graph.update(total, total + x);
    graph.output("y", x * 2.0);
    Ok(graph.compile(device)?)
}

fn destinations_may_lie_anywhere_and_be_replayed(device: &Device) -> Result<()> {
    let (compiled, stream) = (accumulator(device)?, device.current_stream()?);
    let x = DeviceTensor::from_slice(&stream, &counting(8, 1.0), &[2, 4])?;
    let inputs = Inputs::new().device_tensor("x", &x);
    // Neither starts on a vector, and their neighbours must stay as they are.
    let mut memory = stream.zeros::<f32>(19)?;
    let (mut low, mut high) = memory.split_at_mut(9)?;
    let mut destinations = Destinations::new()
        .tensor("total", low.slice_mut(1..)?)
        .tensor("y", high.slice_mut(1..9)?);
    let (captured, mut outputs) =
        stream.capture(|| compiled.run_into(&stream, &inputs, &mut destinations))?;
    captured.replay()?;
    captured.replay()?;
    let times = |factor: f32| counting(8, 1.0).into_iter().map(move |x| x * factor);
    let expected: Vec<f32> = ([0.0].into_iter().chain(times(3.0)).chain([0.0]))
        .chain(times(2.0))
        .chain([0.0])
        .collect();
    assert_eq!(stream.download(&memory)?, expected);
    assert!(
        outputs
            .take::<f32>("y")
            .is_err_and(|error| error.to_string().contains("destination"))
    );

    let mut total = DeviceTensor::zeros(&stream, F32, &[2, 4])?;
    let mut destinations = Destinations::new().device_tensor("total", &mut total);
    let y = compiled
        .run_into(&stream, &inputs, &mut destinations)?
        .take_device_tensor("y")?;
    assert_eq!((y.data_type(), y.shape()), (F32, &[2, 4][..]));
    assert_eq!(y.to_vec::<f32>(&stream)?, times(2.0).collect::<Vec<_>>());
    assert_eq!(total.to_vec::<f32>(&stream)?, counting(8, 1.0));
    Ok(())
}

fn a_wrong_destination_is_named_and_nothing_changes(device: &Device) -> Result<()> {
    let (compiled, stream) = (accumulator(device)?, device.current_stream()?);
    let x = stream.upload(&counting(8, 1.0))?;
    let inputs = Inputs::new().tensor("x", &x);
    let refuses = |reason: &str, mut destinations: Destinations<'_>| {
        let message = compiled
            .run_into(&stream, &inputs, &mut destinations)
            .err()
            .map(|error| error.to_string());
        ensure!(
            message.as_ref().is_some_and(|text| text.contains(reason)),
            "{message:?}"
        );
        Ok(())
    };
    let (mut total, mut other, mut integers) = (
        stream.zeros::<f32>(8)?,
        stream.zeros::<f32>(8)?,
        stream.zeros::<i32>(8)?,
    );
    let mut flat = DeviceTensor::zeros(&stream, F32, &[8])?;
    refuses(
        "state \"total\" was not given",
        Destinations::new().tensor("y", &mut other),
    )?;
    refuses(
        "no state or output \"x\"",
        Destinations::new()
            .tensor("total", &mut total)
            .tensor("x", &mut other),
    )?;
    refuses(
        "given more than once",
        Destinations::new()
            .tensor("total", &mut total)
            .tensor("total", &mut other),
    )?;
    refuses(
        "needs a buffer of f32, not of i32",
        Destinations::new().tensor("total", &mut integers),
    )?;
    refuses(
        "has shape [2, 4], not [8]",
        Destinations::new().device_tensor("total", &mut flat),
    )?;
    refuses(
        "needs 8 elements, not 7",
        Destinations::new()
            .tensor("total", &mut total)
            .tensor("y", other.slice_mut(1..)?),
    )?;
    assert_eq!(stream.download(&total)?, [0.0; 8]);
    assert!(DeviceTensor::from_slice(&stream, &[1u8; 5], &[2, 3]).is_err());
    assert!(DeviceTensor::zeros(&stream, F32, &[usize::MAX, 2]).is_err());
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_scatter_writes_only_what_is_in_range_and_the_last_of_equals,
        every_version_of_a_state_keeps_its_value,
        a_scatter_may_run_along_an_axis_of_one,
        a_small_update_shares_the_launch_of_rows_like_its_own,
        destinations_may_lie_anywhere_and_be_replayed,
        a_wrong_destination_is_named_and_nothing_changes,
    ]
}
