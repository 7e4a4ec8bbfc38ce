//! Times xpu beside its peers, in one run on one device. `rows/` holds the benchmarks.

mod bench;
mod data;
mod dry_run;
mod filter;
mod network;
mod peers;
mod python;
mod report;
mod rows;
mod timing;

use anyhow::{Result, ensure};
use clap::Parser;
use xpu_core::Device;

use bench::Bench;
use filter::Filter;

/// Times xpu beside its peers on the current device. ONEAPI_DEVICE_SELECTOR chooses another.
#[derive(Parser)]
struct Arguments {
    /// Print only a JSON list of the rows
    #[arg(long)]
    json: bool,
    /// Only queue each row's kernels once, for a driver that executes nothing
    #[arg(long, conflicts_with = "json")]
    dry_run: bool,
    /// Print the names of the rows, and run none
    #[arg(long, conflicts_with_all = ["json", "filter"])]
    list: bool,
    /// Run the rows whose names contain one of these, and none of those that start with `!`.
    /// `=name` is a whole name
    #[arg(value_delimiter = ',')]
    filter: Vec<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let device = Device::current()?;
    if arguments.dry_run {
        dry_run::enable();
    }
    let filter = match arguments.list {
        true => Filter::nothing(),
        false => Filter::new(&arguments.filter),
    };
    let mut bench = Bench::new(&device, filter)?;
    eprintln!("{} through {}", device.name(), device.backend());
    for group in rows::GROUPS {
        group(&mut bench);
    }
    if arguments.list {
        println!("{}", bench.names().join("\n"));
        return Ok(());
    }
    let (rows, failures) = bench.finish()?;
    if arguments.json {
        println!("{}", serde_json::to_string_pretty(&rows)?);
    } else if !arguments.dry_run {
        print!("{}", report::table(&rows));
    }
    ensure!(failures.is_empty(), "failed: {}", failures.join(", "));
    Ok(())
}
