//! Runs one graph on the device and compares its outputs.

use anyhow::{Context, Result, bail, ensure};
use xpu_codegen::{CompileOptions, Compiled, Element, Emitter, Graph, Inputs, Schedule, Stream};
use xpu_core::View;

use super::{
    builder::{Extent, RUNS, Value},
    cell::{self, Cell, with_element},
};
use crate::{data::index_of, settings::Settings};

pub(super) struct Trial<'g> {
    pub(super) graph: &'g Graph,
    pub(super) symbols: Vec<(String, Extent<'g>)>,
    pub(super) inputs: Vec<(String, Value<'g>)>,
    pub(super) outputs: Vec<(String, Value<'g>)>,
    pub(super) schedule: Schedule,
    /// In the second run, each input starts this many elements into its buffer.
    pub(super) offset: usize,
}

/// A view of any element type.
trait Input {
    fn add_to<'a>(&'a self, inputs: Inputs<'a>, name: &'a str) -> Inputs<'a>;
}

impl<T: Element> Input for View<'_, T> {
    fn add_to<'a>(&'a self, inputs: Inputs<'a>, name: &'a str) -> Inputs<'a> {
        inputs.tensor(name, self)
    }
}

impl Trial<'_> {
    /// Compiles with each emitter that the device takes, and runs each result [`RUNS`] times. Then
    /// does each run once more with fixed sizes, for which the compiler makes other kernels.
    pub(super) fn run(&self, stream: &Stream, settings: &Settings) -> Result<()> {
        let (device, schedule) = (stream.device(), self.schedule);
        let mut emitters = vec![Emitter::OpenClC];
        emitters.extend(device.properties().spirv.then_some(Emitter::SpirV));
        let compile = |graph: &Graph, emitter| {
            let options = CompileOptions::new().emitter(emitter).schedule(schedule);
            let compiled = graph.compile_with(device, &options);
            compiled.with_context(|| format!("{emitter:?}"))
        };
        let execute = |compiled: &Compiled, run, symbols: &[(&str, usize)]| {
            let (emitter, values) = (compiled.emitter(), self.symbols_in(run));
            let outcome = self.execute(compiled, stream, run, symbols, settings);
            outcome.with_context(|| {
                format!("{emitter:?}, {schedule:?} schedule, run {run} with {values:?}")
            })
        };
        for &emitter in &emitters {
            let compiled = compile(self.graph, emitter)?;
            (0..RUNS).try_for_each(|run| execute(&compiled, run, &self.symbols_in(run)))?;
        }
        // Building takes most of the time, so here the emitters take turns.
        for (run, &emitter) in (0..RUNS).zip(emitters.iter().cycle()) {
            let with_fixed_sizes = || {
                let fixed = self.graph.specialize(&self.symbols_in(run))?;
                execute(&compile(&fixed, emitter)?, run, &[])
            };
            with_fixed_sizes().context("with fixed sizes")?;
        }
        Ok(())
    }

    fn symbols_in(&self, run: usize) -> Vec<(&str, usize)> {
        let symbols = self.symbols.iter();
        symbols
            .map(|(name, size)| (&**name, size.at[run]))
            .collect()
    }

    fn execute(
        &self,
        compiled: &Compiled,
        stream: &Stream,
        run: usize,
        symbols: &[(&str, usize)],
        settings: &Settings,
    ) -> Result<()> {
        let mut buffers = Vec::new();
        for (_, value) in &self.inputs {
            let skipped = self.offset * run * value.dtype.size_in_bytes();
            let bytes = [
                vec![0xff; skipped],
                cell::encode(&value.host[run].values, value.dtype),
            ]
            .concat();
            buffers.push((stream.upload(&bytes)?, skipped));
        }
        let mut views: Vec<Box<dyn Input>> = Vec::new();
        for ((_, value), (buffer, skipped)) in self.inputs.iter().zip(&buffers) {
            views.push(
                with_element!(value.dtype, T => Box::new(buffer.slice(*skipped..)?.cast::<T>()?)),
            );
        }
        let inputs = symbols
            .iter()
            .fold(Inputs::new(), |inputs, &(name, value)| {
                inputs.symbol(name, value)
            });
        let inputs = self
            .inputs
            .iter()
            .zip(&views)
            .fold(inputs, |inputs, ((name, _), view)| {
                view.add_to(inputs, name)
            });
        let mut outputs = compiled.run(stream, &inputs)?;
        for (name, value) in &self.outputs {
            let expected = &value.host[run];
            let shape = outputs.shape(name)?;
            ensure!(
                shape == expected.dims,
                "{name} has shape {shape:?}, not {:?}",
                expected.dims
            );
            let bytes = with_element!(value.dtype, T => stream.download(&outputs.take::<T>(name)?.into_bytes())?);
            let mut got = cell::decode(&bytes, value.dtype);
            ensure!(
                got.len() == expected.values.len(),
                "{name} has {} elements in shape {:?}",
                got.len(),
                expected.dims
            );
            if let Some(last) = got.last_mut().filter(|_| settings.corrupt) {
                *last = match *last {
                    Cell::Int(x, _) => (x ^ 1).into(),
                    Cell::Float(x) => if x.is_finite() {
                        x.low as f32 * 1.02 + 0.02
                    } else {
                        0.0
                    }
                    .into(),
                };
            }
            let mut wrong =
                (0..got.len()).filter(|&i| settings.compare && !expected.values[i].admits(got[i]));
            if let Some(first) = wrong.next() {
                let (count, index) = (1 + wrong.count(), index_of(first, &expected.dims));
                bail!(
                    "{count} of {} elements of {name} are wrong; at {index:?}: got {}, expected {}",
                    got.len(),
                    got[first],
                    expected.values[first]
                );
            }
        }
        Ok(())
    }
}
