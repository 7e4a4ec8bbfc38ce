//! `xpu-onnx test`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xpu_onnx::{Compiled, DataType, Device, ErrorKind, HostTensor, Inputs, Model, Port};

use crate::numbers::{Number, numbers};
use crate::settings::FloatType;

/// ONNX's own runner allows a `bf16` result two units in its last place.
const BF16_RTOL: f64 = 1.0 / 64.0;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The error that is allowed, as a share of the expected value
    #[arg(long, value_name = "R", default_value_t = 1e-3, value_parser = parse_tolerance)]
    rtol: f64,
    /// The error that is allowed on top of that
    #[arg(long, value_name = "A", default_value_t = 1e-7, value_parser = parse_tolerance)]
    atol: f64,
    #[command(flatten)]
    float_type: FloatType,
    /// Folders with model.onnx and test_data_set_N, or folders of those
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
}

fn parse_tolerance(text: &str) -> Result<f64> {
    let tolerance: f64 = text.trim().parse()?;
    ensure!(tolerance >= 0.0, "it must be 0 or more");
    Ok(tolerance)
}

/// Returns whether none failed.
pub(crate) fn test(arguments: &Arguments, out: &mut dyn Write) -> Result<bool> {
    let mut cases = Vec::new();
    for folder in &arguments.folders {
        let is_case = |folder: &Path| folder.join("model.onnx").exists();
        let inside = entries(folder, is_case).unwrap_or_default();
        cases.extend(if is_case(folder) || inside.is_empty() {
            vec![folder.clone()]
        } else {
            inside
        });
    }
    let device = Device::current()?;
    writeln!(out, "device: {device}")?;
    let (mut passed, mut skipped, mut failed) = (0, 0, 0);
    for folder in &cases {
        let is_refusal = |error: &xpu_onnx::Error| error.kind() == ErrorKind::Unsupported;
        let (count, word, why) = match case(folder, &device, arguments) {
            Ok(()) => (&mut passed, "pass", None),
            Err(error) if error.downcast_ref().is_some_and(is_refusal) => {
                (&mut skipped, "skip", Some(error))
            }
            Err(error) => (&mut failed, "FAIL", Some(error)),
        };
        *count += 1;
        let why = why.map(|error| format!(": {error:#}")).unwrap_or_default();
        writeln!(
            out,
            "{word} {}{}",
            folder.display(),
            why.replace(":\n  ", ": ").replace("\n  ", "; ")
        )?;
    }
    writeln!(
        out,
        "tests:{} passed:{passed} skipped:{skipped} failed:{failed}",
        cases.len()
    )?;
    Ok(failed == 0)
}

fn entries(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let all = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut all: Vec<PathBuf> = all.collect::<Result<_>>()?;
    all.retain(|path| is_wanted(path));
    all.sort();
    Ok(all)
}

fn case(folder: &Path, device: &Device, arguments: &Arguments) -> Result<()> {
    let model = Model::load(folder.join("model.onnx"))?;
    let compiled = model.compile_with(device, &arguments.float_type.options().lazy(true))?;
    let name = |path: &Path| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let sets = entries(folder, |path| name(path).starts_with("test_data_set_"))?;
    ensure!(!sets.is_empty(), "it has no test_data_set_N");
    (sets.iter())
        .try_for_each(|set| data_set(set, &model, &compiled, arguments).with_context(|| name(set)))
}

/// The files of one role, each with its port. A file that names no port has that of its number.
fn tensors<'a>(set: &Path, role: &str, ports: &'a [Port]) -> Result<Vec<(&'a str, HostTensor)>> {
    let mut all = Vec::new();
    for position in 0.. {
        let file = format!("{role}_{position}.pb");
        if position >= ports.len() && !set.join(&file).exists() {
            break;
        }
        let read = || Ok::<_, anyhow::Error>(HostTensor::from_onnx(fs::read(set.join(&file))?)?);
        let (name, tensor) = read().with_context(|| format!("cannot read {file}"))?;
        all.push((name, tensor, file));
    }
    let named = |name: &str| ports.iter().find(|port| port.name() == name);
    let by_name = all.iter().all(|(name, ..)| named(name).is_some());
    let with_port = |(position, (name, tensor, file)): (usize, (String, HostTensor, String))| {
        let port = if by_name {
            named(&name)
        } else {
            ports.get(position)
        };
        Ok((
            port.with_context(|| format!("the model has no {role} for {file}"))?
                .name(),
            tensor,
        ))
    };
    all.into_iter().enumerate().map(with_port).collect()
}

fn data_set(set: &Path, model: &Model, compiled: &Compiled, arguments: &Arguments) -> Result<()> {
    let (given, expected) = (
        tensors(set, "input", model.inputs())?,
        tensors(set, "output", model.outputs())?,
    );
    let outputs = compiled.run(
        &given
            .iter()
            .fold(Inputs::new(), |all, (name, own)| all.host_tensor(name, own)),
    )?;
    for (name, expected) in &expected {
        compare(&outputs.to_host(name)?, expected, arguments)
            .with_context(|| format!("output {name:?}"))?;
    }
    Ok(())
}

/// Floats must be close, as in NumPy's `assert_allclose`. Integers must be equal.
fn compare(actual: &HostTensor, expected: &HostTensor, arguments: &Arguments) -> Result<()> {
    let [own, theirs] =
        [actual, expected].map(|own| format!("{}{:?}", own.data_type(), own.shape()));
    ensure!(own == theirs, "it is {own}, not {theirs}");
    let rtol = match actual.data_type() {
        DataType::Bf16 => arguments.rtol.max(BF16_RTOL),
        _ => arguments.rtol,
    };
    let (mut count, mut wrong, mut worst) = (0, 0, None::<(f64, usize, Number, Number)>);
    for (position, (own, theirs)) in numbers(actual)?.zip(numbers(expected)?).enumerate() {
        let (a, b) = (own.float(), theirs.float());
        let is_close = b.is_finite() && (a - b).abs() <= arguments.atol + rtol * b.abs();
        count += 1;
        if own == theirs
            || (actual.data_type().is_float() && (is_close || (a.is_nan() && b.is_nan())))
        {
            continue;
        }
        wrong += 1;
        if worst.is_none_or(|(error, ..)| (a - b).abs() > error) {
            worst = Some(((a - b).abs(), position, own, theirs));
        }
    }
    if let Some((_, position, own, theirs)) = worst {
        bail!(
            "{wrong} of {count} elements differ; the furthest, at {position}, is {own}, not {theirs}"
        );
    }
    Ok(())
}
