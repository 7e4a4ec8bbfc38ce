//! What a run accepts, allocates and shares.

use std::sync::Arc;

use anyhow::ensure;
use xpu_codegen::{CompileOptions, Compiled, DataType, Device, ErrorKind, Graph, Inputs, Schedule};
use xpu_core::{MemoryKind, Priority};
use xpu_tests::{Case, Result, cases};

use crate::graphs::graph;
use crate::support::{both_ways, close, fetch, random, run};

fn a_long_row_is_searched_in_pieces_for_its_first_extreme(device: &Device) -> Result<()> {
    const LENGTH: usize = 133_001;
    let graph = Graph::new();
    graph.output("y", graph.input("x", DataType::F32, [4, LENGTH]).argmax(1));
    let mut x = vec![f32::NEG_INFINITY; 4 * LENGTH];
    let rows = [
        [(132_999, 1.0), (133_000, 2.0)],
        [(5_000, 7.0), (1_500, 7.0)],
        [(9, f32::INFINITY), (20_000, f32::NAN)],
    ];
    for (row, elements) in x.chunks_mut(LENGTH).zip(rows) {
        elements
            .into_iter()
            .for_each(|(position, value)| row[position] = value);
    }
    for compiled in both_ways(&graph, device)? {
        assert_eq!(compiled.launch_count(), 2);
        let mut outputs = run(&compiled, &[], &[("x", &x)])?;
        assert_eq!(
            fetch::<i64>(&mut outputs, "y")?,
            [133_000, 1_500, 20_000, 0]
        );
    }
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_long_row_is_searched_in_pieces_for_its_first_extreme.large(),
        bad_inputs_are_named.slow_to_simulate(),
        a_view_at_element_one_gives_the_same_result,
        a_run_allocates_only_its_outputs,
        a_run_can_be_captured,
        // Oclgrind aborts when two queues run kernels at once.
        threads_share_a_compiled_graph.large(),
        weights_are_shared_and_folded_once,
        another_device_is_refused.needs("two devices", |_| Device::count() > 1),
    ]
}

/// `x` minus the sums of its first four rows' columns: two kernels, with scratch memory between.
fn centred(device: &Device) -> Result<Compiled> {
    let graph = graph(|g| {
        let x = g.input("x", DataType::F32, (g.symbol("rows"), 8));
        x - x.slice(0, 0, 4).sum(0)
    });
    Ok(graph.compile_with(device, &CompileOptions::new().schedule(Schedule::Gpu))?)
}

fn check_centred(got: &[f32], x: &[f32]) -> Result<()> {
    let centre =
        |(i, value): (usize, &f32)| value - (0..4).map(|row| x[row * 8 + i % 8]).sum::<f32>();
    close(
        got,
        &x.iter().enumerate().map(centre).collect::<Vec<_>>(),
        1e-5,
    )
}

fn bad_inputs_are_named(device: &Device) -> Result<()> {
    let (compiled, stream) = (centred(device)?, device.current_stream()?);
    let (x, integers) = (stream.zeros::<f32>(32)?, stream.zeros::<i32>(32)?);
    let rows = |rows| Inputs::new().symbol("rows", rows);
    for (inputs, message) in [
        (
            Inputs::new().tensor("x", &x),
            "symbol \"rows\" was not given",
        ),
        (rows(4), "input \"x\" was not given"),
        (
            rows(4).tensor("X", &x),
            "the graph has no input \"X\"; it has [\"x\"]",
        ),
        (
            rows(4).tensor("x", &x).tensor("x", &x),
            "input \"x\" was given more than once",
        ),
        (
            rows(4).tensor("x", &integers),
            "input \"x\" needs a buffer of f32, not of i32",
        ),
        (
            rows(5).tensor("x", &x),
            "input \"x\" has shape [5, 8] and needs 40 elements, not 32",
        ),
        (
            rows(3).tensor("x", &x),
            "slice: with rows = 3, 0..4 is not a range within axis 0, of size rows (at ",
        ),
        (
            rows(usize::MAX).tensor("x", &x),
            "with rows = 18446744073709551615, a size is past",
        ),
        (
            rows(1 << 46).tensor("x", &x),
            "with rows = 70368744177664, a size is past",
        ),
    ] {
        let error = compiled.run(&stream, &inputs).unwrap_err().to_string();
        ensure!(error.starts_with(message), "{error}");
    }
    let mut outputs = compiled.run(&stream, &rows(4).tensor("x", &x))?;
    ensure!(outputs.take::<f32>("z").is_err() && outputs.take::<u8>("y").is_err());
    ensure!(outputs.take::<f32>("y")?.len() == 32 && outputs.take::<f32>("y").is_err());
    Ok(())
}

fn a_view_at_element_one_gives_the_same_result(device: &Device) -> Result<()> {
    let (compiled, stream, x) = (centred(device)?, device.current_stream()?, random(41, 0));
    for &kind in device
        .memory_kinds()
        .iter()
        .filter(|&&kind| kind != MemoryKind::Host)
    {
        let buffer = stream.upload_in(kind, &x)?;
        let mut outputs = compiled.run(
            &stream,
            &Inputs::new()
                .symbol("rows", 5)
                .tensor("x", buffer.slice(1..)?),
        )?;
        check_centred(&fetch(&mut outputs, "y")?, &x[1..])?;
    }
    Ok(())
}

fn a_run_allocates_only_its_outputs(device: &Device) -> Result<()> {
    let (compiled, stream) = (centred(device)?, device.current_stream()?);
    let x = stream.zeros::<f32>(8 * 64)?;
    let inputs = Inputs::new().symbol("rows", 64).tensor("x", &x);
    compiled.run(&stream, &inputs)?;
    device.reset_peak_stats();
    let before = device.memory_stats().requested.current;
    compiled.run(&stream, &inputs)?;
    ensure!(
        compiled.launch_count() == 2
            && device.memory_stats().requested.peak - before == x.size_in_bytes()
    );
    Ok(())
}

fn a_run_can_be_captured(device: &Device) -> Result<()> {
    let (compiled, stream) = (centred(device)?, device.current_stream()?);
    let mut x = stream.zeros::<f32>(40)?;
    let (captured, mut outputs) = stream
        .capture(|| compiled.run(&stream, &Inputs::new().symbol("rows", 5).tensor("x", &x)))?;
    drop(compiled);
    let data = random(40, 1);
    stream.write(&data, &mut x)?;
    captured.replay()?;
    check_centred(&fetch(&mut outputs, "y")?, &data)
}

fn threads_share_a_compiled_graph(device: &Device) -> Result<()> {
    let compiled = centred(device)?;
    let streams = [
        device.stream(Priority::Normal)?,
        device.stream(Priority::Normal)?,
    ];
    let work = |thread: usize| {
        let stream = &streams[thread % 2];
        (4..12).try_for_each(|rows| {
            let data = random(rows * 8, thread as u64);
            let x = stream.upload(&data)?;
            let mut outputs =
                compiled.run(stream, &Inputs::new().symbol("rows", rows).tensor("x", &x))?;
            check_centred(&stream.download(&outputs.take("y")?)?, &data)
        })
    };
    std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || work(thread)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })?;
    ensure!(compiled.program_count() == 1);
    Ok(())
}

fn weights_are_shared_and_folded_once(device: &Device) -> Result<()> {
    let weight = Arc::new(device.current_stream()?.upload(&[1.0f32, 4.0])?);
    let graph = graph(|g| {
        let both = g.concat(
            &[
                g.weight(weight.clone(), [2]),
                g.constant(&[9.0f32, 16.0], [2]),
            ],
            0,
        );
        both.sqrt() * g.input("x", DataType::F32, ())
    });
    let compiled = graph.compile(device)?;
    drop(graph);
    ensure!(
        compiled.launch_count() == 1 && Arc::strong_count(&weight) == 1,
        "{}",
        compiled.explain()
    );
    close(
        &fetch(&mut run(&compiled, &[], &[("x", &[2.0])])?, "y")?,
        &[2.0, 4.0, 6.0, 8.0],
        1e-6,
    )
}

fn another_device_is_refused(device: &Device) -> Result<()> {
    let other = Device::all()?
        .into_iter()
        .find(|other| other != device)
        .unwrap();
    let (compiled, own, foreign) = (
        centred(device)?,
        device.current_stream()?,
        other.current_stream()?,
    );
    for (stream, home) in [(&own, &foreign), (&foreign, &own)] {
        let x = home.zeros::<f32>(32)?;
        let error = compiled
            .run(stream, &Inputs::new().symbol("rows", 4).tensor("x", &x))
            .unwrap_err();
        ensure!(
            error.kind() == ErrorKind::InvalidInput
                && error.to_string().contains("was compiled for")
        );
    }
    let weight = foreign.zeros::<f32>(1)?;
    ensure!(
        graph(|g| g.weight(weight, ()))
            .compile(device)
            .unwrap_err()
            .to_string()
            .contains("a weight is on")
    );
    Ok(())
}
