//! Loading weights without holding them twice.

use std::io;
use std::sync::Arc;

use anyhow::ensure;
use xpu_codegen::{DataType, Device, ErrorKind, Graph, Inputs, Tensor, Wrapper};
use xpu_tests::{Case, Result, cases, heap_peak};

use crate::graphs::graph;
use crate::support::{fetch, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        lazy_constants_are_held_once.large(),
        folding_holds_one_original_at_a_time.large(),
        a_failure_to_read_has_its_cause_and_line,
        a_lazy_constant_is_read_only_if_needed_and_then_let_go,
        wrappers_store_a_lazy_constant_like_any_other,
    ]
}

const MIB: usize = 1 << 20;

/// `first`, `first + 1` and so on.
fn counting(graph: &Graph, first: usize, len: usize) -> Tensor<'_> {
    graph.lazy_constant([len], move |start, elements: &mut [i32]| {
        for (element, value) in elements.iter_mut().zip(first + start..) {
            *element = value as i32;
        }
        Ok(())
    })
}

/// Compiles lookups in tables that count from 0, 1 and so on, and checks them. Returns the most
/// bytes that were held on the device, after checking those on the heap and in staging memory.
fn device_peak(device: &Device, tables: usize, len: usize, dtype: DataType) -> Result<usize> {
    device.reset_peak_stats();
    let (memory, staging) = (device.memory_stats(), device.pinned_stats());
    let (compiled, heap) = heap_peak(|| {
        let graph = Graph::new();
        let at = graph.input("at", DataType::I32, [4]);
        for table in 0..tables {
            let found = counting(&graph, table, len).cast(dtype).gather(0, at);
            graph.output(&table.to_string(), found.cast(DataType::I32));
        }
        graph.compile(device)
    });
    let staged = device.pinned_stats().requested.peak - staging.requested.current;
    let peak = device.memory_stats().requested.peak - memory.requested.current;
    ensure!(
        heap < 5 * MIB && staged <= 4 * MIB,
        "{heap} on the heap, {staged} staged"
    );

    // The first piece ends between the middle two.
    let at = [0, MIB - 1, MIB, len - 1].map(|at| at as i32);
    let stream = device.current_stream()?;
    let mut outputs = compiled?.run(&stream, &Inputs::new().tensor("at", &stream.upload(&at)?))?;
    for table in 0..tables {
        ensure!(fetch::<i32>(&mut outputs, &table.to_string())? == at.map(|at| at + table as i32));
    }
    Ok(peak)
}

fn lazy_constants_are_held_once(device: &Device) -> Result<()> {
    let len = 8 * MIB + 3;
    let peak = device_peak(device, 2, len, DataType::I32)?;
    ensure!(peak == 2 * 4 * len, "{peak}");
    Ok(())
}

fn folding_holds_one_original_at_a_time(device: &Device) -> Result<()> {
    let len = MIB + 3;
    let peak = device_peak(device, 8, len, DataType::F32)?;
    ensure!(peak == (8 + 1) * 4 * len, "{peak}");
    Ok(())
}

fn a_failure_to_read_has_its_cause_and_line(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let fail = |_, _: &mut [f32]| Err(io::Error::other("the disk is gone"));
    let (weight, line) = (graph.lazy_constant([4], fail), line!());
    graph.output("y", weight);
    let before = device.memory_stats().requested.current;
    let errors = [
        graph.compile(device).unwrap_err(),
        Wrapper::new("model").rust(&graph).unwrap_err(),
    ];
    for error in errors {
        let message = "lazy_constant: cannot read its elements: the disk is gone";
        ensure!(
            error.kind() == ErrorKind::Io && error.to_string().starts_with(message),
            "{error}"
        );
        ensure!(error.location().map(|at| at.line()) == Some(line));
    }
    ensure!(device.memory_stats().requested.current == before);

    graph.lazy_constant((graph.symbol("n"), 0), fail);
    let error = graph.check().unwrap_err().to_string();
    ensure!(
        error.starts_with("lazy_constant: shape [n, 0] depends on a symbol"),
        "{error}"
    );
    Ok(())
}

fn a_lazy_constant_is_read_only_if_needed_and_then_let_go(device: &Device) -> Result<()> {
    let source: Arc<[u8]> = [1, 2, 3].into();
    let graph = graph(|g| {
        let fail = |_, _: &mut [u8]| Err(io::Error::other("was read"));
        let (_unused, empty) = (g.lazy_constant([4], fail), g.lazy_constant([0], fail));
        let source = source.clone();
        let used = g.lazy_constant([3], move |start, elements| {
            elements.copy_from_slice(&source[start..][..elements.len()]);
            Ok(())
        });
        g.concat(&[used, empty], 0)
    });
    let compiled = graph.compile(device)?;
    drop(graph);
    ensure!(Arc::strong_count(&source) == 1);
    ensure!(fetch::<u8>(&mut run(&compiled, &[], &[])?, "y")? == *source);
    Ok(())
}

fn wrappers_store_a_lazy_constant_like_any_other(_: &Device) -> Result<()> {
    let values: Vec<i32> = (0..MIB as i32 + 3).collect();
    let lazy = graph(|g| counting(g, 0, values.len()));
    let eager = graph(|g| g.constant(&values, [values.len()]));
    for generate in [Wrapper::rust, Wrapper::cpp, Wrapper::python] {
        let wrapper = Wrapper::new("model");
        ensure!(
            generate(&wrapper, &lazy)?
                .files()
                .eq(generate(&wrapper, &eager)?.files())
        );
        let error = generate(&wrapper, &graph(|g| counting(g, 0, 1 << 48))).unwrap_err();
        ensure!(error.kind() == ErrorKind::TooLarge, "{error}");
    }
    Ok(())
}
