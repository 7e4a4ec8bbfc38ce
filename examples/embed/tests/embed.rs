//! The model against a reference, on every device.
//!
//! `reference.json` is ONNX Runtime 1.32's output for `Xenova/all-MiniLM-L6-v2`, one sentence at a
//! time, truncated at 256 tokens, mean-pooled and normalised.

use std::{
    fs,
    path::PathBuf,
    process::{Command, ExitCode},
    sync::{Arc, LazyLock, Mutex},
};

use anyhow::anyhow;
use serde::Deserialize;
use xpu_codegen::{DataType, Device};
use xpu_embed::{Checkpoint, Embedder, Model};
use xpu_tests::{CountingHeap, Result, cases, heap_peak};

#[global_allocator]
static ALLOCATOR: CountingHeap = CountingHeap;

#[derive(Deserialize)]
struct Reference {
    text: String,
    repeat: usize,
    embedding: Vec<f32>,
}

/// An ordinary, an empty, a non-Latin and an over-long sentence, with their embeddings.
fn references() -> Result<(Vec<String>, Vec<Vec<f32>>)> {
    let references: Vec<Reference> = serde_json::from_str(include_str!("reference.json"))?;
    Ok(references
        .into_iter()
        .map(|r| (r.text.repeat(r.repeat), r.embedding))
        .unzip())
}

fn folder() -> Result<PathBuf> {
    static FOLDER: LazyLock<Result<PathBuf>> = LazyLock::new(xpu_embed::download);
    FOLDER
        .as_ref()
        .cloned()
        .map_err(|error| anyhow!("{error:#}"))
}

/// The f32 model, compiled once for each device.
fn embedder(device: &Device) -> Result<Arc<Embedder>> {
    static LOADED: Mutex<Vec<(Device, Arc<Embedder>)>> = Mutex::new(Vec::new());
    let mut loaded = LOADED
        .lock()
        .unwrap_or_else(|poisoned| poisoned.into_inner());
    if let Some((_, embedder)) = loaded.iter().find(|entry| entry.0 == *device) {
        return Ok(embedder.clone());
    }
    let embedder = Arc::new(Embedder::load(&folder()?, device, DataType::F32)?);
    loaded.push((device.clone(), embedder.clone()));
    Ok(embedder)
}

fn assert_close(got: &[Vec<f32>], expected: &[Vec<f32>], tolerance: f32) {
    assert_eq!(got.len(), expected.len());
    for (sentence, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert_eq!(got.len(), expected.len());
        for (a, b) in got.iter().zip(expected) {
            assert!(
                (a - b).abs() <= tolerance,
                "sentence {sentence}: {a} is not {b}"
            );
        }
    }
}

fn a_batch_of_unequal_lengths_matches_the_reference_and_single_runs(device: &Device) -> Result<()> {
    let ((sentences, expected), embedder) = (references()?, embedder(device)?);
    let together = embedder.embed(&sentences)?;
    assert_close(&together, &expected, 1e-4);
    for (sentence, together) in sentences.chunks(1).zip(together.chunks(1)) {
        assert_close(&embedder.embed(sentence)?, together, 1e-5);
    }
    assert!(embedder.embed(&sentences[..0])?.is_empty());
    Ok(())
}

fn few_launches_serve_every_length(device: &Device) -> Result<()> {
    let embedder = embedder(device)?;
    let compiled = embedder.model().compiled();
    assert!(compiled.launch_count() <= 50, "{}", compiled.explain());
    for words in [1, 6, 37] {
        embedder.embed(&["word ".repeat(words)])?;
    }
    assert_eq!(compiled.program_count(), 1);
    Ok(())
}

fn bf16_points_the_same_way(device: &Device) -> Result<()> {
    let (sentences, expected) = references()?;
    let got = Embedder::load(&folder()?, device, DataType::Bf16)?.embed(&sentences[..3])?;
    for (got, expected) in got.iter().zip(&expected) {
        let cosine: f32 = got.iter().zip(expected).map(|(a, b)| a * b).sum();
        assert!(cosine >= 0.999, "{cosine}");
    }
    Ok(())
}

fn the_weights_are_never_all_on_the_host(device: &Device) -> Result<()> {
    let folder = folder()?;
    let (model, peak) =
        heap_peak(|| Model::new(&Checkpoint::load(&folder)?, device, DataType::F32));
    model?;
    let weights = fs::metadata(folder.join("model.safetensors"))?.len() as usize;
    assert!(peak < weights / 8, "{peak} bytes, for {weights} of weights");
    Ok(())
}

fn a_missing_or_cut_off_file_is_named(device: &Device) -> Result<()> {
    let copy = tempfile::tempdir()?;
    let error = || {
        Embedder::load(copy.path(), device, DataType::F32)
            .map(drop)
            .map_err(|e| format!("{e:#}"))
    };
    for name in ["config.json", "model.safetensors", "tokenizer.json"] {
        let (bytes, path) = (fs::read(folder()?.join(name))?, copy.path().join(name));
        assert!(
            error()
                .unwrap_err()
                .starts_with(&format!("cannot read {}", path.display()))
        );
        for length in [0, 100, bytes.len() / 2] {
            fs::write(&path, &bytes[..length])?;
            assert!(
                error()
                    .unwrap_err()
                    .starts_with(&format!("{} is cut off", path.display()))
            );
        }
        fs::write(&path, bytes)?;
    }
    Ok(())
}

fn json_is_all_that_the_command_prints(_: &Device) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Output {
        device: String,
        embeddings: Vec<Vec<f32>>,
    }
    let (sentences, expected) = references()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_xpu-embed"));
    command.arg("--json").arg("--model").arg(folder()?);
    let output: Output =
        serde_json::from_str(&xpu_tests::output_of(command.args(&sentences[..2]))?)?;
    assert_eq!(output.device, Device::get(0)?.name());
    assert_close(&output.embeddings, &expected[..2], 1e-4);
    Ok(())
}

fn no_driver_is_explained(_: &Device) -> Result<()> {
    xpu_tests::check_without_a_driver(env!("CARGO_BIN_EXE_xpu-embed"))
}

fn main() -> ExitCode {
    xpu_tests::run([cases![
        a_batch_of_unequal_lengths_matches_the_reference_and_single_runs.large(),
        few_launches_serve_every_length.large(),
        bf16_points_the_same_way.large(),
        the_weights_are_never_all_on_the_host.large(),
        a_missing_or_cut_off_file_is_named.large(),
        json_is_all_that_the_command_prints.large(),
        no_driver_is_explained,
    ]])
}
