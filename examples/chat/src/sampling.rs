//! Picks the next token from its logits, on the device.

use anyhow::{Result, ensure};
use xpu_codegen::DataType::{F32, I32, I64};
use xpu_codegen::xpu_core::{self, View, ViewMut};
use xpu_codegen::{Destinations, Graph, Inputs, Stream, Tensor};

/// How a token is picked. The settings apply in this order, as in `transformers`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// What the logits are divided by. At 0 the likeliest token is always picked.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest of those whose probabilities add up to this. 1 keeps all.
    pub top_p: f32,
    /// The same seed gives the same random numbers, on every device.
    pub seed: u64,
}

impl Sampling {
    /// Always the likeliest token.
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        seed: 0,
    };

    /// Checks the settings without a device.
    ///
    /// # Errors
    /// If one is out of range.
    pub fn check(&self) -> Result<()> {
        let Self {
            temperature, top_p, ..
        } = *self;
        ensure!(
            temperature >= 0.0 && temperature.is_finite(),
            "the temperature must be 0 or more, not {temperature}"
        );
        ensure!(
            (0.0..=1.0).contains(&top_p),
            "top-p must be from 0 to 1, not {top_p}"
        );
        Ok(())
    }

    /// Compiles these settings, and captures a run. Each replay picks another `token` from whatever
    /// `logits` then holds, or -1 if there is a NaN among them.
    ///
    /// # Errors
    /// If a setting is out of range, `token` is not one element, or the device fails.
    pub fn capture(
        &self,
        stream: &Stream,
        logits: View<'_, f32>,
        token: ViewMut<'_, i32>,
    ) -> Result<xpu_core::Graph> {
        self.check()?;
        let compiled = self.graph(logits.len()).compile(stream.device())?;
        let seed = stream.upload(&[self.seed.cast_signed()])?;
        let mut count = stream.zeros::<i64>(1)?;
        let inputs = Inputs::new().tensor("logits", logits).tensor("seed", &seed);
        let mut destinations = Destinations::new()
            .tensor("count", &mut count)
            .tensor("token", token);
        let (captured, _) =
            stream.capture(|| compiled.run_into(stream, &inputs, &mut destinations))?;
        Ok(captured)
    }

    pub(crate) fn graph(&self, vocabulary: usize) -> Graph {
        let graph = Graph::new();
        let logits = graph.input("logits", F32, [vocabulary]);
        let seed = graph.input("seed", I64, ());
        // Counting the runs gives each its own random numbers.
        let count = graph.state("count", I64, ());
        let token = if self.temperature == 0.0 {
            logits.argmax(0)
        } else {
            graph.update(count, count + 1);
            draw(logits, vocabulary, seed.fold_in(count), self)
        };
        // A NaN wins every choice above, so one look shows whether there was any.
        let is_broken = logits.gather(0, token).is_nan();
        graph.output("token", is_broken.select(-1, token).cast(I32));
        graph
    }
}

fn draw<'g>(
    logits: Tensor<'g>,
    vocabulary: usize,
    seed: Tensor<'g>,
    sampling: &Sampling,
) -> Tensor<'g> {
    // A lower temperature could overflow, and picks no differently.
    let scores = logits / sampling.temperature.max(1e-20);
    // With Gumbel noise added, each score is the largest as often as its softmax says.
    let pick = |scores: Tensor<'g>| {
        let uniform = seed.random_uniform(scores.shape());
        (scores - (-uniform.log()).log()).argmax(0)
    };
    let kept = match sampling.top_k {
        0 => vocabulary,
        count => count.min(vocabulary),
    };
    if kept == vocabulary && sampling.top_p == 1.0 {
        return pick(scores);
    }
    let (mut scores, tokens) = scores.top_k(0, kept);
    if sampling.top_p < 1.0 {
        let probabilities = scores.softmax(0);
        let likelier = probabilities.cumsum(0) - probabilities;
        // If none is left, as at a top-p of 0, `argmax` gives the first, which is the likeliest.
        scores = (likelier.lt(sampling.top_p)).select(scores, f32::NEG_INFINITY);
    }
    tokens.gather(0, pick(scores))
}
