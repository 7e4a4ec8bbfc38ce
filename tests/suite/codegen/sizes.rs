//! Graphs with quotients of symbols, and with very many symbols.

use anyhow::ensure;
use xpu_codegen::{Compiled, DataType, Device, ErrorKind, Graph, Outputs, PoolOptions, Tensor};
use xpu_tests::{Case, Result, cases};

use crate::graphs::graph;
use crate::support::{both_ways, close, fetch, random, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        pools_have_the_quotients_of_their_input,
        strided_slices_make_up_their_axis,
        a_concat_of_33_symbolic_parts.costly().slow_to_simulate(),
        a_concat_of_200_symbolic_parts.costly().large(),
        concats_of_concats_of_products.large(),
        a_hundred_symbolic_offsets.large(),
    ]
}

fn pools_have_the_quotients_of_their_input(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let (h, pool) = (graph.symbol("h"), PoolOptions::new([2]));
    let half = graph.input("x", DataType::F32, (1, 1, h)).max_pool(&pool);
    graph.output("half", half.reshape([h / 2]));
    graph.output("quarter", half.max_pool(&pool).reshape([h / 4]));
    for compiled in both_ways(&graph, device)? {
        for h in [4, 5, 6, 7, 131] {
            let x = random(h, 0);
            let mut outputs = run(&compiled, &[("h", h)], &[("x", &x)])?;
            for (name, window) in [("half", 2), ("quarter", 4)] {
                let largest = |window: &[f32]| window.iter().copied().fold(f32::MIN, f32::max);
                let expected: Vec<f32> = x.chunks_exact(window).map(largest).collect();
                close(&fetch(&mut outputs, name)?, &expected, 0.0)?;
            }
        }
        // `h / 2` and `h / 4` have values here, but a window does not fit.
        for (h, axis) in [(1, "h"), (3, "h/2")] {
            let error = run(&compiled, &[("h", h)], &[("x", &random(h, 0))]).unwrap_err();
            let message =
                format!("with h = {h}, the window spans 2, but spatial axis 0 only {axis} ");
            ensure!(error.to_string().contains(&message), "{error}");
        }
    }
    Ok(())
}

fn strided_slices_make_up_their_axis(device: &Device) -> Result<()> {
    let graph = graph(|g| {
        let n = g.symbol("n");
        let x = g.input("x", DataType::F32, [n]);
        g.concat(&[0, 1, 2].map(|start| x.slice_step(0, start, n, 3)), 0) - x
    });
    for compiled in both_ways(&graph, device)? {
        for n in [2, 3, 4, 101] {
            let x = random(n, 1);
            let dealt = (0..3).flat_map(|start| x.iter().skip(start).step_by(3));
            let expected: Vec<f32> = dealt.zip(&x).map(|(dealt, own)| dealt - own).collect();
            let mut outputs = run(&compiled, &[("n", n)], &[("x", &x)])?;
            close(&fetch(&mut outputs, "y")?, &expected, 0.0)?;
        }
    }
    Ok(())
}

/// Runs with the symbols `n0`, `n1` and so on, and the inputs `x0`, `x1` and so on.
fn run_numbered(compiled: &Compiled, symbols: &[usize], tensors: &[Vec<f32>]) -> Result<Outputs> {
    let names = |letter, count| {
        (0..count)
            .map(|i| format!("{letter}{i}"))
            .collect::<Vec<_>>()
    };
    let (n, x) = (names('n', symbols.len()), names('x', tensors.len()));
    let symbols: Vec<_> = n
        .iter()
        .map(|name| &**name)
        .zip(symbols.iter().copied())
        .collect();
    let tensors: Vec<_> = x
        .iter()
        .zip(tensors)
        .map(|(name, x)| (&**name, &**x))
        .collect();
    run(compiled, &symbols, &tensors)
}

/// Joins parts of `[2, n, 4]` along their middle axis. Some are empty.
fn concat_of(count: usize) -> Graph {
    let graph = Graph::new();
    let shape = |i| (2, graph.symbol(&format!("n{i}")), 4);
    let part = |i| graph.input(&format!("x{i}"), DataType::F32, shape(i));
    let joined = graph.concat(&(0..count).map(part).collect::<Vec<_>>(), 1);
    graph.output("y", joined * 2.0);
    graph.output("largest", joined.max(..));
    graph
}

fn check_concat(compiled: &Compiled, count: usize) -> Result<()> {
    for seed in 0..2 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let lengths: Vec<usize> = (0..count).map(|_| rng.usize(..4)).collect();
        let parts: Vec<_> = lengths.iter().map(|n| random(8 * n, rng.u64(..))).collect();
        let row = |row| {
            parts
                .iter()
                .flat_map(move |x| &x[row * x.len() / 2..][..x.len() / 2])
        };
        let expected: Vec<f32> = (0..2).flat_map(row).map(|x| x * 2.0).collect();
        let largest = expected.iter().copied().fold(f32::MIN, f32::max) / 2.0;
        let mut outputs = run_numbered(compiled, &lengths, &parts)?;
        close(&fetch(&mut outputs, "y")?, &expected, 0.0)?;
        close(&fetch(&mut outputs, "largest")?, &[largest], 0.0)?;
    }
    Ok(())
}

fn a_concat_of_33_symbolic_parts(device: &Device) -> Result<()> {
    both_ways(&concat_of(33), device)?
        .iter()
        .try_for_each(|compiled| check_concat(compiled, 33))
}

fn a_concat_of_200_symbolic_parts(device: &Device) -> Result<()> {
    check_concat(&concat_of(200).compile(device)?, 200)
}

/// Flattens 70 images of their own heights and widths, and appends them seven at a time.
fn concats_of_concats_of_products(device: &Device) -> Result<()> {
    let graph = graph(|g| {
        let image = |i: usize| {
            let [h, w] = [2 * i, 2 * i + 1].map(|i| g.symbol(&format!("n{i}")));
            g.input(&format!("x{i}"), DataType::F32, (h, w))
                .reshape([h * w])
        };
        let images: Vec<Tensor<'_>> = (0..70).map(image).collect();
        let groups = images.chunks(7).map(|group| g.concat(group, 0));
        groups
            .reduce(|all, group| g.concat(&[all, group], 0))
            .unwrap()
    });
    let mut rng = fastrand::Rng::with_seed(0);
    let sides: Vec<usize> = (0..140).map(|_| rng.usize(..5)).collect();
    let image = |sides: &[usize]| random(sides[0] * sides[1], rng.u64(..));
    let images: Vec<_> = sides.chunks(2).map(image).collect();
    let mut outputs = run_numbered(&graph.compile(device)?, &sides, &images)?;
    close(&fetch(&mut outputs, "y")?, &images.concat(), 0.0)
}

fn a_hundred_symbolic_offsets(device: &Device) -> Result<()> {
    let graph = graph(|g| {
        let x = g.input("x0", DataType::F32, [104]);
        let starts = (0..100).map(|i| g.symbol(&format!("n{i}")));
        let terms = starts.map(|start| x.slice(0, start, start + 4) * (start / 3));
        terms.reduce(|sum, term| sum + term).unwrap()
    });
    let (compiled, x) = (graph.compile(device)?, [random(104, 0)]);
    let mut starts: Vec<usize> = (0..100).map(|i| i * 37 % 101).collect();
    let term = |start: usize, i: usize| x[0][start + i] * (start / 3) as f32;
    let expected = [0, 1, 2, 3].map(|i| starts.iter().map(|&start| term(start, i)).sum::<f32>());
    close(
        &fetch(&mut run_numbered(&compiled, &starts, &x)?, "y")?,
        &expected,
        0.0,
    )?;

    // The message has the one symbol at fault, and not the other 99.
    starts[77] = 101;
    let error: xpu_codegen::Error = run_numbered(&compiled, &starts, &x)
        .unwrap_err()
        .downcast()?;
    let message = "slice: with n77 = 101, n77..n77 + 4 is not a range within axis 0, of size 104";
    ensure!(
        error.kind() == ErrorKind::InvalidInput && error.to_string().starts_with(message),
        "{error}"
    );
    Ok(())
}
