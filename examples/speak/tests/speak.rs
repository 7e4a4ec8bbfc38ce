//! The program against a reference, on every device.
//!
//! `reference.txt` is ONNX Runtime 1.32's output for the default voice and phonemes, without noise:
//! the number of samples, and then every 97th.

use std::process::{Command, ExitCode};

use xpu_onnx::Device;
use xpu_tests::{Result, cases, output_of};

const PROGRAM: &str = env!("CARGO_BIN_EXE_xpu-speak");

fn it_says_what_onnx_runtime_says(device: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(PROGRAM);
    command.env(
        "ONEAPI_DEVICE_SELECTOR",
        format!("*:{}", device.global_index()),
    );
    output_of(command.arg("--steady").current_dir(&folder))?;
    let wav = hound::WavReader::open(folder.path().join("speech.wav"))?;
    let numbers = include_str!("reference.txt")
        .split_whitespace()
        .map(str::parse);
    let reference: Vec<i32> = numbers.collect::<Result<_, _>>()?;
    assert_eq!(
        (wav.spec().sample_rate, wav.len() as i32),
        (22_050, reference[0])
    );
    for (sample, expected) in wav.into_samples::<i32>().step_by(97).zip(&reference[1..]) {
        let sample = sample?;
        // 3 of 32,767 is 1e-4.
        assert!((sample - expected).abs() <= 3, "{sample} is not {expected}");
    }
    Ok(())
}

fn text_is_refused(_: &Device) -> Result<()> {
    let output = Command::new(PROGRAM).arg("Hello").output()?;
    assert!(
        !output.status.success() && String::from_utf8(output.stderr)?.contains("no phoneme 'H'")
    );
    Ok(())
}

fn main() -> ExitCode {
    xpu_tests::run([cases![
        it_says_what_onnx_runtime_says.costly(),
        text_is_refused
    ]])
}
