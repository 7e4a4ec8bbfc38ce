//! Random graphs, compiled by both emitters and compared with a host interpreter.
//!
//! The interpreter follows the documentation of `xpu_codegen::Tensor` and shares no code with it.
//! It computes, for each element, the set of values that the documented accuracy allows. So there
//! is no tolerance: where the arithmetic is exact, one value is right and no other.

mod builder;
mod cell;
mod hard;
mod layers;
mod long;
mod pointwise;
mod products;
mod reductions;
mod regressions;
mod span;
mod trial;
mod trial_file;
mod views;
mod windows;

use std::fs;

use anyhow::{Context, Result};
use xpu_codegen::{Device, Graph, Schedule, Stream};

pub(crate) use self::regressions::run as run_regressions;
use self::{
    builder::{Builder, Value},
    trial::Trial,
};
use crate::{random::Dice, report::Report, settings::Settings};

/// Adds an operation, unless its operands do not suit it.
type Step = for<'g> fn(&mut Builder<'g>) -> Option<Value<'g>>;

/// Each with its share.
const STEPS: [(Step, usize); 23] = [
    (pointwise::function, 5),
    (pointwise::unary, 3),
    (pointwise::arithmetic, 9),
    (pointwise::extreme, 2),
    (pointwise::comparison, 1),
    (pointwise::select, 2),
    (pointwise::cast, 4),
    (pointwise::generated, 1),
    (views::reshape, 4),
    (views::permute, 3),
    (views::expand, 1),
    (views::slice, 3),
    (views::concat, 2),
    (views::gather, 2),
    (reductions::reduction, 6),
    (reductions::position, 1),
    (layers::softmax, 1),
    (layers::norm, 2),
    (long::any_length, 1),
    (products::matmul, 2),
    (products::attention, 1),
    (windows::conv, 1),
    (windows::pool, 1),
];

/// Which graphs to draw.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    /// Up to 20 steps of every kind.
    Mixed,
    /// One reduction or layer over tens of millions of elements of hard data.
    Long,
}

/// Writes a random computation into `graph`. Its outputs are what nothing reads, and a few more.
fn generate<'g>(
    graph: &'g Graph,
    stream: Option<&'g Stream>,
    dice: Dice,
    family: Family,
) -> Trial<'g> {
    let mut steps: Vec<Step> = STEPS
        .iter()
        .flat_map(|&(step, share)| std::iter::repeat_n(step, share))
        .collect();
    let mut b = Builder::new(graph, stream, dice);
    let mut length = b.dice.pick(&[2, 4, 6, 9, 12, 20]);
    if family == Family::Long {
        (steps, length, b.hard) = (vec![long::longest as Step], 1, true);
    }
    while b.results.len() < length {
        let read: Vec<bool> = b.results.iter().map(|result| result.1).collect();
        match b.dice.pick(&steps)(&mut b) {
            Some(value) => b.results.push((value, false)),
            None => b
                .results
                .iter_mut()
                .zip(read)
                .for_each(|(result, read)| result.1 = read),
        }
    }
    let mut outputs = Vec::new();
    for (value, read) in std::mem::take(&mut b.results) {
        if !read || b.dice.one_in(5) {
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
        // A GPU's schedule runs on a CPU too, and the other way round.
        schedule: b.dice.pick(&[Schedule::Gpu, Schedule::Cpu]),
        offset: usize::from(b.dice.one_in(6)),
    }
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
        let trial = generate(
            &graph,
            Some(&stream),
            Dice::new(settings.seed, index, settings.tiny),
            family,
        );
        // Before the run, which a driver's compiler may not survive.
        if let Some(path) = &settings.save {
            fs::write(path, trial_file::write(&trial))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if settings.random.end - settings.random.start == 1 {
            let plan = graph
                .explain()
                .map_or(String::new(), |plan| format!("{plan:#}"));
            log(&format!("{graph}\n{plan}"));
        }
        let outcome = graph
            .check()
            .context("the graph was refused")
            .and_then(|()| trial.run(&stream, settings));
        let tiny = if settings.tiny { " --tiny" } else { "" };
        let long = if family == Family::Long { " long" } else { "" };
        log(&report.record(
            outcome,
            &format!(
                "graphs{long} --seed={}{tiny} --first={index} --count=1",
                settings.seed
            ),
        ));
    }
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::{cell::Cell, *};

    /// Sound bounds could be wide enough to admit anything. These are not.
    #[test]
    fn graphs_are_valid_and_their_bounds_are_tight() {
        let (mut exact, mut tight, mut outputs) = (0.0, 0.0, 0.0);
        for index in 0..300 {
            let graph = Graph::new();
            let trial = generate(&graph, None, Dice::new(1, index, true), Family::Mixed);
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
        println!(
            "exact: {:.3}, within 2%: {:.3}",
            exact / outputs,
            tight / outputs
        );
        assert!(exact / outputs > 0.7 && tight / outputs > 0.93);
    }
}
