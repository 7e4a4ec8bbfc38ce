//! `xpu-onnx build`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xpu_onnx::{Device, Model};

use crate::settings::{FloatType, parse_dim};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The .onnx file
    model: PathBuf,
    #[command(flatten)]
    float_type: FloatType,
    /// The size of a named dimension to build the library's kernels for; guessed if it is not given
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    sizes: Vec<(String, usize)>,
}

pub(crate) fn build(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let (model, device) = (Model::load(&arguments.model)?, Device::current()?);
    let compiled = model.compile_with(&device, &arguments.float_type.options().lazy(true))?;
    let sizes = (arguments.sizes.iter()).map(|(name, size)| (&name[..], *size));
    let plan = compiled.prepare(&sizes.collect::<Vec<_>>())?;
    ensure!(
        plan.is_complete(),
        "only a part was built: the rest needs other sizes (--dim), or depends on the inputs' values"
    );
    let launches = plan.launch_count();
    Ok(writeln!(out, "built {launches} launches for {device}")?)
}
