//! Runs one graph on the device and compares its outputs.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use xpu_codegen::{
    CompileOptions, Compiled, DataType, Destinations, Emitter, Graph, Inputs, Schedule, Stream,
};
use xpu_core::Buffer;

use super::{
    builder::{Extent, Host, RUNS, Value},
    cell::{self, Cell, with_element},
};
use crate::{data::index_of, settings::Settings};

pub(super) struct Trial<'g> {
    pub(super) graph: &'g Graph,
    pub(super) symbols: Vec<(String, Extent<'g>)>,
    pub(super) inputs: Vec<(String, Value<'g>)>,
    pub(super) outputs: Vec<(String, Value<'g>)>,
    /// The inputs that are states, and the value that each must have after a run.
    pub(super) states: Vec<(String, Value<'g>)>,
    /// A bit for each output that is written to a buffer of the caller's.
    pub(super) destined: u64,
    pub(super) schedule: Schedule,
    /// In the second run, each of the caller's tensors starts this many elements into its buffer.
    pub(super) offset: usize,
}

impl Trial<'_> {
    /// Compiles with each emitter that the device takes, and runs each result [`RUNS`] times. Then
    /// does each run once more with fixed sizes, for which the compiler makes other kernels.
    pub(super) fn run(&self, stream: &Stream, settings: &Settings) -> Result<()> {
        let (device, schedule) = (stream.device(), self.schedule);
        let mut emitters = vec![Emitter::OpenClC];
        emitters.extend(device.properties().spirv.then_some(Emitter::SpirV));
        // A scale that is folded into a convolution's weights rounds and overflows in other places
        // than the host's reference, which follows the operations as written.
        let rewrite = !self.graph.to_string().contains("call(conv");
        let compile = |graph: &Graph, emitter| {
            let options = CompileOptions::new().emitter(emitter).schedule(schedule);
            let options = options.rewrite(rewrite);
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

    pub(super) fn symbols_in(&self, run: usize) -> Vec<(&str, usize)> {
        let symbols = self.symbols.iter();
        symbols
            .map(|(name, size)| (&**name, size.at[run]))
            .collect()
    }

    fn is_destined(&self, output: usize) -> bool {
        self.destined >> (output % 64) & 1 == 1
    }

    fn execute(
        &self,
        compiled: &Compiled,
        stream: &Stream,
        run: usize,
        symbols: &[(&str, usize)],
        settings: &Settings,
    ) -> Result<()> {
        let is_state = |name: &str| self.states.iter().any(|(own, _)| own == name);
        let (mut read, mut written) = (Vec::new(), Vec::new());
        for (name, value) in &self.inputs {
            let bytes = cell::encode(&value.host[run].values, value.dtype);
            let guarded = Guarded::new(stream, value.dtype, bytes, self.offset * run)?;
            if is_state(name) {
                &mut written
            } else {
                &mut read
            }
            .push((name, guarded));
        }
        for (position, (name, value)) in self.outputs.iter().enumerate() {
            if self.is_destined(position) {
                let bytes =
                    vec![POISON; value.host[run].values.len() * value.dtype.size_in_bytes()];
                written.push((
                    name,
                    Guarded::new(stream, value.dtype, bytes, self.offset * run)?,
                ));
            }
        }
        let (mut inputs, mut destinations) = (Inputs::new(), Destinations::new());
        for &(name, value) in symbols {
            inputs = inputs.symbol(name, value);
        }
        for (name, input) in &read {
            let bytes = input.buffer.slice(input.inside())?;
            inputs = with_element!(input.dtype, T => inputs.tensor(name, bytes.cast::<T>()?));
        }
        for (name, output) in &mut written {
            let bytes = output.buffer.slice_mut(output.inside())?;
            destinations =
                with_element!(output.dtype, T => destinations.tensor(name, bytes.cast::<T>()?));
        }
        let mut outputs = compiled.run_into(stream, &inputs, &mut destinations)?;
        drop(destinations);

        for (name, input) in read.iter().filter(|_| settings.compare) {
            ensure!(
                input.download(stream, settings).context((*name).clone())? == input.first,
                "input {name} was changed"
            );
        }
        for (name, value) in self.outputs.iter().chain(&self.states) {
            let expected = &value.host[run];
            let mut bytes = match written.iter().find(|(own, _)| *own == name) {
                Some((_, guarded)) => guarded.download(stream, settings).context(name.clone())?,
                None => {
                    let shape = outputs.shape(name)?;
                    let wanted = &expected.dims;
                    ensure!(
                        shape == wanted,
                        "{name} has shape {shape:?}, not {wanted:?}"
                    );
                    with_element!(value.dtype, T => stream.download(&outputs.take::<T>(name)?.into_bytes())?)
                }
            };
            // The elements of a state that the run does not write keep the byte that they had.
            if is_state(name) && value.dtype == DataType::Bool {
                bytes
                    .iter_mut()
                    .for_each(|byte| *byte = (*byte != 0).into());
            }
            compare(name, cell::decode(&bytes, value.dtype), expected, settings)?;
        }
        Ok(())
    }
}

const POISON: u8 = 0xff;

/// A tensor in a buffer, with poison before and after it.
struct Guarded {
    buffer: Buffer<u8>,
    dtype: DataType,
    start: usize,
    /// The tensor's bytes before the run.
    first: Vec<u8>,
}

impl Guarded {
    /// Without an offset there is no poison, so that Oclgrind sees any access outside the tensor.
    fn new(stream: &Stream, dtype: DataType, first: Vec<u8>, offset: usize) -> Result<Self> {
        let start = offset * dtype.size_in_bytes();
        let bytes = [&vec![POISON; start], &first[..], &vec![POISON; 64 * offset]].concat();
        let buffer = stream.upload(&bytes)?;
        Ok(Self {
            buffer,
            dtype,
            start,
            first,
        })
    }

    fn inside(&self) -> Range<usize> {
        self.start..self.start + self.first.len()
    }

    fn download(&self, stream: &Stream, settings: &Settings) -> Result<Vec<u8>> {
        let mut outside = stream.download(&self.buffer)?;
        let inside = outside.drain(self.inside()).collect();
        let is_intact = outside.iter().all(|&byte| byte == POISON);
        ensure!(
            is_intact || !settings.compare,
            "a byte outside it was written"
        );
        Ok(inside)
    }
}

fn compare(name: &str, mut got: Vec<Cell>, expected: &Host, settings: &Settings) -> Result<()> {
    ensure!(
        got.len() == expected.values.len(),
        "{name} has {} elements in shape {:?}",
        got.len(),
        expected.dims
    );
    if let Some(last) = got.last_mut().filter(|_| settings.corrupt) {
        *last = match *last {
            Cell::Int(x, _) => (x ^ 1).into(),
            Cell::Float(x) if x.is_finite() => (x.low as f32 * 1.02 + 0.02).into(),
            Cell::Float(_) => 0.0.into(),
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
    Ok(())
}
