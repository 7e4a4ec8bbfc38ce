//! ONNX files through `xpu-onnx`: whole networks, and the importer itself.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, json};
use xpu_onnx::{
    DataType, DeviceTensor, Dimension, HostTensor, Inputs, Model, Options, Outputs, Stream,
};

use super::graphs::random_checkpoint;
use crate::bench::Bench;
use crate::data::check_samples;
use crate::dry_run;
use crate::network::Network;
use crate::report::Work;
use crate::timing::median_seconds;

const RANDOM: &[&str] = &["--benchmark", "--random"];

pub(crate) fn all(bench: &mut Bench) {
    // A dry run must need no Python. `cargo xtask xe --onnx` reads a model's kernels instead.
    if dry_run::is_enabled() {
        return;
    }
    for kind in ["resnet50", "vit", "bert"] {
        for batch in [1, if bench.is_cpu() { 8 } else { 32 }] {
            let name = format!("onnx-{kind}-{batch}");
            let body = |bench: &mut Bench, network: &Network| {
                beside_a_peer(bench, &name, network, kind, batch)
            };
            run_with(bench, &name, || Network::get(kind, RANDOM), body);
        }
    }
    for batch in [1, 64] {
        let name = format!("onnx-minilm-{batch}");
        run_with(bench, &name, mini_lm, |bench, network| {
            beside_the_demo(bench, &name, network, batch)
        });
    }
    if bench.is_cpu() {
        let name = "onnx-minilm-16";
        run_with(bench, name, mini_lm, |bench, network| {
            beside_a_peer(bench, name, network, "minilm", 16)
        });
    }
    run_with(bench, "onnx-plan", || Network::get("piper", &[]), plan);
}

/// Runs the row `name` if its network can be had, and otherwise says why not.
fn run_with(
    bench: &mut Bench,
    name: &str,
    network: impl FnOnce() -> Result<Network>,
    body: impl FnOnce(&mut Bench, &Network) -> Result<()>,
) {
    bench.run(name, |bench| match network() {
        Ok(network) => body(bench, &network),
        Err(reason) => {
            eprintln!("{name} is left out: {reason:#}");
            Ok(())
        }
    });
}

/// The published file, or else an export of the same architecture.
fn mini_lm() -> Result<Network> {
    let (published, exported) = ("minilm", "minilm-exported");
    if let Some(network) = Network::stored(published).or_else(|| Network::stored(exported)) {
        return Ok(network);
    }
    Network::get(published, &["--benchmark"]).or_else(|reason| {
        eprintln!("  {reason:#}");
        Network::get(exported, RANDOM)
    })
}

/// Seconds for a run, and for the replay of a captured one.
#[derive(Clone, Copy)]
struct Times {
    direct: f64,
    replayed: f64,
}

impl Times {
    /// `check` gets the result of the captured run.
    fn of<T>(
        bench: &Bench,
        run: impl Fn(&Stream) -> Result<T>,
        check: impl Fn(&T) -> Result<()>,
    ) -> Result<Self> {
        let stream = bench.stream.runtime();
        // The first run may upload weights, which a capture would repeat.
        check(&run(stream)?)?;
        let (captured, result) = stream.capture(|| run(stream))?;
        captured.replay()?;
        check(&result)?;
        Ok(Self {
            direct: bench.time(|| run(stream))?,
            replayed: bench.time(|| captured.replay())?,
        })
    }
}

/// A model with a batch of inputs, and the outputs that PyTorch or ONNX Runtime gave for it.
struct Problem {
    model: Model,
    inputs: Vec<(String, HostTensor)>,
    expected: Vec<(String, HostTensor)>,
}

impl Problem {
    fn new(network: &Network, batch: usize) -> Result<Self> {
        Ok(Self {
            model: Model::load(network.file())?,
            inputs: network.examples("input", batch)?,
            expected: network.examples("output", batch)?,
        })
    }

    fn input(&self, name: &str) -> Result<&HostTensor> {
        let found = self.inputs.iter().find(|(own, _)| own == name);
        let (_, tensor) = found.with_context(|| format!("the examples have no {name}"))?;
        Ok(tensor)
    }

    /// The size of each named dimension.
    fn sizes(&self) -> Result<Vec<(&str, usize)>> {
        let mut sizes = Vec::new();
        for port in self.model.inputs() {
            let declared = port.shape().unwrap_or_default();
            for (dimension, &size) in declared.iter().zip(self.input(port.name())?.shape()) {
                if let Dimension::Named(name) = dimension {
                    sizes.push((&name[..], size));
                }
            }
        }
        Ok(sizes)
    }

    /// Its times in `dtype` with the inputs on the device, and its launches.
    fn time(&self, bench: &Bench, options: Options, dtype: DataType) -> Result<(Times, usize)> {
        let options = options.float_type(dtype).lazy(true);
        let compiled = self.model.compile_with(&bench.device, &options)?;
        let mut on_device = Vec::new();
        for (name, own) in &self.inputs {
            let bytes = bench.stream.runtime().upload(own.as_bytes())?;
            let tensor = DeviceTensor::from_bytes(bytes, own.data_type(), own.shape())?;
            on_device.push((name, tensor));
        }
        let inputs = (on_device.iter()).fold(Inputs::new(), |all, (name, own)| {
            all.device_tensor(name, own)
        });
        let times = Times::of(
            bench,
            |stream| Ok(compiled.run_on(stream, &inputs)?),
            |outputs| self.check(outputs, dtype),
        )?;
        Ok((times, compiled.plan().launch_count()))
    }

    fn check(&self, outputs: &Outputs, dtype: DataType) -> Result<()> {
        for (name, expected) in &self.expected {
            let (own, theirs) = (outputs.get(name)?.shape(), expected.shape());
            ensure!(own == theirs, "{name} has shape {own:?}, not {theirs:?}");
            check_close(&outputs.to_vec(name)?, &expected.to_vec()?, dtype)
                .with_context(|| format!("output {name} in {dtype}"))?;
        }
        Ok(())
    }
}

/// Compares the result of a whole network that computed in `dtype` with one in `f32`.
fn check_close(actual: &[f32], expected: &[f32], dtype: DataType) -> Result<()> {
    let tolerance = match dtype {
        // A cosine similarity of 0.999, as in the `embed` rows. `f16` has three more bits.
        DataType::Bf16 => 0.045,
        DataType::F16 => 0.01,
        _ => 1e-4,
    };
    check_samples(
        &[expected.len()],
        tolerance,
        |at| actual[at[0]].into(),
        |at| expected[at[0]].into(),
    )
}

/// Beside ONNX Runtime on a CPU, and `torch.compile` on a GPU. Both sides compile for one size.
fn beside_a_peer(
    bench: &mut Bench,
    name: &str,
    network: &Network,
    kind: &str,
    batch: usize,
) -> Result<()> {
    let problem = Problem::new(network, batch)?;
    let sizes = problem.sizes()?;
    let fixed = (sizes.iter()).fold(Options::new(), |all, &(name, size)| all.dim(name, size));
    let is_cpu = bench.is_cpu();
    let dtype = if is_cpu { DataType::F32 } else { DataType::F16 };
    let (ours, launches) = problem.time(bench, fixed, dtype)?;
    eprintln!(
        "  {dtype}: {launches} launches, {:.3} ms, and {:.3} ms replayed",
        ours.direct * 1e3,
        ours.replayed * 1e3
    );
    let (seconds, peer_name, function, arguments) = if is_cpu {
        let sizes = Map::from_iter(sizes.iter().map(|&(name, size)| (name.into(), size.into())));
        let (model, inputs) = (network.file(), network.example_files("input")?);
        let arguments = json!({ "model": model, "sizes": sizes, "inputs": inputs, "batch": batch });
        (ours.direct, "ONNX Runtime", "onnx_run", arguments)
    } else {
        let arguments = json!({ "name": kind, "shape": problem.inputs[0].1.shape() });
        let peer_name = "torch.compile with CUDA graphs";
        (ours.replayed, peer_name, "network", arguments)
    };
    bench.compare(name, Work::MILLISECONDS, seconds, peer_name, |bench| {
        bench.time_pytorch(function, arguments)
    });
    Ok(())
}

/// Beside the demo's hand-written model, on the same tokens. Both serve any size.
fn beside_the_demo(bench: &mut Bench, name: &str, network: &Network, batch: usize) -> Result<()> {
    eprintln!("  {}", network.file().display());
    let (problem, stream) = (
        Problem::new(network, batch)?,
        bench.stream.runtime().clone(),
    );
    let integers = |name| -> Result<Vec<i32>> {
        let wide = problem.input(name)?.to_vec::<i64>()?;
        wide.into_iter().map(|own| Ok(own.try_into()?)).collect()
    };
    let mask = integers("attention_mask")?;
    let rows = mask.chunks(mask.len() / batch);
    let lengths = stream.upload(&rows.map(|row| row.iter().sum()).collect::<Vec<i32>>())?;
    let ids = stream.upload(&integers("input_ids")?)?;
    let (_folder, checkpoint) = random_checkpoint()?;

    // The demo's own tests check it in `f32`, which comes first.
    let mut exact = None;
    let types = [(DataType::F32, ""), (DataType::Bf16, "/bf16")];
    for &(dtype, suffix) in &types[..if bench.is_cpu() { 1 } else { 2 }] {
        let (ours, launches) = problem.time(bench, Options::new(), dtype)?;
        let demo = xpu_embed::Model::new(&checkpoint, &bench.device, dtype)?;
        let run = |stream: &Stream| demo.run(stream, &ids, &lengths);
        let exact = exact.get_or_insert(stream.download(&run(&stream)?)?);
        let theirs = Times::of(bench, run, |result| {
            check_close(&stream.download(result)?, exact, dtype).context("the hand-written model")
        })?;
        let by_hand = demo.compiled().launch_count();
        eprintln!("  {dtype}: {launches} launches imported, and {by_hand} hand-written");
        for (way, ours, theirs) in [
            ("", ours.direct, theirs.direct),
            ("/replayed", ours.replayed, theirs.replayed),
        ] {
            let (row, peer_name) = (format!("{name}{suffix}{way}"), "xpu, hand-written");
            bench.compare(&row, Work::MILLISECONDS, ours, peer_name, |_| Ok(theirs));
        }
    }
    Ok(())
}

/// From the file to its launches, without the driver's part.
fn plan(bench: &mut Bench, network: &Network) -> Result<()> {
    let load_and_plan = || {
        let plan = Model::load(network.file())?.plan(&Options::new())?;
        ensure!(plan.is_complete(), "only a part of the model was planned");
        Ok(())
    };
    bench.compare(
        "onnx-plan",
        Work::MILLISECONDS,
        median_seconds(load_and_plan, || Ok(()))?,
        "ONNX Runtime, loading it",
        |bench| bench.time_pytorch("onnx_load", json!({ "model": network.file() })),
    );
    Ok(())
}
