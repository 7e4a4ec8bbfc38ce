//! Turns phonemes into a WAV file with a Piper voice, whose ONNX file runs as it is.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde::Deserialize;
use xpu_onnx::{Device, Inputs, Model};

const VOICES: &str = "rhasspy/piper-voices";
const VOICE: &str = "en_US-ljspeech-medium.onnx";
const FOLDER: &str = "en/en_US/ljspeech/medium";
/// Attention's memory grows with the square of this.
const MAX_PHONEMES: usize = 2000;

/// Speaks phonemes, as `espeak-ng -q --ipa -v en-us "Hello world"` prints them.
#[derive(Parser)]
struct Arguments {
    #[arg(default_value = "həlˈoʊ wˈɜːld.")]
    phonemes: String,
    /// The WAV file to write
    #[arg(long, short, default_value = "speech.wav")]
    output: PathBuf,
    /// A voice's .onnx file, with its .onnx.json beside it; the default is downloaded
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Leave the noise out, so that every run sounds the same
    #[arg(long)]
    steady: bool,
}

/// What is needed of a voice's `.onnx.json`.
#[derive(Deserialize)]
struct Settings {
    audio: Audio,
    inference: Scales,
    phoneme_id_map: HashMap<String, Vec<i64>>,
}

#[derive(Deserialize)]
struct Audio {
    sample_rate: u32,
}

#[derive(Deserialize)]
struct Scales {
    noise_scale: f32,
    length_scale: f32,
    noise_w: f32,
}

impl Settings {
    /// Piper takes a start, the phonemes and an end, with a blank between each two.
    fn ids(&self, phonemes: &str) -> Result<Vec<i64>> {
        let phonemes = phonemes.split_whitespace().collect::<Vec<_>>().join(" ");
        let count = phonemes.chars().count();
        ensure!(
            (1..=MAX_PHONEMES).contains(&count),
            "give 1 to {MAX_PHONEMES} phonemes, not {count}"
        );
        let with_blanks = "^"
            .chars()
            .chain(phonemes.chars())
            .flat_map(|own| [own, '_']);
        let mut ids = Vec::new();
        for phoneme in with_blanks.chain(['$']) {
            let own = self.phoneme_id_map.get(&phoneme.to_string());
            ids.extend(own.with_context(|| {
                format!("the voice has no phoneme {phoneme:?}; write IPA, not text")
            })?);
        }
        Ok(ids)
    }
}

fn main() -> ExitCode {
    match speak(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xpu-speak: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn speak(arguments: Arguments) -> Result<()> {
    let device = Device::current()?;
    let files = [
        format!("{FOLDER}/{VOICE}"),
        format!("{FOLDER}/{VOICE}.json"),
    ];
    let path = match arguments.model {
        Some(path) => path,
        None => model_files::download(VOICES, &[&files[0], &files[1]])?.join(VOICE),
    };
    let json = path.with_added_extension("json");
    let read = || anyhow::Ok(serde_json::from_slice::<Settings>(&fs::read(&json)?)?);
    let settings = read().with_context(|| format!("cannot read {}", json.display()))?;
    let (ids, own) = (settings.ids(&arguments.phonemes)?, &settings.inference);
    let noise = f32::from(!arguments.steady);
    let scales = [
        own.noise_scale * noise,
        own.length_scale,
        own.noise_w * noise,
    ];

    let (model, lengths) = (Model::load(&path)?, [ids.len() as i64]);
    let mut inputs = Inputs::new()
        .slice("input", &ids, &[1, ids.len()])
        .slice("input_lengths", &lengths, &[1])
        .slice("scales", &scales, &[3]);
    if model.inputs().iter().any(|port| port.name() == "sid") {
        inputs = inputs.slice("sid", &[0i64], &[1]);
    }
    let samples: Vec<f32> = model.compile(&device)?.run(&inputs)?.to_vec("output")?;

    let (rate, output) = (settings.audio.sample_rate, arguments.output.display());
    write_wav(&arguments.output, &samples, rate)
        .with_context(|| format!("cannot write {output}"))?;
    println!(
        "{output}: {:.2} s of speech, made on {device}",
        samples.len() as f64 / f64::from(rate)
    );
    Ok(())
}

fn write_wav(path: &Path, samples: &[f32], sample_rate: u32) -> hound::Result<()> {
    let format = hound::WavSpec {
        channels: 1,
        sample_rate,
        bits_per_sample: 16,
        sample_format: hound::SampleFormat::Int,
    };
    let mut writer = hound::WavWriter::create(path, format)?;
    for sample in samples {
        writer.write_sample((sample * f32::from(i16::MAX)).round() as i16)?;
    }
    writer.finalize()
}
