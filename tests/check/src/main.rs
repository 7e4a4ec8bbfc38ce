//! The command line of the conformance runner.

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use xpu_check::Settings;

const USAGE: &str = "\
Usage: xpu-check DRIVER [OPTION...] (PROBLEM... | --batch=FILE)
       xpu-check DRIVER [OPTION...] --count=N
       xpu-check graphs ([state|decoder|each|long] --count=N | regressions)

Options and problems are benchdnn's. An option holds for the problems after it, and a comma list
runs each value.
  --dt=f32|f16|bf16  --mb=N  --stag= --wtag= --dtag=  --strides=  --alg=  --attr-post-ops=
  --offset=N         put N elements of poison on either side of each tensor
  --memory=KIND      device, host, shared, svm or buffer
  --dispatch=FAMILY  the general, gpu or cpu kernels, or emulated ones: xmx8, xmx16, xmx2d
  --plant=BUILT_IN   give an emulated built-in a wrong layout, such as dpas
  --tiling=NAME      force a tiling of matmul, conv or sdpa, such as fma:64x64x16
  --data=KIND        uniform, constant, offset, huge, tiny, mixed or whole numbers

For the whole run:
  --seed=S           seeds the data and the random problems (1)
  --count=N          run N random problems, from --first=I (0); --tiny keeps them small
  --long             give each random problem a sum of millions of terms
  --save=FILE        write the data of one random graph to FILE
  --max-elements=N   skip problems with a larger tensor (2^29)
  --device=I         the device's global index (the current device)

Drivers: ";

/// A closed pipe does not stop the run, whose exit status still tells.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn run(arguments: &[String]) -> Result<bool> {
    let (settings, rest) = Settings::parse(arguments)?;
    let wants_help = rest
        .iter()
        .any(|argument| argument == "--help" || argument == "-h");
    let Some((driver, arguments)) = rest.split_first().filter(|_| !wants_help) else {
        say(&format!(
            "{USAGE}{}",
            xpu_check::drivers().collect::<Vec<_>>().join(", ")
        ));
        return Ok(wants_help);
    };
    let device = settings.open_device()?;
    say(&format!("device: {} ({})", device.name(), device.backend()));
    let report = xpu_check::run(&device, driver, arguments, &settings, &mut say)?;
    say(&report.to_string());
    Ok(report.failed.is_empty())
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into())
        .collect();
    match run(&arguments) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
