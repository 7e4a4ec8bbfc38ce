//! The command and its default model, as a user runs them.

use std::io::{Seek, Write};
use std::process::Command;

use serde::Deserialize;
use xpu_chat::{Checkpoint, DEFAULT_MODEL, Source, find_model};
use xpu_codegen::{DataType, Device};
use xpu_tests::{Case, Result, cases, heap_peak, output_of};

use crate::PROGRAM;
use crate::reference::reference;
use crate::tiny::Model;

#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
struct Output {
    #[serde(default)]
    device: String,
    prompt_tokens: Vec<i32>,
    tokens: Vec<i32>,
    text: String,
}

fn check_greedy_tokens(devices: &[Device]) -> Result<()> {
    let (prompt, mut expected): (String, Output) = reference("smol")?;
    assert_eq!(expected.tokens.len(), 200);
    let list = |of: fn(&Device) -> String, by| devices.iter().map(of).collect::<Vec<_>>().join(by);
    let mut command = Command::new(PROGRAM);
    command.args("--json --dtype f32 --temperature 0 --max-tokens 200".split(' '));
    command.args(["--context", "256", "--devices"]);
    command.args([list(|d| d.index().unwrap().to_string(), ","), prompt]);
    expected.device = list(|d| d.name().into(), ", ");
    assert_eq!(
        serde_json::from_str::<Output>(&output_of(&mut command)?)?,
        expected
    );
    Ok(())
}

fn greedy_tokens_equal_those_of_transformers(device: &Device) -> Result<()> {
    check_greedy_tokens(std::slice::from_ref(device))
}

fn two_devices_give_the_same_tokens(_: &Device) -> Result<()> {
    check_greedy_tokens(&Device::all()?[..2])
}

fn a_weight_is_never_whole_on_the_host(device: &Device) -> Result<()> {
    let checkpoint = Checkpoint::open(&find_model(DEFAULT_MODEL.as_ref())?)?;
    let (table, stream) = (
        &checkpoint.config().parameters(0..1)[0],
        device.current_stream()?,
    );
    let mut uploaded = 0;
    let mut progress = |bytes| uploaded += bytes;
    let (weight, peak) =
        heap_peak(|| checkpoint.upload(table, DataType::F32, &stream, &mut progress));
    weight?;
    assert!(
        uploaded == 49152 * 576 * 4 && peak < uploaded / 8,
        "{peak} of {uploaded}"
    );
    Ok(())
}

fn each_line_of_input_is_a_turn(_: &Device) -> Result<()> {
    let (model, mut input) = (tempfile::NamedTempFile::new()?, tempfile::tempfile()?);
    Model::named("llama").gguf().write(model.path())?;
    write!(
        input,
        "\u{feff}qq\r\n\n qq\n /Clear\nq\n{}\nq\n",
        "q".repeat(2000)
    )?;
    input.rewind()?;
    let mut command = Command::new(PROGRAM);
    command.args("--raw --temperature 0 --max-tokens 3 --model".split(' '));
    let output = command.arg(model.path()).stdin(input).output()?;
    let log = String::from_utf8(output.stderr)?;
    let lines: Vec<_> = log
        .lines()
        .skip_while(|line| !line.starts_with('['))
        .collect();
    assert!(output.status.code() == Some(1) && lines.len() == 4, "{log}");
    // The last token of an answer joins the next prompt.
    for (line, (read, kept)) in lines.iter().zip([(2, 0), (4, 4), (1, 0)]) {
        let rest = format!("tokens/s, {kept} more from the cache; decode: 3 tokens at");
        assert!(
            line.starts_with(&format!("[prefill: {read} tokens at")) && line.contains(&rest),
            "{log}"
        );
    }
    assert!(lines[3].starts_with("error: the context is full"), "{log}");
    Ok(())
}

fn no_driver_is_explained(_: &Device) -> Result<()> {
    xpu_tests::check_without_a_driver(PROGRAM)
}

pub(crate) fn cases() -> Vec<Case> {
    // The others would only repeat a long run.
    const FIRST: &str = "to be the first device";
    let is_first = |device: &Device| device.index() == Some(0);
    cases![
        greedy_tokens_equal_those_of_transformers
            .costly()
            .large()
            .needs(FIRST, is_first),
        two_devices_give_the_same_tokens
            .large()
            .needs(FIRST, is_first)
            .needs("two devices", |_| Device::count() >= 2),
        a_weight_is_never_whole_on_the_host.large(),
        each_line_of_input_is_a_turn.large().needs(FIRST, is_first),
        no_driver_is_explained,
    ]
}
