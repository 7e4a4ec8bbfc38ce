//! The `field` suite: layers of real models as graphs, each beside PyTorch's fastest way.

mod catalogue;
mod layer;
mod operands;
mod products;
mod streams;

use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xpu_codegen::{DataType, Destinations, DeviceTensor, Graph, Inputs, Stream, Tensor, bf16, f16};

use self::catalogue::{ENTRIES, Entry};
use self::layer::Layer;
use self::operands::Operands;
use crate::bench::Bench;
use crate::data::check_samples;
use crate::dry_run;
use crate::peers::LayerPeers;
use crate::report::Work;
use crate::timing::{core_count, geometric_mean};

/// The calls in a captured graph on a GPU, as many as in the peer's.
const GRAPH_CALLS: usize = 8;

/// The element of a layer's result at an index.
type Reference = dyn Fn(&[usize]) -> f64 + Sync;

/// A layer that has been written into a graph.
struct Spelt<'g> {
    result: Tensor<'g>,
    expected: Box<Reference>,
}

impl<'g> Spelt<'g> {
    fn new(result: Tensor<'g>, expected: impl Fn(&[usize]) -> f64 + Sync + 'static) -> Self {
        Self {
            result,
            expected: Box::new(expected),
        }
    }
}

/// The seconds that a row took us and the peer.
struct Timing {
    name: String,
    ours: f64,
    peer: Option<f64>,
}

pub(super) fn all(bench: &mut Bench) {
    let name_of = |entry: &Entry| format!("field-{}", entry.0);
    // These sizes would take a CPU many minutes.
    let runs = |name: &str| bench.allows(name) && (!bench.is_cpu() || bench.is_asked_for(name));
    let wanted: Vec<&Entry> = ENTRIES
        .iter()
        .filter(|entry| runs(&name_of(entry)))
        .collect();
    if bench.is_cpu() && wanted.is_empty() {
        if ENTRIES.iter().any(|entry| bench.allows(&name_of(entry))) {
            eprintln!(
                "field is left out: a CPU runs only those of its rows that a filter asks for"
            );
        }
        return;
    }
    let mut peers = (!dry_run::is_enabled() && !wanted.is_empty()).then(|| {
        let mut peers = LayerPeers::start(&bench.device, wanted.iter().map(|entry| request(entry)));
        if !bench.is_cpu() {
            fill_kernel_cache(&Vec::from_iter(wanted.iter().map(|entry| name_of(entry))));
        }
        // Nothing is timed while anything compiles.
        peers.wait_until_compiled();
        peers
    });
    let mut timings = Vec::new();
    for entry in ENTRIES {
        let name = name_of(entry);
        bench.run(&name, |bench| {
            let ours = time(bench, entry)?;
            let Some(peers) = &mut peers else {
                return Ok(());
            };
            let fastest = peers.fastest(&request(entry));
            let way = fastest
                .as_ref()
                .map_or("PyTorch", |(way, _)| way)
                .to_owned();
            let peer = fastest.map(|(_, seconds)| seconds);
            timings.push(Timing {
                name: name.clone(),
                ours,
                peer: peer.as_ref().ok().copied(),
            });
            bench.compare(&name, Work::MICROSECONDS, ours, &way, |_| peer);
            Ok(())
        });
    }
    // A mean without the rows that failed would flatter us.
    if timings.len() > 1 && timings.len() == wanted.len() {
        summarise(bench, &timings);
    }
}

fn request(&(_, data_type, layer): &Entry) -> Value {
    json!([
        if data_type == DataType::Bf16 {
            "bfloat16"
        } else {
            "float16"
        },
        layer
    ])
}

/// Builds the rows' kernels on all cores, by dry runs of this program. A driver may compile only
/// one program at a time in a process. A dry run that fails only leaves more for its rows to build.
fn fill_kernel_cache(names: &[String]) {
    let shares = core_count().min(names.len() / 2);
    let start = |share: usize| {
        let terms = names
            .iter()
            .skip(share)
            .step_by(shares)
            .map(|name| format!("={name}"));
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("--dry-run")
            .args(terms)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    };
    for child in Vec::from_iter((0..shares).map(start)) {
        if !child
            .and_then(|mut child| child.wait())
            .is_ok_and(|status| status.success())
        {
            eprintln!("field: some kernels could not be built ahead of their rows");
        }
    }
}

/// Adds the geometric mean of the rows, and the worst of them. Both need every row's peer.
fn summarise(bench: &mut Bench, timings: &[Timing]) {
    let ours = geometric_mean(&Vec::from_iter(timings.iter().map(|timing| timing.ours)));
    let peers: Option<Vec<f64>> = timings.iter().map(|timing| timing.peer).collect();
    let peer_name = format!("PyTorch's fastest, geometric mean of {}", timings.len());
    bench.compare("field", Work::MICROSECONDS, ours, &peer_name, |_| {
        peers
            .as_deref()
            .map(geometric_mean)
            .context("a row has no peer")
    });
    let rows = timings.iter().zip(peers.into_iter().flatten());
    if let Some((worst, peer)) = rows.min_by(|a, b| (a.1 / a.0.ours).total_cmp(&(b.1 / b.0.ours))) {
        let peer_name = format!("PyTorch's fastest, in {}", worst.name);
        bench.compare(
            "field/worst",
            Work::MICROSECONDS,
            worst.ours,
            &peer_name,
            |_| Ok(peer),
        );
    }
}

fn spell<'g>(operands: &Operands<'g>, layer: Layer) -> Result<Spelt<'g>> {
    match layer {
        Layer::Attention(layer) => products::attention(operands, layer),
        Layer::Linear(layer) => products::linear(operands, layer),
        Layer::Conv(layer) => products::conv(operands, layer),
        Layer::Batched { sizes } => products::batched(operands, sizes),
        Layer::Softmax { dims, log } => streams::softmax(operands, dims, log),
        Layer::Argmax { dims } => streams::argmax(operands, dims),
        Layer::GroupNorm { dims, groups } => streams::group_norm(operands, dims, groups),
        Layer::Norm {
            dims,
            centered,
            residual,
        } => streams::norm(operands, dims, centered, residual),
        Layer::Rotary { dims } => streams::rotary(operands, dims),
        Layer::MaxPool {
            dims,
            window,
            padding,
        } => streams::max_pool(operands, dims, window, padding),
        Layer::Permute { dims, order } => streams::permute(operands, dims, order),
        Layer::Gate { dims } => streams::gate(operands, dims),
        Layer::Modulate { dims } => streams::modulate(operands, dims),
        Layer::RowMeans { dims } => streams::row_means(operands, dims),
        Layer::ColumnSums { dims } => streams::column_sums(operands, dims),
    }
}

/// Seconds for each run of the layer in a captured graph, after a check of what a replay writes.
fn time(bench: &Bench, &(_, data_type, layer): &Entry) -> Result<f64> {
    let (graph, stream) = (Graph::new(), bench.stream.runtime());
    let operands = Operands::new(&graph, stream, data_type);
    let Spelt { result, expected } = spell(&operands, layer)?;
    graph.output("y", result);
    let compiled = graph.compile(&bench.device)?;
    let tensors = operands.into_inputs();
    let inputs = (tensors.iter()).fold(Inputs::new(), |inputs, (name, tensor)| {
        inputs.device_tensor(name, tensor)
    });
    let mut y = compiled.run(stream, &inputs)?.take_device_tensor("y")?;
    if dry_run::is_enabled() {
        return Ok(0.0);
    }
    let calls = if bench.is_cpu() { 1 } else { GRAPH_CALLS };
    let (captured, ()) = stream.capture(|| {
        let mut destinations = Destinations::new().device_tensor("y", &mut y);
        (0..calls).try_for_each(|_| {
            compiled
                .run_into(stream, &inputs, &mut destinations)
                .map(drop)
        })
    })?;
    // These bits are NaN as a float, and -1 as an index.
    stream.fill(&mut y.as_bytes_mut(), 0xff)?;
    captured.replay()?;
    check(stream, &y, &expected)?;
    let seconds = bench.time(|| captured.replay())? / calls as f64;
    print_launches(&captured, calls)?;
    Ok(seconds)
}

/// Prints the device's time for each launch of the last of the graph's `calls`. If they add up to
/// less than the row's time, the rest lies between launches.
fn print_launches(captured: &xpu_core::Graph, calls: usize) -> Result<()> {
    let stream = captured.stream();
    stream.set_profiling(true);
    let spans = captured.replay().and_then(|()| stream.profile());
    stream.set_profiling(false);
    stream.reset_profile();
    for span in spans?.iter().skip(captured.len() - captured.len() / calls) {
        let microseconds = span.duration().as_secs_f64() * 1e6;
        eprintln!("{microseconds:9.1} µs  {}", span.name());
    }
    Ok(())
}

/// The tolerances are five or six roundings' worth, since a fused group rounds several times.
fn check(stream: &Stream, y: &DeviceTensor, expected: &Reference) -> Result<()> {
    let dims = y.shape();
    match y.data_type() {
        DataType::Bf16 => {
            let y = y.to_vec::<bf16>(stream)?;
            check_samples(dims, 1e-2, |at| y[offset(dims, at)].into(), expected)
        }
        DataType::F16 => {
            let y = y.to_vec::<f16>(stream)?;
            check_samples(dims, 1.25e-3, |at| y[offset(dims, at)].into(), expected)
        }
        _ => {
            let y = y.to_vec::<i64>(stream)?;
            check_samples(dims, 0.0, |at| y[offset(dims, at)] as f64, expected)
        }
    }
}

/// Of `index` in a row-major tensor.
fn offset(dims: &[usize], index: &[usize]) -> usize {
    (dims.iter().zip(index)).fold(0, |offset, (dim, position)| offset * dim + position)
}
