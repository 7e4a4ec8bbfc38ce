//! Graphs that call primitives, against the same arithmetic in generated kernels.

use anyhow::ensure;
use xpu_codegen::{AttentionOptions, Causal, ConvOptions, DataType, Device, Graph, Inputs, Tensor};
use xpu_tests::{Case, Result, cases};

use crate::support::{close, fetch, random, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_linear_layer_is_one_launch,
        attention_reads_packed_heads_in_place,
        new_tokens_attend_to_the_whole_cache,
        a_convolution_takes_its_epilogue
    ]
}

fn weight<'g>(graph: &'g Graph, shape: &[usize]) -> Tensor<'g> {
    let len = shape.iter().product();
    graph.constant(&random(len, len as u64), shape)
}

/// A matrix product that is no library call.
fn product<'g>(a: Tensor<'g>, b: Tensor<'g>) -> Tensor<'g> {
    (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
}

/// Compares the two ways to write `y` for an `x` of shape `[2, n, width]`.
fn compare(
    device: &Device,
    width: usize,
    launches: usize,
    write: impl for<'g> Fn(&'g Graph, Tensor<'g>, bool) -> Tensor<'g>,
) -> Result<()> {
    let [called, composed] = [true, false].map(|call| {
        let graph = Graph::new();
        graph.output(
            "y",
            write(
                &graph,
                graph.input("x", DataType::F32, (2, graph.symbol("n"), width)),
                call,
            ),
        );
        graph.compile(device)
    });
    let (called, composed) = (called?, composed?);
    ensure!(called.launch_count() == launches, "{}", called.explain());
    for n in [5, 3, 0] {
        let x = random(2 * n * width, 0);
        let y = |compiled| fetch::<f32>(&mut run(compiled, &[("n", n)], &[("x", &x)])?, "y");
        close(&y(&called)?, &y(&composed)?, 2e-5)?;
    }
    Ok(())
}

fn a_linear_layer_is_one_launch(device: &Device) -> Result<()> {
    compare(device, 8, 1, |g, x, call| {
        let weights = weight(g, &[8, 8]).transpose(0, 1);
        let y = if call {
            x.matmul(weights)
        } else {
            product(x, weights)
        };
        (y + weight(g, &[8])).gelu() * 0.5 + x
    })
}

fn attention_reads_packed_heads_in_place(device: &Device) -> Result<()> {
    compare(device, 96, 1, |g, x, call| {
        let n = x.dim(1);
        let heads = |at| {
            x.slice(2, at, at + 32)
                .reshape((2, n, 2, 16))
                .transpose(1, 2)
        };
        let ([q, k, v], mask) = ([0, 32, 64].map(heads), weight(g, &[8]).slice(0, 0, n));
        let y = match call {
            true => q.attention(
                k,
                v,
                &AttentionOptions::new().mask(mask).causal(Causal::TopLeft),
            ),
            false => {
                let scores = product(q, k.transpose(2, 3)) / 4.0 + mask;
                let is_past = g.arange(n).le(g.arange(n).unsqueeze(1));
                product(is_past.select(scores, f32::NEG_INFINITY).softmax(-1), v)
            }
        };
        y.transpose(1, 2).reshape((2, n, 32))
    })
}

fn new_tokens_attend_to_the_whole_cache(device: &Device) -> Result<()> {
    let graph = Graph::new();
    let (past, new) = (graph.symbol("past"), graph.symbol("new"));
    let v = graph.input("v", DataType::F32, (1, 1, past + new, 1));
    let options = AttentionOptions::new().causal(Causal::BottomRight);
    // Every score is 0, so a result is the mean of the values that its query sees.
    let q = graph.full(0.0, DataType::F32, (1, 1, new, 1));
    graph.output("y", q.attention(v, v, &options));

    let (compiled, stream) = (graph.compile(device)?, device.current_stream()?);
    let values = stream.upload(&[1.0f32, 3.0, 8.0, 100.0])?;
    for (past, means) in [(2, &[4.0][..]), (1, &[2.0, 4.0])] {
        let inputs = Inputs::new()
            .symbol("past", past)
            .symbol("new", means.len())
            .tensor("v", values.slice(..3)?);
        let y = stream.download(&compiled.run(&stream, &inputs)?.take::<f32>("y")?)?;
        let is_near = y.iter().zip(means).all(|(y, mean)| (y - mean).abs() < 1e-5);
        assert!(y.len() == means.len() && is_near, "{y:?} is not {means:?}");
    }
    Ok(())
}

fn a_convolution_takes_its_epilogue(device: &Device) -> Result<()> {
    compare(device, 72, 1, |g, x, call| {
        let (x, filters) = (x.reshape((2 * x.dim(1), 8, 9)), weight(g, &[3, 8, 2]));
        let y = match call {
            true => x.conv(filters, &ConvOptions::new().stride([2]).dilation([3])),
            false => {
                let tap = |at| {
                    product(
                        filters.slice(2, at, at + 1).squeeze(2),
                        x.slice_step(2, 3 * at, 3 * at + 5, 2),
                    )
                };
                tap(0) + tap(1)
            }
        };
        (y + weight(g, &[3, 1])).relu()
    })
}
