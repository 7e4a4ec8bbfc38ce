//! Graphs through `xpu-codegen`: a fused kernel, a whole model, and the compiler itself.

use anyhow::{Result, ensure};
use model_files::stand_in::{self, MINI_LM_WIDTH, MINI_LM_WORDS};
use serde_json::json;
use tempfile::TempDir;
use xpu_codegen::{DataType, Graph, Inputs};
use xpu_core::bytemuck;
use xpu_embed::{Checkpoint, Model};

use crate::bench::Bench;
use crate::data::{check_samples, random};
use crate::dry_run;
use crate::report::Work;
use crate::timing::median_seconds;

const TOKENS: usize = 128;

pub(crate) fn all(bench: &mut Bench) {
    bench.run("fused", fused);
    for batch in [1, 64] {
        let name = format!("embed-{batch}");
        bench.run(&name, |bench| embed(bench, &name, batch));
    }
    bench.run_without_kernels("passes", compile);
}

/// An RMS norm, a residual and a SiLU gate.
fn fused(bench: &mut Bench) -> Result<()> {
    let (rows, columns) = (if bench.is_cpu() { 2048 } else { 16384 }, 4096);
    let graph = Graph::new();
    let [x, residual, gate] =
        ["x", "residual", "gate"].map(|name| graph.input(name, DataType::F32, [rows, columns]));
    let scale = random(columns);
    let normalised =
        x * (x.square().mean_keepdim(1) + 1e-6).rsqrt() * graph.constant(&scale, [columns]);
    graph.output("y", (normalised + residual) * gate.silu());

    let (compiled, stream) = (
        graph.compile(&bench.device)?,
        bench.stream.runtime().clone(),
    );
    let host = [(); 3].map(|()| random(rows * columns));
    let (x, residual, gate) = (
        stream.upload(&host[0])?,
        stream.upload(&host[1])?,
        stream.upload(&host[2])?,
    );
    let inputs = Inputs::new()
        .tensor("x", &x)
        .tensor("residual", &residual)
        .tensor("gate", &gate);
    let y = stream.download(&compiled.run(&stream, &inputs)?.take::<f32>("y")?)?;
    let expected = |at: &[usize]| {
        let squares = host[0][at[0] * columns..][..columns]
            .iter()
            .map(|&x| f64::from(x).powi(2));
        let root = (squares.sum::<f64>() / columns as f64 + 1e-6).sqrt();
        let [x, residual, gate] = host
            .each_ref()
            .map(|values| f64::from(values[at[0] * columns + at[1]]));
        (x / root * f64::from(scale[at[1]]) + residual) * gate / (1.0 + (-gate).exp())
    };
    check_samples(
        &[rows, columns],
        1e-5,
        |at| y[at[0] * columns + at[1]].into(),
        expected,
    )?;

    let (ours, bytes) = (
        bench.time(|| compiled.run(&stream, &inputs))?,
        4 * x.size_in_bytes(),
    );
    bench.compare(
        "fused",
        Work::Bytes(bytes),
        ours,
        "torch.compile",
        |bench| bench.time_pytorch("fused", json!({ "rows": rows, "columns": columns })),
    );
    bench.compare(
        "fused/copy",
        Work::Bytes(bytes),
        ours,
        "device copy",
        |bench| bench.time_copy(bytes),
    );
    Ok(())
}

/// The demo's model in bf16, checked against the same in f32, which the demo's own tests check.
fn embed(bench: &mut Bench, name: &str, batch: usize) -> Result<()> {
    let (_folder, checkpoint) = random_checkpoint()?;
    let stream = bench.stream.runtime().clone();
    let ids: Vec<i32> = (0..batch * TOKENS)
        .map(|_| fastrand::i32(0..MINI_LM_WORDS as i32))
        .collect();
    let (ids, lengths) = (
        stream.upload(&ids)?,
        stream.upload(&vec![TOKENS as i32; batch])?,
    );
    let exact =
        Model::new(&checkpoint, &bench.device, DataType::F32)?.run(&stream, &ids, &lengths)?;
    let model = Model::new(&checkpoint, &bench.device, DataType::Bf16)?;
    let (captured, rounded) = stream.capture(|| model.run(&stream, &ids, &lengths))?;
    captured.replay()?;
    let (exact, rounded) = (stream.download(&exact)?, stream.download(&rounded)?);
    // Rows have unit length, so this is a cosine similarity of 0.999.
    check_samples(
        &[batch * MINI_LM_WIDTH],
        0.045,
        |at| rounded[at[0]].into(),
        |at| exact[at[0]].into(),
    )?;

    let (ours, replayed) = (
        bench.time(|| model.run(&stream, &ids, &lengths))?,
        bench.time(|| captured.replay())?,
    );
    let pytorch = |compiled: bool| {
        move |bench: &Bench| {
            bench.time_pytorch(
                "embed",
                json!({ "batch": batch, "tokens": TOKENS, "compiled": compiled }),
            )
        }
    };
    bench.compare(
        name,
        Work::MILLISECONDS,
        ours,
        "PyTorch eager",
        pytorch(false),
    );
    bench.compare(
        &format!("{name}/compiled"),
        Work::MILLISECONDS,
        replayed,
        "torch.compile with CUDA graphs",
        pytorch(true),
    );
    Ok(())
}

/// The demo's model with random weights, and the folder that they are read from.
pub(super) fn random_checkpoint() -> Result<(TempDir, Checkpoint)> {
    let folder = tempfile::tempdir()?;
    stand_in::write_mini_lm(folder.path(), |name, count| {
        let centre = f32::from(name.ends_with("LayerNorm.weight"));
        let mut values = random(count);
        if !dry_run::is_enabled() {
            values
                .iter_mut()
                .for_each(|value| *value = centre + 0.05 * *value);
        }
        values
    })?;
    let checkpoint = Checkpoint::load(folder.path())?;
    Ok((folder, checkpoint))
}

/// Writing a chain of operations and compiling it to SPIR-V, without the driver's part.
fn compile(bench: &mut Bench) -> Result<()> {
    let time = |operations: usize| {
        let compile = || {
            let graph = Graph::new();
            let mut x = graph.input("x", DataType::F32, (graph.symbol("rows"), 256));
            // Five operations a link, and a new constant, so that no two kernels are alike.
            for link in 0..operations / 5 {
                x = (x * (link as f32 + 2.0)).sin();
                x = if link % 10 == 0 {
                    x - x.max_keepdim(1)
                } else {
                    x.abs() + x
                };
            }
            graph.output("y", x);
            ensure!(xpu_core::is_spirv(bytemuck::cast_slice(
                &graph.explain()?.spirv()?
            )));
            Ok(())
        };
        median_seconds(compile, || Ok(()))
    };
    bench.compare(
        "passes",
        Work::MILLISECONDS,
        time(10_000)?,
        "10 chains of 1,000",
        |_| Ok(10.0 * time(1_000)?),
    );
    Ok(())
}
