//! A trial's data as text, so that a graph can be kept without the generator that drew it.
//!
//! Each line is a name and its values: `schedule Gpu`, `offset 1`, `destined 5`, a symbol's size
//! in each run as `n0 3 5`, or an input's row-major elements in one run as `x0/1 2.5e-1 NaN`.

use std::collections::HashMap;
use std::fmt::{Debug, Display};
use std::str::FromStr;

use xpu_codegen::{DataType, Graph, Schedule};

use super::{
    builder::{Extent, Host, RUNS, Value, each_run, sizes},
    cell::Cell,
    trial::Trial,
};

pub(super) fn write(trial: &Trial<'_>) -> String {
    let mut text = format!("schedule {:?}\noffset {}\n", trial.schedule, trial.offset);
    text += &line("destined", &[trial.destined]);
    for (name, extent) in &trial.symbols {
        text += &line(name, &extent.at);
    }
    for (name, value) in &trial.inputs {
        for (run, host) in value.host.iter().enumerate() {
            text += &line(&format!("{name}/{run}"), &host.values);
        }
    }
    text
}

fn line(name: &str, values: &[impl Display]) -> String {
    let words = values.iter().map(|value| format!(" {value}"));
    format!("{name}{}\n", String::from_iter(words))
}

/// Makes a trial of a graph that is written out, and the data that [`write()`] gave. Both are
/// compiled in, so a mismatch is a panic.
pub(super) struct Reader<'g> {
    lines: HashMap<&'g str, &'g str>,
    trial: Trial<'g>,
}

impl<'g> Reader<'g> {
    pub(super) fn new(graph: &'g Graph, text: &'g str) -> Self {
        let split = |line: &'g str| line.split_once(' ').unwrap_or((line, ""));
        let lines: HashMap<_, _> = text.lines().map(split).collect();
        let trial = Trial {
            graph,
            symbols: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            states: Vec::new(),
            schedule: match lines["schedule"] {
                "Gpu" => Schedule::Gpu,
                "Cpu" => Schedule::Cpu,
                other => panic!("there is no schedule {other}"),
            },
            offset: lines["offset"].parse().expect("the offset is a number"),
            destined: (lines.get("destined")).map_or(0, |mask| mask.parse().expect("a mask")),
        };
        Self { lines, trial }
    }

    fn values<T: FromStr<Err: Debug>>(&self, name: &str, count: usize) -> Vec<T> {
        let words = self.lines.get(name).expect(name).split_whitespace();
        let values: Vec<T> = words.map(|word| word.parse().expect(name)).collect();
        assert_eq!(values.len(), count, "the number of values of {name}");
        values
    }

    /// Declares the next symbol: `n0`, then `n1`.
    pub(super) fn symbol(&mut self) -> Extent<'g> {
        let name = format!("n{}", self.trial.symbols.len());
        let at = self.values(&name, RUNS);
        let extent = Extent {
            dim: self.trial.graph.symbol(&name),
            at: each_run(|run| at[run]),
        };
        self.trial.symbols.push((name, extent));
        extent
    }

    /// Declares the next input: `x0`, then `x1`.
    pub(super) fn input(&mut self, dtype: DataType, shape: &[Extent<'g>]) -> Value<'g> {
        let name = format!("x{}", self.trial.inputs.len());
        let host = each_run(|run| {
            let (line, dims) = (format!("{name}/{run}"), sizes(shape, run));
            let count = dims.iter().product();
            if dtype.is_float() {
                let values = self.values::<f32>(&line, count);
                Host::from_fn(&dims, |at| Cell::from(values[at]))
            } else {
                let values = self.values::<i64>(&line, count);
                Host::from_fn(&dims, |at| Cell::from(values[at]))
            }
        });
        let value = Value::input(self.trial.graph, &name, dtype, shape, host);
        self.trial.inputs.push((name, value.clone()));
        value
    }

    /// Declares the outputs `y0`, `y1` and so on.
    pub(super) fn finish(mut self, outputs: Vec<Value<'g>>) -> Trial<'g> {
        for (index, value) in outputs.into_iter().enumerate() {
            let name = format!("y{index}");
            self.trial.graph.output(&name, value.tensor);
            self.trial.outputs.push((name, value));
        }
        self.trial
    }
}
