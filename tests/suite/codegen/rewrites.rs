//! Rewritten and narrowed graphs give what they give as written.

use std::sync::Arc;

use anyhow::{Context, ensure};
use xpu_codegen::DataType::{Bf16, F16, F32};
use xpu_codegen::{AttentionOptions, CompileOptions, ConvOptions, Device, Graph, Schedule};
use xpu_tests::{Case, Result, cases};

use crate::spelt_out::{self, Layer, WIDTH, batch_norm, graph_of, heads, linear};
use crate::support::{close, fetch, random, run};

pub(crate) fn cases() -> Vec<Case> {
    cases![
        attention.costly(),
        norms.slow_to_simulate(),
        gelu,
        batch_norms.costly(),
        an_encoder_layer.slow_to_simulate().costly(),
        transposed_weights.costly().slow_to_simulate(),
        weights_that_the_caller_keeps_are_not_copied
            .costly()
            .slow_to_simulate(),
        float_types.slow_to_simulate().costly(),
    ]
}

const BATCH: usize = 3;
/// One query has kernels of its own in attention, and so have a few.
const TOKENS: [usize; 3] = [1, 5, 37];

/// The graph's results for each count of tokens, one after another.
fn results(device: &Device, graph: &Graph, options: &CompileOptions) -> Result<Vec<f32>> {
    let compiled = graph.compile_with(device, options)?;
    let mut all = Vec::new();
    for tokens in TOKENS {
        let x = random(BATCH * tokens * WIDTH, 1);
        let mut outputs = run(
            &compiled,
            &[("batch", BATCH), ("tokens", tokens)],
            &[("x", &x)],
        )?;
        all.extend(fetch::<f32>(&mut outputs, "y")?);
    }
    Ok(all)
}

fn as_written(device: &Device, graph: &Graph) -> Result<Vec<f32>> {
    let results = results(device, graph, &CompileOptions::new().rewrite(false))?;
    ensure!(results.iter().all(|value| value.is_finite()));
    Ok(results)
}

fn compare(device: &Device, graph: &Graph, tolerance: f32) -> Result<()> {
    let got = results(device, graph, &CompileOptions::new())?;
    close(&got, &as_written(device, graph)?, tolerance)
}

fn attention(device: &Device) -> Result<()> {
    for (name, layer, _) in spelt_out::ATTENTION {
        compare(device, &graph_of(layer), 2e-5).context(name)?;
    }
    compare(device, &graph_of(spelt_out::attention_between_casts), 4e-3)
}

fn norms(device: &Device) -> Result<()> {
    for (name, layer) in spelt_out::LAYER_NORMS {
        compare(device, &graph_of(layer), 1e-5).context(name)?;
    }
    let expected = as_written(device, &graph_of(spelt_out::RMS_NORMS[0].1))?;
    for (name, layer) in spelt_out::RMS_NORMS {
        let options = CompileOptions::new().schedule(Schedule::Gpu);
        close(
            &results(device, &graph_of(layer), &options)?,
            &expected,
            2e-3,
        )
        .context(name)?;
    }
    Ok(())
}

fn gelu(device: &Device) -> Result<()> {
    let all = graph_of(|g, x| g.concat(&spelt_out::GELUS.map(|(gelu, _)| gelu(x * 3.0)), 0));
    compare(device, &all, 1e-5)
}

fn batch_norms(device: &Device) -> Result<()> {
    for (name, layer) in spelt_out::BATCH_NORMS {
        compare(device, &graph_of(layer), 1e-5).context(name)?;
    }
    compare(device, &graph_of(spelt_out::narrow_batch_norm), 2e-2)
}

fn an_encoder_layer(device: &Device) -> Result<()> {
    compare(device, &graph_of(spelt_out::encoder_layer), 2e-5)
}

fn transposed_weights(device: &Device) -> Result<()> {
    let (graph, cpu) = (
        graph_of(spelt_out::wide_layer),
        CompileOptions::new().schedule(Schedule::Cpu),
    );
    close(
        &results(device, &graph, &cpu)?,
        &as_written(device, &graph)?,
        1e-5,
    )
}

fn weights_that_the_caller_keeps_are_not_copied(device: &Device) -> Result<()> {
    let stream = device.current_stream()?;
    let upload = |seed| Ok(Arc::new(stream.upload(&random(WIDTH * WIDTH, seed))?));
    let kept = (0..4).map(upload).collect::<Result<Vec<_>>>()?;
    let graph = graph_of(|g, x| {
        let weights = |position: usize| g.weight(kept[position].clone(), [WIDTH, WIDTH]);
        let x = x * 0.125;
        let filtered = x
            .transpose(1, 2)
            .conv(weights(0).unsqueeze(2), &ConvOptions::new());
        let x = batch_norm(g, filtered).transpose(1, 2);
        let [q, k, v] = [1, 2, 3].map(|position| heads(x.matmul(weights(position))));
        q.attention(k, v, &AttentionOptions::new())
    });
    let compiled = graph.compile(device)?;
    // The caller, the graph and the compiled graph.
    ensure!(kept.iter().all(|weights| Arc::strong_count(weights) == 3));
    compare(device, &graph, 2e-5)?;

    let (launches, weak) = (compiled.launch_count(), Arc::downgrade(&kept[0]));
    drop((compiled, kept));
    let _explanation = graph.explain()?;
    let compiled = graph.compile(device)?;
    ensure!(compiled.launch_count() == launches - 2 && weak.strong_count() == 1);
    compare(device, &graph, 2e-5)
}

fn float_types(device: &Device) -> Result<()> {
    let layers: [(&str, Layer); 5] = [
        ("an encoder layer", spelt_out::encoder_layer),
        ("a batch norm", spelt_out::BATCH_NORMS[1].1),
        ("a rotation", spelt_out::rotation),
        ("large squares", |g, x| {
            let large = linear(g, x, 1) * 1000.0;
            linear(g, large / large.square().sum_keepdim(-1).sqrt(), 2)
        }),
        ("a mask times zero", |g, x| {
            let is_hidden = x.gt(0.0).cast(F32);
            let masked = linear(g, x, 1) + is_hidden * f32::MIN;
            linear(g, masked * (1.0 - is_hidden), 2)
        }),
    ];
    for (name, layer) in layers {
        // Smaller inputs keep the softmax from magnifying the roundings.
        let graph = graph_of(|g, x| layer(g, x * 0.25));
        let expected = as_written(device, &graph)?;
        // Without rewriting, the mask and the squares of the norms meet the narrow tensors.
        for (dtype, rewrite, tolerance) in
            [(F16, true, 4e-3), (F16, false, 4e-3), (Bf16, true, 3e-2)]
        {
            let options = CompileOptions::new().float_type(dtype).rewrite(rewrite);
            let got = results(device, &graph, &options)?;
            close(&got, &expected, tolerance).with_context(|| format!("{name}: {options:?}"))?;
            ensure!(
                close(&got, &expected, 1e-5).is_err(),
                "{name} is not narrowed"
            );
        }
    }
    Ok(())
}
