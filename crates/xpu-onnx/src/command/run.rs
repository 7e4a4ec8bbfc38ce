//! `xpu-onnx run`.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xpu_onnx::{Device, Inputs, Model};

use crate::npy;
use crate::settings::{FloatType, InputFiles};

#[derive(clap::Args)]
#[command(override_usage = "xpu-onnx run <MODEL> --output <DIR> [OPTIONS]")]
pub(crate) struct Arguments {
    /// The .onnx file
    model: PathBuf,
    #[command(flatten)]
    inputs: InputFiles,
    /// The folder for the outputs, each in NAME.npy
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    float_type: FloatType,
}

pub(crate) fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let (model, folder) = (Model::load(&arguments.model)?, &arguments.output);
    let tensors = arguments.inputs.read(&model)?;
    let inputs =
        (tensors.iter()).fold(Inputs::new(), |all, (name, own)| all.host_tensor(name, own));
    let options = arguments.float_type.options().lazy(true);
    let outputs = model
        .compile_with(&Device::current()?, &options)?
        .run(&inputs)?;
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut taken = HashSet::new();
    for port in model.outputs() {
        let (path, tensor) = (
            folder.join(file_name(port.name(), &mut taken)),
            outputs.to_host(port.name())?,
        );
        npy::write(&path, &tensor).with_context(|| format!("cannot write {}", path.display()))?;
        let (name, dtype, shape) = (
            port.name().escape_debug(),
            tensor.data_type(),
            tensor.shape(),
        );
        writeln!(out, "{name}: {dtype}{shape:?} in {}", path.display())?;
    }
    Ok(())
}

/// A name such as `/head/Add:0` must neither leave the folder, nor replace another output's file
/// where letter case does not count.
fn file_name(output: &str, taken: &mut HashSet<String>) -> String {
    let is_safe = |own: char| own.is_alphanumeric() || "._-".contains(own);
    let safe = output
        .chars()
        .map(|own| if is_safe(own) { own } else { '_' });
    let mut stem = String::new();
    for own in safe {
        stem.extend((stem.len() < 200).then_some(own));
    }
    let mut name = format!("{stem}.npy");
    while !taken.insert(name.to_lowercase()) {
        stem += &format!("-{}", taken.len());
        name = format!("{stem}.npy");
    }
    name
}
