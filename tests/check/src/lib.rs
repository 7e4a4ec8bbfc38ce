//! Checks xpu against independent references: its primitives against the real oneDNN and f64
//! arithmetic, on problems in benchdnn's syntax, and its compiled graphs against a host interpreter.

mod algorithms;
mod attributes;
mod bench;
mod bounds;
mod data;
mod dispatch;
mod distribution;
mod dnnl;
mod drivers;
mod expected;
mod graphs;
mod host;
mod random;
mod report;
mod settings;
mod syntax;

use anyhow::{Result, bail, ensure};
use xpu_core::Device;

pub use graphs::GRAPHS_FOR_EACH_STEP;
pub use report::Report;
pub use settings::Settings;

/// The names of the primitives' drivers. `graphs` is one more.
pub fn drivers() -> impl Iterator<Item = &'static str> {
    drivers::ALL.iter().map(|driver| driver.name)
}

/// Runs the problems that `arguments` name, or the random ones of `settings`, giving `log` a line for each.
///
/// # Errors
/// If nothing could run: the driver, an option or a file is unknown, or libdnnl is missing.
/// A case that fails is no error, but is in the report.
pub fn run(
    device: &Device,
    driver: &str,
    arguments: &[String],
    settings: &Settings,
    log: &mut dyn FnMut(&str),
) -> Result<Report> {
    let name = driver.trim_start_matches("--").to_lowercase();
    if name == "graphs" {
        if arguments == ["regressions"] {
            return graphs::run_regressions(device, settings, log);
        }
        let words = arguments.join(" ");
        let Some(family) = graphs::Family::parse(&words) else {
            bail!("graphs takes no `{words}`");
        };
        ensure!(
            !settings.random.is_empty(),
            "nothing to check: give --count=N"
        );
        ensure!(
            settings.save.is_none() || settings.random.end - settings.random.start == 1,
            "--save takes one graph: give --count=1"
        );
        return graphs::run(device, family, settings, log);
    }
    ensure!(settings.save.is_none(), "--save is only for graphs");
    let Some(driver) = drivers::ALL.iter().find(|driver| driver.name == name) else {
        bail!(
            "there is no driver `{driver}`; there are {}, graphs",
            drivers().collect::<Vec<_>>().join(", ")
        );
    };
    driver.run(device, arguments, settings, log)
}
