//! The tiny models against `transformers`.

use std::slice;

use serde::Deserialize;
use xpu_chat::{Checkpoint, Engine};
use xpu_codegen::{DataType, Device};
use xpu_tests::{Case, Result, cases};

use crate::reference::{assert_close, reference};
use crate::tiny::{self, Model, QUICK_BUILDS, builds_quickly};

#[derive(Deserialize)]
struct Expected {
    prompt: Vec<i32>,
    /// The greedy continuation.
    tokens: Vec<i32>,
    /// Every 29th of the logits for the first of those tokens, for the second, and for the last.
    logits: [Vec<f32>; 3],
}

/// The logits after the prompt and after one step of decoding; and, if `to_the_end`, the tokens.
fn check(mut engine: Engine, name: &str, tolerance: f32, to_the_end: bool) -> Result<()> {
    let expected: Expected = reference(name)?;
    let counts = [1, 2, expected.tokens.len()];
    let checks = counts.into_iter().zip(&expected.logits);
    for (count, logits) in checks.take(if to_the_end { 3 } else { 2 }) {
        engine.set_length(0, 0)?;
        let tokens = tiny::continuation(&mut engine, &expected.prompt, count)?;
        let got = engine.stream().download(&engine.logits()?)?;
        let got: Vec<_> = got.into_iter().step_by(29).collect();
        assert_close(&got, logits, tolerance, &format!("{name}, token {count}"));
        if to_the_end {
            assert_eq!(tokens, expected.tokens[..count], "{name}");
        }
    }
    Ok(())
}

fn check_both_formats(name: &'static str, device: &Device) -> Result<()> {
    let (model, folder) = (Model::named(name), tempfile::tempdir()?);
    let (devices, options) = ([device.clone()], tiny::options(DataType::F32));
    model.write_folder(folder.path())?;
    let checkpoint = Checkpoint::open(folder.path())?;
    check(
        Engine::load(&checkpoint, &devices, &options, |_, _| {})?,
        name,
        1e-4,
        true,
    )?;
    check(model.load(&devices, &options)?, name, 1e-4, true)
}

fn llama_with_scaled_rotations(device: &Device) -> Result<()> {
    check_both_formats("llama", device)
}

fn mistral_with_a_sliding_window(device: &Device) -> Result<()> {
    check_both_formats("mistral", device)
}

fn qwen2_with_biases(device: &Device) -> Result<()> {
    check_both_formats("qwen2", device)
}

fn qwen3_with_norms_of_heads(device: &Device) -> Result<()> {
    check_both_formats("qwen3", device)
}

/// The logits are near 1, and each weight is within 2^-10 of the file's.
fn every_quantised_type_in_one_model(device: &Device) -> Result<()> {
    let engine =
        Model::named("mixed").load(slice::from_ref(device), &tiny::options(DataType::F32))?;
    check(engine, "mixed", 5e-3, true)
}

/// The bounds are 32 roundings of a logit near 1, in types of 8 and of 11 bits.
fn sixteen_bits_stay_close(device: &Device) -> Result<()> {
    for (name, dtype, tolerance) in [
        ("mixed", DataType::Bf16, 32.0 / 256.0),
        ("qwen2", DataType::F16, 32.0 / 2048.0),
    ] {
        let engine = Model::named(name).load(slice::from_ref(device), &tiny::options(dtype))?;
        check(engine, name, tolerance, false)?;
    }
    Ok(())
}

/// Where there is only one device, it stands in for both. The table is tied, so both need it.
fn layers_spread_over_two_devices(device: &Device) -> Result<()> {
    let other = Device::all()?.into_iter().find(|other| other != device);
    let devices = [device.clone(), other.unwrap_or(device.clone())];
    let engine = Model::named("qwen3").load(&devices, &tiny::options(DataType::F32))?;
    check(engine, "qwen3", 1e-4, true)
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        llama_with_scaled_rotations,
        mistral_with_a_sliding_window.large(),
        qwen2_with_biases.large(),
        qwen3_with_norms_of_heads.large(),
        every_quantised_type_in_one_model.costly().large(),
        sixteen_bits_stay_close
            .costly()
            .large()
            .needs(QUICK_BUILDS, builds_quickly),
        layers_spread_over_two_devices.large(),
    ]
}
