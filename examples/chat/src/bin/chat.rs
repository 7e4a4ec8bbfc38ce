//! Talks to a language model.

#![forbid(unsafe_code)]

use std::io::{IsTerminal, Write, stderr, stdin, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use xpu_chat::{
    Chat, Checkpoint, DEFAULT_MODEL, Ending, Engine, Language, Message, Options, Reply, Sampling,
    Source, find_model,
};
use xpu_codegen::{DataType, Device};

/// Many models allow 128,000 tokens, whose KV cache would outweigh the model.
const USUAL_CONTEXT: usize = 8192;

/// Runs a language model of the Llama, Mistral, Qwen2 or Qwen3 family.
#[derive(Parser)]
#[command(bin_name = "cargo xtask chat", allow_negative_numbers = true)]
struct Arguments {
    /// A name on the Hugging Face Hub, a folder with safetensors, or a GGUF file
    #[arg(long, value_name = "NAME|DIR|FILE.gguf", default_value = DEFAULT_MODEL)]
    model: PathBuf,
    /// The type to compute in [default: f32 on a CPU, otherwise bf16]
    #[arg(long, value_name = "T", ignore_case = true)]
    dtype: Option<Float>,
    /// Continue the text as it is, without the model's chat template
    #[arg(long)]
    raw: bool,
    /// 0 always picks the likeliest token [default: the model's, or 0.7]
    #[arg(long, value_name = "T")]
    temperature: Option<f32>,
    /// Pick among the K likeliest tokens; 0 keeps all [default: the model's, or 0]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Pick among the fewest tokens whose probabilities reach P [default: the model's, or 1]
    #[arg(long, value_name = "P")]
    top_p: Option<f32>,
    /// Makes sampling repeatable [default: random]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// The most tokens in an answer [default: until the model stops]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// The most tokens in a conversation [default: the model's, up to 8192]
    #[arg(long, value_name = "N")]
    context: Option<NonZeroUsize>,
    /// Spread the layers over these devices, as `cargo xtask info` numbers them [default: 0]
    #[arg(long, value_name = "I,J", value_delimiter = ',')]
    devices: Vec<usize>,
    /// Print only {"device", "prompt_tokens", "tokens", "text"}
    #[arg(long, requires = "prompt")]
    json: bool,
    /// Answer this and end. Without it, each line of input is a turn of a conversation
    prompt: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Float {
    F32,
    F16,
    Bf16,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    let devices: Vec<Device> = match &arguments.devices[..] {
        [] => vec![Device::current()?],
        indices => indices
            .iter()
            .map(|&i| Device::get(i))
            .collect::<Result<_, _>>()?,
    };
    let names: Vec<_> = devices.iter().map(Device::name).collect();
    let device = names.join(", ");
    let mut chat = load(arguments, &devices, &device)?;
    let max_tokens = arguments.max_tokens.unwrap_or(usize::MAX);
    match &arguments.prompt {
        Some(prompt) if arguments.json => {
            let reply = chat.reply(prompt, max_tokens, |_| Ok(()))?;
            print_json(&device, &reply)?;
            check_complete(&reply)
        }
        Some(prompt) => answer(&mut chat, prompt, max_tokens),
        None => converse(&mut chat, max_tokens, arguments.raw),
    }
}

fn load(arguments: &Arguments, devices: &[Device], names: &str) -> Result<Chat> {
    let checkpoint = Checkpoint::open(&find_model(&arguments.model)?)?;
    let language = Language::of(&checkpoint)?;
    let advised = language.sampling;
    let sampling = Sampling {
        temperature: arguments.temperature.unwrap_or(advised.temperature),
        top_k: arguments.top_k.unwrap_or(advised.top_k),
        top_p: arguments.top_p.unwrap_or(advised.top_p),
        seed: arguments.seed.unwrap_or_else(|| fastrand::u64(..)),
    };
    // Loading may take minutes, so what can fail without it does so first.
    sampling.check()?;
    let most = checkpoint.config().max_context;
    let context = arguments
        .context
        .map_or(most.min(USUAL_CONTEXT), usize::from);
    ensure!(
        context <= most,
        "the model's context is at most {most} tokens, not {context}"
    );
    check_prompt(arguments, &language, context)?;
    if let Some(penalty) = language.repetition_penalty {
        eprintln!("note: the model recommends a repetition penalty of {penalty}; none is applied");
    }

    let dtype = match arguments.dtype {
        None => Options::usual_dtype(&devices[0]),
        Some(Float::F32) => DataType::F32,
        Some(Float::F16) => DataType::F16,
        Some(Float::Bf16) => DataType::Bf16,
    };

    let mut bar = ProgressBar::hidden();
    if !arguments.json {
        let model = arguments.model.display();
        eprintln!("Loading {model} on {names}, in {dtype}, with a context of {context} tokens");
        let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes} {msg}")?;
        bar = ProgressBar::no_length().with_style(style);
    }
    let progress = |done: usize, total: usize| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        if done == total {
            bar.set_message("uploaded; compiling");
        }
    };
    let options = Options {
        sampling,
        ..Options::new(dtype, context)
    };
    let engine = Engine::load(&checkpoint, devices, &options, progress);
    bar.finish_and_clear();
    Ok(Chat::new(engine?, language, arguments.raw))
}

/// Without a prompt, it only tries the template.
fn check_prompt(arguments: &Arguments, language: &Language, context: usize) -> Result<()> {
    let mut text = arguments.prompt.clone().unwrap_or_default();
    if !arguments.raw {
        text = language.render(&[Message {
            role: "user",
            content: text,
        }])?;
    }
    if arguments.prompt.is_some() {
        let length = language.encode(&text, arguments.raw)?.len();
        ensure!(length > 0, "the prompt has no tokens");
        ensure!(
            length <= context,
            "the context is full: the prompt's {length} tokens do not fit in {context}; --context \
             sets its size"
        );
    }
    Ok(())
}

fn converse(chat: &mut Chat, max_tokens: usize, is_raw: bool) -> Result<()> {
    let is_typed = stdin().is_terminal();
    if is_typed {
        eprintln!("/clear starts a new conversation, and Ctrl-D ends the program.");
    }
    let mut lines = stdin().lines();
    loop {
        if is_typed {
            eprint!("> ");
            stderr().flush()?;
        }
        let Some(line) = lines.next() else {
            return Ok(());
        };
        let line = line.context("cannot read the next line")?;
        // A file of turns may start with a byte order mark.
        let line = line.trim_start_matches('\u{feff}');
        // Raw text goes straight after the last answer, so its spaces count.
        let prompt = if is_raw { line } else { line.trim() };
        match line.trim() {
            "" => {}
            command if command.eq_ignore_ascii_case("/clear") => chat.clear(),
            _ => match answer(chat, prompt, max_tokens) {
                Err(error) if is_typed => eprintln!("error: {error:#}. /clear starts anew."),
                result => result?,
            },
        }
    }
}

fn answer(chat: &mut Chat, prompt: &str, max_tokens: usize) -> Result<()> {
    let mut out = stdout().lock();
    let reply = chat.reply(prompt, max_tokens, |piece| {
        out.write_all(piece.as_bytes())?;
        Ok(out.flush()?)
    })?;
    writeln!(out)?;
    let rate = |tokens: usize, time: Duration| match tokens as f64 / time.as_secs_f64() {
        rate if rate.is_finite() => format!(" at {rate:.1} tokens/s"),
        _ => String::new(),
    };
    let (read, written) = (reply.prompt_tokens.len() - reply.reused, reply.tokens.len());
    eprintln!(
        "[prefill: {read} tokens{}, {} more from the cache; decode: {written} tokens{}]",
        rate(read, reply.prefill_time),
        reply.reused,
        // The first token came with the prompt.
        rate(written.saturating_sub(1), reply.decode_time),
    );
    check_complete(&reply)
}

fn check_complete(reply: &Reply) -> Result<()> {
    ensure!(
        reply.ending != Ending::ContextFull,
        "the context is full at {} tokens, so the answer is cut short; --context sets its size",
        reply.prompt_tokens.len() + reply.tokens.len() - 1
    );
    Ok(())
}

fn print_json(device: &str, reply: &Reply) -> Result<()> {
    #[derive(Serialize)]
    struct Output<'a> {
        device: &'a str,
        prompt_tokens: &'a [i32],
        tokens: &'a [i32],
        text: &'a str,
    }
    let output = Output {
        device,
        prompt_tokens: &reply.prompt_tokens,
        tokens: &reply.tokens,
        text: &reply.text,
    };
    Ok(writeln!(stdout(), "{}", serde_json::to_string(&output)?)?)
}
