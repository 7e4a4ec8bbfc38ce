//! The documented accuracy, on the data that is hardest for it.

use anyhow::{Context, ensure};
use xpu_codegen::{DataType::F32, Device, Dim, Graph, Tensor};
use xpu_tests::{Case, Result, cases, hard_quotients};

use crate::graphs::graph;
use crate::support::{both_ways, close, fetch, random, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_mean_of_tens_of_millions_of_ones_is_one.costly().large(),
        long_sums_of_like_values_along_any_axis.costly().large(),
        infinities_pass_through_a_long_sum,
        a_constant_row_normalises_to_zero.costly(),
        a_small_spread_about_a_large_mean_normalises
            .costly()
            .large(),
        quotients_and_roots_are_exact,
        a_huge_lane_leaves_its_neighbours_alone,
    ]
}

/// The documented error of a sum, relative to the magnitudes of its terms.
const SUM_ERROR: f32 = 1e-5;

/// Runs `formula` on `x` under both schedules, with `shape[axis]` fixed and then symbolic.
fn each_way(
    device: &Device,
    (shape, axis): (&[usize], usize),
    x: &[f32],
    formula: impl for<'g> Fn(Tensor<'g>) -> Tensor<'g>,
    check: impl Fn(&[f32]) -> Result<()>,
) -> Result<()> {
    for symbols in [&[][..], &[("n", shape[axis])]] {
        let graph = Graph::new();
        let mut dims: Vec<Dim<'_>> = shape.iter().map(|&size| size.into()).collect();
        symbols.iter().for_each(|_| dims[axis] = graph.symbol("n"));
        graph.output("y", formula(graph.input("x", F32, dims)));
        for (way, compiled) in both_ways(&graph, device)?.iter().enumerate() {
            let y = fetch(&mut run(compiled, symbols, &[("x", x)])?, "y")?;
            check(&y).with_context(|| format!("{shape:?}, symbols {symbols:?}, way {way}"))?;
        }
    }
    Ok(())
}

fn a_mean_of_tens_of_millions_of_ones_is_one(device: &Device) -> Result<()> {
    let shape = [1 << 25, 2];
    let is_one = |y: &[f32]| close(y, &[1.0; 2], 0.0);
    let ones = vec![1.0; shape.iter().product()];
    each_way(device, (&shape, 0), &ones, |x| x.mean(0), is_one)
}

fn long_sums_of_like_values_along_any_axis(device: &Device) -> Result<()> {
    let cases: [(&[usize], usize); 4] = [
        (&[1_000_000, 16], 0),
        (&[16_000_001], 0),
        (&[3, 1_000_003], 1),
        (&[2, 300_000, 5], 1),
    ];
    for (shape, axis) in cases {
        let x = vec![0.1; shape.iter().product()];
        let is_a_tenth = |y: &[f32]| {
            let expected = vec![0.1; x.len() / shape[axis]];
            close(y, &expected, 0.1 * SUM_ERROR)
        };
        let at = (shape, axis);
        each_way(
            device,
            at,
            &x,
            |x| x.mean_keepdim(axis as isize),
            is_a_tenth,
        )?;
    }
    Ok(())
}

/// Compensation subtracts one partial sum from the next, which is NaN if both are infinite.
fn infinities_pass_through_a_long_sum(device: &Device) -> Result<()> {
    const INF: f32 = f32::INFINITY;
    let mut x = vec![1.0; 4 * 4001];
    (x[0], x[1], x[2], x[4 * 3000 + 2]) = (INF, -INF, INF, -INF);
    let check = |y: &[f32]| close(y, &[INF, -INF, f32::NAN, 4001.0], 0.0);
    each_way(device, (&[4001, 4], 0), &x, |x| x.sum(0), check)
}

fn a_constant_row_normalises_to_zero(device: &Device) -> Result<()> {
    let values = [1e15, 100.1, -7e30, f32::MAX, f32::MIN, 1e-30, 0.0];
    let is_zero = |y: &[f32]| close(y, &vec![0.0; y.len()], 0.0);
    for length in [5, 4096] {
        let rows: Vec<f32> = values.iter().flat_map(|&x| vec![x; length]).collect();
        let at = (&[values.len(), length][..], 1);
        each_way(device, at, &rows, |x| x.layer_norm(1.0, 0.0, 1e-5), is_zero)?;
    }
    // The same rows, lying across memory.
    let at = (&[77, 8][..], 0);
    let columns = [&values[..], &[3.3]].concat().repeat(77);
    each_way(device, at, &columns, columns_normalised, is_zero)
}

fn columns_normalised(x: Tensor<'_>) -> Tensor<'_> {
    x.transpose(0, 1).layer_norm(1.0, 0.0, 1e-5).transpose(0, 1)
}

fn a_small_spread_about_a_large_mean_normalises(device: &Device) -> Result<()> {
    // The longer rows are split among launches.
    for length in [1000, 600_001] {
        let noise = random(length, 7);
        let mut rows: Vec<Vec<f32>> = [(1e4, 0.01), (-1e15, 2e8), (0.0, 1.0), (1e9, 0.0)]
            .map(|(mean, spread)| noise.iter().map(|x| mean + spread * x).collect())
            .into();
        // The first element is the farthest from the mean: by far, and by the least that it can be.
        (rows[2][0], rows[3][0]) = (1e7, 1e9f32.next_up());
        let normalise = |row: &Vec<f32>| {
            let count = length as f64;
            let from_first = || row.iter().map(|&x| f64::from(x) - f64::from(row[0]));
            let mean = from_first().sum::<f64>() / count;
            let variance = from_first().map(|x| (x - mean).powi(2)).sum::<f64>() / count;
            let normalised = from_first().map(|x| (x - mean) / (variance + 1e-5).sqrt());
            normalised.map(|y| y as f32).collect::<Vec<_>>()
        };
        let expected: Vec<f32> = rows.iter().flat_map(normalise).collect();
        each_way(
            device,
            (&[rows.len(), length], 1),
            &rows.concat(),
            |x| x.layer_norm(1.0, 0.0, 1e-5),
            |y| close(y, &expected, SUM_ERROR),
        )?;
    }
    Ok(())
}

fn quotients_and_roots_are_exact(device: &Device) -> Result<()> {
    let [a, b] = hard_quotients();
    let graph = graph(|g| {
        let [a, b] = ["a", "b"].map(|name| g.input(name, F32, [a.len()]));
        g.concat(&[a / b, (a / b).ceil(), a / 15.0, a.sqrt()], 0)
    });
    let formulas: [fn(f32, f32) -> f32; 4] = [
        |a, b| a / b,
        |a, b| (a / b).ceil(),
        |a, _| a / 15.0,
        |a, _| a.sqrt(),
    ];
    let apply = |formula: fn(f32, f32) -> f32| a.iter().zip(&b).map(move |(&a, &b)| formula(a, b));
    let expected: Vec<f32> = formulas.into_iter().flat_map(apply).collect();
    for compiled in both_ways(&graph, device)? {
        let y = fetch(&mut run(&compiled, &[], &[("a", &a), ("b", &b)])?, "y")?;
        close(&y, &expected, 0.0)?;
    }
    Ok(())
}

/// A maths library takes another path for a huge argument, and must take it for that lane alone.
fn a_huge_lane_leaves_its_neighbours_alone(device: &Device) -> Result<()> {
    type Function = (&'static str, fn(Tensor<'_>) -> Tensor<'_>, fn(f64) -> f64);
    let functions: [Function; 8] = [
        ("sin", |x| x.sin(), f64::sin),
        ("cos", |x| x.cos(), f64::cos),
        ("exp", |x| x.exp(), f64::exp),
        ("log", |x| x.log(), f64::ln),
        ("tanh", |x| x.tanh(), f64::tanh),
        ("rsqrt", |x| x.rsqrt(), |x| 1.0 / x.sqrt()),
        ("pow", |x| x.pow(0.75), |x| x.powf(0.75)),
        ("rem", |x| x % 0.75, |x| x % 0.75),
    ];
    let small = [0.001, 1e-20, 0.5, 3.0];
    let huge = [1e30, 1e7, f32::MAX, f32::INFINITY, f32::NAN, -1e30];
    let x: Vec<f32> = huge
        .iter()
        .flat_map(|&huge| small.map(|small| [small, huge]).concat().repeat(2))
        .collect();
    let graph = Graph::new();
    let input = graph.input("x", F32, [x.len()]);
    for (name, function, _) in functions {
        graph.output(name, function(input));
    }
    for compiled in both_ways(&graph, device)? {
        let mut outputs = run(&compiled, &[], &[("x", &x)])?;
        for (name, _, exact) in functions {
            for (&x, y) in x.iter().zip(fetch::<f32>(&mut outputs, name)?) {
                let exact = exact(x.into()) as f32;
                let is_near = (y - exact).abs() <= 16.0 * f32::EPSILON * exact.abs();
                let is_right = y == exact || is_near || (y.is_nan() && exact.is_nan());
                ensure!(is_right, "{name} of {x} is {exact}, not {y}");
            }
        }
    }
    Ok(())
}
