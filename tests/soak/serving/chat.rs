//! Chat requests of changing lengths, which come and go over one paged KV cache.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::slice;

use anyhow::{Result, ensure};
use fastrand::Rng;
use xpu_chat::{
    Config, Engine, Options, RandomWeights, Sampling, Server, Token, rotary_frequencies,
};
use xpu_codegen::DataType;
use xpu_core::{Device, Priority, Stream};

use crate::Service;
use crate::retry::{Retry, renew};

const VOCABULARY: i32 = 96;
const REQUESTS: usize = 6;
/// Prompts have more lengths than a compiled graph keeps grids for, and the longest need two chunks.
const CHUNK: usize = 272;
const LONGEST_PROMPT: usize = 300;
/// Less than a job's requests need together, so that some wait for pages.
const CONTEXT: usize = 640;

pub(crate) struct ChatService {
    server: Server,
    /// Without one it shares the default stream.
    stream: Option<Stream>,
}

impl ChatService {
    pub(crate) fn greedy(device: &Device) -> Result<Self> {
        Self::new(device, Sampling::GREEDY, None)
    }

    pub(crate) fn sampling_on_its_own_stream(device: &Device) -> Result<Self> {
        let stream = device.dedicated_stream(Priority::Normal)?;
        let _current = stream.guard();
        let sampling = Sampling {
            temperature: 0.5,
            top_k: 8,
            top_p: 0.9,
            seed: 0,
        };
        Self::new(device, sampling, Some(stream))
    }

    fn new(device: &Device, sampling: Sampling, stream: Option<Stream>) -> Result<Self> {
        let weights = RandomWeights::float(Config {
            vocabulary: VOCABULARY as usize,
            width: 32,
            mlp_width: 64,
            heads: 2,
            kv_heads: 1,
            head_size: 16,
            windows: vec![None],
            frequencies: rotary_frequencies(10_000.0, 16),
            ..Config::llama_3_8b()
        });
        let options = Options {
            page_size: 16,
            chunk: CHUNK,
            sampling,
            ..Options::new(DataType::F32, CONTEXT)
        };
        let engine = Engine::load(&weights, slice::from_ref(device), &options, |_, _| {})?;
        let server = Server::new(engine)?;
        Ok(Self { server, stream })
    }

    fn step(&mut self) -> Result<Vec<Token>> {
        self.stream.as_mut().map(renew).transpose()?;
        let _current = self.stream.as_ref().map(Stream::guard);
        self.server.step()
    }
}

impl Service for ChatService {
    fn name(&self) -> &'static str {
        match self.stream {
            None => "greedy chat on the default stream",
            Some(_) => "sampled chat on its own stream",
        }
    }

    /// Every size of a batch, and every length of a chunk.
    fn warm_up(&mut self, seed: u64) -> Result<()> {
        for max_tokens in 1..=REQUESTS {
            self.server.add(&[0], max_tokens, seed)?;
        }
        for len in 1..=CHUNK {
            self.server.add(&vec![0; len], 1, seed)?;
        }
        while !self.server.is_idle() {
            self.step()?;
        }
        Ok(())
    }

    /// Requests arrive by the count of steps that succeeded. So faults change no batch, and the
    /// results must have the same bits.
    fn job(&mut self, seed: u64, retry: &mut Retry) -> Result<u64> {
        let (mut random, mut hasher) = (Rng::with_seed(seed), DefaultHasher::new());
        let (mut arrivals, mut ended) = (HashMap::new(), 0);
        while arrivals.len() < REQUESTS || !self.server.is_idle() {
            if arrivals.len() < REQUESTS && random.u8(..4) > 0 {
                // Job 0 follows the faults, and takes a new stream's scratch memory to its full size.
                let shortest = if seed == 0 && arrivals.is_empty() {
                    CHUNK
                } else {
                    1
                };
                let prompt = 0..random.usize(shortest..=LONGEST_PROMPT);
                let prompt: Vec<_> = prompt.map(|_| random.i32(0..VOCABULARY)).collect();
                let request = self
                    .server
                    .add(&prompt, random.usize(1..=6), random.u64(..))?;
                arrivals.insert(request, arrivals.len());
            }
            for token in retry.run(|| self.step())? {
                (arrivals[&token.request], token.id).hash(&mut hasher);
                let hangs_up = random.u8(..16) == 0;
                if hangs_up {
                    self.server.remove(token.request)?;
                }
                ended += usize::from(hangs_up || token.is_last);
            }
        }
        ensure!(ended == REQUESTS, "{ended} of {REQUESTS} requests ended");
        Ok(hasher.finish())
    }
}
