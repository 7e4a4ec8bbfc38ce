//! `xpu-onnx inspect`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use xpu_onnx::Model;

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

/// Returns whether the model is supported. It needs no device.
pub(crate) fn inspect(arguments: &Arguments, out: &mut dyn Write) -> Result<bool> {
    let start = Instant::now();
    let (model, sizes) = (Model::load(&arguments.model)?, &arguments.sizes);
    sizes.check(&model)?;
    for (title, ports) in [("inputs", model.inputs()), ("outputs", model.outputs())] {
        writeln!(out, "{title}:")?;
        ports
            .iter()
            .try_for_each(|port| writeln!(out, "  {port}"))?;
    }
    writeln!(out, "operators:")?;
    for (name, count) in model.operators() {
        writeln!(out, "  {count:>6} {}", name.escape_debug())?;
    }
    let unsupported = model.unsupported();
    if !unsupported.is_empty() {
        writeln!(out, "unsupported:")?;
        unsupported
            .iter()
            .try_for_each(|why| writeln!(out, "  {why}"))?;
        return Ok(false);
    }
    let plan = model.plan_at(&sizes.fix(arguments.float_type.options()), &sizes.open())?;
    let (seconds, graphs) = (start.elapsed().as_secs_f64(), plan.graphs().len());
    write!(out, "unsupported: nothing\n\n{plan}")?;
    writeln!(
        out,
        "launches: {} in {graphs} graph{}, loaded and planned in {seconds:.2} s",
        plan.launch_count(),
        if graphs == 1 { "" } else { "s" }
    )?;
    Ok(true)
}
