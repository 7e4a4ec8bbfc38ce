//! What cannot run gets a message that names the cause.

use std::fmt::Debug;
use std::path::Path;
use std::process::Command;
use std::{fs, slice};

use serde_json::{Value, json};
use xpu_chat::{
    Checkpoint, Config, Engine, Language, Message, Options, RandomWeights, Sampling, find_model,
};
use xpu_codegen::{DataType, Device};
use xpu_tests::{Case, Result, cases, heap_peak, output_of};

use crate::PROGRAM;
use crate::gguf::Gguf;
use crate::tiny::{self, Model};

#[track_caller]
fn assert_fails(result: Result<impl Debug>, phrase: &str) {
    let message = format!("{:#}", result.unwrap_err());
    assert!(message.contains(phrase), "no {phrase:?} in: {message}");
}

fn open(path: &Path) -> Result<()> {
    Language::of(&Checkpoint::open(path)?).map(drop)
}

fn a_model_that_will_not_fit_is_refused_before_it_loads(device: &Device) -> Result<()> {
    let weights = RandomWeights::float(Config::llama_3_8b());
    let options = Options::new(DataType::Bf16, 8192);
    device.set_memory_limit(Some(1 << 30))?;
    let result = Engine::load(&weights, slice::from_ref(device), &options, |_, _| panic!());
    device.set_memory_limit(None)?;
    let name = device.name();
    let needs = "it needs 15.0 GiB there for weights, 1.0 GiB for the KV cache";
    assert_fails(result, &format!("will not fit on {name}: {needs}"));

    let three = Model::named("llama").load(&vec![device.clone(); 3], &options);
    assert_fails(three, "2 layers cannot be spread over 3 devices");
    Ok(())
}

fn settings_that_are_not_supported_are_named(_: &Device) -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, Model::named("llama"));
    model.write_folder(folder.path())?;
    for (name, value, phrase) in [
        (
            "model_type",
            json!("gemma"),
            r#"is "gemma", which is not supported"#,
        ),
        (
            "hidden_act",
            json!("gelu"),
            r#"is "gelu", which is not supported"#,
        ),
        (
            "rope_scaling",
            json!({"rope_type": "yarn"}),
            r#"is "yarn", which is not supported"#,
        ),
        (
            "quantization_config",
            json!({"quant_method": "awq"}),
            r#"is "awq", which is not"#,
        ),
        (
            "partial_rotary_factor",
            json!(0.5),
            "rotating 8 of a head's 16 elements",
        ),
        ("rope_theta", json!(0), "no finite angles"),
        ("num_attention_heads", json!(0), "is not from 1 to"),
        ("num_key_value_heads", json!(3), "4 heads cannot share 3"),
        ("hidden_size", json!("64"), "hidden_size in"),
        ("vocab_size", Value::Null, "config.json has no vocab_size"),
        (
            "intermediate_size",
            json!(128),
            "has shape [96, 64], but the model's settings call for",
        ),
        ("num_hidden_layers", json!(3), "has no model.layers.2."),
        ("num_hidden_layers", json!(1), "has no place in the model"),
    ] {
        let mut config = model.config.clone();
        config[name] = value;
        fs::write(folder.path().join("config.json"), config.to_string())?;
        assert_fails(open(folder.path()), phrase);
    }
    fs::write(
        folder.path().join("config.json"),
        r#"{"model_type": "llama",}"#,
    )?;
    assert_fails(
        open(folder.path()),
        "not a valid JSON object: trailing comma at line 1",
    );
    Ok(())
}

fn gguf_that_is_not_supported_is_named(device: &Device) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let with = |change: &dyn Fn(&mut Gguf)| {
        let mut gguf = Model::named("mixed").gguf();
        change(&mut gguf);
        gguf.write(file.path()).and_then(|()| open(file.path()))
    };
    for (name, value, phrase) in [
        (
            "general.architecture",
            json!("phi3"),
            r#"is "phi3", which is not supported"#,
        ),
        ("llama.expert_count", json!(8), "no mixture of experts"),
        (
            "llama.rope.scaling.type",
            json!("yarn"),
            r#"is "yarn", which is not supported"#,
        ),
        ("llama.attention.causal", json!(false), "causal attention"),
        (
            "llama.rope.scaling.attn_factor",
            json!(1.5),
            "is 1.5, which is not",
        ),
        ("general.alignment", json!(33), "its alignment is 33"),
        (
            "general.nested",
            json!([[[[[[[[[1]]]]]]]]]),
            "nest over 8 deep",
        ),
        (
            "tokenizer.ggml.token_type",
            json!([1]),
            "544 tokens, but 1 in",
        ),
        ("split.count", json!(2), "one part of a split model"),
        (
            "tokenizer.ggml.model",
            json!("bert"),
            r#"is "bert", which is not supported"#,
        ),
        (
            "tokenizer.ggml.pre",
            json!("falcon"),
            r#"is "falcon", which is not supported"#,
        ),
    ] {
        assert_fails(with(&|gguf| gguf.set(name, value.clone())), phrase);
    }
    for (kind, phrase) in [(10, "has the type Q2_K"), (99, "has the type number 99")] {
        let retype = |gguf: &mut Gguf| gguf.tensors.get_mut("output.weight").unwrap().kind = kind;
        assert_fails(with(&retype), phrase);
    }

    with(&|gguf| {
        gguf.tensors
            .get_mut("token_embd.weight")
            .unwrap()
            .bytes
            .fill(0xff)
    })?;
    let (checkpoint, options) = (Checkpoint::open(file.path())?, tiny::options(DataType::F32));
    let result = Engine::load(&checkpoint, slice::from_ref(device), &options, |_, _| {});
    assert_fails(result, "has a scale that is NaN");
    Ok(())
}

fn a_damaged_gguf_header_is_named(_: &Device) -> Result<()> {
    let (file, mut gguf) = (
        tempfile::NamedTempFile::new()?,
        Model::named("llama").gguf(),
    );
    gguf.write(file.path())?;
    let whole = fs::read(file.path())?;
    // A vector's name is followed by its rank, its size, its type at 12 and its offset at 16.
    let vector = "blk.0.attn_norm.weight";
    let (after, nan) = (vector.len(), f32::NAN.to_le_bytes());
    for (name, position, new, phrase) in [
        (
            vector,
            after + 16,
            &[2][..],
            "attn_norm.weight has the offset",
        ),
        (vector, after + 12, &[1], "but what is before it ends at"),
        (vector, 4, b"1", "blk.1.attn_norm.weight twice"),
        (
            "bos_token_id",
            0,
            b"e",
            "two values for tokenizer.ggml.eos_token_id",
        ),
        (
            "freq_base",
            "freq_base".len() + 4,
            &nan,
            "rope.freq_base in",
        ),
    ] {
        let (mut bytes, name) = (whole.clone(), name.as_bytes());
        let start = bytes.windows(name.len()).position(|own| own == name);
        bytes[start.unwrap() + position..][..new.len()].copy_from_slice(new);
        fs::write(file.path(), bytes)?;
        assert_fails(open(file.path()), phrase);
    }

    // More heads than a token has elements leave none for each.
    gguf.metadata.remove("llama.attention.key_length");
    gguf.set("llama.attention.head_count", 128);
    gguf.tensors.remove("rope_freqs.weight");
    for (name, tensor) in &mut gguf.tensors {
        if name.contains("attn") && tensor.shape.len() == 2 {
            tensor.shape[usize::from(name.contains("output"))] = 0;
            tensor.bytes.clear();
        }
    }
    gguf.write(file.path())?;
    assert_fails(open(file.path()), "is empty");
    Ok(())
}

fn a_missing_or_cut_off_file_is_named(_: &Device) -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, Model::named("llama"));
    let folder = folder.path();
    model.write_folder(folder)?;
    model.gguf().write(&folder.join("model.gguf"))?;
    for name in [
        "model.gguf",
        "config.json",
        "model.safetensors.index.json",
        "model-00002-of-00003.safetensors",
        "tokenizer.json",
    ] {
        let path = folder.join(name);
        let (bytes, model) = (
            fs::read(&path)?,
            if name == "model.gguf" { &path } else { folder },
        );
        for length in [
            0,
            6,
            100,
            bytes.len() / 20,
            bytes.len() / 2,
            bytes.len() - 1,
        ] {
            fs::write(&path, &bytes[..length])?;
            assert_fails(open(model), &format!("{} is cut off", path.display()));
        }
        fs::remove_file(&path)?;
        assert_fails(open(model), "cannot read");
        fs::write(&path, bytes)?;
    }
    assert_fails(open(&folder.join("config.json")), "is not a GGUF file");
    assert_fails(
        find_model("models/absent.gguf".as_ref()),
        "there is no folder or file",
    );
    Ok(())
}

fn a_damaged_count_takes_no_memory(_: &Device) -> Result<()> {
    let (folder, model) = (tempfile::tempdir()?, Model::named("llama"));
    let (folder, file) = (folder.path(), folder.path().join("model.gguf"));
    model.write_folder(folder)?;
    let mut config = model.config.clone();
    config["num_hidden_layers"] = json!(1_000_000);
    fs::write(folder.join("config.json"), config.to_string())?;
    let (result, peak) = heap_peak(|| open(folder));
    assert_fails(result, "has no model.layers.2.");
    assert!(peak < 32 << 20, "{peak}");

    model.gguf().write(&file)?;
    let (mut bytes, name) = (fs::read(&file)?, b"tokenizer.ggml.token_type");
    let start = bytes.windows(name.len()).position(|own| own == name);
    // After the name come two types of 4 bytes each, and then the count.
    bytes[start.unwrap() + name.len() + 8 + 4] = 1;
    fs::write(&file, bytes)?;
    assert_fails(open(&file), "a list claims 4294967840 items");
    Ok(())
}

fn a_prompt_that_cannot_run_is_refused_before_loading(_: &Device) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    Model::named("llama").gguf().write(file.path())?;
    for (length, phrase) in [(0, "has no tokens"), (9, "9 tokens do not fit in 8")] {
        let mut command = Command::new(PROGRAM);
        command.args(["--raw", "--context", "8", "--model"]);
        let output = output_of(command.arg(file.path()).arg("q".repeat(length)));
        let log = output.unwrap_err().to_string();
        assert!(log.contains(phrase) && !log.contains("Loading"), "{log}");
    }
    let language = Language::of(&Checkpoint::open(file.path())?)?;
    assert_fails(language.encode(&"q".repeat(9 << 20), true), "too long");
    Ok(())
}

fn a_template_that_fails_or_is_missing_points_to_raw(_: &Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    Model::named("llama").write_folder(folder.path())?;
    let (role, content) = ("user", "!".to_owned());
    let messages = [Message { role, content }];
    let render = || Language::of(&Checkpoint::open(folder.path())?)?.render(&messages);
    assert_fails(render(), "no shouting");
    fs::remove_file(folder.path().join("tokenizer_config.json"))?;
    assert_fails(render(), "no chat template; --raw");
    let endless = "{% for _ in range(100000) %}".repeat(3) + &"{% endfor %}".repeat(3);
    fs::write(folder.path().join("chat_template.jinja"), endless)?;
    assert_fails(render(), "ran out of fuel");
    Ok(())
}

fn bad_rows_are_refused_and_change_nothing(device: &Device) -> Result<()> {
    let options = tiny::options(DataType::F32);
    let mut engine = Model::named("llama").load(slice::from_ref(device), &options)?;
    assert_fails(engine.prefill(0, &[]), "has no tokens");
    assert_fails(engine.prefill(0, &[1, 544]), "no token 544");
    assert_fails(engine.forward(&[(0, &[1])], 2), "cannot give 2 scores");
    assert_fails(engine.forward(&[(0, &[1]), (0, &[1])], 1), "named twice");
    assert_fails(
        engine.forward(&[(0, &[1; 600]), (1, &[1; 600])], 1),
        "context is full",
    );
    assert_eq!((engine.length(0), engine.length(1)), (0, 0));
    Ok(())
}

fn logits_that_are_nan_are_no_token(device: &Device) -> Result<()> {
    let (file, mut gguf) = (
        tempfile::NamedTempFile::new()?,
        Model::named("llama").gguf(),
    );
    // One row of the head, in any float type.
    gguf.tensors.get_mut("output.weight").unwrap().bytes[4000..4004].fill(0xff);
    gguf.write(file.path())?;
    let checkpoint = Checkpoint::open(file.path())?;
    for sampling in [Sampling::GREEDY, tiny::SAMPLING] {
        let options = Options {
            sampling,
            ..tiny::options(DataType::F32)
        };
        let mut engine = Engine::load(&checkpoint, slice::from_ref(device), &options, |_, _| {})?;
        assert_fails(
            tiny::continuation(&mut engine, &[1, 2, 3], 2),
            "logits are NaN",
        );
    }
    Ok(())
}

pub(crate) fn cases() -> Vec<Case> {
    cases![
        a_model_that_will_not_fit_is_refused_before_it_loads,
        settings_that_are_not_supported_are_named,
        gguf_that_is_not_supported_is_named,
        a_damaged_gguf_header_is_named,
        a_missing_or_cut_off_file_is_named,
        a_damaged_count_takes_no_memory,
        a_prompt_that_cannot_run_is_refused_before_loading,
        a_template_that_fails_or_is_missing_points_to_raw,
        bad_rows_are_refused_and_change_nothing.large(),
        logits_that_are_nan_are_no_token.large(),
    ]
}
