//! The most memory that a run takes, and that it still gives the right result.

use anyhow::ensure;
use xpu_codegen::{DataType, Device, Dim, Graph, Inputs, Tensor};
use xpu_tests::{Case, Result, cases};

use crate::graphs::graph;
use crate::support::{close, fetch, random};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        small_results_do_not_pin_large_temporaries.large(),
        tensors_of_unrelated_symbols_share_memory.large(),
    ]
}

/// Runs a graph whose one input is `x`. Returns its output `y`, and the most bytes that were
/// allocated besides those two and the constants.
fn measure(
    device: &Device,
    graph: &Graph,
    symbols: &[(&str, usize)],
    x: &[f32],
) -> Result<(Vec<f32>, usize)> {
    let (compiled, stream) = (graph.compile(device)?, device.current_stream()?);
    let x = stream.upload(x)?;
    let inputs = (symbols.iter()).fold(Inputs::new().tensor("x", &x), |inputs, &(name, value)| {
        inputs.symbol(name, value)
    });
    device.reset_peak_stats();
    let before = device.memory_stats().requested.current;
    let mut outputs = compiled.run(&stream, &inputs)?;
    let peak = device.memory_stats().requested.peak - before;
    let y = fetch::<f32>(&mut outputs, "y")?;
    let scratch = peak - size_of_val(&y[..]);
    Ok((y, scratch))
}

/// Measures a graph whose size `n` is a number, and then a symbol.
fn fixed_and_symbolic(
    device: &Device,
    (n, x): (usize, &[f32]),
    write: impl for<'g> Fn(&'g Graph, Dim<'g>) -> Tensor<'g>,
) -> Result<[(Vec<f32>, usize); 2]> {
    let (fixed, symbolic) = (
        graph(|g| write(g, n.into())),
        graph(|g| write(g, g.symbol("n"))),
    );
    Ok([
        measure(device, &fixed, &[], x)?,
        measure(device, &symbolic, &[("n", n)], x)?,
    ])
}

/// A matrix whose elements all have this value.
fn uniform(graph: &Graph, value: f32, [rows, columns]: [usize; 2]) -> Tensor<'_> {
    graph.constant(&vec![value; rows * columns], [rows, columns])
}

fn small_results_do_not_pin_large_temporaries(device: &Device) -> Result<()> {
    const BRANCHES: usize = 64;
    let (rows, wide) = (256, 1024);
    let x = random(BRANCHES * rows, 1);
    let runs = fixed_and_symbolic(device, (rows, &x), |g, rows| {
        let x = g.input("x", DataType::F32, (BRANCHES, rows, 1));
        let [w1, w2, w3] = [[1, wide], [wide, 2], [2, 1]].map(|shape| uniform(g, 0.5, shape));
        let branch = |i| x.slice(0, i, i + 1).matmul(w1).relu().matmul(w2).matmul(w3);
        g.concat(&(0..BRANCHES).map(branch).collect::<Vec<_>>(), 0)
    })?;
    let expected: Vec<f32> = x.iter().map(|x| x.max(0.0) * 256.0).collect();
    let live = 4 * rows * (wide + 2 + BRANCHES);
    for (y, scratch) in runs {
        close(&y, &expected, 1e-4)?;
        ensure!(2 * scratch <= 3 * live, "{scratch} bytes for {live}");
    }
    Ok(())
}

/// First one tensor of `a` rows is alive, and later sixteen of `b` rows.
fn tensors_of_unrelated_symbols_share_memory(device: &Device) -> Result<()> {
    let graph = graph(|g| {
        let (x, w) = (
            g.input("x", DataType::F32, [1, 1]),
            uniform(g, 1.0, [1, 64]),
        );
        let largest = x.expand((g.symbol("a"), 1)).matmul(w).max(1).max(0);
        let part = |i| (largest + i as f32).expand((g.symbol("b"), 1)).matmul(w);
        let parts: Vec<_> = (0..16).map(part).collect();
        g.concat(&parts, 1).max(1)
    });
    for (a, b) in [(4096, 256), (4096, 1), (1, 256), (1000, 100)] {
        let (y, scratch) = measure(device, &graph, &[("a", a), ("b", b)], &[2.0])?;
        assert_eq!(y, vec![17.0; b]);
        let live = 256 * a.max(16 * b);
        ensure!(2 * scratch <= 3 * live, "{scratch} bytes for {live}");
    }
    Ok(())
}
