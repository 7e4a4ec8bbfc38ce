//! `xpu-onnx bench`.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xpu_onnx::xpu_codegen::xpu_core::chrome_trace;
use xpu_onnx::{
    DataType, Device, DeviceTensor, Dimension, HostTensor, Inputs, Model, Port, Stream,
};

use crate::numbers::{self, Number};
use crate::settings::{FloatType, InputFiles, Sizes};

/// Runs are timed for this long, and at least this often.
const TIMED: Duration = Duration::from_secs(2);
const FEWEST_RUNS: usize = 5;
const KERNELS_LISTED: usize = 10;

#[derive(clap::Args)]
#[command(
    override_usage = "xpu-onnx bench <MODEL> [OPTIONS]",
    after_help = "Without --input, floats and bytes are random, other integers are 1, and a \
                  dimension without --dim is 1."
)]
pub(crate) struct Arguments {
    /// The .onnx file
    model: PathBuf,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    inputs: InputFiles,
    #[command(flatten)]
    float_type: FloatType,
    /// Write one run's kernels as JSON for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

pub(crate) fn bench(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let milliseconds = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
    let start = Instant::now();
    let model = Model::load(&arguments.model)?;
    let load = milliseconds(start);
    let tensors = host_inputs(&model, arguments)?;
    let device = Device::current()?;
    writeln!(out, "device: {device}")?;
    let (stream, mut on_device) = (device.current_stream()?, Vec::new());
    for (name, tensor) in &tensors {
        let (dtype, shape) = (tensor.data_type(), tensor.shape());
        writeln!(out, "input {}: {dtype}{shape:?}", name.escape_debug())?;
        on_device.push(DeviceTensor::from_bytes(
            stream.upload(tensor.as_bytes())?,
            dtype,
            shape,
        )?);
    }
    let inputs = (tensors.iter().zip(&on_device)).fold(Inputs::new(), |all, ((name, _), own)| {
        all.device_tensor(name, own)
    });
    writeln!(out, "load: {load:.1} ms")?;

    let options = arguments.sizes.fix(arguments.float_type.options());
    let start = Instant::now();
    let compiled = model.compile_with(&device, &options)?;
    stream.synchronize()?;
    writeln!(out, "compile: {:.1} ms", milliseconds(start))?;
    let time_a_run = || -> Result<f64> {
        let start = Instant::now();
        compiled.run_on(&stream, &inputs)?;
        stream.synchronize()?;
        Ok(milliseconds(start))
    };
    writeln!(out, "first run: {:.1} ms", time_a_run()?)?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < FEWEST_RUNS || start.elapsed() < TIMED {
        times.push(time_a_run()?);
    }
    times.sort_by(f64::total_cmp);
    let (median, fastest, runs) = (times[times.len() / 2], times[0], times.len());
    writeln!(
        out,
        "run: {median:.3} ms, the median of {runs}; the fastest took {fastest:.3} ms"
    )?;

    stream.set_profiling(true);
    time_a_run()?;
    list_kernels(&stream, out)?;
    if let Some(path) = &arguments.trace {
        time_a_run()?;
        (fs::write(path, chrome_trace([&stream])?))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn host_inputs(model: &Model, arguments: &Arguments) -> Result<Vec<(String, HostTensor)>> {
    arguments.sizes.check(model)?;
    let mut tensors = arguments.inputs.read(model)?;
    let mut random = fastrand::Rng::with_seed(0);
    for port in model.inputs() {
        if !tensors.iter().any(|(name, _)| name == port.name()) {
            let tensor = made_up(port, &arguments.sizes, &mut random);
            tensors.push((
                port.name().into(),
                tensor.with_context(|| format!("cannot make up input {port}"))?,
            ));
        }
    }
    Ok(tensors)
}

/// Integers are 1, which is a valid token, mask, length and index.
fn made_up(port: &Port, sizes: &Sizes, random: &mut fastrand::Rng) -> Result<HostTensor> {
    let (dtype, declared) = (port.data_type().zip(port.shape())).context("give it with --input")?;
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => *size,
        Dimension::Named(name) => sizes.get(name).unwrap_or(1),
        _ => 1,
    };
    let shape: Vec<usize> = declared.iter().map(size).collect();
    let number = |_| match dtype {
        DataType::U8 => Number::Integer(random.u8(..).into()),
        _ if dtype.is_float() => Number::Float(random.f64()),
        _ => Number::Integer(1),
    };
    let len = shape
        .iter()
        .fold(1, |len: usize, &size| len.saturating_mul(size));
    numbers::tensor(dtype, &shape, (0..len).map(number))
}

fn list_kernels(stream: &Stream, out: &mut dyn Write) -> Result<()> {
    let spans = stream.profile()?;
    let mut totals: HashMap<&str, (f64, usize)> = HashMap::new();
    for span in &spans {
        let (time, count) = totals.entry(span.name()).or_default();
        (*time, *count) = (*time + span.duration().as_secs_f64() * 1e3, *count + 1);
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
    let busy = totals.iter().fold(0.0, |sum, (_, (time, _))| sum + time);
    writeln!(
        out,
        "kernels and copies: {}, busy for {busy:.3} ms",
        spans.len()
    )?;
    for (name, (time, count)) in totals.into_iter().take(KERNELS_LISTED) {
        writeln!(
            out,
            "  {time:>9.3} ms {:>3.0}% {count:>5}x {name}",
            100.0 * time / busy
        )?;
    }
    Ok(())
}
