//! Random numbers.

use anyhow::ensure;
use xpu_codegen::{DataType, Device, Graph, Inputs};
use xpu_tests::{Case, Result, cases};

use crate::support::{both_ways, fetch};

/// Key, counter and block: the known answers of Random123 for Threefry-2x32 with 20 rounds.
const KNOWN: [[u64; 3]; 3] = [
    [0, 0, 0x6b20_0159_99ba_4efe],
    [u64::MAX, u64::MAX, 0x1cb9_96fc_bb00_2be7],
    [
        0x1319_8a2e_0370_7344,
        0x243f_6a88_85a3_08d3,
        0xc492_3a9c_483d_f7a0,
    ],
];

fn the_generator_is_threefry(device: &Device) -> Result<()> {
    let [keys, counters, blocks] = [0, 1, 2].map(|column| KNOWN.map(|row| row[column] as i64));
    let graph = Graph::new();
    let [seeds, data] = ["seeds", "data"].map(|name| graph.input(name, DataType::I64, [3]));
    graph.output("blocks", seeds.fold_in(data));
    graph.output("bits", seeds.random_bits((2, graph.symbol("columns"))));
    graph.output("by_position", seeds.unsqueeze(1).fold_in(graph.arange(10)));
    let stream = device.current_stream()?;
    let (keys, counters) = (stream.upload(&keys)?, stream.upload(&counters)?);
    for compiled in both_ways(&graph, device)? {
        let inputs = Inputs::new()
            .tensor("seeds", &keys)
            .tensor("data", &counters);
        let mut outputs = compiled.run(&stream, &inputs.symbol("columns", 5))?;
        ensure!(fetch::<i64>(&mut outputs, "blocks")? == blocks);
        let by_position = fetch::<i64>(&mut outputs, "by_position")?;
        let expected = by_position
            .iter()
            .map(|block| (block ^ (block >> 32)) as u32);
        ensure!(expected.eq(fetch::<u32>(&mut outputs, "bits")?));
    }
    Ok(())
}

/// Kolmogorov and Smirnov's statistic, which a true sample takes above 1.95 once in a thousand.
fn distance(mut sample: Vec<f32>, cdf: impl Fn(f64) -> f64) -> f64 {
    sample.sort_by(f32::total_cmp);
    let count = sample.len() as f64;
    let gap = |(rank, &x): (usize, &f32)| (cdf(x.into()) - (rank as f64 + 0.5) / count).abs();
    sample.iter().enumerate().map(gap).fold(0.0, f64::max) * count.sqrt()
}

/// The normal distribution's integral up to `x`, by the midpoint rule.
fn normal_cdf(x: f64) -> f64 {
    let density = |step: u8| (-((f64::from(step) + 0.5) * x / 100.0).powi(2) / 2.0).exp();
    0.5 + (0..100).map(density).sum::<f64>() * x / 100.0 / std::f64::consts::TAU.sqrt()
}

fn each_step_draws_anew_from_the_right_distribution(device: &Device) -> Result<()> {
    const COUNT: usize = 1 << 15;
    let graph = Graph::new();
    let seed = graph.full(7, DataType::I64, ());
    let seed = seed.fold_in(graph.input("step", DataType::I32, ()));
    graph.output("uniform", seed.random_uniform([COUNT]));
    graph.output("normal", seed.fold_in(1).random_normal([COUNT]));
    let (compiled, stream) = (graph.compile(device)?, device.current_stream()?);
    let mut draws = Vec::new();
    for step in [0, 1, 0] {
        let step = stream.upload(&[step])?;
        let mut outputs = compiled.run(&stream, &Inputs::new().tensor("step", &step))?;
        let uniform = fetch::<f32>(&mut outputs, "uniform")?;
        ensure!(uniform.iter().all(|x| (0.0..1.0).contains(x)));
        ensure!(distance(uniform.clone(), |x| x) < 1.95);
        ensure!(distance(fetch(&mut outputs, "normal")?, normal_cdf) < 1.95);
        draws.push(uniform);
    }
    ensure!(draws[0] == draws[2], "a step does not repeat its numbers");
    // If two steps are independent, their sum modulo 1 is uniform too, and so is their difference.
    for sign in [1.0, -1.0] {
        let pairs = draws[0].iter().zip(&draws[1]);
        let mixed = pairs.map(|(a, b)| (a + sign * b).rem_euclid(1.0));
        ensure!(distance(mixed.collect(), |x| x) < 1.95);
    }
    Ok(())
}

pub(super) fn cases() -> Vec<Case> {
    cases![
        the_generator_is_threefry,
        each_step_draws_anew_from_the_right_distribution.large()
    ]
}
