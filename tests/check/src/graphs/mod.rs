//! Random graphs, compiled by both emitters and compared with a host interpreter.
//!
//! The interpreter follows the documentation of `xpu_codegen::Tensor` and shares no code with it.
//! It computes, for each element, the set of values that the documented accuracy allows. So there
//! is no tolerance: where the arithmetic is exact, one value is right and no other.

mod attention;
mod bits;
mod builder;
mod cell;
mod decoder;
mod families;
mod hard;
mod indexing;
mod layers;
mod long;
mod order;
mod pointwise;
mod products;
mod quantized;
mod reductions;
mod regressions;
mod span;
mod state;
mod trial;
mod trial_file;
mod views;
mod windows;

use std::fs;

use anyhow::{Context, Result};
use xpu_codegen::{Device, Graph, Schedule, Stream};

pub(crate) use self::families::Family;
pub use self::families::GRAPHS_FOR_EACH_STEP;
pub(crate) use self::regressions::run as run_regressions;
use self::{
    builder::{Builder, each_run},
    families::Step,
    trial::Trial,
};
use crate::{random::Dice, report::Report, settings::Settings};

/// Tries a step until one suits. If none does, later tries start from new operands.
fn add_step(b: &mut Builder<'_>, choices: &[Step]) {
    for tries in 0.. {
        let read: Vec<bool> = b.results.iter().map(|result| result.1).collect();
        b.forgets_earlier = tries > 10;
        if let Some(value) = b.dice.pick(choices)(b) {
            return b.keep(value);
        }
        b.results.truncate(read.len());
        (b.results.iter_mut().zip(read)).for_each(|(result, read)| result.1 = read);
    }
}

/// Writes random computation number `index` into `graph`. Its outputs are what nothing reads, and a
/// few more. With `only`, it has just the result of that number, if there is one, and updates nothing.
fn generate<'g>(
    graph: &'g Graph,
    stream: Option<&'g Stream>,
    (family, settings, index): (Family, &Settings, u64),
    only: Option<usize>,
) -> Trial<'g> {
    let mut b = Builder::new(
        graph,
        stream,
        Dice::new(settings.seed, index, settings.tiny),
    );
    match family {
        Family::Long => b.hard = true,
        // A norm or a long sum of such data mostly admits any result.
        Family::Decoder if !b.dice.one_in(3) => (b.hard, b.wild) = (false, false),
        _ => {}
    }
    b.regular = family != Family::Mixed && !b.dice.one_in(4);
    // A GPU's schedule runs on a CPU too, and the other way round.
    let schedule = b.dice.pick(&[Schedule::Gpu, Schedule::Cpu]);
    let (offset, destined) = (
        usize::from(b.dice.one_in(6)),
        b.dice.pick(&[0, 0, 0x55, u64::MAX]),
    );
    for choices in family.choices(&mut b, index) {
        add_step(&mut b, &choices);
    }
    b.forgets_earlier = false;
    let states = state::update_all(&mut b, only.is_some());
    // An output in the middle of a layer keeps it from fusing.
    let rarity = if family == Family::Decoder { 20 } else { 5 };
    let mut outputs = Vec::new();
    for (number, (value, read)) in std::mem::take(&mut b.results).into_iter().enumerate() {
        if only.map_or(!read || b.dice.one_in(rarity), |only| only == number) {
            let name = format!("y{}", outputs.len());
            graph.output(&name, value.tensor);
            outputs.push((name, value));
        }
    }
    Trial {
        graph,
        symbols: b.symbols,
        inputs: b.inputs,
        outputs,
        states,
        destined,
        schedule,
        offset,
    }
}

fn check(trial: &Trial<'_>, stream: &Stream, settings: &Settings) -> Result<()> {
    trial.graph.check().context("the graph was refused")?;
    trial.run(stream, settings)
}

/// The graph's operations, and its launches on a GPU, with the sizes of each run too.
fn describe(trial: &Trial<'_>) -> String {
    let plan = |graph: &Graph| {
        graph
            .explain()
            .map_or(String::new(), |plan| format!("{plan:#}"))
    };
    let mut text = format!("{}\n{}", trial.graph, plan(trial.graph));
    for symbols in each_run(|run| trial.symbols_in(run)) {
        if let Ok(fixed) = trial.graph.specialize(&symbols) {
            text += &format!("\nWith {symbols:?}:\n{}", plan(&fixed));
        }
    }
    text
}

/// Describes the graph's first result that fails even as the only output, if any does.
fn shrink(stream: &Stream, drawn: (Family, &Settings, u64)) -> Option<String> {
    for only in 0.. {
        let graph = Graph::new();
        let trial = generate(&graph, Some(stream), drawn, Some(only));
        trial.outputs.first()?;
        if let Err(error) = check(&trial, stream, drawn.1) {
            return Some(format!(
                "It fails with one output too: {error:#}\n{}",
                describe(&trial)
            ));
        }
    }
    None
}

pub(crate) fn run(
    device: &Device,
    family: Family,
    settings: &Settings,
    log: &mut dyn FnMut(&str),
) -> Result<Report> {
    let stream = device.current_stream()?;
    if !device.properties().spirv {
        log("the device takes no SPIR-V, so only OpenCL C runs");
    }
    let mut report = Report::default();
    for index in settings.random.clone() {
        let graph = Graph::new();
        let trial = generate(&graph, Some(&stream), (family, settings, index), None);
        // Before the run, which a driver's compiler may not survive.
        if let Some(path) = &settings.save {
            fs::write(path, trial_file::write(&trial))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let is_alone = settings.random.end - settings.random.start == 1;
        if is_alone {
            log(&describe(&trial));
        }
        let outcome = check(&trial, &stream, settings);
        if is_alone && outcome.is_err() && !settings.corrupt {
            shrink(&stream, (family, settings, index)).inspect(|smaller| log(smaller));
        }
        let tiny = if settings.tiny { " --tiny" } else { "" };
        let driver = format!("graphs {}", family.name());
        let (driver, seed) = (driver.trim_end(), settings.seed);
        log(&report.record(
            outcome,
            &format!("{driver} --seed={seed}{tiny} --first={index} --count=1"),
        ));
    }
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::{cell::Cell, *};

    /// Planning needs no driver, so it can be tried on far more graphs than can be run.
    #[test]
    fn every_graph_gets_a_valid_plan() {
        let settings = Settings {
            tiny: true,
            ..Settings::default()
        };
        for family in [Family::Mixed, Family::State, Family::Decoder] {
            for index in 0..100 {
                let graph = Graph::new();
                let trial = generate(&graph, None, (family, &settings, index), None);
                let fixed = each_run(|run| graph.specialize(&trial.symbols_in(run)).unwrap());
                for graph in fixed.iter().chain([&graph]) {
                    if let Err(error) = graph.explain() {
                        panic!(
                            "graphs {} --tiny --first={index} --count=1: {error}",
                            family.name()
                        );
                    }
                }
            }
        }
    }

    /// Otherwise they would test the library's products, and not the compiler's.
    #[test]
    fn most_decoder_graphs_get_generated_products() {
        let settings = Settings::default();
        let is_generated = |&index: &u64| {
            let graph = Graph::new();
            let trial = generate(&graph, None, (Family::Decoder, &settings, index), None);
            describe(&trial).contains("p0_matmul")
        };
        let count = (0..30).filter(is_generated).count();
        assert!(count >= 18, "{count}");
    }

    /// Sound bounds could be wide enough to admit anything. These are not.
    #[test]
    fn graphs_are_valid_and_their_bounds_are_tight() {
        for (family, least_exact, least_tight) in [
            (Family::Mixed, 0.7, 0.93),
            (Family::State, 0.7, 0.93),
            (Family::Decoder, 0.25, 0.85),
        ] {
            let (exact, tight) = shares(family);
            println!(
                "{:?}: exact {exact:.3}, within 2% {tight:.3}",
                family.name()
            );
            assert!(exact > least_exact && tight > least_tight);
        }
    }

    /// The shares of the outputs' elements that have one right value, and that are bound within 2%.
    fn shares(family: Family) -> (f64, f64) {
        let settings = Settings {
            tiny: true,
            ..Settings::default()
        };
        let (mut exact, mut tight, mut outputs) = (0.0, 0.0, 0.0);
        for index in 0..300 {
            let graph = Graph::new();
            let trial = generate(&graph, None, (family, &settings, index), None);
            graph.check().unwrap();
            for host in trial
                .outputs
                .iter()
                .map(|output| &output.1.host[0])
                .filter(|host| !host.values.is_empty())
            {
                let share = |width: f64| {
                    let is_within = |cell: &&Cell| match **cell {
                        Cell::Int(low, high) => low == high,
                        Cell::Float(x) => {
                            x.is_nan()
                                || (!x.nan
                                    && (x.low == x.high
                                        || x.high - x.low
                                            <= width * x.low.abs().min(x.high.abs()).max(1.0)))
                        }
                    };
                    host.values.iter().filter(is_within).count() as f64 / host.values.len() as f64
                };
                (exact, tight, outputs) = (exact + share(0.0), tight + share(0.02), outputs + 1.0);
            }
        }
        (exact / outputs, tight / outputs)
    }
}
