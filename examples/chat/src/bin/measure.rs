//! Measures a model as llama.cpp's tools do, for `scripts/against_llama_cpp.py`.

#![forbid(unsafe_code)]

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::json;
use xpu_chat::{Checkpoint, DEFAULT_MODEL, Engine, Language, Options, find_model};
use xpu_codegen::Device;

#[derive(Parser)]
enum Task {
    /// Download the default model, and print its folder
    Download,
    /// As llama-perplexity: cut a text into windows, and score the second half of each
    Perplexity {
        model: PathBuf,
        text: PathBuf,
        window: usize,
        windows: usize,
    },
    /// As llama-bench: the best rates of reading a prompt and of decoding, from an empty context
    Rates {
        model: PathBuf,
        prompt: usize,
        generated: usize,
        repeats: usize,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Download => println!("{}", find_model(DEFAULT_MODEL.as_ref())?.display()),
        Task::Perplexity {
            model,
            text,
            window,
            windows,
        } => perplexity(&model, &text, window, windows)?,
        Task::Rates {
            model,
            prompt,
            generated,
            repeats,
        } => rates(&model, prompt, generated, repeats)?,
    }
    Ok(())
}

fn load(model: &Path, context: usize) -> Result<(Checkpoint, Engine)> {
    let (device, checkpoint) = (Device::current()?, Checkpoint::open(&find_model(model)?)?);
    let options = Options::new(Options::usual_dtype(&device), context);
    let engine = Engine::load(&checkpoint, &[device], &options, |_, _| {})?;
    Ok((checkpoint, engine))
}

fn perplexity(model: &Path, text: &Path, window: usize, windows: usize) -> Result<()> {
    ensure!(window > 2 && windows > 0, "there is nothing to score");
    let (checkpoint, mut engine) = load(model, window)?;
    let language = Language::of(&checkpoint)?;
    let text =
        fs::read_to_string(text).with_context(|| format!("cannot read {}", text.display()))?;
    let (tokens, start) = (language.encode(&text, true)?, language.encode("", true)?);
    ensure!(
        tokens.len() / window >= windows,
        "the text has only {} tokens",
        tokens.len()
    );

    let (mut surprise, mut count) = (0.0, 0.0);
    for tokens in tokens.chunks(window).take(windows) {
        let tokens = [&start, &tokens[start.len()..]].concat();
        let targets = &tokens[window / 2 + 1..];
        engine.set_length(0, 0)?;
        let logits = engine.forward(&[(0, &tokens[..window - 1])], targets.len())?;
        let logits = logits.to_vec::<f32>(engine.stream())?;
        for (logits, &target) in logits.chunks(engine.config().vocabulary).zip(targets) {
            let own = logits[target as usize];
            let odds: f64 = logits.iter().map(|each| f64::from(each - own).exp()).sum();
            (surprise, count) = (surprise + odds.ln(), count + 1.0);
        }
    }
    let device = engine.stream().device().name();
    println!(
        "{}",
        json!({"device": device, "perplexity": f64::exp(surprise / count)})
    );
    Ok(())
}

fn rates(model: &Path, prompt: usize, generated: usize, repeats: usize) -> Result<()> {
    let (_, mut engine) = load(model, prompt.max(generated + 1))?;
    let vocabulary = engine.config().vocabulary;
    let ids: Vec<i32> = (0..prompt)
        .map(|_| fastrand::i32(0..vocabulary as i32))
        .collect();
    let (mut prefill, mut decode) = (0f64, 0f64);
    // The first round builds kernels, and so is never the best.
    for _ in 0..=repeats {
        engine.set_length(0, 0)?;
        let start = Instant::now();
        engine.prefill(0, &ids)?;
        engine.stream().synchronize()?;
        prefill = prefill.max(prompt as f64 / start.elapsed().as_secs_f64());

        // The first token comes from a prefill, so the clock starts with it.
        engine.set_length(0, 0)?;
        let mut times = Vec::new();
        engine.generate(0, &ids[..1], generated + 1, |_| {
            times.push(Instant::now());
            Ok(true)
        })?;
        decode = decode.max(generated as f64 / (times[generated] - times[0]).as_secs_f64());
    }
    let device = engine.stream().device().name();
    println!(
        "{}",
        json!({"device": device, "prefill": prefill, "decode": decode})
    );
    Ok(())
}
