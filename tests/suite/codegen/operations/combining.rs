//! Products, scans, and look-ups and scatters on several axes.

use anyhow::ensure;
use xpu_codegen::DataType::{Bool, F16, F32, I8, I32, I64, U8, U32};
use xpu_codegen::{Combine, DataType, Device, Graph, Inputs, Outputs};
use xpu_tests::{Case, Result, cases};

use super::refusals::expect_refusals;
use crate::support::{both_ways, close, fetch, random, run};

/// Runs a graph whose inputs are all `I64`.
fn run_on_longs(
    graph: &Graph,
    device: &Device,
    symbols: &[(&str, usize)],
    tensors: &[(&str, &[i64])],
) -> Result<Outputs> {
    let stream = device.current_stream()?;
    let mut buffers = Vec::new();
    for &(name, values) in tensors {
        buffers.push((name, stream.upload(values)?));
    }
    let mut inputs = Inputs::new();
    for &(name, value) in symbols {
        inputs = inputs.symbol(name, value);
    }
    for (name, buffer) in &buffers {
        inputs = inputs.tensor(name, buffer);
    }
    Ok(graph.compile(device)?.run(&stream, &inputs)?)
}

/// What is left of `x` in an integer type.
fn wrapped(x: i64, dtype: DataType) -> i64 {
    match dtype {
        I8 => (x as i8).into(),
        U8 => (x as u8).into(),
        I32 => (x as i32).into(),
        U32 => (x as u32).into(),
        _ => x,
    }
}

fn combined(combine: Combine, a: i64, b: i64) -> i64 {
    match combine {
        Combine::Add => a.wrapping_add(b),
        Combine::Multiply => a.wrapping_mul(b),
        Combine::Min => a.min(b),
        Combine::Max => a.max(b),
        _ => b,
    }
}

/// Mostly odd, so that a long product does not become 0, and with few different upper halves, so that
/// the lower ones decide an order.
fn longs(count: usize, seed: u64) -> Vec<i64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let long = |_| {
        let bits = (rng.i64(-3..3) << 32) + i64::from(rng.u32(..));
        bits | i64::from(rng.u32(..10) > 0)
    };
    (0..count).map(long).collect()
}

fn products_of_floats_round_once(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let x = graph.input("x", F32, (3, graph.symbol("length")));
    graph.output("rows", x.prod(1));
    graph.output("columns", x.prod_keepdim(0));
    graph.output("all", x.prod(..));
    // 300 squared is past the largest `f16`.
    let halves = graph.input("halves", F32, [3]).cast(F16);
    graph.output("half", halves.prod(0).cast(F32));
    let product = |factors: &[f32]| factors.iter().map(|&x| f64::from(x)).product::<f64>() as f32;
    for compiled in both_ways(&graph, device)? {
        for length in [0, 5, 333] {
            let x: Vec<f32> = random(3 * length, 1)
                .iter()
                .map(|x| (1.0 + x / 20.0).copysign(*x))
                .collect();
            let inputs = [("x", &x[..]), ("halves", &[300.0, 300.0, 0.125])];
            let mut outputs = run(&compiled, &[("length", length)], &inputs)?;
            let bound = |factors: usize| (factors + 1) as f32 * f32::EPSILON / 2.0;
            let rows = [0, 1, 2].map(|row| product(&x[row * length..][..length]));
            close(&fetch(&mut outputs, "rows")?, &rows, bound(length))?;
            let column = |at| product(&[0, 1, 2].map(|row| x[row * length + at]));
            let columns: Vec<f32> = (0..length).map(column).collect();
            close(&fetch(&mut outputs, "columns")?, &columns, bound(3))?;
            close(&fetch(&mut outputs, "all")?, &[product(&x)], bound(x.len()))?;
            close(&fetch(&mut outputs, "half")?, &[11_248.0], 0.0)?;
        }
    }
    Ok(())
}

fn integers_scan_exactly(device: &Device) -> Result<()> {
    const LENGTH: usize = 150;
    let mut x = longs(2 * LENGTH, 2);
    x[2 * LENGTH - 4..].copy_from_slice(&[i64::MAX, i64::MIN, 0, -1]);
    let types = [I8, U8, I32, U32, I64];
    let graph = Graph::new();
    let input = graph.input("x", I64, (2, graph.symbol("length")));
    for dtype in types {
        let x = input.cast(dtype);
        graph.output(&format!("{dtype} Multiply"), x.cumprod(1).cast(I64));
        graph.output(&format!("{dtype} Min"), x.cummin(1).cast(I64));
        graph.output(&format!("{dtype} Max"), x.cummax(-1).cast(I64));
        graph.output(&format!("{dtype} product"), x.prod(1).cast(I64));
    }
    graph.output("any", input.eq(0).cummax(1));
    let mut outputs = run_on_longs(&graph, device, &[("length", LENGTH)], &[("x", &x)])?;
    for dtype in types {
        for combine in [Combine::Multiply, Combine::Min, Combine::Max] {
            let mut expected: Vec<i64> = x.iter().map(|&x| wrapped(x, dtype)).collect();
            for at in (0..x.len()).filter(|at| at % LENGTH > 0) {
                expected[at] = wrapped(combined(combine, expected[at - 1], expected[at]), dtype);
            }
            let name = format!("{dtype} {combine:?}");
            ensure!(fetch::<i64>(&mut outputs, &name)? == expected, "{name}");
            if combine == Combine::Multiply {
                let products = fetch::<i64>(&mut outputs, &format!("{dtype} product"))?;
                ensure!(products == [expected[LENGTH - 1], 0], "{dtype}");
            }
        }
    }
    let after_zero = (0..x.len()).map(|at| u8::from(at >= x.len() - 2));
    ensure!(after_zero.eq(fetch::<u8>(&mut outputs, "any")?));
    Ok(())
}

fn a_nan_stays_in_a_scan(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let x = graph.input("x", F32, [70, 2]);
    graph.output("Multiply", x.cumprod(0));
    graph.output("Min", x.cummin(0));
    graph.output("Max", x.cummax(0));
    let mut x: Vec<f32> = random(140, 5)
        .iter()
        .map(|x| x + 0.6f32.copysign(*x))
        .collect();
    x[41] = f32::NAN;
    let mut outputs = run(&graph.compile(device)?, &[], &[("x", &x)])?;
    type Step = fn(f64, f64) -> f64;
    let steps: [(_, Step, _); 3] = [
        ("Multiply", |a, b| a * b, 35.0 * f32::EPSILON),
        ("Min", f64::min, 0.0),
        ("Max", f64::max, 0.0),
    ];
    for (name, step, tolerance) in steps {
        let up_to = |at: usize| {
            let line = x[at % 2..=at].iter().step_by(2).map(|&x| f64::from(x));
            let is_after_nan = at % 2 == 1 && at >= 41;
            line.reduce(step)
                .filter(|_| !is_after_nan)
                .unwrap_or(f64::NAN) as f32
        };
        let expected: Vec<f32> = (0..x.len()).map(up_to).collect();
        close(&fetch(&mut outputs, name)?, &expected, tolerance)?;
    }
    Ok(())
}

fn look_ups_on_several_axes(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let columns = graph.symbol("columns");
    let x = graph.arange(6 * columns).reshape((2, 3, columns)) + 100;
    let pairs = graph.input("pairs", I64, [2, 3, 2]);
    graph.output("rows", x.gather_nd(pairs.cast(I32), 0));
    graph.output("elements", x.gather_nd(pairs, 1));
    graph.output("shared", x.gather_nd(pairs.slice(0, 0, 1), 1));
    // [0, 3] and [1, -1] would be inside if only their sum with strides were checked.
    let pairs = [1, 0, 0, 3, 2, 1, 1, -1, 0, 1, 1, 2];
    let mut outputs = run_on_longs(&graph, device, &[("columns", 2)], &[("pairs", &pairs)])?;
    ensure!(
        fetch::<i64>(&mut outputs, "rows")? == [106, 107, 0, 0, 0, 0, 0, 0, 102, 103, 110, 111]
    );
    ensure!(fetch::<i64>(&mut outputs, "elements")? == [102, 0, 105, 0, 107, 0]);
    ensure!(fetch::<i64>(&mut outputs, "shared")? == [102, 0, 105, 108, 0, 111]);
    Ok(())
}

/// A `[3, 4, 2]` tensor gets rows at pairs of indices, and, seen as `[12, 2]`, elements of its first
/// column.
fn scatters_combine_every_value(device: &Device) -> Result<()> {
    const COUNT: usize = 70;
    use Combine::{Add, Max, Min, Multiply, Replace};
    let mut ways = [Replace, Add, Multiply, Min, Max]
        .map(|way| (way, F32))
        .to_vec();
    ways.extend([(Multiply, I64), (Min, I64), (Max, U32)]);
    // Products of these are exact as floats.
    let small = |x: i64| [-2, -1, 1, 2][(x >> 8 & 3) as usize];
    let (base, values) = (longs(24, 1), longs(2 * COUNT, 2));
    let [small_base, small_values] =
        [&base, &values].map(|x| x.iter().map(|&x| small(x)).collect::<Vec<_>>());
    let mut rng = fastrand::Rng::with_seed(3);
    let pairs: Vec<i64> = (0..2 * COUNT).map(|_| rng.i64(-1..5)).collect();
    for (combine, dtype) in ways {
        let (base, values) = if dtype == F32 {
            (&small_base, &small_values)
        } else {
            (&base, &values)
        };
        let graph = Graph::new();
        let x = graph
            .input("x", I64, (3, graph.symbol("columns"), 2))
            .cast(dtype);
        let [at, new] =
            ["pairs", "values"].map(|name| graph.input(name, I64, (graph.symbol("count"), 2)));
        graph.output("rows", x.scatter_nd(at, new.cast(dtype), combine).cast(I64));
        let [at, new] = [at, new.cast(dtype)].map(|x| x.slice(1, 0, 1));
        let flat = x.reshape((3 * x.dim(1), 2));
        graph.output(
            "elements",
            flat.scatter_along_axis(0, at, new, combine).cast(I64),
        );
        let inputs = [("x", &base[..]), ("pairs", &pairs), ("values", values)];
        let mut outputs =
            run_on_longs(&graph, device, &[("columns", 4), ("count", COUNT)], &inputs)?;

        let mut rows: Vec<i64> = base.iter().map(|&x| wrapped(x, dtype)).collect();
        let mut elements = rows.clone();
        let send =
            |target: &mut i64, value| *target = combined(combine, *target, wrapped(value, dtype));
        for (pair, value) in pairs.chunks(2).zip(values.chunks(2)) {
            if (0..3).contains(&pair[0]) && (0..4).contains(&pair[1]) {
                let row = 2 * (4 * pair[0] + pair[1]) as usize;
                send(&mut rows[row], value[0]);
                send(&mut rows[row + 1], value[1]);
            }
            if pair[0] >= 0 {
                send(&mut elements[2 * pair[0] as usize], value[0]);
            }
        }
        for (name, expected) in [("rows", rows), ("elements", elements)] {
            ensure!(
                fetch::<i64>(&mut outputs, name)? == expected,
                "{name}, {combine:?} of {dtype}"
            );
        }
    }
    Ok(())
}

fn misused_scatters_are_refused(_: &Device) -> Result<()> {
    expect_refusals(&[
        (|x| x.cast(Bool).prod(0), "prod: is not defined for bool"),
        (
            |x| x.cast(Bool).cumprod(0),
            "cumprod: is not defined for bool",
        ),
        (|x| x.cast(I64).cummax(2), "cummax: axis 2 is out of range"),
        (
            |x| x.gather_nd(x.cast(I32), 0),
            "gather_nd: the indices are [2, 3], but their last axis needs a fixed size in 1..=2",
        ),
        (
            |x| x.gather_nd(x.cast(I32), 2),
            "gather_nd: shapes [2, 3] and [2, 3] do not both",
        ),
        (
            |x| x.scatter_nd(x, x, Combine::Max),
            "scatter_nd: the indices are f32",
        ),
        (
            |x| x.scatter_nd(x.argmax(1), x, Combine::Replace),
            "scatter_nd: shape [2, 3] does not broadcast to []",
        ),
        (
            |x| x.scatter_along_axis(1, x.cast(I32).transpose(0, 1), x, Combine::Add),
            "scatter_along_axis: the indices are [3, 2], which is longer than [2, 3] on axis 0",
        ),
    ])
}

pub(super) fn cases() -> Vec<Case> {
    cases![
        products_of_floats_round_once.slow_to_simulate(),
        integers_scan_exactly.slow_to_simulate().costly(),
        a_nan_stays_in_a_scan,
        look_ups_on_several_axes,
        scatters_combine_every_value.slow_to_simulate().costly(),
        misused_scatters_are_refused,
    ]
}
