//! The most memory that a run takes, and that it still gives the right result.

use anyhow::ensure;
use xpu_codegen::{
    AttentionOptions, Causal, ConvOptions, DataType, Device, Dim, Graph, Inputs, Tensor,
};
use xpu_tests::{Case, Result, cases};

use crate::graphs::graph;
use crate::support::{close, fetch, random};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        small_results_do_not_pin_large_temporaries.costly().large(),
        tensors_of_unrelated_symbols_share_memory.large(),
        a_sum_of_many_products_keeps_three_alive.large(),
        a_large_output_holds_what_comes_before_it.large(),
        a_stack_is_reduced_like_any_other_tensor.costly().large(),
        expanded_weights_are_padded_once.large(),
        expanded_keys_are_padded_once.large(),
        an_expanded_mask_is_converted_once.large(),
        an_expanded_image_or_filter_is_padded_once.large(),
        equal_queries_are_computed_once_unless_causal
            .costly()
            .large(),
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
        // Not `expand`, whose equal rows would be multiplied only once.
        let ones = |rows| {
            g.arange(g.symbol(rows))
                .ge(0)
                .cast(DataType::F32)
                .unsqueeze(1)
        };
        let largest = (x * ones("a")).matmul(w).max(1).max(0);
        let part = |i| ((largest + i as f32) * ones("b")).matmul(w);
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

fn a_sum_of_many_products_keeps_three_alive(device: &Device) -> Result<()> {
    let (rows, columns) = (512, 256);
    let (x, weight) = (random(rows, 2), |i: usize| i as f32 / 32.0);
    let runs = fixed_and_symbolic(device, (rows, &x), |g, rows| {
        let x = g.input("x", DataType::F32, (rows, 1));
        let products: Vec<_> = (0..32)
            .map(|i| x.matmul(uniform(g, weight(i), [1, columns])))
            .collect();
        (products.into_iter().map(Tensor::exp))
            .reduce(|sum, term| sum + term)
            .unwrap()
    })?;
    let row = |&x: &f32| vec![(0..32).map(|i| (x * weight(i)).exp()).sum::<f32>(); columns];
    let (expected, term): (Vec<f32>, _) = (x.iter().flat_map(row).collect(), 4 * rows * columns);
    for (y, scratch) in runs {
        close(&y, &expected, 1e-4)?;
        // One of the three lies in the output. The primitive may pad its operands.
        ensure!(scratch < 2 * term + term / 2, "{scratch} bytes");
    }
    Ok(())
}

fn a_large_output_holds_what_comes_before_it(device: &Device) -> Result<()> {
    let (rows, wide, narrow) = (512, 512, 8);
    let x = random(rows * narrow, 4);
    let runs = fixed_and_symbolic(device, (rows, &x), |g, rows| {
        let x = g.input("x", DataType::F32, (rows, narrow));
        let hidden = x.matmul(uniform(g, 1.0, [narrow, wide])).sin();
        let summary = hidden.matmul(uniform(g, 1.0 / wide as f32, [wide, narrow]));
        summary.matmul(uniform(g, 0.125, [narrow, 2 * wide]))
    })?;
    let row = |x: &[f32]| vec![x.iter().sum::<f32>().sin(); 2 * wide];
    let expected: Vec<f32> = x.chunks(narrow).flat_map(row).collect();
    for (y, scratch) in runs {
        close(&y, &expected, 1e-4)?;
        // Without the output's help, it would take two tensors of `wide` columns.
        ensure!(scratch < 4 * rows * wide / 2, "{scratch} bytes");
    }
    Ok(())
}

fn a_stack_is_reduced_like_any_other_tensor(device: &Device) -> Result<()> {
    const LAYERS: i16 = 70;
    // Halves hold each term, but not the sums on the way.
    let x = [1.0, -29.0, 3.0, f32::NAN];
    let runs = fixed_and_symbolic(device, (x.len(), &x), |g, n| {
        let x = g.input("x", DataType::F32, (n, 1)).cast(DataType::F16);
        let layer = |i: i16| match i {
            0 => g.full(0.0, DataType::F16, (n, 1)),
            _ => x * f32::from(if i < 36 { i } else { 35 - i }),
        };
        let layers: Vec<_> = (0..LAYERS).map(layer).collect();
        let signs: Vec<_> = layers.iter().map(|layer| layer.gt(100.0)).collect();
        let stack = || g.concat(&layers, 1);
        let any = g.concat(&signs, 1).max(1).cast(DataType::F16);
        let mean = stack().mean_keepdim(1).squeeze(1);
        (g.concat(&[stack().sum(1), mean, stack().min(1), any], 0)).cast(DataType::F32)
    })?;
    let expected = [
        x.map(|x| 35.0 * x),
        x.map(|x| x / 2.0),
        [-34.0, -35.0 * 29.0, -34.0 * 3.0, f32::NAN],
        [0.0, 1.0, 1.0, 0.0],
    ];
    (runs.iter()).try_for_each(|(y, _)| close(y, expected.as_flattened(), 0.0))
}

/// Checks that a graph takes no more scratch than `most`, and gives what it gives when its
/// broadcast operand is written out in full. `write` takes a function that does that, or nothing.
fn expands_for_free(
    device: &Device,
    (n, len, most): (usize, usize, usize),
    write: impl for<'g> Fn(&'g Graph, Dim<'g>, &dyn Fn(Tensor<'g>) -> Tensor<'g>) -> Tensor<'g>,
) -> Result<()> {
    let x = random(len, 3);
    let written_out = graph(|g| {
        write(g, n.into(), &|tensor| {
            // A gather with indices of its own along an axis cannot stay a broadcast along it.
            let axes = 0..tensor.rank() as isize;
            axes.fold(tensor, |tensor, axis| {
                tensor.gather(axis, g.arange(tensor.dim(axis)))
            })
        })
    });
    let (expected, _) = measure(device, &written_out, &[], &x)?;
    for (y, scratch) in fixed_and_symbolic(device, (n, &x), |g, n| write(g, n, &|tensor| tensor))? {
        close(&y, &expected, 1e-4)?;
        ensure!(scratch <= most, "{scratch} bytes, not {most}");
    }
    Ok(())
}

fn varied<'g>(graph: &'g Graph, shape: &[usize]) -> Tensor<'g> {
    let len = shape.iter().product();
    graph.constant(&random(len, len as u64), shape)
}

fn expanded_weights_are_padded_once(device: &Device) -> Result<()> {
    // Both operands are padded to whole vectors.
    let most = 4 * 64 * (64 + 2 * 64);
    expands_for_free(device, (64, 64 * 2 * 63, most), |g, batch, hold| {
        let w = hold(varied(g, &[63, 63]).expand((batch, 63, 63)));
        g.input("x", DataType::F32, (batch, 2, 63)).matmul(w)
    })?;
    // One row, repeated for each of many.
    expands_for_free(device, (4096, 63, 4 * 64 * 65), |g, rows, hold| {
        let x = hold(g.input("x", DataType::F32, [63]).expand((rows, 63)));
        x.matmul(varied(g, &[63, 63]))
    })
}

fn expanded_keys_are_padded_once(device: &Device) -> Result<()> {
    let most = 4 * 64 * (32 * 4 + 2 * 2 * 128);
    expands_for_free(device, (32, 32 * 4 * 63, most), |g, batch, hold| {
        // Each of two key heads is repeated for two query heads, and all for the whole batch.
        let heads = varied(g, &[2, 1, 128, 63]).expand((batch, 2, 2, 128, 63));
        let keys = hold(heads.reshape((batch, 4, 128, 63)));
        let query = g.input("x", DataType::F32, (batch, 4, 1, 63));
        query.attention(keys, keys, &AttentionOptions::new())
    })
}

fn an_expanded_mask_is_converted_once(device: &Device) -> Result<()> {
    expands_for_free(device, (8, 8 * 64 * 16, 4 * 64 * 64), |g, heads, hold| {
        let x = g.input("x", DataType::F32, (1, heads, 64, 16));
        let mask = x.slice(1, 0, 1).slice(3, 0, 1).lt(varied(g, &[64]) + 1.0);
        let mask = hold(mask.expand((1, heads, 64, 64)));
        x.attention(x, x, &AttentionOptions::new().mask(mask))
    })
}

fn an_expanded_image_or_filter_is_padded_once(device: &Device) -> Result<()> {
    expands_for_free(
        device,
        (32, 3 * 16 * 16, 4 * 16 * (256 + 8 * 9)),
        |g, batch, hold| {
            let images = hold(
                g.input("x", DataType::F32, [3, 16, 16])
                    .expand((batch, 3, 16, 16)),
            );
            let filters = hold(varied(g, &[3, 3, 3]).expand([8, 3, 3, 3]));
            images.conv(filters, &ConvOptions::new())
        },
    )
}

fn equal_queries_are_computed_once_unless_causal(device: &Device) -> Result<()> {
    for (causal, queries) in [(None, 1), (Some(Causal::TopLeft), 64)] {
        let most = 4 * 16 * (queries + 2);
        expands_for_free(device, (64, 16, most), |g, queries, hold| {
            let query = hold(
                g.input("x", DataType::F32, [16])
                    .expand((1, 1, queries, 16)),
            );
            let keys = varied(g, &[1, 1, 32, 16]);
            let options = causal
                .into_iter()
                .fold(AttentionOptions::new(), AttentionOptions::causal);
            query.attention(keys, keys, &options).sin()
        })?;
    }
    Ok(())
}
