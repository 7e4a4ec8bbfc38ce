//! Integer products in graphs, against the same arithmetic spelt another way.

use anyhow::ensure;
use xpu_codegen::DataType::{F32, I8, I32, U8};
use xpu_codegen::{ConvOptions, DataType, Device, Graph, Tensor};
use xpu_tests::{Case, Result, cases};

use crate::support::{fetch, random, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        zero_points_broadcast_over_any_batch.costly(),
        scales_and_a_bias_join_the_product,
        a_convolution_is_padded_with_the_zero_point.costly(),
        misfits_are_named,
    ]
}

/// Seeded codes over the whole range of `dtype`.
fn codes<'g>(graph: &'g Graph, dtype: DataType, shape: &[usize]) -> Tensor<'g> {
    let len: usize = shape.iter().product();
    let mut rng = fastrand::Rng::with_seed((len + shape.len()) as u64);
    let bytes: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
    graph.constant(&bytes, shape).cast(dtype)
}

/// The input `x`, which is `f32` in `-2..2`, as codes.
fn quantized(x: Tensor<'_>, dtype: DataType) -> Tensor<'_> {
    ((x + 2.0) * 63.9).cast(U8).cast(dtype)
}

/// Checks that the outputs `called` and `spelt` are equal, for an input of `per_row` times `rows` values.
fn agree(device: &Device, graph: &Graph, per_row: usize, rows: &[usize]) -> Result<()> {
    let compiled = graph.compile(device)?;
    for &rows in rows {
        let mut outputs = run(
            &compiled,
            &[("rows", rows)],
            &[("x", &random(per_row * rows, 0))],
        )?;
        let [called, spelt] = ["called", "spelt"].map(|name| fetch::<i32>(&mut outputs, name));
        let (called, spelt) = (called?, spelt?);
        ensure!(called == spelt, "{called:?} is not {spelt:?}");
        ensure!(
            rows == 0 || called.iter().any(|&sum| sum != 0),
            "every sum is 0"
        );
    }
    Ok(())
}

fn zero_points_broadcast_over_any_batch(device: &Device) -> Result<()> {
    // The types, the weights' shape, that of their zero points, and the axes along which the source's differ.
    type Variant<'a> = ([DataType; 2], &'a [usize], &'a [usize], &'a [isize]);
    let variants: [Variant<'_>; 5] = [
        ([U8, I8], &[19, 6], &[6], &[]),
        ([I8, U8], &[19, 6], &[], &[0, 1]),
        ([U8, U8], &[19, 6], &[1, 6], &[1]),
        ([U8, I8], &[19, 6], &[2, 1, 1], &[0]),
        ([I8, I8], &[3, 1, 19, 6], &[3, 1, 1, 6], &[1]),
    ];
    for ([left, right], weights, zeros, varying) in variants {
        let graph = Graph::new();
        let a = quantized(graph.input("x", F32, (2, graph.symbol("rows"), 19)), left);
        let a_zero = a.min_keepdim(Vec::from_iter(
            (0..3).filter(|axis| !varying.contains(axis)),
        ));
        let (b, b_zero) = (codes(&graph, right, weights), codes(&graph, right, zeros));
        graph.output("called", a.matmul_integer(b, a_zero, b_zero));
        let [a, b] =
            [(a, a_zero), (b, b_zero)].map(|(codes, zero)| codes.cast(I32) - zero.cast(I32));
        graph.output("spelt", (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2));
        agree(device, &graph, 2 * 19, &[5, 1])?;
    }
    Ok(())
}

fn scales_and_a_bias_join_the_product(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let a = quantized(graph.input("x", F32, (graph.symbol("rows"), 16)), U8);
    let (b, zero) = (codes(&graph, I8, &[16, 2]), codes(&graph, U8, &[]));
    let sums = a.matmul_integer(b, zero, codes(&graph, I8, &[2]));
    let [scales, bias] = [[0.5f32, -4.0], [1.0, 2.0]].map(|values| graph.constant(&values, [2]));
    graph.output("y", (sums.cast(F32) * scales + bias).relu());
    let fused = graph.compile(device)?;
    // One launch quantises the input.
    ensure!(fused.launch_count() == 2, "{}", fused.explain());
    graph.output("sums", sums);
    let apart = graph.compile(device)?;

    let x = random(9 * 16, 0);
    let y = fetch::<f32>(&mut run(&fused, &[("rows", 9)], &[("x", &x)])?, "y")?;
    let sums = fetch::<i32>(&mut run(&apart, &[("rows", 9)], &[("x", &x)])?, "sums")?;
    let scaled = |pair: &[i32]| [pair[0] as f32 * 0.5 + 1.0, pair[1] as f32 * -4.0 + 2.0];
    let expected: Vec<f32> = sums
        .chunks(2)
        .flat_map(scaled)
        .map(|y| y.max(0.0))
        .collect();
    ensure!(y == expected, "{y:?} is not {expected:?}");
    Ok(())
}

/// The sums are below 2^24, so a float convolution of the differences is exact too.
fn a_convolution_is_padded_with_the_zero_point(device: &Device) -> Result<()> {
    for (groups, zeros) in [(1, &[6][..]), (2, &[]), (6, &[6])] {
        let graph = Graph::new();
        let x = quantized(graph.input("x", F32, (1, 6, graph.symbol("rows"), 5)), U8);
        let (x_zero, w_zero) = (codes(&graph, U8, &[]), codes(&graph, I8, zeros));
        let w = codes(&graph, I8, &[6, 6 / groups, 2, 3]);
        let options = ConvOptions::new()
            .padding_ends([1, 2], [0, 1])
            .stride([1, 2])
            .groups(groups);
        graph.output("called", x.conv_integer(w, x_zero, w_zero, &options));
        let w = w.cast(F32) - w_zero.cast(F32).expand([6]).reshape([6, 1, 1, 1]);
        graph.output(
            "spelt",
            (x.cast(F32) - x_zero.cast(F32)).conv(w, &options).cast(I32),
        );
        agree(device, &graph, 6 * 5, &[4, 1])?;
    }
    Ok(())
}

fn misfits_are_named(_: &Device) -> Result<()> {
    for (is_conv, dtype, (zero_type, zero_shape), words) in [
        (false, F32, (F32, &[][..]), "must be u8 or i8"),
        (false, U8, (I8, &[]), "cast one of them"),
        (false, U8, (U8, &[4]), "does not broadcast"),
        (true, U8, (U8, &[4]), "a scalar or [1]"),
    ] {
        let graph = Graph::new();
        let (x, zero) = (
            graph.input("x", dtype, [4, 4, 4]),
            graph.input("zero", zero_type, zero_shape),
        );
        let y = match is_conv {
            true => x.conv_integer(x, zero, zero, &ConvOptions::new()),
            false => x.matmul_integer(x, zero, zero),
        };
        graph.output("y", y);
        let message = graph.check().err().map(|error| error.to_string());
        ensure!(
            message.as_ref().is_some_and(|text| text.contains(words)),
            "{message:?} lacks {words}"
        );
    }
    Ok(())
}
