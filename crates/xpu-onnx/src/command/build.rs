//! `xpu-onnx build`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xpu_onnx::{Device, Model};

use crate::settings::{FloatType, Sizes};

#[derive(clap::Args)]
#[command(after_help = "A dimension without --dim is taken to be 64.")]
pub(crate) struct Arguments {
    /// The .onnx file
    model: PathBuf,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    float_type: FloatType,
}

pub(crate) fn build(arguments: &Arguments, out: &mut dyn Write) -> Result<()> {
    let (model, sizes) = (Model::load(&arguments.model)?, &arguments.sizes);
    sizes.check(&model)?;
    let (options, device) = (
        sizes.fix(arguments.float_type.options()),
        Device::current()?,
    );
    let compiled = model.compile_with(&device, &options.lazy(true))?;
    let plan = compiled.prepare(&sizes.open())?;
    ensure!(
        plan.is_complete(),
        "only a part was built: the rest needs other sizes (--dim), or depends on the inputs' values"
    );
    let launches = plan.launch_count();
    Ok(writeln!(out, "built {launches} launches for {device}")?)
}
