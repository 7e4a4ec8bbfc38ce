//! Runs the model's graph: prompts in chunks, and then one token after another.

mod options;
mod pages;
mod placement;
mod server;
mod stage;

use std::collections::HashSet;
use std::iter;

use anyhow::{Result, bail, ensure};
use xpu_codegen::xpu_core::{self, View};
use xpu_codegen::{Buffer, DataType, Device, DeviceTensor, Stream};

pub use self::options::Options;
use self::pages::Pages;
pub use self::server::{Server, Token};
use self::stage::{Ports, Stage};
use crate::config::Config;
use crate::weights::Source;

/// Why [`Engine::generate`] stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The caller wanted nothing after this token.
    Stopped,
    /// There are as many tokens as were asked for.
    MaxTokens,
    /// The KV cache has no room for another.
    ContextFull,
}

/// A model on its devices, with a KV cache that holds any number of sequences.
///
/// The caller numbers the sequences, and each starts empty. On one device, only
/// [`generate`](Self::generate) waits for it: the other methods queue their work. If one of those
/// fails, its sequences keep the lengths that they had; see [`recover`](Self::recover).
#[derive(Debug)]
pub struct Engine {
    config: Config,
    options: Options,
    stages: Vec<Stage>,
    pages: Pages,
    /// The sequence whose length and pages the captured steps have on their devices.
    decoding: Option<usize>,
    /// Picks a token from the last step's logits, as the input of the next.
    sampler: xpu_core::Graph,
    /// With several devices, where the last one leaves that token for the first.
    relay: Option<Buffer<i32>>,
}

impl Engine {
    /// Uploads the weights, spreading the layers over `devices`, and compiles the model. `progress`
    /// is told how many bytes have been uploaded, and of how many.
    ///
    /// # Errors
    /// If the model will not fit, a weight cannot be read, or a device fails.
    pub fn load(
        source: &dyn Source,
        devices: &[Device],
        options: &Options,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Self> {
        let config = source.config().clone();
        config.check()?;
        options.check()?;
        let shares = placement::place(source, devices, options)?;
        let (mut done, total) = (0, shares.iter().map(|share| share.weight_bytes).sum());
        let mut progress = |bytes| {
            done += bytes;
            progress(done, total);
        };
        let mut stages = Vec::new();
        for share in shares {
            stages.push(Stage::load(source, share, options, &mut progress)?);
        }
        let last = &stages[stages.len() - 1].stream;
        let mut relay = (stages.len() > 1).then(|| last.zeros(1)).transpose()?;
        Ok(Self {
            sampler: capture_sampler(options, &mut stages, &mut relay)?,
            relay,
            pages: Pages::new(options.cache(), options.context.min(config.max_context)),
            decoding: None,
            options: *options,
            config,
            stages,
        })
    }

    /// The model's sizes.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The stream of the last device, where the logits are.
    pub fn stream(&self) -> &Stream {
        &self.last_stage().stream
    }

    /// The logits from the latest [`prefill`](Self::prefill) or [`decode`](Self::decode).
    ///
    /// # Errors
    /// None that a loaded model has.
    pub fn logits(&self) -> Result<View<'_, f32>> {
        Ok(self.last_stage().step_ports.y.view()?)
    }

    /// How many tokens of a sequence the cache holds.
    pub fn length(&self, sequence: usize) -> usize {
        self.pages.length(sequence)
    }

    /// Forgets the end of a sequence, and frees those pages. A greater length than it has takes
    /// pages as they are, which is good only for timing.
    ///
    /// # Errors
    /// If the context is too short.
    pub fn set_length(&mut self, sequence: usize, length: usize) -> Result<()> {
        self.decoding = None;
        self.pages.set_length(sequence, length).map(drop)
    }

    /// Adds tokens to several sequences in one run. Returns `[rows, scored, vocabulary]`: the logits
    /// after each of a row's last `scored` tokens. Every row costs as much as the longest.
    ///
    /// # Errors
    /// If a sequence is named twice, has fewer than `scored` new tokens or an id that the model
    /// lacks; if the context is full; or if a device fails.
    pub fn forward(&mut self, rows: &[(usize, &[i32])], scored: usize) -> Result<DeviceTensor> {
        self.check_rows(rows, scored)?;
        let sequences = rows.iter().map(|row| row.0);
        self.all_or_nothing(sequences, |engine| engine.run_rows(rows, scored))
    }

    fn run_rows(&mut self, rows: &[(usize, &[i32])], scored: usize) -> Result<DeviceTensor> {
        let (batch, tokens) = (rows.len(), rows.iter().fold(0, |n, row| n.max(row.1.len())));
        let [mut ids, mut counts, mut lengths, mut page_table] = [const { Vec::new() }; 4];
        for &(sequence, new) in rows {
            ids.extend(iter::repeat_n(0, tokens - new.len()).chain(new.iter().copied()));
            counts.push(new.len() as i32);
            lengths.push(self.length(sequence) as i32);
            self.set_length(sequence, self.length(sequence) + new.len())?;
            page_table.extend(self.pages.table(sequence));
        }

        let symbols = [("batch", batch), ("tokens", tokens), ("scored", scored)];
        let mut x = DeviceTensor::from_slice(&self.stages[0].stream, &ids, &[batch, tokens])?;
        let last = self.stages.len() - 1;
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let stream = &stage.stream;
            let (dtype, shape) = match last - index {
                0 => (DataType::F32, [batch, scored, self.config.vocabulary]),
                _ => (self.options.dtype, [batch, tokens, self.config.width]),
            };
            let mut ports = Ports {
                x: move_to(stream, x)?,
                y: DeviceTensor::zeros(stream, dtype, &shape)?,
                counts: stream.upload(&counts)?,
                lengths: stream.upload(&lengths)?,
                page_table: stream.upload(&page_table)?,
            };
            stage.run(&symbols, &mut ports)?;
            x = ports.y;
        }
        Ok(x)
    }

    /// Adds a prompt to a sequence, a chunk at a time, and keeps the logits after its last token.
    ///
    /// # Errors
    /// As [`forward`](Self::forward).
    pub fn prefill(&mut self, sequence: usize, prompt: &[i32]) -> Result<()> {
        self.check_rows(&[(sequence, prompt)], 1)?;
        self.all_or_nothing([sequence], |engine| {
            for chunk in prompt.chunks(engine.options.chunk) {
                let logits = engine.forward(&[(sequence, chunk)], 1)?;
                let last = engine.stages.len() - 1;
                let last = &mut engine.stages[last];
                copy(&last.stream, &logits, &mut last.step_ports.y)?;
            }
            Ok(())
        })
    }

    /// Picks a token from the latest logits. It stays on the device, for [`decode`](Self::decode).
    ///
    /// # Errors
    /// If a device fails.
    pub fn sample(&mut self) -> Result<()> {
        self.sampler.replay()?;
        if let Some(token) = &self.relay {
            let first = &mut self.stages[0];
            (first.stream).copy(token, &mut first.step_ports.x.view_mut()?)?;
        }
        Ok(())
    }

    /// Adds the token that was picked last to a sequence, and keeps the logits after it.
    ///
    /// # Errors
    /// If the context is full, or a device fails.
    pub fn decode(&mut self, sequence: usize) -> Result<()> {
        self.all_or_nothing([sequence], |engine| engine.replay_step(sequence))
    }

    fn replay_step(&mut self, sequence: usize) -> Result<()> {
        let length = self.length(sequence);
        let has_new_page = self.pages.set_length(sequence, length + 1)?;
        let is_another = self.decoding.replace(sequence) != Some(sequence);
        let mut previous: Option<&DeviceTensor> = None;
        for stage in &mut self.stages {
            let (stream, ports) = (&stage.stream, &mut stage.step_ports);
            if is_another {
                stream.write(&[length as i32], &mut ports.lengths)?;
            }
            if is_another || has_new_page {
                stream.write(&self.pages.table(sequence), &mut ports.page_table)?;
            }
            if let Some(hidden) = previous {
                copy(stream, hidden, &mut ports.x)?;
            }
            stage.step.replay()?;
            previous = Some(&ports.y);
        }
        Ok(())
    }

    /// Adds `prompt` to a sequence and continues it, while `take` answers each token with `true`.
    ///
    /// Afterwards the sequence has every token but the last, and has that too if `take` stopped it.
    ///
    /// # Errors
    /// As [`prefill`](Self::prefill) and [`sample`](Self::sample); if the logits are NaN; and what
    /// `take` returns.
    pub fn generate(
        &mut self,
        sequence: usize,
        prompt: &[i32],
        max_tokens: usize,
        mut take: impl FnMut(i32) -> Result<bool>,
    ) -> Result<Ending> {
        self.prefill(sequence, prompt)?;
        let stream = self.stages[0].stream.clone();
        let mut token = stream.device().pinned::<i32>(1)?;
        for made in 1..=max_tokens {
            self.sample()?;
            let download = stream.download_async(&self.stages[0].step_ports.x.view()?, token);
            let download = download.map_err(xpu_core::Error::from)?;
            // The next step is queued before the host waits, so the device never waits for the host.
            let (is_last, longer) = (made == max_tokens, self.length(sequence) + 1);
            let has_room = self.pages.check_room(&[(sequence, longer)]).is_ok();
            if has_room && !is_last {
                self.decode(sequence)?;
            }
            token = download.wait()?;
            ensure!(
                token[0] >= 0,
                "the model's logits are NaN: its weights are damaged, or it overflows {}; f16 has \
                 the least range of any --dtype",
                self.options.dtype
            );
            if !take(token[0])? {
                return Ok(Ending::Stopped);
            }
            if !has_room && !is_last {
                return Ok(Ending::ContextFull);
            }
        }
        Ok(Ending::MaxTokens)
    }

    /// Makes the engine usable again after a driver's failure, which may have poisoned a stream.
    ///
    /// The engine then moves to the thread's current stream. The default one is replaced by itself,
    /// but a thread that chose a stream must first make a new one current.
    ///
    /// The weights and the KV cache stay. The latest logits and token do not, so go on with
    /// [`prefill`](Self::prefill) or [`forward`](Self::forward).
    ///
    /// # Errors
    /// If a device fails again. Unless it is lost, this can be tried once more.
    pub fn recover(&mut self) -> Result<()> {
        self.decoding = None;
        // Only the device can wait for a poisoned stream, and until then its buffers are barred.
        for stage in &self.stages {
            stage.stream.device().synchronize()?;
        }
        for stage in &mut self.stages {
            if stage.stream.synchronize().is_err() {
                stage.renew_stream()?;
            }
        }
        if self.sampler.stream() != self.stream() {
            self.sampler = capture_sampler(&self.options, &mut self.stages, &mut self.relay)?;
        }
        Ok(())
    }

    /// Runs `work`, which makes `sequences` longer, and takes that back if it fails: the cache must
    /// not claim tokens whose keys were never written.
    fn all_or_nothing<T>(
        &mut self,
        sequences: impl IntoIterator<Item = usize>,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let before = sequences.into_iter().map(|own| (own, self.length(own)));
        let before: Vec<_> = before.collect();
        work(self).or_else(|error| {
            for (sequence, length) in before {
                self.set_length(sequence, length)?;
            }
            Err(error)
        })
    }

    fn last_stage(&self) -> &Stage {
        &self.stages[self.stages.len() - 1]
    }

    fn check_prompt(&self, tokens: &[i32]) -> Result<()> {
        ensure!(!tokens.is_empty(), "the prompt has no tokens");
        let vocabulary = self.config.vocabulary;
        if let Some(id) = tokens
            .iter()
            .find(|&&id| id < 0 || id as usize >= vocabulary)
        {
            bail!("there is no token {id} among the model's {vocabulary}");
        }
        Ok(())
    }

    fn check_rows(&self, rows: &[(usize, &[i32])], scored: usize) -> Result<()> {
        let (mut named, mut lengths) = (HashSet::new(), Vec::new());
        for &(sequence, new) in rows {
            ensure!(named.insert(sequence), "sequence {sequence} is named twice");
            self.check_prompt(new)?;
            ensure!(
                scored <= new.len(),
                "{} tokens cannot give {scored} scores",
                new.len()
            );
            lengths.push((sequence, self.length(sequence) + new.len()));
        }
        self.pages.check_room(&lengths)
    }
}

fn capture_sampler(
    options: &Options,
    stages: &mut [Stage],
    relay: &mut Option<Buffer<i32>>,
) -> Result<xpu_core::Graph> {
    let Stage {
        stream,
        step_ports: Ports { x, y, .. },
        ..
    } = &mut stages[stages.len() - 1];
    let token = match relay {
        Some(relay) => relay.into(),
        None => x.view_mut()?,
    };
    options.sampling.capture(stream, y.view()?, token)
}

/// The tensor on `stream`'s device.
fn move_to(stream: &Stream, tensor: DeviceTensor) -> Result<DeviceTensor> {
    if tensor.device() == stream.device() {
        return Ok(tensor);
    }
    let mut moved = DeviceTensor::zeros(stream, tensor.data_type(), tensor.shape())?;
    copy(stream, &tensor, &mut moved)?;
    Ok(moved)
}

fn copy(stream: &Stream, from: &DeviceTensor, to: &mut DeviceTensor) -> Result<()> {
    Ok(stream.copy(&from.as_bytes(), &mut to.as_bytes_mut())?)
}
