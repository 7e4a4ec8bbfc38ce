//! One device's layers: their compiled graph, and their part of the KV cache.

use std::collections::HashMap;

use anyhow::{Context, Result};
use xpu_codegen::{
    Buffer, Compiled, DataType, Destinations, DeviceTensor, Inputs, Stream, xpu_core,
};

use super::options::Options;
use super::placement::Share;
use crate::model;
use crate::weights::{Source, Weights, lasting_zeros};

/// The buffers of one run, under their names in [`model::graph`].
#[derive(Debug)]
pub(super) struct Ports {
    pub(super) x: DeviceTensor,
    pub(super) y: DeviceTensor,
    pub(super) counts: Buffer<i32>,
    pub(super) lengths: Buffer<i32>,
    pub(super) page_table: Buffer<i32>,
}

type Cache = Vec<(String, DeviceTensor)>;

#[derive(Debug)]
pub(super) struct Stage {
    pub(super) stream: Stream,
    /// The graph as it is written, for any batch and any number of tokens.
    general: Compiled,
    /// The same, specialised for one token.
    single: Compiled,
    cache: Cache,
    /// A run of `single`, captured on `step_ports`.
    pub(super) step: xpu_core::Graph,
    pub(super) step_ports: Ports,
}

impl Stage {
    pub(super) fn load(
        source: &dyn Source,
        Share { device, layers, .. }: Share,
        options: &Options,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Self> {
        let (config, dtype, stream) = (source.config(), options.dtype, device.current_stream()?);
        let mut weights = HashMap::new();
        for parameter in config.parameters(layers.clone()) {
            let weight = source.upload(&parameter, dtype, &stream, progress);
            let weight = weight.with_context(|| format!("cannot load {}", parameter.name))?;
            weights.insert(parameter.name, weight);
        }
        let mut cache = Cache::new();
        for layer in layers.clone() {
            for kind in ["keys", "values"] {
                let shape = options.cache_tensor(config);
                let bytes = lasting_zeros(
                    &stream,
                    shape.iter().product::<usize>() * dtype.size_in_bytes(),
                );
                let bytes = bytes.context("cannot make the KV cache; try a shorter --context")?;
                let tensor = DeviceTensor::from_bytes(bytes, dtype, &shape)?;
                cache.push((format!("{kind}.{layer}"), tensor));
            }
        }

        let hidden = || DeviceTensor::zeros(&stream, dtype, &[1, 1, config.width]);
        let mut step_ports = Ports {
            x: match layers.start {
                0 => DeviceTensor::zeros(&stream, DataType::I32, &[1, 1])?,
                _ => hidden()?,
            },
            y: match config.layers() - layers.end {
                0 => DeviceTensor::zeros(&stream, DataType::F32, &[1, 1, config.vocabulary])?,
                _ => hidden()?,
            },
            counts: lasting_zeros(&stream, 1)?,
            lengths: lasting_zeros(&stream, 1)?,
            page_table: lasting_zeros(&stream, options.cache().pages)?,
        };
        let graph = model::graph(config, &Weights(weights), layers, dtype, options.cache());
        let single = graph.specialize(&[("batch", 1), ("tokens", 1), ("scored", 1)])?;
        let single = single.compile(&device)?;
        let step = capture(&single, &stream, &mut step_ports, &mut cache)?;
        Ok(Self {
            general: graph.compile(&device)?,
            single,
            stream,
            cache,
            step,
            step_ports,
        })
    }

    /// Queues a run of any size.
    pub(super) fn run(&mut self, symbols: &[(&str, usize)], ports: &mut Ports) -> Result<()> {
        run(&self.general, &self.stream, symbols, ports, &mut self.cache)
    }

    /// Moves to the thread's current stream, once the old one's work is known to be over.
    pub(super) fn renew_stream(&mut self) -> Result<()> {
        let stream = self.stream.device().current_stream()?;
        self.step = capture(&self.single, &stream, &mut self.step_ports, &mut self.cache)?;
        self.stream = stream;
        Ok(())
    }
}

fn capture(
    single: &Compiled,
    stream: &Stream,
    ports: &mut Ports,
    cache: &mut Cache,
) -> Result<xpu_core::Graph> {
    // A capture also runs. With a count of 0, its token is padding and leaves the cache alone.
    stream.fill(&mut ports.counts, 0)?;
    let (step, ()) = stream.capture(|| run(single, stream, &[], ports, cache))?;
    stream.fill(&mut ports.counts, 1)?;
    Ok(step)
}

fn run(
    compiled: &Compiled,
    stream: &Stream,
    symbols: &[(&str, usize)],
    ports: &mut Ports,
    cache: &mut Cache,
) -> Result<()> {
    let mut inputs = Inputs::new()
        .device_tensor("x", &ports.x)
        .tensor("counts", &ports.counts)
        .tensor("page_table", &ports.page_table);
    for &(name, value) in symbols {
        inputs = inputs.symbol(name, value);
    }
    let mut destinations = Destinations::new()
        .device_tensor("y", &mut ports.y)
        .tensor("lengths", &mut ports.lengths);
    for (name, tensor) in cache {
        destinations = destinations.device_tensor(name, tensor);
    }
    compiled.run_into(stream, &inputs, &mut destinations)?;
    Ok(())
}
