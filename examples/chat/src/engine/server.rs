//! Continuous batching: many requests share one KV cache, and come and go between steps.

use anyhow::{Result, ensure};
use xpu_codegen::{Compiled, Destinations, Inputs};

use super::Engine;

/// The next token of one request's reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    /// The number that [`Server::add`] returned.
    pub request: usize,
    /// The token.
    pub id: i32,
    /// Whether the reply now has all the tokens that were asked for, and the request is gone.
    pub is_last: bool,
}

#[derive(Debug)]
struct Request {
    /// Also its sequence in the engine.
    number: usize,
    /// The prompt, and the reply so far.
    tokens: Vec<i32>,
    prompt_len: usize,
    final_len: usize,
    seed: u64,
}

impl Request {
    /// The tokens that the cache does not hold yet.
    fn unread(&self, engine: &Engine) -> &[i32] {
        &self.tokens[engine.length(self.number)..]
    }
}

/// Answers many requests at once, each as if it were alone.
///
/// Requests start in the order of their arrival, as soon as the cache has pages for the prompt and
/// the longest reply. So none that has started runs out of room.
#[derive(Debug)]
pub struct Server {
    engine: Engine,
    sampler: Compiled,
    /// Oldest first.
    requests: Vec<Request>,
    next_number: usize,
    has_failed: bool,
}

impl Server {
    /// Takes the engine over, and empties its cache. Tokens are picked as its options say.
    ///
    /// # Errors
    /// If the device fails.
    pub fn new(mut engine: Engine) -> Result<Self> {
        engine.pages.clear();
        let sampler = engine.options.sampling.graph(engine.config.vocabulary);
        Ok(Self {
            sampler: sampler.compile(engine.stream().device())?,
            engine,
            requests: Vec::new(),
            next_number: 0,
            has_failed: false,
        })
    }

    /// Queues a request, and returns its number; those count from 0. Its random numbers depend on
    /// `seed` alone.
    ///
    /// # Errors
    /// If the prompt is empty or has an id that the model lacks, `max_tokens` is 0, or the two do
    /// not fit the context even alone.
    pub fn add(&mut self, prompt: &[i32], max_tokens: usize, seed: u64) -> Result<usize> {
        let engine = &self.engine;
        engine.check_prompt(prompt)?;
        ensure!(max_tokens > 0, "a reply has at least 1 token");
        let context = engine.options.context.min(engine.config.max_context);
        let final_len = prompt.len().saturating_add(max_tokens);
        ensure!(
            final_len <= context,
            "a prompt of {} tokens and a reply of {max_tokens} do not fit a context of {context}",
            prompt.len()
        );
        let number = self.next_number;
        self.next_number += 1;
        self.requests.push(Request {
            number,
            tokens: prompt.to_vec(),
            prompt_len: prompt.len(),
            final_len,
            seed,
        });
        Ok(number)
    }

    /// Ends a request early, as after a stop token, and frees its pages. It may be gone already.
    ///
    /// # Errors
    /// None that a loaded model has.
    pub fn remove(&mut self, request: usize) -> Result<()> {
        self.requests.retain(|own| own.number != request);
        self.engine.set_length(request, 0)
    }

    /// Whether no request is running or waiting.
    pub fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    /// Gives every request that is replying one more token, in one batch, and reads a chunk of the
    /// oldest prompt that is not read yet. The last chunk gives that request's first token.
    ///
    /// # Errors
    /// If a device fails, or the logits are NaN. No request has advanced then, and the step can be
    /// tried again.
    pub fn step(&mut self) -> Result<Vec<Token>> {
        if self.has_failed {
            self.engine.recover()?;
        }
        let started = &self.requests[..self.room()];
        // A prompt runs apart, since each row of a batch costs as much as its longest.
        let (replying, reading): (Vec<_>, Vec<_>) =
            (started.iter()).partition(|own| own.unread(&self.engine).len() == 1);
        let sequences = started.iter().map(|own| own.number);
        let picked = self.engine.all_or_nothing(sequences, |engine| {
            let mut picked = advance(engine, &self.sampler, &replying)?;
            picked.extend(advance(
                engine,
                &self.sampler,
                &reading[..reading.len().min(1)],
            )?);
            Ok(picked)
        });
        self.has_failed = picked.is_err();
        let picked = picked?;
        for token in &picked {
            if token.is_last {
                self.remove(token.request)?;
            } else if let Some(own) =
                (self.requests.iter_mut()).find(|own| own.number == token.request)
            {
                own.tokens.push(token.id);
            }
        }
        Ok(picked)
    }

    /// How many of the oldest requests fit the cache together, at their final lengths.
    fn room(&self) -> usize {
        let (cache, mut pages) = (self.engine.options.cache(), 0);
        let fitting = self.requests.iter().take_while(|own| {
            pages += own.final_len.div_ceil(cache.page_size);
            pages <= cache.pages
        });
        fitting.count()
    }
}

/// Reads up to a chunk of each request in one run, and picks a token for those with no more to read.
fn advance(engine: &mut Engine, sampler: &Compiled, requests: &[&Request]) -> Result<Vec<Token>> {
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    let rows = requests.iter().map(|own| {
        let unread = own.unread(engine);
        (
            own.number,
            &unread[..unread.len().min(engine.options.chunk)],
        )
    });
    let logits = engine.forward(&rows.collect::<Vec<_>>(), 1)?;
    let (stream, vocabulary) = (engine.stream(), engine.config.vocabulary);
    let logits = logits.view::<f32>()?;

    // `Engine::generate` counts its draws from 1, since capturing its sampler made the first.
    let count = |own: &&Request| (own.tokens.len() - own.prompt_len + 1) as i64;
    let mut counts = stream.upload(&Vec::from_iter(requests.iter().map(count)))?;
    let seeds = requests.iter().map(|own| own.seed.cast_signed());
    let seeds = stream.upload(&Vec::from_iter(seeds))?;
    let mut ids = stream.zeros::<i32>(requests.len())?;
    for row in 0..requests.len() {
        let inputs = Inputs::new()
            .tensor(
                "logits",
                logits.slice(row * vocabulary..(row + 1) * vocabulary)?,
            )
            .tensor("seed", seeds.slice(row..=row)?);
        let mut destinations = Destinations::new()
            .tensor("count", counts.slice_mut(row..=row)?)
            .tensor("token", ids.slice_mut(row..=row)?);
        sampler.run_into(stream, &inputs, &mut destinations)?;
    }

    let mut picked = Vec::new();
    for (own, id) in requests.iter().zip(stream.download(&ids)?) {
        ensure!(
            id >= 0,
            "the logits of request {} are NaN: the weights are damaged, or the model overflows {}",
            own.number,
            engine.options.dtype
        );
        if own.unread(engine).is_empty() {
            picked.push(Token {
                request: own.number,
                id,
                is_last: own.tokens.len() + 1 == own.final_len,
            });
        }
    }
    Ok(picked)
}
