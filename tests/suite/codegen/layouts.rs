//! Graphs whose layouts the compiler chose give what they give as written, with no copy on a run.

use anyhow::{Context, ensure};
use xpu_codegen::DataType::{F16, F32};
use xpu_codegen::{
    CompileOptions, Compiled, ConvOptions, Device, Graph, Inputs, PoolOptions, Schedule, Tensor,
};
use xpu_core::Priority;
use xpu_tests::{Case, Result, cases};

use crate::support::{close, fetch, random, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_residual_network_is_one_launch_for_each_layer.costly(),
        what_lies_between_convolutions.slow_to_simulate().costly(),
        branches_of_one_source_are_one_convolution
            .costly()
            .slow_to_simulate(),
        few_channels,
        one_and_three_spatial_axes.slow_to_simulate().costly(),
        an_infinite_pixel_reaches_only_its_windows,
        odd_weights_of_a_matmul_are_padded_once,
    ]
}

type Network = for<'g> fn(&'g Graph, Tensor<'g>) -> Tensor<'g>;

/// Seeded weights that keep a layer's results about as large as its input.
fn weights<'g>(graph: &'g Graph, shape: &[usize]) -> Tensor<'g> {
    let (len, terms) = (shape.iter().product(), shape[1..].iter().product::<usize>());
    let mut values = random(len, len as u64);
    (values.iter_mut()).for_each(|value| *value /= (terms as f32).sqrt());
    graph.constant(&values, shape)
}

/// A convolution with a bias, whose window has `taps` along every axis.
fn layer<'g>(
    g: &'g Graph,
    x: Tensor<'g>,
    [outputs, taps, stride, groups]: [usize; 4],
) -> Tensor<'g> {
    let (spatial, inputs) = (x.shape().len() - 2, x.dim(1).fixed().unwrap_or(0));
    let each = |value| vec![value; spatial];
    let options = ConvOptions::new()
        .stride(each(stride))
        .padding(each(taps / 2))
        .groups(groups);
    let filters = weights(g, &[vec![outputs, inputs / groups], each(taps)].concat());
    x.conv(filters, &options) + weights(g, &[vec![outputs], each(1)].concat())
}

fn graph_of(
    shape: &[usize],
    network: impl for<'g> Fn(&'g Graph, Tensor<'g>) -> Tensor<'g>,
) -> Graph {
    let graph = Graph::new();
    graph.output("y", network(&graph, graph.input("x", F32, shape)));
    graph
}

fn result(compiled: &Compiled, x: &[f32]) -> Result<Vec<f32>> {
    fetch(&mut run(compiled, &[], &[("x", x)])?, "y")
}

/// Compares the graph with itself as written, and returns it compiled.
fn compare(
    device: &Device,
    graph: &Graph,
    options: &CompileOptions,
    x: &[f32],
) -> Result<Compiled> {
    let as_written = graph.compile_with(device, &CompileOptions::new().rewrite(false))?;
    let compiled = graph.compile_with(device, options)?;
    close(&result(&compiled, x)?, &result(&as_written, x)?, 5e-5)?;
    Ok(compiled)
}

fn check(device: &Device, shape: &[usize], network: Network) -> Result<Compiled> {
    let x = random(shape.iter().product(), 1);
    compare(
        device,
        &graph_of(shape, network),
        &CompileOptions::new(),
        &x,
    )
}

/// The names of the kernels that one run launches.
fn kernels(compiled: &Compiled, x: &[f32]) -> Result<Vec<String>> {
    let stream = compiled.device().dedicated_stream(Priority::Normal)?;
    let x = stream.upload(x)?;
    stream.set_profiling(true);
    compiled.run(&stream, &Inputs::new().tensor("x", &x))?;
    let spans = stream.profile()?;
    Ok(spans.iter().map(|span| span.name().into()).collect())
}

/// Fails if the library copies or pads an operand.
fn ensure_no_copies(compiled: &Compiled, x: &[f32]) -> Result<()> {
    let names = kernels(compiled, x)?;
    let is_copy = |name: &String| {
        ["(pad)", "(transpose)", "(pointwise)"]
            .iter()
            .any(|own| name.ends_with(own))
    };
    ensure!(!names.is_empty() && !names.iter().any(is_copy), "{names:?}");
    Ok(())
}

fn a_residual_network_is_one_launch_for_each_layer(device: &Device) -> Result<()> {
    let shape = [2, 3, 20, 18];
    let graph = graph_of(&shape, |g, x| {
        let pool = PoolOptions::new([3, 3]).stride([2, 2]).padding([1, 1]);
        let x = layer(g, x, [16, 7, 2, 1]).relu().max_pool(&pool);
        let wide = layer(g, x, [24, 1, 1, 1]).maximum(0.0).minimum(1.5);
        let wide = layer(g, wide, [24, 3, 1, 24]);
        let narrow = layer(g, wide * wide.sigmoid(), [16, 3, 1, 1]);
        (narrow + x).relu().mean([2, 3])
    });
    let x = random(shape.iter().product(), 1);
    let compiled = compare(device, &graph, &CompileOptions::new(), &x)?;
    // The input's copy, four convolutions and two pools.
    ensure!(compiled.launch_count() == 7, "{}", compiled.explain());
    ensure_no_copies(&compiled, &x)?;

    let narrow = graph.compile_with(device, &CompileOptions::new().float_type(F16))?;
    ensure!(narrow.launch_count() == 7, "{}", narrow.explain());
    close(&result(&narrow, &x)?, &result(&compiled, &x)?, 1e-2)?;
    ensure_no_copies(&narrow, &x)?;

    let as_written = graph.compile_with(device, &CompileOptions::new().rewrite(false))?;
    ensure!(ensure_no_copies(&as_written, &x).is_err());
    Ok(())
}

fn what_lies_between_convolutions(device: &Device) -> Result<()> {
    let steps: [(&str, Network); 11] = [
        ("a gate", |_, x| x * x.mean_keepdim([2, 3]).sigmoid()),
        ("a norm of the channels", |_, x| {
            let centred = x - x.mean_keepdim(1);
            centred * (centred.square().mean_keepdim(1) + 0.1).rsqrt()
        }),
        ("a softmax of the channels", |_, x| x.softmax(1)),
        ("a group norm", |g, x| {
            let ones = g.constant(&[1.0f32; 120], [120]);
            (x.reshape([2, 2, 120]).rms_norm(ones, 1e-5)).reshape(x.shape())
        }),
        ("a linear layer", |g, x| {
            let mixed = x.permute([0, 2, 3, 1]).matmul(weights(g, &[8, 8]));
            x + mixed.permute([0, 3, 1, 2])
        }),
        ("tokens", |g, x| {
            let tokens = x.reshape([2, 8, 30]).transpose(1, 2);
            (tokens.matmul(weights(g, &[8, 8])).transpose(1, 2)).reshape(x.shape())
        }),
        ("halves that swap", |g, x| {
            g.concat(&[x.slice(1, 4, 8), x.slice(1, 0, 4).tanh()], 1)
        }),
        ("borders", |_, x| x.pad(2, 1, 2, 0.5).pad_reflect(3, 2, 1)),
        ("repeated pixels", |_, x| {
            let repeated = x.reshape([2, 8, 6, 1, 5, 1]).expand([2, 8, 6, 2, 5, 2]);
            repeated.reshape([2, 8, 12, 10])
        }),
        ("an average and a row", |g, x| {
            x.avg_pool(&PoolOptions::new([3, 1]).padding([1, 0])) * weights(g, &[5])
        }),
        ("another output", |g, x| {
            g.output("features", x);
            x
        }),
    ];
    let (shape, gpu) = ([2, 8, 6, 5], CompileOptions::new().schedule(Schedule::Gpu));
    for (name, step) in steps {
        let graph = graph_of(&shape, |g, x| {
            layer(g, step(g, layer(g, x, [8, 1, 1, 1])), [8, 1, 1, 1])
        });
        compare(device, &graph, &gpu, &random(480, 1)).context(name)?;
    }
    Ok(())
}

fn branches_of_one_source_are_one_convolution(device: &Device) -> Result<()> {
    let shape = [2, 8, 6, 5];
    let compiled = check(device, &shape, |g, x| {
        let x = layer(g, x, [8, 3, 1, 1]).relu();
        let plain = layer(g, x, [16, 1, 1, 1]).relu();
        let deep = layer(g, layer(g, x, [8, 1, 1, 1]).relu(), [8, 3, 1, 1]);
        let unbiased = x.conv(weights(g, &[24, 8, 1, 1]), &ConvOptions::new());
        let other_activation = layer(g, x, [8, 1, 1, 1]).tanh();
        let all = [plain, deep, unbiased.relu(), other_activation];
        layer(g, g.concat(&all, 1), [8, 1, 1, 1])
    })?;
    // Of seven convolutions three are one, and the concatenation is a launch.
    ensure!(compiled.launch_count() == 6, "{}", compiled.explain());
    Ok(())
}

fn few_channels(device: &Device) -> Result<()> {
    let networks: [(&str, Network); 5] = [
        ("patches", |g, x| {
            x.conv(
                weights(g, &[8, 3, 6, 6]),
                &ConvOptions::new().stride([6, 6]),
            )
        }),
        ("patches that leave a rest", |g, x| {
            x.conv(
                weights(g, &[8, 3, 5, 5]),
                &ConvOptions::new().stride([5, 5]),
            )
        }),
        ("gaps and uneven padding", |g, x| {
            let options = ConvOptions::new().stride([1, 2]).dilation([2, 3]);
            x.conv(
                weights(g, &[5, 3, 2, 5]),
                &options.padding_ends([0, 4], [1, 2]),
            )
        }),
        ("one tap", |g, x| {
            layer(g, layer(g, x, [10, 1, 1, 1]), [3, 1, 1, 1])
        }),
        ("groups", |g, x| {
            layer(g, layer(g, x, [16, 3, 1, 1]), [6, 3, 1, 2])
        }),
    ];
    for (name, network) in networks {
        let compiled = check(device, &[2, 3, 12, 18], network).context(name)?;
        ensure_no_copies(&compiled, &random(2 * 3 * 12 * 18, 1)).context(name)?;
    }
    Ok(())
}

fn one_and_three_spatial_axes(device: &Device) -> Result<()> {
    for shape in [&[2, 1, 50][..], &[1, 2, 5, 4, 9]] {
        let compiled = check(device, shape, |g, x| {
            let x = layer(g, x, [8, 5, 2, 1]).relu();
            layer(g, layer(g, x, [8, 3, 1, 8]) + x, [8, 3, 1, 1])
        })?;
        ensure_no_copies(&compiled, &random(shape.iter().product(), 1))?;
    }
    Ok(())
}

fn an_infinite_pixel_reaches_only_its_windows(device: &Device) -> Result<()> {
    let graph = graph_of(&[1, 3, 16, 16], |g, x| layer(g, x, [8, 7, 2, 1]));
    let mut x = random(3 * 16 * 16, 1);
    x[5 * 16 + 8] = f32::INFINITY;
    compare(device, &graph, &CompileOptions::new(), &x).map(drop)
}

fn odd_weights_of_a_matmul_are_padded_once(device: &Device) -> Result<()> {
    for ([k, n], is_transposed) in [([32, 37], false), ([37, 35], false), ([37, 35], true)] {
        let graph = graph_of(&[40, k], |g, x| match is_transposed {
            true => x.matmul(weights(g, &[n, k]).transpose(0, 1)),
            false => x.matmul(weights(g, &[k, n])),
        });
        let x = random(40 * k, 1);
        let compiled = compare(device, &graph, &CompileOptions::new(), &x)?;
        ensure_no_copies(&compiled, &x).with_context(|| format!("{k} x {n}"))?;
    }
    Ok(())
}
