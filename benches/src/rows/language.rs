//! Whole language models with random weights, on the chat program's engine.

use anyhow::{Result, ensure};
use serde_json::json;
use xpu_chat::{Config, Engine, Options, RandomWeights};
use xpu_codegen::DataType;

use crate::bench::Bench;
use crate::data::check_samples;
use crate::dry_run;
use crate::report::Work;

/// The tokens that the KV cache has room for, however few it holds.
const CAPACITY: usize = 8192;
const PROMPT: usize = 512;
/// How far the logits of a step may be from those of a prompt, relative to their norm. Each layer
/// rounds to bf16 at other places in the two. Unrelated logits are 1.4 apart.
const TOLERANCE: f64 = 0.1;

#[derive(Clone, Copy)]
struct Model {
    name: &'static str,
    config: fn() -> Config,
    four_bit: bool,
}

const LLAMA_8B: Model = Model {
    name: "llama-8b-bf16",
    config: Config::llama_3_8b,
    four_bit: false,
};
const LLAMA_8B_Q4: Model = Model {
    name: "llama-8b-q4",
    four_bit: true,
    ..LLAMA_8B
};
const LLAMA_1B: Model = Model {
    name: "llama-1b-bf16",
    config: Config::llama_3_2_1b,
    four_bit: false,
};

pub(super) fn all(bench: &mut Bench) {
    // One captured step serves every context, so a dry run needs only one.
    let contexts: &[usize] = if dry_run::is_enabled() {
        &[128]
    } else {
        &[128, 4096]
    };
    for (model, has_prefill) in [(LLAMA_8B, true), (LLAMA_8B_Q4, true), (LLAMA_1B, false)] {
        // Loading takes seconds, so the first of a model's rows that runs does it for all.
        let mut loaded = None;
        let mut run = |row: &str, body: &dyn Fn(&mut Bench, &str, &mut Engine) -> Result<()>| {
            let name = format!("{}-{row}", model.name);
            bench.run(&name, |bench| {
                if let Some(engine) = &mut loaded {
                    return body(bench, &name, engine);
                }
                if let Err(reason) = model.check_fit(bench) {
                    eprintln!("{name} is left out: {reason:#}");
                    return Ok(());
                }
                let engine = model.load(bench)?;
                body(bench, &name, loaded.insert(engine))
            });
        };
        for &context in contexts {
            run(&format!("decode-{context}"), &|bench, name, engine| {
                let seconds = time_decode(bench, engine, context)?;
                model.compare(bench, name, [1, context], seconds);
                Ok(())
            });
        }
        if has_prefill {
            run("prefill", &|bench, name, engine| {
                prefill(bench, name, model, engine)
            });
        }
    }
}

fn prefill(bench: &mut Bench, name: &str, model: Model, engine: &mut Engine) -> Result<()> {
    let seconds = time_prefill(bench, engine)?;
    model.compare(bench, name, [PROMPT; 2], seconds);
    // PyTorch's 4-bit kernel is made for a few rows, so our own bf16 is the harder peer.
    if model.four_bit {
        bench.compare(
            &format!("{name}/bf16"),
            Work::Tokens(PROMPT),
            seconds,
            "xpu in bf16",
            |bench| {
                let floats = Model {
                    four_bit: false,
                    ..model
                };
                floats.check_fit(bench)?;
                time_prefill(bench, &mut floats.load(bench)?)
            },
        );
    }
    Ok(())
}

/// Picking a token and running it, as the chat program does. The context grows by a few dozen meanwhile.
fn time_decode(bench: &Bench, engine: &mut Engine, context: usize) -> Result<f64> {
    fill_and_check(engine, context)?;
    bench.time(|| engine.sample().and_then(|()| engine.decode(0)))
}

fn time_prefill(bench: &Bench, engine: &mut Engine) -> Result<f64> {
    let tokens = fill_and_check(engine, PROMPT)?;
    bench.time(|| {
        engine.set_length(0, 0)?;
        engine.prefill(0, &tokens)?;
        engine.sample()
    })
}

/// Makes sequence 0 `count` tokens, and returns them. The last runs both as a prompt's and as a step
/// of decoding, whose products and attention are other kernels, and must get the same logits.
fn fill_and_check(engine: &mut Engine, count: usize) -> Result<Vec<i32>> {
    let vocabulary = engine.config().vocabulary;
    let mut tokens: Vec<i32> = (0..count)
        .map(|_| fastrand::i32(0..vocabulary as i32))
        .collect();
    if dry_run::is_enabled() {
        return Ok(tokens);
    }
    let prefill = |engine: &mut Engine, tokens: &[i32]| {
        engine.set_length(0, 0)?;
        engine.prefill(0, tokens)?;
        anyhow::Ok(engine.stream().download(&engine.logits()?)?)
    };
    // A step takes only the token that the engine picked: the first with the highest logit.
    let logits = prefill(engine, &tokens)?;
    let picked = (0..vocabulary).min_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    tokens[count - 1] = picked.unwrap_or(0) as i32;
    engine.sample()?;
    engine.set_length(0, count - 1)?;
    engine.decode(0)?;
    let stepped = engine.stream().download(&engine.logits()?)?;
    let whole = prefill(engine, &tokens)?;
    check_samples(
        &[vocabulary],
        TOLERANCE,
        |at| stepped[at[0]].into(),
        |at| whole[at[0]].into(),
    )?;
    Ok(tokens)
}

impl Model {
    /// A dry run has one layer and fewer words, which need the same kernels.
    fn config(self) -> Config {
        let mut config = (self.config)();
        if dry_run::is_enabled() {
            config.windows.truncate(1);
            config.vocabulary = 16_384;
        }
        config
    }

    fn check_fit(self, bench: &Bench) -> Result<()> {
        const GIB: f64 = (1 << 30) as f64;
        /// For the activations, and whatever else the device holds.
        const SPARE: f64 = GIB / 2.0;
        if dry_run::is_enabled() {
            return Ok(());
        }
        ensure!(!bench.is_cpu(), "it would take a CPU minutes");
        let config = self.config();
        let parameters = config.parameters(0..config.layers());
        let weights: usize = (parameters.iter())
            .map(|each| each.shape.iter().product::<usize>())
            .sum();
        let cache = 2 * config.layers() * CAPACITY * config.kv_heads * config.head_size;
        // 32 codes share a scale of 16 bits.
        let bits = if self.four_bit { 4.5 } else { 16.0 };
        let needed = weights as f64 * bits / 8.0 + 2.0 * cache as f64 + SPARE;
        bench.device.empty_cache()?;
        let free = bench.device.memory_info()?.free as f64;
        ensure!(
            needed <= free,
            "it needs {:.1} GiB, and {:.1} are free",
            needed / GIB,
            free / GIB
        );
        Ok(())
    }

    fn load(self, bench: &Bench) -> Result<Engine> {
        let weights = match self.four_bit {
            true => RandomWeights::four_bit(self.config()),
            false => RandomWeights::float(self.config()),
        };
        let options = Options::new(DataType::Bf16, CAPACITY);
        Engine::load(
            &weights,
            std::slice::from_ref(&bench.device),
            &options,
            |_, _| {},
        )
    }

    /// Adds the row for the last `tokens` of `context`, beside the same in PyTorch.
    fn compare(self, bench: &mut Bench, name: &str, [tokens, context]: [usize; 2], seconds: f64) {
        let config = self.config();
        let shape = json!({
            "layers": config.layers(),
            "width": config.width,
            "mlp_width": config.mlp_width,
            "heads": config.heads,
            "key_heads": config.kv_heads,
            "depth": config.head_size,
            "vocabulary": config.vocabulary,
        });
        if !dry_run::is_enabled() {
            eprintln!("  xpu: {:.3} ms", seconds * 1e3);
        }
        let peer_name = "torch.compile with CUDA graphs";
        bench.compare(name, Work::Tokens(tokens), seconds, peer_name, |bench| {
            // PyTorch needs the memory that earlier rows left in our cache.
            bench.device.empty_cache()?;
            let arguments = json!({"shape": shape, "four_bit": self.four_bit, "tokens": tokens, "context": context});
            bench.time_pytorch("llama", arguments)
        });
    }
}
