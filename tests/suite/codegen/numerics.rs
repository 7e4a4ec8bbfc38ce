//! The edges of each operation's documented meaning.

use anyhow::{Context, ensure};
use xpu_codegen::{DataType, Device, Graph, Inputs, Schedule, Tensor, bf16, f16};
use xpu_tests::{Case, Result, cases};

use crate::graphs::graph;
use crate::support::{both_ways, close, emitters, fetch, random, run};

const NAN: f32 = f32::NAN;
const INF: f32 = f32::INFINITY;

pub(crate) fn cases() -> Vec<Case> {
    cases![
        nan_and_infinity_in_rows,
        negated_rows_outlast_a_barrier.costly().large(),
        functions_of_extreme_constants,
        casts_round_and_saturate,
        integers_wrap_and_never_trap,
        division_by_known_lanes,
        complements_of_extremes.large(),
        empty_and_out_of_range_read_nothing,
        the_last_vector_may_be_partial,
        a_graph_too_large_for_one_kernel_is_cut_correctly,
        a_split_sum_counts_every_element_once.large(),
        more_than_2_31_elements.large(),
        a_stored_tensor_of_more_than_2_31_elements
            .needs("32 GiB", |device| device.properties().global_memory
                >= 32 << 30),
    ]
}

fn nan_and_infinity_in_rows(device: &Device) -> Result<()> {
    let graph = graph(|g| {
        let x = g.input("x", DataType::F32, [3, 4]);
        let one = g.full(1.0, DataType::F32, [3, 4]);
        g.output("softmax", x.softmax(1));
        g.output("argmax", x.argmax(1));
        g.concat(&[x.maximum(one), one.maximum(x)], 0)
    });
    let x = [
        -INF, -INF, 0.0, -INF, 2.0, NAN, INF, NAN, -INF, 3.0, -INF, 3.0,
    ];
    for compiled in both_ways(&graph, device)? {
        let mut outputs = run(&compiled, &[], &[("x", &x)])?;
        close(
            &fetch(&mut outputs, "y")?,
            &x.map(|x| if x < 1.0 { 1.0 } else { x }).repeat(2),
            0.0,
        )?;
        close(
            &fetch(&mut outputs, "softmax")?,
            &[0.0, 0.0, 1.0, 0.0, NAN, NAN, NAN, NAN, 0.0, 0.5, 0.0, 0.5],
            1e-6,
        )?;
        ensure!(fetch::<i64>(&mut outputs, "argmax")? == [2, 1, 1]);
    }
    Ok(())
}

/// Each of these is a negation to LLVM, and stays in registers while its row is reduced.
fn negated_rows_outlast_a_barrier(device: &Device) -> Result<()> {
    const WIDTH: usize = 256;
    let mut x = random(2 * WIDTH, 3);
    x[..3].copy_from_slice(&[0.0, -0.0, INF]);
    let graph = Graph::new();
    let input = graph.input("x", DataType::F32, [2, WIDTH]);
    let negations = [
        ("neg", -input),
        ("times", input * -1.0),
        ("times_left", -1.0 * input),
        ("over", input / -1.0),
        ("from_zero", -0.0 - input),
    ];
    for (name, form) in negations.into_iter().chain([("sigmoid", input.sigmoid())]) {
        graph.output(name, form.le(form.max_keepdim(1)).select(form, 7.0));
    }
    let negated: Vec<u32> = x.iter().map(|x| (-x).to_bits()).collect();
    let sigmoid: Vec<f32> = x.iter().map(|x| 1.0 / (1.0 + (-x).exp())).collect();
    for options in emitters(device) {
        let compiled = graph.compile_with(device, &options.schedule(Schedule::Gpu))?;
        let mut outputs = run(&compiled, &[], &[("x", &x)])?;
        for (name, _) in negations {
            let got = fetch::<f32>(&mut outputs, name)?;
            ensure!(
                got.iter().map(|y| y.to_bits()).eq(negated.clone()),
                "{name}"
            );
        }
        close(&fetch(&mut outputs, "sigmoid")?, &sigmoid, 1e-6)?;
    }
    Ok(())
}

/// The driver's compiler could work each of these out, which PoCL's gets wrong.
fn functions_of_extreme_constants(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let x = graph.input("x", DataType::F32, [1]);
    let full = |value: f32| graph.full(value, DataType::F32, [1]);
    let results = [
        (full(NAN).exp(), NAN),
        (full(NAN).floor(), NAN),
        ((x + NAN).tanh(), NAN),
        ((x * NAN).sigmoid(), NAN),
        (full(-1.0).log().exp(), NAN),
        (full(1e10).round(), 1e10),
        (full(-INF).round(), -INF),
        (full(100.0).exp().round(), INF),
        (x.gt(0.0).select(3e38, x).round(), 3e38),
    ];
    for (index, (result, _)) in results.iter().enumerate() {
        graph.output(&format!("y{index}"), *result);
    }
    for compiled in both_ways(&graph, device)? {
        let mut outputs = run(&compiled, &[], &[("x", &[2.5])])?;
        for (index, (_, expected)) in results.iter().enumerate() {
            let name = format!("y{index}");
            close(&fetch(&mut outputs, &name)?, &[*expected], 0.0).context(name)?;
        }
    }
    Ok(())
}

fn casts_round_and_saturate(device: &Device) -> Result<()> {
    use DataType::{Bf16, Bool, F16, F32, I32, I64, U8};
    let graph = graph(|g| {
        let x = g.input("x", F32, [16]);
        g.output("halves", x.cast(F16));
        // Both sums round, though they are fused.
        let twice = |dtype| x.cast(dtype) + 1.0 + 1.0;
        g.concat(
            &[
                x.cast(I32),
                x.cast(I64),
                x.cast(U8),
                x.cast(Bool),
                x.cast(Bf16),
                twice(F16),
                twice(Bf16),
            ]
            .map(|y| y.cast(F32)),
            0,
        )
    });
    let x = [
        NAN, INF, -INF, -0.9, 255.5, 256.0, 257.0, 259.0, 2048.0, 2049.0, 65520.0, 3e9, -3e9, 1e19,
        1e-6, 0.0,
    ];
    let (half, brain) = (
        |x| f16::from_f32(x).to_f32(),
        |x| bf16::from_f32(x).to_f32(),
    );
    let expected = [
        x.map(|x| x as i32 as f32),
        x.map(|x| x as i64 as f32),
        x.map(|x| f32::from(x as u8)),
        x.map(|x| f32::from(x != 0.0)),
        x.map(brain),
        x.map(|x| half(half(half(x) + 1.0) + 1.0)),
        x.map(|x| brain(brain(brain(x) + 1.0) + 1.0)),
    ];
    for compiled in both_ways(&graph, device)? {
        let mut outputs = run(&compiled, &[], &[("x", &x)])?;
        close(&fetch(&mut outputs, "y")?, expected.as_flattened(), 0.0)?;
        let halves: Vec<f32> = fetch::<f16>(&mut outputs, "halves")?
            .into_iter()
            .map(f16::to_f32)
            .collect();
        close(&halves, &x.map(half), 0.0)?;
    }
    Ok(())
}

fn integers_wrap_and_never_trap(device: &Device) -> Result<()> {
    let graph = graph(|g| {
        let [a, b] = ["a", "b"].map(|name| g.input(name, DataType::I64, [4]));
        g.concat(&[a / b, a % b, a * a, a.abs()], 0)
    });
    let stream = device.current_stream()?;
    let (a, b) = (
        stream.upload(&[i64::MIN, 5, -7, 7])?,
        stream.upload(&[-1i64, 0, 2, -1])?,
    );
    for compiled in both_ways(&graph, device)? {
        let mut outputs = compiled.run(&stream, &Inputs::new().tensor("a", &a).tensor("b", &b))?;
        let expected = [
            [i64::MIN, 0, -3, -7],
            [0, 0, -1, 0],
            [0, 25, 49, 49],
            [i64::MIN, 5, 7, 7],
        ];
        ensure!(fetch::<i64>(&mut outputs, "y")? == expected.as_flattened());
    }
    Ok(())
}

/// The driver's compiler can work out a short `arange`, and see that one lane divides by zero.
fn division_by_known_lanes(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let (steps, nines) = (graph.arange(4), graph.full(9, DataType::I64, [4]));
    let results = [
        (nines / steps, [0, 9, 4, 3]),
        (nines % steps, [0, 0, 1, 0]),
        (graph.arange(4) / steps, [0, 1, 1, 1]),
    ];
    for (index, (result, _)) in results.iter().enumerate() {
        graph.output(&format!("y{index}"), *result);
    }
    for compiled in both_ways(&graph, device)? {
        let mut outputs = run(&compiled, &[], &[])?;
        for (index, (_, expected)) in results.iter().enumerate() {
            let found = fetch::<i64>(&mut outputs, &format!("y{index}"))?;
            ensure!(found == expected, "{found:?} is not {expected:?}");
        }
    }
    Ok(())
}

/// Single elements, so that the driver's compiler works on scalars.
fn complements_of_extremes(device: &Device) -> Result<()> {
    type Formula = for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>;
    let formulas: [(Formula, i64); 8] = [
        (|a, b| !a.minimum(b), 5),
        (|a, b| (!a).minimum(b), 5),
        (|a, b| !a.maximum(b), -16),
        (|a, b| !a.le(b).select(a, b), 5),
        (|a, b| b * b - 1 - a.minimum(b), 230),
        (|a, b| !(a.abs() + b.abs()), -22),
        (|a, b| !(a.relu() + b.relu()), -16),
        (|a, b| !(a + b).clamp(-3, 7), -8),
    ];
    let stream = device.current_stream()?;
    let (a, b) = (stream.upload(&[-6i64])?, stream.upload(&[15i64])?);
    let inputs = Inputs::new().tensor("a", &a).tensor("b", &b);
    let mut wrong = Vec::new();
    for (index, (formula, expected)) in formulas.into_iter().enumerate() {
        let graph = graph(|g| {
            let [a, b] = ["a", "b"].map(|name| g.input(name, DataType::I64, [1]));
            formula(a, b)
        });
        for compiled in both_ways(&graph, device)? {
            let found = fetch::<i64>(&mut compiled.run(&stream, &inputs)?, "y")?;
            if found != [expected] {
                wrong.push((index, found));
            }
        }
    }
    ensure!(wrong.is_empty(), "these formulas are wrong: {wrong:?}");
    Ok(())
}

fn empty_and_out_of_range_read_nothing(device: &Device) -> Result<()> {
    let graph = graph(|g| {
        let x = g.input("x", DataType::F32, (g.symbol("n"), 4));
        let found = x.gather(0, g.constant(&[1, -1, 2, i64::MIN, 1 << 32], [5]));
        g.concat(&[x, found, x.sum_keepdim(0), x.max_keepdim(0)], 0)
    });
    let x = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    for compiled in both_ways(&graph, device)? {
        let expected = [
            &x[..],
            &x[4..],
            &[0.0; 16],
            &[6.0, 8.0, 10.0, 12.0],
            &x[4..],
        ]
        .concat();
        close(
            &fetch(&mut run(&compiled, &[("n", 2)], &[("x", &x)])?, "y")?,
            &expected,
            0.0,
        )?;
        let expected = [&[0.0; 24][..], &[-INF; 4]].concat();
        close(
            &fetch(&mut run(&compiled, &[("n", 0)], &[("x", &[])])?, "y")?,
            &expected,
            0.0,
        )?;
    }
    Ok(())
}

fn the_last_vector_may_be_partial(device: &Device) -> Result<()> {
    let graph = graph(|g| {
        let n = g.symbol("n");
        let x = g.input("x", DataType::F32, [n]);
        g.output("centred", x - (x + 1.0).sum_keepdim(0));
        x + g.arange(n).cast(DataType::F32)
    });
    for compiled in both_ways(&graph, device)? {
        ensure!(compiled.explain().to_string().contains("and a remainder"));
        for n in [0, 1, 16, 35] {
            let mut outputs = run(&compiled, &[("n", n)], &[("x", &vec![2.0; n])])?;
            let counted: Vec<f32> = (0..n).map(|i| i as f32 + 2.0).collect();
            close(&fetch(&mut outputs, "y")?, &counted, 0.0)?;
            close(
                &fetch(&mut outputs, "centred")?,
                &vec![2.0 - 3.0 * n as f32; n],
                0.0,
            )?;
        }
    }
    Ok(())
}

/// More buffers, operations and parts of a concatenation than one kernel takes.
fn a_graph_too_large_for_one_kernel_is_cut_correctly(device: &Device) -> Result<()> {
    const INPUTS: usize = 40;
    const ROUNDS: usize = 4;
    let names: Vec<String> = (0..INPUTS).map(|i| format!("x{i}")).collect();
    let graph = graph(|g| {
        let inputs: Vec<_> = names
            .iter()
            .map(|name| g.input(name, DataType::I32, [1]))
            .collect();
        let hash = inputs
            .repeat(ROUNDS)
            .into_iter()
            .reduce(|hash, x| hash * 31 + x);
        g.concat(&inputs, 0) ^ hash.unwrap()
    });
    let (compiled, stream) = (graph.compile(device)?, device.current_stream()?);
    let values: Vec<i32> = (0..INPUTS as i32).map(|i| i * i - 7).collect();
    let buffers = values
        .iter()
        .map(|&value| stream.upload(&[value]))
        .collect::<Result<Vec<_>, _>>()?;
    let inputs = names
        .iter()
        .zip(&buffers)
        .fold(Inputs::new(), |inputs, (name, x)| inputs.tensor(name, x));
    let hash = values
        .repeat(ROUNDS)
        .into_iter()
        .fold(0i32, |hash, x| hash.wrapping_mul(31).wrapping_add(x));
    let expected: Vec<i32> = values.iter().map(|value| value ^ hash).collect();
    ensure!(
        compiled.launch_count() > 2
            && fetch::<i32>(&mut compiled.run(&stream, &inputs)?, "y")? == expected
    );
    Ok(())
}

fn a_split_sum_counts_every_element_once(device: &Device) -> Result<()> {
    let compiled = graph(|g| g.arange(g.symbol("n")).sum(..)).compile(device)?;
    for n in [0, 1, 4097, 1_000_003] {
        let sum = fetch::<i64>(&mut run(&compiled, &[("n", n)], &[])?, "y")?;
        ensure!(sum == [(0..n as i64).sum::<i64>()], "{sum:?} for {n}");
    }
    Ok(())
}

/// The tensor is never stored, but its positions need more than 32 bits.
fn more_than_2_31_elements(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let n = graph.symbol("n");
    graph.output("y", graph.arange(n).slice(0, n - 2, n));
    let compiled = graph.compile(device)?;
    for (n, programs) in [((1 << 31) - 1, 1), (1 << 31, 2), ((1 << 40) + 1, 2)] {
        let last = fetch::<i64>(&mut run(&compiled, &[("n", n)], &[])?, "y")?;
        ensure!(
            last == [n as i64 - 2, n as i64 - 1] && compiled.program_count() == programs,
            "{last:?} for {n}"
        );
    }
    Ok(())
}

fn a_stored_tensor_of_more_than_2_31_elements(device: &Device) -> Result<()> {
    const LEN: usize = (1 << 31) + 3;
    let compiled = graph(|g| g.arange(LEN).cast(DataType::U8) + 1).compile(device)?;
    let y = run(&compiled, &[], &[])?.take::<u8>("y")?;
    let last = device.current_stream()?.download(&y.slice(LEN - 5..)?)?;
    ensure!(last == [255, 0, 1, 2, 3], "{last:?}");
    Ok(())
}
