//! Sorts, running sums, padding and additions at indices.

use anyhow::{Context, ensure};
use xpu_codegen::DataType::{Bool, F16, F32, I32, I64, U8, U32};
use xpu_codegen::{Combine, Destinations, Device, Graph, Inputs, f16};
use xpu_tests::{Case, Result, cases};

use super::refusals::expect_refusals;
use crate::support::{close, fetch, run};

fn floats_sort_stably_with_nan_greatest(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let x = graph.input("x", F32, (graph.symbol("rows"), 2));
    let (best, positions) = x.top_k(0, graph.symbol("k"));
    graph.output("order", x.argsort(0));
    graph.output("sorted", x.sort(0));
    graph.output("best", best);
    graph.output("positions", positions);
    let sorts = graph.explain()?.to_string().matches(": argsort").count();
    ensure!(sorts == 2, "`sort` and `argsort` do not share a call");

    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let x = [0.0, 5.0, nan, 5.0, -0.0, -inf, inf, 5.0, -nan, 6.0];
    let compiled = graph.compile(device)?;
    let mut outputs = run(&compiled, &[("rows", 5), ("k", 3)], &[("x", &x)])?;
    ensure!(fetch::<i64>(&mut outputs, "order")? == [0, 2, 2, 0, 3, 1, 1, 3, 4, 4]);
    let sorted = fetch::<f32>(&mut outputs, "sorted")?;
    close(
        &sorted,
        &[0.0, -inf, 0.0, 5.0, inf, 5.0, nan, 5.0, nan, 6.0],
        0.0,
    )?;
    ensure!(sorted[0].is_sign_positive() && sorted[2].is_sign_negative());
    ensure!(fetch::<i64>(&mut outputs, "positions")? == [1, 4, 4, 0, 3, 1]);
    close(
        &fetch(&mut outputs, "best")?,
        &[nan, 6.0, nan, 5.0, inf, 5.0],
        0.0,
    )?;

    let mut outputs = run(&compiled, &[("rows", 0), ("k", 0)], &[("x", &[])])?;
    ensure!(fetch::<f32>(&mut outputs, "sorted")?.is_empty());
    let error = run(&compiled, &[("rows", 5), ("k", 6)], &[("x", &x)]).err();
    let error = error.context("k may not pass the axis")?.to_string();
    ensure!(
        error.contains("k is k, but axis 0 has size rows"),
        "{error}"
    );
    Ok(())
}

/// The library has neither type, so each is spelt in 32-bit signed pieces.
fn longs_and_unsigned_words_are_exact(device: &Device) -> Result<()> {
    let x = [
        i64::MAX,
        -1,
        1 << 32,
        (1 << 32) - 1,
        i64::MIN,
        1 << 31,
        -1,
        (1 << 32) + 1,
    ];
    let graph = Graph::new();
    let longs = graph.input("x", I64, [x.len()]);
    graph.output("best", longs.top_k(0, 5).1);
    graph.output("sums", longs.cumsum(0));
    graph.output("words", longs.cast(U32).sort(0));
    let stream = device.current_stream()?;
    let buffer = stream.upload(&x)?;
    let mut outputs = (graph.compile(device)?).run(&stream, &Inputs::new().tensor("x", &buffer))?;
    ensure!(fetch::<i64>(&mut outputs, "best")? == [0, 7, 2, 3, 5]);
    let sum = |last: usize| x[..=last].iter().fold(0i64, |sum, &x| sum.wrapping_add(x));
    ensure!(
        (0..x.len())
            .map(sum)
            .eq(fetch::<i64>(&mut outputs, "sums")?)
    );
    let mut words = x.map(|x| x as u32);
    words.sort_unstable();
    ensure!(fetch::<u32>(&mut outputs, "words")? == words);
    Ok(())
}

fn padding_and_look_ups(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let x = graph.input("x", F32, (2, graph.symbol("columns")));
    let indices = graph.constant(&[2, 3, -1, 0], [2, 2]);
    let results = [
        x.pad(1, 2, 1, -1.0),
        x.pad_edge(-1, 2, 1),
        x.pad_reflect(1, 2, 1),
        x.take_along_axis(1, indices),
    ];
    graph.output("y", graph.concat(&results, 1));
    ensure!(graph.explain()?.launch_count() == 1);
    let x = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    let mut outputs = run(&graph.compile(device)?, &[("columns", 3)], &[("x", &x)])?;
    let expected: [&[i8]; 8] = [
        &[-1, -1, 1, 2, 3, -1],
        &[1, 1, 1, 2, 3, 3],
        &[3, 2, 1, 2, 3, 2],
        &[3, 0],
        &[-1, -1, 4, 5, 6, -1],
        &[4, 4, 4, 5, 6, 6],
        &[6, 5, 4, 5, 6, 5],
        &[0, 4],
    ];
    let expected: Vec<f32> = expected.concat().into_iter().map(f32::from).collect();
    close(&fetch(&mut outputs, "y")?, &expected, 0.0)
}

/// 2048 + 1 is 2048 in `f16`, so adding the ones one by one would leave the first row as it is.
fn scatter_add_rounds_once_in_place(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let table = graph.state("table", F16, [4, 2]);
    let indices = graph.input("indices", I64, [2, 4]);
    let values = graph.input("values", F16, [2, 4, 1]);
    graph.update(table, table.scatter_with(0, indices, values, Combine::Add));
    let stream = device.current_stream()?;
    let halves = |values: &[f32]| values.iter().map(|&x| f16::from_f32(x)).collect::<Vec<_>>();
    let mut table = stream.upload(&halves(&[2048.0, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0]))?;
    let indices = stream.upload(&[0i64, 3, -1, 0, 4, 1 << 32, 3, 1])?;
    let nan = f32::NAN;
    let values = stream.upload(&halves(&[
        1.0,
        10.0,
        nan,
        1.0,
        nan,
        nan,
        20.0,
        f32::INFINITY,
    ]))?;
    let inputs = Inputs::new()
        .tensor("indices", &indices)
        .tensor("values", &values);
    let mut destinations = Destinations::new().tensor("table", &mut table);
    (graph.compile(device)?).run_into(&stream, &inputs, &mut destinations)?;
    drop(destinations);
    let expected = [
        2050.0,
        2.0,
        f32::INFINITY,
        f32::INFINITY,
        3.0,
        4.0,
        35.0,
        36.0,
    ];
    ensure!(stream.download(&table)? == halves(&expected));
    Ok(())
}

/// A symbolic count takes the sort. An axis of unknown size takes two, since an index of it may have
/// the lower half of another.
fn the_last_of_many_equal_indices_wins(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let (count, size) = (graph.symbol("count"), graph.symbol("size"));
    let indices = graph.input("indices", I64, [count]);
    for (name, size) in [("fixed", 20.into()), ("symbolic", size)] {
        let none = graph.full(-1, I64, [size]);
        graph.output(name, none.scatter(0, indices, graph.arange(count)));
    }
    let mut random = fastrand::Rng::with_seed(4);
    let indices: Vec<i64> = (0..60)
        .map(|_| random.i64(-2..23) + ((random.i64(0..5) / 4) << 32))
        .collect();
    let last = |index| {
        indices
            .iter()
            .rposition(|&own| own == index)
            .map_or(-1, |at| at as i64)
    };
    let stream = device.current_stream()?;
    let buffer = stream.upload(&indices)?;
    let inputs = Inputs::new().symbol("count", 60).symbol("size", 20);
    let mut outputs = (graph.compile(device)?).run(&stream, &inputs.tensor("indices", &buffer))?;
    for name in ["fixed", "symbolic"] {
        ensure!(
            (0..20).map(last).eq(fetch::<i64>(&mut outputs, name)?),
            "{name}"
        );
    }
    Ok(())
}

fn misuse_is_reported_at_its_line(_: &Device) -> Result<()> {
    expect_refusals(&[
        (|x| x << 1, "shl: is not defined for f32"),
        (|x| x.bitcast(Bool), "bitcast: is not defined for bool"),
        (
            |x| x.bitcast(I64),
            "bitcast: f32 of shape [2, 3] has no last axis",
        ),
        (|x| x.cast(U8).pad(0, 1, 1, 256), "pad: u8 cannot hold 256"),
        (
            |x| x.pad_reflect(1, 0, 3),
            "pad_reflect: axis 1 has size 3, but needs at least 4",
        ),
        (|x| x.cast(I64).sort(2), "sort: axis 2 is out of range"),
        (|x| x.top_k(0, 3).0, "top_k: k is 3, but axis 0 has size 2"),
        (
            |x| x.cast(Bool).cumsum(0),
            "cumsum: is not defined for bool",
        ),
        (
            |x| x.take_along_axis(0, x.argmax(0)),
            "take_along_axis: shapes [2, 3] and [3] differ",
        ),
        (
            |x| x.scatter_with(0, x, x, Combine::Add),
            "scatter_with: the indices are f32",
        ),
        (
            |x| x.cast(I32).random_bits([1]),
            "random_bits: the seed is i32",
        ),
        (|x| x.cast(I64).fold_in(x), "fold_in: the data are f32"),
    ])
}

pub(super) fn cases() -> Vec<Case> {
    cases![
        floats_sort_stably_with_nan_greatest,
        longs_and_unsigned_words_are_exact,
        padding_and_look_ups,
        scatter_add_rounds_once_in_place,
        the_last_of_many_equal_indices_wins,
        misuse_is_reported_at_its_line,
    ]
}
